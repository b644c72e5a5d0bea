"""From a job's keys to those of its stages, and from a trained model back to its job."""

from hpcstruct.core.errors import InputError
from hpcstruct.core.migrations import migrated
from hpcstruct.core.options import either
from hpcstruct.core.table import load
from hpcstruct.core.types import Tree
from hpcstruct.learners import LEARNERS
from hpcstruct.models import ENCODED_MODELS, MODELS
from hpcstruct.models.pipeline.model import Pipeline
from hpcstruct.models.stored import class_of
from hpcstruct.models.text import RESOURCE_OPTIONS
from hpcstruct.training.history import DEV_IS_TRAINING
from hpcstruct.training.job import catalogue
from hpcstruct.training.job.job import Job
from hpcstruct.workflows.entities import READING_KEYS

_TAGGERS, _PARSERS = ["beam-tagger", "chain"], ["beam-parser", "graph-parser"]
_FIXED_KEYS = {"train", "dev", "dev_share", "out", "format", "encoding", "encoded", "fresh"}
_FIXED_KEYS |= {"label", "jackknife", "warm_start", "time_budget", "select_features"}
_FIXED_KEYS |= {"unknown_label", "encoder", "device"}
"""No stage may have its own value of these."""
_OWN_KEYS = _FIXED_KEYS | {"model"} | {option.name for option in Pipeline.options}
_ENCODED = ("tagger", "recogniser", "parser")
_DENSE_KEYS = {
    "encoder",
    "normalise",
    "epochs",
    "patience",
    "batch_size",
    "seed",
    "checkpoint_every",
}
"""Of the job's own keys, only these concern a stage on an encoder."""
_NOTES = ("kept_features", DEV_IS_TRAINING)
"""What a run adds to its settings that is no job key."""


def stage_keys(job: Job) -> dict[str, Tree]:
    """Each stage's job keys: its own over the job's, over those that were tuned for it."""
    settings, passed = job.settings, job.given - (_OWN_KEYS - {"encoded"})
    shared = {key: settings[key] for key in passed if settings[key] is not None}
    shared |= {"normalise": settings["normalise"]}
    files = {each.name: settings[each.name] for each in RESOURCE_OPTIONS if settings[each.name]}
    keys = {}
    for stage, tuned in Pipeline.preset()["stages"].items():
        own = settings[stage] or {}
        if stage == "caseless":
            own = (settings["segmenter"] or {}) | own
        model = own.get("model", tuned["model"])
        if settings["encoder"] and stage in _ENCODED and model in ENCODED_MODELS:
            tuned = {key: tuned[key] for key in tuned.keys() & {"model", "tag_scheme"}}
            chosen = {"encoder": settings["encoder"]} | shared | own
            chosen = {key: chosen[key] for key in chosen if key in own or key in _DENSE_KEYS}
        else:
            chosen = (files if stage in ("guide", "tagger", "recogniser") else {}) | shared | own
        chosen = (
            {"single_subject": settings["single_subject"]} if stage == "parser" else {}
        ) | chosen
        keys[stage] = chosen if model != tuned["model"] else tuned | chosen
        _check_keys(stage, model, own)
    return keys


def training_settings(tree: Tree) -> Tree:
    """The job keys that would train this stored model again."""
    settings = {k: v for k, v in tree["training"]["settings"].items() if k not in _NOTES}
    if "parallel" not in settings:  # Another program trained it.
        return settings
    learner = load(LEARNERS[settings["learner"]])
    parts = [learner, catalogue.strategy_for(learner, settings["parallel"])]
    parts += (
        [class_of(tree["model"], "encoder" in tree["structure"])] if tree["model"] in MODELS else []
    )
    options = [*catalogue.JOB_OPTIONS, *(option for part in parts for option in part.options)]
    # The last two concern one command, and not its model.
    settings = migrated(settings, options) | {"fresh": False, "time_budget": None}
    return _by_stage(settings, tree["structure"]) if tree["model"] == Pipeline.name else settings


def _by_stage(settings: Tree, state: Tree) -> Tree:
    """With a table of each stage's real settings. A key on which they differ is None."""
    own, tables = _OWN_KEYS | {"progress", "checkpoint_every"}, {}
    for stage, tree in state["models"].items():
        hidden, used = own | _fixed_keys(stage), training_settings(tree)
        tables[stage] = {"model": tree["model"]} | (settings.get(stage) or {})
        tables[stage] |= {k: v for k, v in used.items() if k not in hidden and v is not None}
    shared = {}
    for key in settings.keys() - own:
        values = [table.get(key) for table in tables.values()]
        shared[key] = values[0] if values and values.count(values[0]) == len(values) else None
    return settings | shared | tables


def _fixed_keys(stage: str) -> set[str]:
    if stage == "recogniser":
        return (_FIXED_KEYS | {"input_columns"}) - set(READING_KEYS)
    return _FIXED_KEYS if stage == "parser" else _FIXED_KEYS | {"input_columns"}


def _check_keys(stage: str, model: str, keys: Tree) -> None:
    models = _PARSERS if stage == "parser" else _TAGGERS
    if model not in models:
        raise InputError(f"The {stage}'s model is {model!r}, but must be {either(models)}.")
    for key in sorted(keys.keys() & _fixed_keys(stage)):
        raise InputError(f"The {stage} cannot have its own {key}. Remove it from that stage.")
