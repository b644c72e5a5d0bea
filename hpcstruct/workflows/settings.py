"""From a job's keys to those of its stages, and from a trained model back to its job."""

from hpcstruct.core.errors import InputError
from hpcstruct.core.migrations import migrated
from hpcstruct.core.options import either
from hpcstruct.core.table import load
from hpcstruct.core.types import Tree
from hpcstruct.learners import LEARNERS
from hpcstruct.models import MODELS
from hpcstruct.models.pipeline.model import Pipeline
from hpcstruct.models.text import KNOWLEDGE_OPTIONS
from hpcstruct.training.history import DEV_IS_TRAINING
from hpcstruct.training.job import catalogue
from hpcstruct.training.job.job import Job

_TAGGERS, _PARSERS = ["beam-tagger", "chain"], ["beam-parser", "graph-parser"]
_FIXED_KEYS = {"train", "dev", "dev_share", "out", "format", "encoding", "encoded", "fresh"}
_FIXED_KEYS |= {"label", "jackknife", "warm_start", "time_budget", "select_features"}
_FIXED_KEYS |= {"unknown_label"}
"""No stage may have its own value of these."""
_OWN_KEYS = _FIXED_KEYS | {"model"} | {option.name for option in Pipeline.options}
_NOTES = ("kept_features", DEV_IS_TRAINING)
"""What a run adds to its settings that is no job key."""


def stage_keys(job: Job) -> dict[str, Tree]:
    """Each stage's job keys: its own over the job's, over those that were tuned for it."""
    settings, passed = job.settings, job.given - (_OWN_KEYS - {"encoded"})
    shared = {key: settings[key] for key in passed if settings[key] is not None}
    files = {each.name: settings[each.name] for each in KNOWLEDGE_OPTIONS if settings[each.name]}
    keys = {}
    for stage, tuned in Pipeline.preset()["stages"].items():
        chosen = (files if stage in ("guide", "tagger") else {}) | shared | (settings[stage] or {})
        is_replaced = chosen.get("model", tuned["model"]) != tuned["model"]
        keys[stage] = chosen if is_replaced else tuned | chosen
        _check_keys(stage, keys[stage]["model"], settings[stage] or {})
    return keys


def training_settings(tree: Tree) -> Tree:
    """The job keys that would train this stored model again."""
    settings = {k: v for k, v in tree["training"]["settings"].items() if k not in _NOTES}
    if "parallel" not in settings:  # Another program trained it.
        return settings
    learner = load(LEARNERS[settings["learner"]])
    parts = [learner, catalogue.strategy_for(learner, settings["parallel"])]
    parts += [load(MODELS[tree["model"]])] if tree["model"] in MODELS else []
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
    return _FIXED_KEYS if stage == "parser" else _FIXED_KEYS | {"input_columns"}


def _check_keys(stage: str, model: str, keys: Tree) -> None:
    models = _PARSERS if stage == "parser" else _TAGGERS
    if model not in models:
        raise InputError(f"The {stage}'s model is {model!r}, but must be {either(models)}.")
    for key in sorted(keys.keys() & _fixed_keys(stage)):
        raise InputError(f"The {stage} cannot have its own {key}. Remove it from that stage.")
