"""Starting from a stored model: the settings that it hands down, and its weights."""

import dataclasses
import hashlib
from typing import Any

from hpcstruct.core.errors import InputError
from hpcstruct.core.options import flag_of
from hpcstruct.core.table import load
from hpcstruct.core.types import Examples, Tree
from hpcstruct.models import stored
from hpcstruct.models.base import ANCHOR, START, Model
from hpcstruct.models.growth import GROWERS
from hpcstruct.models.sequences.inputs import read_templates
from hpcstruct.models.stored import StoredModel
from hpcstruct.training.job import Job

FIXED = frozenset(
    {"label", "input_columns", "template", "pairs", "transitions", "tag_scheme", "features"}
    | {"order", "non_projective", "edges", "site_features", "select_features"}
)
"""Settings that give the weights their meaning. A job may choose the model's others anew."""
_TUNED_TO_LEARNER = frozenset({"margin", "decode"})


def inherit(job: Job) -> tuple[Job, StoredModel | None]:
    """The job with the settings of the model that it starts from, and that model."""
    path, out = job.settings["warm_start"], job.settings["out"]
    if path is None:
        return job, None
    if out is not None and stored.model_file(path).resolve() == stored.model_file(out).resolve():
        raise InputError(
            f"--warm-start names the model in --out {out}, which this run would replace. "
            "Choose another --out; to continue that run, raise --epochs instead."
        )
    tree = stored.read_model_tree(path, may_be_own=True)
    old = StoredModel(job.model_class(tree["structure"]), tree["weights"], tree["training"])
    before, settings = old.training["settings"], dict(job.settings)
    keys = {"select_features", *(option.name for option in job.model_class.options)}
    if settings["learner"] != before["learner"]:
        keys -= _TUNED_TO_LEARNER
    for key in sorted(keys & before.keys()):
        if key not in job.given:
            # The model holds its templates, whose file may be gone.
            settings[key] = None if key == "template" else before[key]
        elif key in FIXED and not _agrees(key, settings[key], before[key], old.model.state):
            raise _conflict(job, key, "other templates" if key == "template" else before[key])
    return dataclasses.replace(job, settings=settings), old


def fingerprint(old: StoredModel) -> Tree:
    digest = hashlib.sha256(old.weights.tobytes()).hexdigest()
    return {"digest": digest, "description": f"a model from epoch {old.training['epoch']}"}


def grow(job: Job, old: StoredModel, data: Any) -> tuple[Model, Examples]:
    """In place of `Model.build`. A penalty about zero would erase what the old model knew."""
    if old.model.name in GROWERS:
        grower = load(GROWERS[old.model.name])
        model, examples, weights = grower(old.model, old.weights, data, job.settings)
    else:  # a program's own structure, which fixes its features itself
        (model, examples), weights = old.model.build(data, job.settings), old.weights
    return model, examples | {ANCHOR if job.learner_class.needs_gradients else START: weights}


def _agrees(key: str, value: Any, before: Any, state: Tree) -> bool:
    """A default may be spelt out, and a template file may have moved or changed."""
    reader = state.get("input", {})
    if key == "template":
        return "templates" in reader and reader["templates"] == read_templates(
            value, len(reader["inputs"]), True
        )
    if value == before or key not in ("label", "input_columns"):
        return value == before
    names = value.lower().replace(",", " ").split()
    if key == "label":
        return names == [reader.get("label")]
    return names == reader.get("inputs") if reader else set(names) == set(state["columns"])


def _conflict(job: Job, key: str, before: Any) -> InputError:
    return InputError(
        f"{flag_of(key)} is {job.settings[key]}, but {job.settings['warm_start']} was trained "
        f"with {'the default' if before in (None, '') else before}, which --warm-start keeps. "
        f"Remove {flag_of(key)}."
    )
