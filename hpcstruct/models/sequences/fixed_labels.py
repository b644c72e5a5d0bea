"""Prediction round labels that the user has fixed."""

from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array, Examples
from hpcstruct.formats.dense import DenseSequences
from hpcstruct.formats.text.corpus import Column, quoted
from hpcstruct.models.base import Model
from hpcstruct.models.sequences.base import SequenceModel

FREE = "_"
_FREE_NUMBER = "-1"
"""An array of numbers cannot hold FREE."""


def tagger_of(model: Model, asker: str = "--keep-labels") -> SequenceModel:
    if not isinstance(model, SequenceModel):
        raise InputError(f"{asker} needs a tagger or a chain, and this is a {model.name} model.")
    return model


def labels_in(model: Model, data: Any) -> Column:
    name = tagger_of(model).input.label_column(data)
    if name not in data.columns:
        remedy = f"Add a column with the labels to keep, and {FREE} for the other words"
        raise bad_file(data.path, "--keep-labels found no labels", remedy)
    given = data.columns[name]
    if isinstance(data, DenseSequences) and _FREE_NUMBER not in model.label_names():
        return Column(given.ids, [FREE if name == _FREE_NUMBER else name for name in given.names])
    return given


def confined(
    model: Model, data: Any, examples: Examples, weights: Array, fixed: Column
) -> Examples:
    """The examples, with every search kept to the `fixed` labels; FREE or nothing fixes none."""
    tagger = tagger_of(model)
    is_fixed = fixed.ids_in([FREE, ""]) < 0
    wanted = fixed.ids_in(tagger.labels)
    for site in np.flatnonzero(is_fixed & (wanted < 0))[:1]:
        cause = f"the model has no label {quoted(fixed.names[fixed.ids[site]])}"
        raise data.refusal(
            site, cause, f"Give one that it was trained with, or {FREE} to predict it"
        )
    allowed = ~is_fixed[:, None] | (wanted[:, None] == np.arange(len(tagger.labels)))
    examples = {**examples, "allowed": allowed}
    sentences = np.searchsorted(data.offsets, np.flatnonzero(is_fixed), "right") - 1
    for sentence in np.unique(sentences).tolist():
        if not len(tagger.n_best(examples, sentence, weights, 1)[0]):
            cause = "no legal sequence of chunk tags fits the labels fixed in this sentence"
            remedy = "Correct them, or train with --tag-scheme none"
            raise data.refusal(data.offsets[sentence], cause, remedy)
    return examples
