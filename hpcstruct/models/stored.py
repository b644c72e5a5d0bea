"""A trained model as `model.h5` holds it."""

from dataclasses import dataclass
from pathlib import Path

from hpcstruct import __version__
from hpcstruct.core.errors import bad_file
from hpcstruct.core.memory import aligned_zeros
from hpcstruct.core.table import load
from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.hdf5 import read_tree
from hpcstruct.models import MODELS
from hpcstruct.models.base import Model


@dataclass(frozen=True)
class StoredModel:
    """`training` tells how it was made: settings, epoch, dev scores and the release."""

    model: Model
    weights: Array
    training: Tree


def model_tree(model: Model, weights: Array, training: Tree) -> Tree:
    return {
        "model": model.name,
        "structure": model.state,
        "weights": weights,
        "training": {**training, "release": __version__},
    }


def read_model_tree(path: str) -> Tree:
    """`path` is a model file, or the folder of the run that wrote one."""
    file = Path(path, "model.h5") if Path(path).is_dir() else Path(path)
    tree = read_tree(file, "model")
    if tree["model"] not in MODELS:
        cause = f"this release has no model called {tree['model']!r}"
        raise bad_file(file, cause, "Upgrade hpcstruct, or load it with the class that trained it")
    weights = aligned_zeros(len(tree["weights"]), tree["weights"].dtype)
    weights[:] = tree["weights"]
    return {**tree, "weights": weights}


def from_tree(tree: Tree) -> StoredModel:
    model = load(MODELS[tree["model"]])(tree["structure"])
    return StoredModel(model, tree["weights"], tree["training"])
