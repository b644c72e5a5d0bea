"""Which features a model has, and where their weights are."""
