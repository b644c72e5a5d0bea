"""Matrices in files or in memory, read a few columns at a time."""
