"""A trained model as `model.h5` holds it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from hpcstruct import __version__
from hpcstruct.core.errors import bad_file
from hpcstruct.core.table import load
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.crfsuite_model.file import is_crfsuite_model
from hpcstruct.formats.hdf5 import read_tree
from hpcstruct.formats.text.sentences.corpus import Column
from hpcstruct.models import ENCODED_MODELS, MODELS
from hpcstruct.models.abilities import MarginalModel
from hpcstruct.models.base import Model

OWN_PREFIX = "own:"
"""Starts the name of a model whose code is a user's. The file holds none of that code."""
TAGGER = "tagger.h5"
LARGE_MARGIN_LEARNERS = ("perceptron", "mira")


@dataclass(frozen=True)
class StoredModel:
    """`training` tells how it was made: settings, epoch, dev scores, release, any temperature."""

    model: Model
    weights: Array
    training: Tree
    tagger: "StoredModel | None" = None
    """What gave a parser that was trained with --jackknife its tags."""

    def predict(self, data: Any) -> Any:
        """On this rank alone."""
        return self.predict_encoded(self.model.encode(data))

    def predict_encoded(self, examples: Examples) -> Any:
        return self.model.predict_in_parts(examples, self.weights, 1, lambda tasks: [tasks[0]()])

    def labels(self, data: Any) -> Column:
        """A tagger's prediction."""
        return Column(self.predict(data)[:, 0], self.model.label_names())

    def with_tags(self, data: Any) -> Any:
        """The data, with the `tagger`'s tags in each sentence that has none."""
        if self.tagger is None or data.format != "conllu":
            return data
        name = self.tagger.training["settings"]["label"]
        given = data.columns[name]
        is_bare = np.logical_and.reduceat(given.ids_in(["_"]) == 0, data.offsets[:-1])
        if not is_bare.any():
            return data
        found, is_bare = self.tagger.labels(data), np.repeat(is_bare, np.diff(data.offsets))
        ids = np.where(is_bare, found.ids + len(given.names), given.ids)
        return data.with_columns({name: Column(ids, given.names + found.names).renumbered()})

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


def read_model_tree(path: str, may_be_own: bool = False, with_arrays: bool = True) -> Tree:
    """A path such as `model.h5/parser` names one stage of a pipeline."""
    file = model_file(path)
    if file.parent.is_file():
        whole = read_tree(file.parent, "model", with_arrays)
        if file.name not in whole["structure"].get("models", ()):
            raise bad_file(file.parent, f"it has no stage {file.name!r}", "Name the file alone")
        return stage_tree(whole, file.name)
    if is_crfsuite_model(file):
        return load("models.sequences.chain.crfsuite:imported_tree")(file)
    tree = read_tree(file, "model", with_arrays)
    name = tree["model"]
    if name.startswith(OWN_PREFIX) and not may_be_own:
        cause = f"this model is of a program's own structure, {name.removeprefix(OWN_PREFIX)!r}"
        raise bad_file(file, cause, "Load it in Python with hpcstruct.api.load(path, its class)")
    if name not in MODELS and not name.startswith(OWN_PREFIX):
        raise bad_file(file, f"this release has no model called {name!r}", "Upgrade hpcstruct")
    is_jackknifed = tree["training"]["settings"].get("jackknife") and name != "pipeline"
    # Up to format version 2, a parser's tagger lay only beside it.
    if is_jackknifed and "tagger" not in tree and file.with_name(TAGGER).is_file():
        tree["tagger"] = _fitting_tagger(file.with_name(TAGGER), tree)
    return tree


def stage_tree(pipeline: Tree, stage: str) -> Tree:
    """One stage as a model of its own."""
    tree, weights = dict(pipeline["structure"]["models"][stage]), pipeline["weights"]
    own = slice(tree.pop("first"), tree.pop("end"))
    return tree | {"weights": None if weights is None else weights[own]}


def class_of(name: str, has_encoder: bool) -> type[Model]:
    return load((MODELS | ENCODED_MODELS if has_encoder else MODELS)[name])


def _fitting_tagger(file: Path, parser: Tree) -> Tree:
    tagger = read_tree(file, "model")
    label, own = tagger["training"]["settings"].get("label"), parser["training"]["settings"]
    if tagger["model"] != "beam-tagger" or label != own["input_columns"].split(",")[-1]:
        cause = "this is not the tagger that the parser beside it was trained with"
        raise bad_file(file, cause, "Put that one back, or move this file away")
    return tagger


def model_of(tree: Tree) -> Model:
    model: Any = class_of(tree["model"], "encoder" in tree["structure"])(tree["structure"])
    model.span_calibration = tree["training"].get("span_calibration")
    if temperature := tree["training"].get("temperature"):
        model.temperature = temperature
    return model


def from_tree(tree: Tree) -> StoredModel:
    tagger = from_tree(tree["tagger"]) if "tagger" in tree else None
    return StoredModel(model_of(tree), tree["weights"], tree["training"], tagger)
