"""A stand-in for the package sklearn-crfsuite. docs/migrating.md lists the differences."""

import importlib.util

if importlib.util.find_spec("sklearn") is None:
    raise ModuleNotFoundError(
        "hpcstruct.sklearn needs scikit-learn. Run `python -m pip install scikit-learn`.",
        name="sklearn",
    )

from hpcstruct.sklearn import metrics, scorers, utils
from hpcstruct.sklearn.estimator import CRF

__all__ = ["CRF", "metrics", "scorers", "utils"]
