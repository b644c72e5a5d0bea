"""Choosing l2sgd's first gain for features that are not scaled, such as a word's length."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hpcstruct.api.training import train_as
from hpcstruct.formats.text.attributes import AttributeSequences
from hpcstruct.formats.text.corpus import Column
from hpcstruct.learners.base import DivergedError
from hpcstruct.models.lists import Batch
from hpcstruct.training.coordinator import Caller

_SAMPLE_SEQUENCES = 300
_EPOCHS = 10
"""The gain falls from epoch to epoch, so a single one would favour too small a first gain."""
_TRIALS = 20


def calibrated_gain(data: AttributeSequences, settings: Mapping[str, Any]) -> float:
    """Halve the gain for as long as a short run on a sample ends with a lower loss."""
    best, least = settings["gain"], math.inf
    if np.abs(data.values).max(initial=0) <= 1:
        return best
    sample = _every(math.ceil(len(data) / _SAMPLE_SEQUENCES), data)
    # The loss's curvature grows with the squares of the values.
    curvature = np.square(data.values[data.values != 0], dtype=np.float64).mean()
    largest = best * min(1, 4 / curvature)
    for gain in (largest / 2.0 ** np.arange(_TRIALS)).tolist():
        loss = _loss_after_a_short_run(sample, {**settings, "gain": gain})
        if loss > least:
            break
        best, least = gain, loss
    return best


def _loss_after_a_short_run(data: AttributeSequences, settings: Mapping[str, Any]) -> float:
    """The sum over the items of minus the log of the gold label's marginal."""
    keys = {**settings, "epochs": min(settings["epochs"], _EPOCHS), "progress": "none"}
    try:
        predictor = train_as(Caller({"train": data}), None, keys, with_others=False)
    except DivergedError:
        return math.inf
    rows = itertools.chain.from_iterable(predictor.marginals(Batch(data)))
    gold = [row[label] for row, label in zip(rows, data.columns["label"].values(), strict=True)]
    with np.errstate(divide="ignore"):
        return float(-np.log(gold).sum())


def _every(step: int, data: AttributeSequences) -> AttributeSequences:
    lengths, sizes = np.diff(data.offsets), np.diff(data.starts)
    items = np.repeat(np.arange(len(data)) % step == 0, lengths)
    entries = np.repeat(items, sizes)
    labels = data.columns["label"]
    return AttributeSequences(
        data.path,
        np.concatenate([[0], np.cumsum(lengths[::step])]),
        data.importance[::step],
        {"label": Column(labels.ids[items], labels.names)},
        np.concatenate([[0], np.cumsum(sizes[items])]),
        Column(data.attributes.ids[entries], data.attributes.names),
        data.values[entries],
    )
