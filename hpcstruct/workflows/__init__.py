"""Several runs as one job: their graph, its schedule, pipelines and experiments."""
