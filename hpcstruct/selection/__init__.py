"""Choosing columns of a matrix by pivoted QR, in few passes over the data."""
