"""What a run of a workflow will cost, from a brief trial of it."""

from dataclasses import replace

import numpy as np

from hpcstruct.formats.text.sentences.corpus import Corpus
from hpcstruct.learners.base import BatchLearner
from hpcstruct.learners.gradient import FEATURE_GAINS
from hpcstruct.models.blocks import BlockModel
from hpcstruct.models.stored import StoredModel
from hpcstruct.mpi.team import Team
from hpcstruct.training.data.gains import first_gains
from hpcstruct.training.data.preparation import check_weight_count
from hpcstruct.training.job.job import Job, with_batch_for
from hpcstruct.training.sizing.estimate import Loading, Needs, Sizes, idle_bytes
from hpcstruct.training.sizing.planning import epoch_seconds
from hpcstruct.workflows.schedule import Cost

TRIAL_WORDS, TRIAL_SECONDS = 2000, 0.02
_STEP_SECONDS = 0.0005
"""What a step's messages and Python cost on several ranks."""
_UPDATE_SHARE = 0.1
_WORD_SECONDS, _ENTRY_SECONDS = 3e-6, 1e-7
"""Preparing, encoding and storing: for each word, and for each of its listed features."""


def cost_of(job: Job, train: Corpus, dev: Corpus | None) -> Cost:
    """Train on a sample for a few steps, on this rank. What the job would refuse is refused.

    A parser's survey is quick and has limits that depend on the data, so it sees all of it.
    """
    job, words = with_batch_for(job, len(train)), int(train.offsets[-1])
    settings, model_class = job.settings, job.model_class
    assert issubclass(model_class, BlockModel)
    count = max(int(np.searchsorted(train.offsets, TRIAL_WORDS)), settings["batch_size"])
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
    epoch = growth * epoch_seconds(job, model, examples, gains, TRIAL_SECONDS)
    setup = words * (_WORD_SECONDS + _ENTRY_SECONDS * needs.loading.entries_per_word)
    memory = needs.memory(sizes) - idle_bytes(Team())
    if issubclass(job.learner_class, BatchLearner):  # Its sums would depend on the ranks.
        return Cost(setup, epoch * settings["epochs"], memory=memory)
    steps = len(train) / settings["batch_size"]
    serial = min(_UPDATE_SHARE + steps * _STEP_SECONDS / epoch, 1)
    in_flight = settings["batch_size"] * (1 + settings.get("delay", 0))
    return Cost(setup, epoch * settings["epochs"], serial, max(in_flight // 2, 1), memory)
