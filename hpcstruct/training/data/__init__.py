"""From a job's files to the examples that a run trains and scores on."""
