"""Values for `scoring=` in scikit-learn's searches and cross-validation."""

from sklearn.metrics import make_scorer

from hpcstruct.sklearn.metrics import flat_accuracy_score, sequence_accuracy_score

__all__ = ["flat_accuracy", "sequence_accuracy"]

flat_accuracy, sequence_accuracy = map(make_scorer, (flat_accuracy_score, sequence_accuracy_score))
