"""Prediction of encoded examples, split over the ranks."""

import numpy as np

from hpcstruct.core.types import Array, Examples
from hpcstruct.models.base import Model
from hpcstruct.mpi.team import Team


def predict_examples(model: Model, examples: Examples, weights: Array, team: Team) -> Array:
    """Int32 [sites, outputs] on every rank, for examples that every rank can see."""
    ids = np.arange(len(examples["offsets"]) - 1, dtype=np.int32)
    if team.size > 1:
        ids = np.sort(ids[np.argsort(model.costs(examples), kind="stable")][team.rank :: team.size])
    predicted = np.zeros((examples["offsets"][-1], model.outputs), np.int32)
    team.together(lambda: model.predict(examples, ids, weights, predicted))
    team.sum_to_all(predicted)
    return predicted
