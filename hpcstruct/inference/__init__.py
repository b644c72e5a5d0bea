"""Searches on scores, as compiled functions on plain arrays."""
