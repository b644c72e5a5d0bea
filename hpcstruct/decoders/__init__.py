"""Inference on potentials, which are arrays of scores. A decoder knows no features or weights."""
