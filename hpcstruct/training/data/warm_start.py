"""Starting from a stored model: the settings that the new run inherits, and its weights."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

from hpcstruct.core.errors import InputError
from hpcstruct.core.migrations import migrated
from hpcstruct.core.options import flag_of
from hpcstruct.core.types import Array, Examples, Tree
from hpcstruct.models import stored
from hpcstruct.models.abilities import GrowingModel, having
from hpcstruct.models.base import ANCHOR, START, Model
from hpcstruct.models.stored import StoredModel
from hpcstruct.training.job.job import Job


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
    if "encoder" in job.given and "encoder" not in tree["structure"]:
        raise _conflict(job, "encoder", "none")
    old = StoredModel(job.model_class(tree["structure"]), tree["weights"], tree["training"])
    model = having(GrowingModel, old.model, "--warm-start")
    before = migrated(old.training["settings"], model.options)
    settings = dict(job.settings)
    is_same_learner = settings["learner"] == before["learner"]
    for key, option in sorted(job.options.items()):
        is_inherited = option.is_fixed or option in model.options
        if key not in before or not is_inherited or (option.suits_learner and not is_same_learner):
            continue
        if option.kind is dict or key == "device":  # A stage inherits its own settings.
            continue
        if key not in job.given:
            # The model holds what it read from a file, which may be gone by now.
            settings[key] = None if option.kind is Path else before[key]
        elif option.is_fixed and not model.has_setting(key, settings[key], before[key]):
            raise _conflict(job, key, f"other {key}s" if option.kind is Path else before[key])
    return dataclasses.replace(job, settings=settings), old


def fingerprint(old: StoredModel) -> Tree:
    digest = hashlib.sha256(old.weights.tobytes()).hexdigest()
    return {"digest": digest, "description": f"a model from epoch {old.training['epoch']}"}


def grow(job: Job, old: StoredModel, data: Any) -> tuple[Model, Examples]:
    """Stands in for `Model.build`."""
    grower = having(GrowingModel, old.model, "--warm-start")
    model, examples, weights = grower.grow(old.weights, data, job.settings)
    return model, examples | starting_at(job, weights)


def starting_at(job: Job, weights: Array) -> Examples:
    """The entry of the examples that holds the first weights.

    Gradient learners get them as an anchor, because a penalty that pulled towards zero would
    erase what the old model knew.
    """
    return {ANCHOR if job.learner_class.needs_gradients else START: weights}


def _conflict(job: Job, key: str, before: Any) -> InputError:
    return InputError(
        f"{flag_of(key)} is {job.settings[key]}, but {job.settings['warm_start']} was trained "
        f"with {'the default' if before in (None, '') else before}, which --warm-start keeps. "
        f"Remove {flag_of(key)}."
    )
