"""Reading and writing datasets, and storing models and checkpoints in HDF5."""
