"""Projecting a job's sizes and its time an epoch from a sample of its data."""

import math
import os
import time
from dataclasses import dataclass, replace

import numpy as np

from hpcstruct.core.errors import InputError
from hpcstruct.core.shuffle import held_out
from hpcstruct.core.types import Examples, Tree
from hpcstruct.formats.hdf5 import array_bytes
from hpcstruct.formats.text.sentences.corpus import Corpus
from hpcstruct.learners.gradient import FEATURE_GAINS
from hpcstruct.models.base import Model
from hpcstruct.models.blocks import BlockModel
from hpcstruct.mpi.team import Team
from hpcstruct.parallel.base import Task
from hpcstruct.runs.progress import Progress
from hpcstruct.store import sources
from hpcstruct.store.blocks import Division
from hpcstruct.training.data import preparation
from hpcstruct.training.data.inputs import Inputs
from hpcstruct.training.job.job import Job, sized_for
from hpcstruct.training.sizing.estimate import Loading, Sizes

COUNTED_WORDS = 2_200_000
"""So many words are read, to find how many the files hold."""
SAMPLED_WORDS, SAMPLED_ENTRIES = 800_000, 30_000_000
TIMED_SECONDS = 1.5


@dataclass(frozen=True)
class Projection:
    job: Job
    loading: Loading
    sizes: Sizes
    """Of the training data, less any share that is held out."""
    words: int
    sampled_words: int
    dev_words: float
    epoch_seconds: float
    load_seconds: float
    """Both times are for one rank."""


def project(job: Job) -> Projection:
    inputs = Inputs(job, None, {}, Progress("none"))
    if not all(map(sources.can_reread, inputs.files.values())):
        raise InputError("A plan cannot sample a pipe. Name the data's files.")
    recipe = inputs.recipe()
    loading, started = inputs.loading(recipe), time.perf_counter()
    dev_words = 0.0
    if recipe is None:
        inputs.read({})
        words = sampled = int(inputs.train.offsets[-1]) if hasattr(inputs.train, "offsets") else 0
        dev_words = int(inputs.dev.offsets[-1]) if hasattr(inputs.dev, "offsets") else 0
        words += int(dev_words) if job.settings["dev_share"] else 0
    else:
        inputs.train, words = _sample(recipe.divisions["train"])
        sentences = round(len(inputs.train) * words / inputs.train.offsets[-1])
        inputs.job = sized_for(inputs.job, sentences)
        half = inputs.train.taken(_first_halves(inputs.train))
        sampled, old, started = int(inputs.train.offsets[-1]), inputs.old_model, time.perf_counter()
        dev_words = recipe.divisions["dev"].total_words if "dev" in recipe.divisions else 0
    encoded = preparation.encode(inputs)
    load_seconds, job = time.perf_counter() - started, inputs.job
    model, examples = job.model_class(encoded["model"]), encoded["train"]
    sizes = Sizes.of(model, examples, array_bytes(encoded["dev"] or {}))
    seconds = epoch_seconds(job, model, examples, {FEATURE_GAINS: encoded["gains"]})
    if recipe is None:
        words = words or int(sizes.words)
        return Projection(job, loading, sizes, words, words, dev_words, seconds, load_seconds)

    assert isinstance(model, BlockModel)
    kept = words * (1 - job.settings["dev_share"])
    smaller = model if old or not len(half) else type(model).build(half, recipe.settings)[0]
    size = model.projected(smaller, max(kept / sampled, 1), round(kept), recipe.settings)
    state = sizes.state * (size.features / sizes.features if sizes.features else 1)
    weights = size.weights if old is None else max(size.weights, model.weight_count)
    sizes = replace(sizes.with_words(kept), weights=weights, features=size.features, state=state)
    times = seconds * kept / sampled, 1.5 * load_seconds * words / sampled
    return Projection(job, loading, sizes, words, sampled, dev_words + words - kept, *times)


def _sample(division: Division) -> tuple[Corpus, int]:
    """The starts of evenly spaced parts of the corpus, and an estimate of all its words."""
    parts, source = division.parts, division.source
    count = min(math.ceil(COUNTED_WORDS * len(parts) / division.total_words), len(parts))
    chosen = [parts[(2 * number + 1) * len(parts) // (2 * count)] for number in range(count)]
    wanted = min(SAMPLED_WORDS, SAMPLED_ENTRIES / max(division.entries, 1)) / count
    samples, words, is_cut_short = [], 0, False
    for part in chosen:
        room = wanted
        for block in source.blocks(part, division.characters, division.words):
            if room > 0:
                samples.append(block.taken(block.offsets[:-1] < room))
            room, words = room - block.offsets[-1], words + int(block.offsets[-1])
            if is_cut_short := words > 2 * COUNTED_WORDS:
                break
        if is_cut_short:
            return Corpus.joined(samples), round(division.total_words)
    return Corpus.joined(samples), round(words * _bytes_of(parts) / _bytes_of(chosen))


def _bytes_of(parts: list[list[sources.Stretch]]) -> int:
    stretches = (stretch for part in parts for stretch in part)
    return sum(
        span.stop - span.start if span else os.path.getsize(path) for path, span, _ in stretches
    )


def _first_halves(data: Corpus) -> np.ndarray:
    """Half the sentences, in long runs, since neighbouring sentences share their rare words."""
    run = max(len(data) // 64, 1)
    return np.repeat(held_out(0, len(data) // run + 1, 0.5), run)[: len(data)]


def epoch_seconds(
    job: Job,
    model: Model,
    examples: Examples,
    gains: Tree,
    patience: float = TIMED_SECONDS,
) -> float:
    """Train on ever more of the first examples, until that takes long enough to time."""
    costs, count = model.costs(examples), 4 * job.settings["batch_size"]
    while True:
        some = examples | {"offsets": examples["offsets"][: count + 1]}
        strategy = job.strategy_class(
            Task(Team(), model, some, job.learner_class, job.settings | gains)
        )
        strategy.warm_up()
        strategy.start(None)
        strategy.phases.restart()
        started = time.perf_counter()
        strategy.advance(1, lambda _: False)
        seconds = time.perf_counter() - started
        decoding = strategy.phases.seconds[0] / strategy.epoch_facts().get("passes", 1)
        if decoding > patience / 2 or count >= len(costs):
            whole = decoding if "passes" in strategy.epoch_facts() else seconds
            return whole * costs.sum() / costs[:count].sum()
        count *= min(math.ceil(patience / decoding), 16)
