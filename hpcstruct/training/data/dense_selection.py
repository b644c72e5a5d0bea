"""Keeping only the k dense features that pivoted QR picks from the training data."""

import dataclasses
from typing import Any

from hpcstruct.core import notes
from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Tree
from hpcstruct.models.abilities import DenseFeatureModel, class_with
from hpcstruct.mpi.team import Team
from hpcstruct.runs.progress import Progress
from hpcstruct.training.job.job import Job


def with_kept_features(job: Job, data: Any, checkpoint: Tree | None, progress: Progress) -> Job:
    """The job with `kept_features` set, if it asks for a selection.

    A resumed run keeps its choice, since another processor might round a near tie otherwise.
    """
    if job.settings["select_features"] is None:
        return job
    kept = checkpoint and checkpoint["settings"].get("kept_features")
    kept = kept or _choose(job, data, progress)
    return dataclasses.replace(job, settings=job.settings | {"kept_features": kept})


def _choose(job: Job, data: Any, progress: Progress) -> list[int]:
    # Imported late: most jobs need neither these nor SciPy.
    from hpcstruct.selection.plan import Goal
    from hpcstruct.selection.result import describe_shortfall
    from hpcstruct.selection.run import select

    model = class_with(DenseFeatureModel, job.model_class, "--select-features")
    settings = job.settings
    features, k = model.dense_features(data, settings), settings["select_features"]
    if features is None:
        cause = "it has no dense features for --select-features to choose from"
        raise bad_file(data.path, cause, "Remove that setting, or train on arrays")
    selection = select(features, Goal(k), Team(), Progress("none"))
    if not selection.columns:
        raise bad_file(data.path, "all its features are zero", "Check the file")
    if selection.stopped_at_rank:
        notes.warn(f"{data.path}: {describe_shortfall(selection, k)}")
    progress.say(
        f"features: {len(selection.columns):,} of {selection.shape[1]:,} kept by pivoted QR"
    )
    return sorted(selection.columns)
