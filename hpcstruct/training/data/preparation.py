"""From a job's inputs to a task. The examples are in a store, or each node gets a copy of them."""

import functools
import itertools
from typing import Any, NamedTuple

from hpcstruct.core.errors import InputError
from hpcstruct.core.records import MAX_WEIGHTS
from hpcstruct.core.types import Examples, Tree
from hpcstruct.formats.hdf5 import array_bytes
from hpcstruct.learners.gradient import FEATURE_GAINS
from hpcstruct.models.base import SCALES, DenseModel, FeatureUse, Model
from hpcstruct.models.blocks import BlockModel
from hpcstruct.mpi.team import Team
from hpcstruct.parallel.base import Pager, Task
from hpcstruct.store.corpus import CorpusStore
from hpcstruct.training import identity
from hpcstruct.training.data import warm_start
from hpcstruct.training.data.dev import Dev
from hpcstruct.training.data.gains import first_gains
from hpcstruct.training.data.inputs import Inputs
from hpcstruct.training.job.job import Job
from hpcstruct.training.sizing.estimate import Needs, Sizes


class Prepared(NamedTuple):
    task: Task
    dev: Dev | None
    sizes: Sizes


def encode(inputs: Inputs) -> Tree:
    """On rank 0: the model's state and the encoded examples, which every rank needs."""
    job = inputs.job
    if inputs.old_model is None:
        model, examples = _built(inputs)
    else:
        model, examples = warm_start.grow(job, inputs.old_model, inputs.train)
    if inputs.checkpoint is not None:
        structure = inputs.checkpoint["structure"]
        model, examples = identity.as_stored(job, inputs.train, (model, examples), structure)
    inputs.train = inputs.old_model = None
    check_weight_count(model)
    return _to_share(inputs, model, examples) | {
        "gains": first_gains(model, examples, job.settings)
    }


def _built(inputs: Inputs) -> tuple[Model, Examples]:
    """Runs of one rank that follow one another on the same data encode it once."""
    job, model_class = inputs.job, inputs.job.model_class
    is_shared = issubclass(model_class, BlockModel) and not issubclass(model_class, DenseModel)
    if inputs.encodings is None or not is_shared:
        return model_class.build(inputs.train, job.settings | inputs.reading)
    assert issubclass(model_class, BlockModel)
    cache, name = inputs.encodings[0], inputs.encoding_name(inputs.encodings[1])
    if name not in cache:
        cache.clear()
        cache[name] = model_class.build(inputs.train, job.settings | inputs.reading)
    model, examples = cache[name]
    return model_class(model.state | model_class.search_state(job.settings)), examples


def open_store(inputs: Inputs, store: CorpusStore) -> Tree:
    """`encode`, for a complete store. The examples stay where they are."""
    job, index, model_class = inputs.job, store.take_index(), store.recipe.model_class
    model = model_class(index["structure"] | model_class.search_state(job.settings))
    if inputs.checkpoint is not None:
        identity.refuse_other_structure(job, inputs.checkpoint["structure"], model)
    extras = {} if index["scales"] is None else {SCALES: index["scales"]}
    if index["start"] is not None:
        extras |= warm_start.starting_at(job, index["start"])
    if job.settings["dev_share"]:
        inputs.progress.say(f"dev: {index['sizes']['dev']}, held out of train")
    inputs.old_model = None
    examples = store.mapped("train", index["arrays"]["train"], Team()).examples
    gains = first_gains(model, examples, job.settings, index["use"] and FeatureUse(**index["use"]))
    stored = {key: index.get(key) for key in ("arrays", "dev_blocks")}
    return _to_share(inputs, model, extras) | stored | {"gains": gains}


def share_task(
    job: Job, encoded: Tree | None, dev_data: Any, store: CorpusStore | None, team: Team
) -> Prepared:
    """Collective. `encoded` and `dev_data` are rank 0's."""
    shared = team.share(encoded)
    model: Model = team.together(lambda: job.model_class(shared["model"]))
    examples, pager, dev = shared["train"], Pager(), None
    if shared["dev"] is not None:
        dev = Dev(model, 1, lambda _: shared["dev"], lambda _: dev_data)
    if store is not None:
        pager = mapped = store.mapped("train", shared["arrays"]["train"])
        examples = examples | mapped.examples
        if counts := shared["dev_blocks"]:
            part = store.mapped("dev", shared["arrays"]["dev"]).part
            cuts = [0, *itertools.accumulate(counts)]
            data = functools.lru_cache(4)(store.dev_block)
            dev = Dev(model, len(counts), lambda n: part(cuts[n], cuts[n + 1]), data)
    settings = job.settings | {FEATURE_GAINS: shared["gains"]}
    task = Task(team, model, examples, job.learner_class, settings, pager)
    other = array_bytes({"dev": shared["dev"], "start": shared["train"] if store else None})
    return Prepared(task, dev, Sizes.of(model, examples, other))


def check_surveyed(needs: Needs, model: Model, block: Examples, words: int) -> None:
    """Refuse a job that cannot fit, once its features are known and before it is encoded."""
    check_weight_count(model)
    needs.require_memory(Sizes.of(model, block).with_words(words))


def check_weight_count(model: Model) -> None:
    if model.weight_count > MAX_WEIGHTS:
        raise InputError(
            f"The model would have {model.weight_count:,} weights; the limit is {MAX_WEIGHTS:,}. "
            "Check --label (the wrong column has thousands of labels), or use fewer features."
        )


def _to_share(inputs: Inputs, model: Model, train: Examples) -> Tree:
    dev = None if inputs.dev is None else model.encode(inputs.dev)
    return {"model": model.state, "train": train, "dev": dev}
