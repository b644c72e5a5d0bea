"""Scores of predictions against gold labels, in per cent."""
