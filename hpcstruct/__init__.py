"""Linear structured predictors, trained on every core and node with MPI."""

__version__ = "0.1.0"
