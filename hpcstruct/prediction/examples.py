"""Prediction of encoded examples, split over the ranks."""

from typing import Any

from hpcstruct.core.types import Array, Examples
from hpcstruct.models.base import Model
from hpcstruct.mpi.team import Team


def predict_examples(model: Model, examples: Examples, weights: Array, team: Team) -> Any:
    """The predictions on every rank, for examples that every rank can see."""
    return model.predict_in_parts(examples, weights, team.size, team.deal)
