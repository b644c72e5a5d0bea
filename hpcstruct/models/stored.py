"""A trained model as `model.h5` holds it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeGuard

from hpcstruct import __version__
from hpcstruct.core.errors import bad_file
from hpcstruct.core.table import load
from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.formats.hdf5 import read_tree
from hpcstruct.models import MODELS
from hpcstruct.models.abilities import MarginalModel
from hpcstruct.models.base import Model

OWN_PREFIX = "own:"
"""Starts the name of a model whose code is a user's. The file holds none of that code."""
LARGE_MARGIN_LEARNERS = ("perceptron", "mira")


@dataclass(frozen=True)
class StoredModel:
    """`training` tells how it was made: settings, epoch, dev scores, release, any temperature."""

    model: Model
    weights: Array
    training: Tree

    @property
    def probability_warning(self) -> str | None:
        """What to tell a user who is shown probabilities, if they mean nothing."""
        settings = self.training["settings"]
        if not needs_temperature(self.model, settings) or self.training.get("temperature"):
            return None
        return (
            f"this model's probabilities are not calibrated, as {settings['learner']} does not "
            "train them and no temperature was fitted. Train it to the end with dev data on which "
            "it makes some errors, or with the learner sgd or lbfgs."
        )


def needs_temperature(model: Model, settings: Settings) -> TypeGuard[MarginalModel]:
    """Whether the model offers probabilities that its learner does not train."""
    return isinstance(model, MarginalModel) and settings["learner"] in LARGE_MARGIN_LEARNERS


def model_tree(model: Model, weights: Array, training: Tree) -> Tree:
    return {
        "model": model.name,
        "structure": model.stored_state(),
        "weights": weights,
        "training": {**training, "release": __version__},
    }


def model_file(path: str) -> Path:
    """`path` is a model file, or the folder of the run that wrote one."""
    return Path(path, "model.h5") if Path(path).is_dir() else Path(path)


def read_model_tree(path: str, may_be_own: bool = False) -> Tree:
    file = model_file(path)
    tree = read_tree(file, "model")
    name = tree["model"]
    if name.startswith(OWN_PREFIX) and not may_be_own:
        cause = f"this model is of a program's own structure, {name.removeprefix(OWN_PREFIX)!r}"
        raise bad_file(file, cause, "Load it in Python with hpcstruct.api.load(path, its class)")
    if name not in MODELS and not name.startswith(OWN_PREFIX):
        raise bad_file(file, f"this release has no model called {name!r}", "Upgrade hpcstruct")
    return tree


def from_tree(tree: Tree) -> StoredModel:
    model = load(MODELS[tree["model"]])(tree["structure"])
    if temperature := tree["training"].get("temperature"):
        model.temperature = temperature
    return StoredModel(model, tree["weights"], tree["training"])
