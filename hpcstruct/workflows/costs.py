"""What a run of a workflow will cost, from a brief trial of it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hpcstruct.formats.hdf5 import array_bytes
from hpcstruct.learners.base import BatchLearner
from hpcstruct.learners.gradient import FEATURE_GAINS
from hpcstruct.models.base import SHARD_EXAMPLES, DenseModel
from hpcstruct.models.blocks import BlockModel
from hpcstruct.models.stored import StoredModel
from hpcstruct.mpi.team import Team
from hpcstruct.training.data.gains import first_gains
from hpcstruct.training.data.preparation import check_weight_count
from hpcstruct.training.job.job import Job, sized_for
from hpcstruct.training.sizing.estimate import Loading, Needs, Sizes, idle_bytes
from hpcstruct.training.sizing.planning import epoch_seconds
from hpcstruct.workflows.schedule import Cost

_TRIAL_GRIDS = 4
_STEP_SECONDS = 0.0002
"""What a step's messages and Python cost on several ranks."""
_UPDATE_SHARE = 0.05
_WORD_SECONDS, _ENTRY_SECONDS = 3e-6, 1e-7
"""Preparing, encoding and storing: for each word, and for each of its listed features."""


def cost_of(
    job: Job, train: Any, dev: Any, trial_words: int = 2000, trial_seconds: float = 0.02
) -> Cost:
    """Train on a sample for a few steps, on this rank. What the job would refuse is refused.

    A parser's survey is quick and has limits that depend on the data, so it sees all of it.
    """
    job = sized_for(job, len(train))
    settings, model_class = job.settings, job.model_class
    if not issubclass(model_class, BlockModel):
        return _cost_of_grids(job, train, trial_seconds)
    words = int(train.offsets[-1])
    count = max(int(np.searchsorted(train.offsets, trial_words)), settings["batch_size"])
    is_sampled = np.arange(len(train)) % max(len(train) // count, 1) == 0
    sample = train if model_class.learns_trees else train.taken(is_sampled)
    settings = settings | model_class.choose_reading(sample, settings, None)
    model, examples = model_class.build(sample, settings)
    growth, sizes = words / int(sample.offsets[-1]), Sizes.of(model, examples).with_words(words)
    needs = Needs(job, Team(), Loading(words, 0, model_class.entries_per_site(sample, settings)))
    if growth > 1:
        half = model_class.build(sample.taken(np.arange(len(sample)) % 2 == 0), settings)[0]
        sizes = replace(sizes, **model.projected(half, growth, words, settings)._asdict())
    else:
        check_weight_count(model)
        needs.require_memory(sizes)
    if dev is not None:
        first = dev.taken(np.arange(len(dev)) == 0)
        model.score(first, StoredModel(model, np.zeros(model.weight_count, "f"), {}).predict(first))
    gains = {FEATURE_GAINS: first_gains(model, examples, settings)}
    epoch = growth * epoch_seconds(job, model, examples, gains, trial_seconds)
    setup = words * (_WORD_SECONDS + _ENTRY_SECONDS * needs.loading.entries_per_word)
    memory = needs.memory(sizes) - idle_bytes(Team())
    epoch *= 1 + (0.5 * dev.offsets[-1] / words if dev is not None else 0)
    return replace(run_cost(job, setup, epoch, len(train), memory), weights=sizes.weights)


def run_cost(
    job: Job, setup: float, epoch: float, examples: float, memory: float, is_alone: bool = False
) -> Cost:
    """How ranks share a run's epochs, each of which takes so many seconds on one.

    L-BFGS sums by rank, so it gets several ranks only if the run `is_alone`, and in no workflow.
    """
    settings, work = job.settings, epoch * job.settings["epochs"]
    if issubclass(job.learner_class, BatchLearner):
        return Cost(setup, work, _UPDATE_SHARE, int(examples) if is_alone else 1, memory)
    if issubclass(job.model_class, DenseModel):
        return Cost(
            setup, work, _UPDATE_SHARE, math.ceil(settings["batch_size"] / SHARD_EXAMPLES), memory
        )
    serial = min(_UPDATE_SHARE + examples / settings["batch_size"] * _STEP_SECONDS / epoch, 1)
    in_flight = settings["batch_size"] * (1 + settings.get("delay", 0))
    return Cost(setup, work, serial, max(in_flight // 2, 1), memory)


def _cost_of_grids(job: Job, train: Any, trial_seconds: float) -> Cost:
    sample = train.taken(np.arange(len(train)) < _TRIAL_GRIDS)
    model, examples = job.model_class.build(sample, job.settings)
    gains = {FEATURE_GAINS: first_gains(model, examples, job.settings)}
    epoch = epoch_seconds(job, model, examples, gains, trial_seconds) * len(train) / len(sample)
    memory = array_bytes(examples) * len(train) / len(sample) + model.scratch_bytes(examples)
    return run_cost(job, 0, epoch, len(train), memory)
