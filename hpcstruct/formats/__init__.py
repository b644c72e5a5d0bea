"""Files to corpora and back, and the HDF5 files."""
