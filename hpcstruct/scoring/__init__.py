"""Scores of predictions against gold labels, in per cent."""

from hpcstruct.scoring.labels import label_scores
from hpcstruct.scoring.trees import attachment_scores

__all__ = ["attachment_scores", "label_scores"]
