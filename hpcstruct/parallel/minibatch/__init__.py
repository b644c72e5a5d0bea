"""Synchronous minibatch training, whose weights do not depend on the number of ranks."""
