"""Logistic regression on a few features, with which probabilities are calibrated (Platt 1999)."""

import numpy as np

from hpcstruct.core.types import Array

_PENALTY, _STEPS, _NEAREST = 0.5, 25, 1e-6


def fit_logistic(rows: Array, is_right: Array) -> list[float]:
    """A weight for each column of `rows`, and then the bias, by Newton's method.

    A small L2 penalty keeps them finite where the outcomes can be separated. Importing SciPy's
    optimisers would take longer than most runs spend on calibrating.
    """
    rows = np.column_stack([rows, np.ones(len(rows))])
    weights = np.zeros(rows.shape[1])
    for _ in range(_STEPS):
        chances = _sigmoid(rows @ weights)
        hessian = (rows.T * (chances * (1 - chances))) @ rows + _PENALTY * np.eye(len(weights))
        weights -= np.linalg.solve(hessian, rows.T @ (chances - is_right) + _PENALTY * weights)
    return weights.round(6).tolist()


def probabilities(weights: list[float], rows: Array) -> Array:
    return _sigmoid(rows @ np.array(weights[:-1]) + weights[-1])


def logit(chances: Array) -> Array:
    chances = np.clip(chances, _NEAREST, 1 - _NEAREST)
    return np.log(chances / (1 - chances))


def _sigmoid(scores: Array) -> Array:
    return np.clip(0.5 + 0.5 * np.tanh(scores / 2), _NEAREST, 1 - _NEAREST)
