"""From a job to a task: rank 0 reads and encodes the data, and each node gets one copy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hpcstruct.core.errors import InputError
from hpcstruct.core.memory import format_bytes, node_memory
from hpcstruct.core.records import MAX_WEIGHTS
from hpcstruct.core.types import Examples, Tree
from hpcstruct.formats.base import Dataset
from hpcstruct.learners.gradient import FEATURE_GAINS
from hpcstruct.models.base import Model
from hpcstruct.models.stored import StoredModel
from hpcstruct.mpi.team import Team
from hpcstruct.parallel.base import Task
from hpcstruct.runs.progress import Progress
from hpcstruct.training import identity, warm_start
from hpcstruct.training.dense_selection import with_kept_features
from hpcstruct.training.gains import first_gains
from hpcstruct.training.jackknife import with_tagged_columns
from hpcstruct.training.job import Job

_PROCESS_BYTES = 150_000_000  # Python, NumPy, Numba and MPI take this much in each rank.


@dataclass
class Inputs:
    """What rank 0 has read. `checkpoint` is None for a new run."""

    job: Job
    train: Any
    dev: Any
    fingerprints: Tree
    checkpoint: Tree | None
    old_model: StoredModel | None = None
    """The one to start from."""


def read_inputs(
    job: Job, in_memory: Mapping[str, Dataset], checkpoint: Tree | None, progress: Progress
) -> Inputs:
    """`in_memory` has the `train` and `dev` data that come from no file."""
    job, old_model = warm_start.inherit(job)
    job = with_tagged_columns(job, old_model)
    data = dict(in_memory)
    for key in ("train", "dev"):
        if key in data:
            progress.say(f"{key}: {data[key].describe()}")
        elif job.settings[key] is not None:
            data[key] = job.model_class.read(job.settings[key], job.settings)
            progress.say(f"{key}: {data[key].path}: {data[key].describe()}")
    train, dev = data["train"], data.get("dev")
    fingerprints = {} if job.settings["out"] is None else identity.fingerprints(job, train, dev)
    if old_model is not None:
        fingerprints["warm_start"] = warm_start.fingerprint(old_model)
    if checkpoint is not None:
        announced, job = job.learner_class, identity.continued(job, fingerprints, checkpoint)
        if job.learner_class is not announced:
            progress.say(f"learner: {job.learner_class.name}, with which this run began")
    if job.settings["patience"] and dev is None:
        progress.warn("--patience does nothing without --dev, so all epochs will run")
    if old_model is None:
        job = with_kept_features(job, train, checkpoint, progress)
    return Inputs(job, train, dev, fingerprints, checkpoint, old_model)


def encode(inputs: Inputs) -> Tree:
    """The model's state and the encoded examples, which every rank needs."""
    job = inputs.job
    if inputs.old_model is None:
        model, examples = job.model_class.build(inputs.train, job.settings)
    else:
        model, examples = warm_start.grow(job, inputs.old_model, inputs.train)
    if inputs.checkpoint is not None:
        structure = inputs.checkpoint["structure"]
        model, examples = identity.as_stored(job, inputs.train, (model, examples), structure)
    inputs.train = inputs.old_model = None
    if model.weight_count > MAX_WEIGHTS:
        raise InputError(
            f"The model would have {model.weight_count:,} weights; the limit is {MAX_WEIGHTS:,}. "
            "Check --label (the wrong column has thousands of labels), or use fewer features."
        )
    dev = None if inputs.dev is None else model.encode(inputs.dev)
    gains = first_gains(model, examples, job.settings)
    return {"model": model.state, "train": examples, "dev": dev, "gains": gains}


def share_task(job: Job, encoded: Tree | None, team: Team) -> tuple[Task, Examples | None]:
    """The training task and the dev examples, on every rank."""
    shared = team.share(encoded)
    model: Model = team.together(lambda: job.model_class(shared["model"]))
    settings = job.settings | {FEATURE_GAINS: shared["gains"]}
    return Task(team, model, shared["train"], job.learner_class, settings), shared["dev"]


def estimate_memory(job: Job, task: Task, dev: Examples | None) -> int:
    """Bytes on this rank's node. A job that cannot fit is refused before it allocates."""
    model, ranks = task.model, task.team.node_size
    corpora = [task.examples, dev or {}]
    data = sum(array.nbytes for examples in corpora for array in examples.values())
    scratch = max(model.scratch_bytes(examples) for examples in corpora if examples)
    # The latest and the best epoch's weights take eight more bytes a weight.
    weights = model.weight_count * (job.strategy_class.bytes_per_weight(task) + 8)
    needed = data + weights + ranks * (_PROCESS_BYTES + scratch)
    if needed > node_memory():
        raise InputError(
            f"The job needs about {format_bytes(needed)} on a node ({format_bytes(weights)} for "
            f"{model.weight_count:,} weights), but may use {format_bytes(node_memory())}. Check "
            "--label, ask for more memory, or use fewer features or fewer ranks a node."
        )
    return needed
