"""scikit-learn's metrics over all items of all sequences. Keywords are passed on to them."""

from collections.abc import Iterable
from typing import Any

from sklearn import metrics

from hpcstruct.sklearn.utils import flatten

Labels = Iterable[Iterable[str]]

__all__ = [
    "flat_accuracy_score",
    "flat_classification_report",
    "flat_f1_score",
    "flat_fbeta_score",
    "flat_precision_score",
    "flat_recall_score",
    "sequence_accuracy_score",
]


def flat_accuracy_score(y_true: Labels, y_pred: Labels) -> float:
    return metrics.accuracy_score(flatten(y_true), flatten(y_pred))


def flat_precision_score(y_true: Labels, y_pred: Labels, **how: Any) -> Any:
    return metrics.precision_score(flatten(y_true), flatten(y_pred), **how)


def flat_recall_score(y_true: Labels, y_pred: Labels, **how: Any) -> Any:
    return metrics.recall_score(flatten(y_true), flatten(y_pred), **how)


def flat_f1_score(y_true: Labels, y_pred: Labels, **how: Any) -> Any:
    return metrics.f1_score(flatten(y_true), flatten(y_pred), **how)


def flat_fbeta_score(y_true: Labels, y_pred: Labels, beta: float, **how: Any) -> Any:
    return metrics.fbeta_score(flatten(y_true), flatten(y_pred), beta=beta, **how)


def flat_classification_report(
    y_true: Labels, y_pred: Labels, labels: list[str] | None = None, **how: Any
) -> Any:
    return metrics.classification_report(flatten(y_true), flatten(y_pred), labels=labels, **how)


def sequence_accuracy_score(y_true: Labels, y_pred: Labels) -> float:
    """The share of sequences without a wrong label."""
    matches = [list(gold) == list(found) for gold, found in zip(y_true, y_pred, strict=True)]
    return sum(matches) / max(len(matches), 1)
