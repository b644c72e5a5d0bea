"""Predict the remaining labels when the user has fixed some."""

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.corpus import Column, Corpus, quoted

FREE = "_"
_FREE_NUMBER = "-1"
"""An array of numbers cannot hold FREE."""


def labels_in(data: Corpus, name: str, labels: list[str]) -> Column:
    """The labels that column `name` fixes."""
    if name not in data.columns:
        remedy = f"Add a column with the labels to keep, and {FREE} for the other words"
        raise bad_file(data.path, "--keep-labels found no labels", remedy)
    given = data.columns[name]
    if data.format == "arrays" and _FREE_NUMBER not in labels:
        return Column(given.ids, [FREE if name == _FREE_NUMBER else name for name in given.names])
    return given


def allowed_labels(data: Corpus, fixed: Column, labels: list[str]) -> Array:
    """Bool [sites, labels]. A site whose fixed label is FREE or empty may have any."""
    is_fixed, wanted = fixed.ids_in([FREE, ""]) < 0, fixed.ids_in(labels)
    for site in np.flatnonzero(is_fixed & (wanted < 0))[:1]:
        cause = f"the model has no label {quoted(fixed.names[fixed.ids[site]])}"
        raise data.refusal(
            site, cause, f"Give one that it was trained with, or {FREE} to predict it"
        )
    return ~is_fixed[:, None] | (wanted[:, None] == np.arange(len(labels)))
