"""Scores of labelled grids, over all their sites together."""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.formats.grids.base import Grids, size_in_words
from hpcstruct.scoring.labels import per_cent


def site_scores(gold: Array, predicted: Array) -> dict[str, float]:
    """`iou`, each label's intersection over union averaged over the labels, and `accuracy`."""
    labels = np.union1d(gold, predicted)
    in_gold, in_predicted, in_both = (
        np.bincount(np.searchsorted(labels, sites), minlength=len(labels))
        for sites in (gold, predicted, gold[gold == predicted])
    )
    overlaps = in_both / (in_gold + in_predicted - in_both)
    return {"iou": 100 * float(overlaps.mean()), "accuracy": per_cent(gold == predicted)}


def paired_sites(gold: Grids, predicted: Grids) -> tuple[Array, Array]:
    """Both sets of labels, flat. Grids are paired by name, unless there is one of each."""
    guesses = dict(zip([p.name for p in predicted.pictures], predicted.labels(), strict=True))
    if len(gold) == len(predicted) == 1:
        guesses = {gold.pictures[0].name: predicted.labels()[0]}
    remedy = "Predict from the same data"
    for picture, labels in zip(gold.pictures, gold.labels(), strict=True):
        if picture.name not in guesses:
            raise picture.refusal(f"this grid is missing from {predicted.path}", remedy)
        if guesses[picture.name].shape != labels.shape:
            sizes = size_in_words(labels.shape), size_in_words(guesses[picture.name].shape)
            cause = "the labels are {}, but the predicted ones are {}".format(*sizes)
            raise picture.refusal(cause, remedy)
    names = [picture.name for picture in gold.pictures]
    if len(guesses) > len(names):
        extra = next(picture for picture in predicted.pictures if picture.name not in names)
        raise extra.refusal(f"this grid is missing from {gold.path}", remedy)
    return (
        np.concatenate([labels.ravel() for labels in gold.labels()]),
        np.concatenate([guesses[name].ravel() for name in names]),
    )
