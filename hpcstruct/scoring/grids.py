"""Scores of labelled grids, over all their sites together."""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.formats.grids.base import Grids, size_in_words
from hpcstruct.scoring.tallies import Tallies, f1_tally, scores_of


def site_scores(gold: Array, predicted: Array) -> dict[str, float]:
    return scores_of(site_tallies(gold, predicted, [len(gold)]))


def site_tallies(gold: Array, predicted: Array, sizes: list[int]) -> Tallies:
    """`iou`, each label's intersection over union averaged over the labels, and `accuracy`.

    The gold labels come first, so that two systems' tallies have them in the same places.
    """
    labels = np.union1d(gold, predicted)
    places = np.argsort(np.argsort(~np.isin(labels, gold), kind="stable"))
    firsts = np.repeat(np.arange(len(sizes)) * len(labels), sizes)
    wanted, found = (firsts + places[np.searchsorted(labels, each)] for each in (gold, predicted))
    in_gold, in_predicted, in_both = (
        np.bincount(sites, minlength=len(sizes) * len(labels)).reshape(len(sizes), -1)
        for sites in (wanted, found, wanted[wanted == found])
    )
    return {
        "iou": np.stack([in_both, in_gold + in_predicted - in_both], axis=1),
        "accuracy": f1_tally(*(each.sum(axis=1) for each in (in_both, in_gold, in_predicted))),
    }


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
