"""A job's settings: flags over the job file over the model's best known settings."""

import contextlib
import math
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.migrations import ABSENT_MEANS
from hpcstruct.core.options import Option, either, flag_of
from hpcstruct.core.types import Tree
from hpcstruct.formats.text.scanning.decoding import read_text
from hpcstruct.learners.base import Learner
from hpcstruct.models import MODELS
from hpcstruct.models.abilities import StagedModel
from hpcstruct.models.base import MarginModel, Model
from hpcstruct.models.stored import class_of, read_model_tree
from hpcstruct.parallel.base import Strategy
from hpcstruct.training.job import catalogue
from hpcstruct.training.job.locations import find_input, sample_job

PARTS = ("model", "learner", "parallel")
TUNED_EXAMPLES = 12_000
"""About the number of sentences in the corpora on which the presets were tuned."""
_EXPERIMENT_KEYS = ("vary", "trials", "folds", "seeds")
_LARGEST_JOB_BYTES = 1 << 20


@dataclass(frozen=True)
class Job:
    """`settings` has a value for each of `options`; the user chose those in `given`."""

    settings: dict[str, Any]
    given: frozenset[str]
    options: dict[str, Option]
    model_class: type[Model]
    learner_class: type[Learner]
    strategy_class: type[Strategy]
    uses_sample: bool


@dataclass(frozen=True)
class _Choice:
    value: Any
    origin: str
    """How an error names it."""
    file: Path | None = None


def resolve_job(
    job_file: str | None,
    flags: Mapping[str, Any],
    own_model: type[Model] | None = None,
    is_experiment: bool = False,
) -> Job:
    """With neither a job file nor training data, the job is the bundled sample's.

    `own_model` is trained in place of any that the job names. An experiment's job has further keys,
    and may have some that its model or learner does not take.
    """
    uses_sample = job_file is None and not flags.keys() & {"train", "warm_start"}
    path = sample_job() if uses_sample else Path(job_file) if job_file else None
    from_file = _read_job_file(path, is_experiment) if path else {}
    from_flags = {key: _Choice(value, flag_of(key)) for key, value in flags.items()}
    choices = {**from_file, **from_flags}
    options = {option.name: option for option in catalogue.JOB_OPTIONS}
    named = {key: _checked(options[key], choices[key]) for key in PARTS if key in choices}
    if "warm_start" in choices:
        old = _checked(options["warm_start"], choices["warm_start"])
        named = _parts_of_stored(old, own_model, named.get("model")) | named
    if "encoder" in from_flags and "learner" not in from_flags and named.get("model") != "pipeline":
        named.pop("learner", None)  # A job file's learner is for its model without an encoder.
        choices.pop("learner", None)
    if "model" not in named and own_model is None:
        for key in sorted(choices.keys() - options.keys()):
            _check_known(key, choices[key])
        raise InputError(f"No model is chosen. Add --model with one of {', '.join(MODELS)}.")

    model = own_model or class_of(named["model"], "encoder" in choices or "encoder" in named)
    if uses_sample and model.takes is not None:
        raise InputError(f"The bundled sample is text. Add --train with {model.takes}.")
    preset = _read_preset(model)
    learner = catalogue.learner_for(model, named.get("learner") or preset["learner"])
    strategy = catalogue.strategy_for(learner, named.get("parallel", "minibatch"))
    for part in (model, learner, strategy):
        options |= {option.name: option for option in part.options}

    if issubclass(model, StagedModel):  # A finished stage cannot go on.
        options |= {key: replace(options[key], may_change=False) for key in ("epochs", "patience")}
    settings = {name: option.default for name, option in options.items()}
    special = preset.pop("with", {})
    layers = preset, special.get(learner.name), strategy.defaults, special.get(strategy.name)
    for layer in filter(None, layers):
        settings |= {key: value for key, value in layer.items() if key in options}
    replaces_part = any(key in from_flags for key in (*PARTS, "encoder"))
    for key, choice in choices.items():
        if key in options and options[key].kind is dict:
            tables = [_checked(options[key], s[key]) for s in (from_file, from_flags) if key in s]
            settings[key] = tables[0] | tables[-1]
        elif key in options:
            settings[key] = _checked(options[key], choice)
        elif is_experiment:
            _check_known(key, choice)
        else:
            _check_unused(key, choice, replaces_part, (model, learner, strategy))

    if "batch_size" in choices and "delay" in options.keys() - choices.keys():
        settings["delay"] = options["delay"].default  # A preset's delay suits only its own size.
    settings |= {"model": model.name, "learner": learner.name}
    if settings["train"] is None:
        raise InputError("No training data is named. Add --train FILE, or `train` to the job.")
    if settings["out"] is None:
        names = [path.stem] if path else []
        names += [model.name] if "model" in from_flags or not path else []
        settings["out"] = str(Path("runs", "-".join(names)))
    given = frozenset(choices.keys() & options.keys())
    return Job(settings, given, options, model, learner, strategy, uses_sample)


def _parts_of_stored(path: str, own_model: type[Model] | None, chosen: str | None) -> Tree:
    """The model and the learner that a warm start continues with."""
    tree = read_model_tree(path, own_model is not None, with_arrays=False)
    chosen = own_model.name if own_model else chosen
    if chosen not in (None, tree["model"]):
        cause = f"this is a model of {tree['model']}, and --warm-start cannot turn it into {chosen}"
        raise bad_file(path, cause, "Start from another model, or train the same kind")
    parts = {"model": tree["model"], "learner": tree["training"]["settings"]["learner"]}
    return parts | ({"encoder": True} if "encoder" in tree["structure"] else {})


def sized_for(job: Job, examples: int) -> Job:
    """The job with the defaults that suit so many examples.

    A preset's table `small` holds for fewer examples than its `below`. The minibatch doubles with
    each fourfold growth of the corpus, within its `batch_range`, and so does the number of steps.
    """
    preset = _read_preset(job.model_class).get("with", {}).get(job.learner_class.name, {})
    small = preset.get("small", {})
    chosen = dict(small) if examples < small.get("below", 0) else {}
    if "delay" in job.settings and "batch_range" in preset:
        doublings = math.floor(math.log2(examples / TUNED_EXAMPLES) / 2)
        least, most = preset["batch_range"]
        chosen["batch_size"] = min(max(round(preset["batch_size"] * 2.0**doublings), least), most)
    free = (chosen.keys() & job.settings.keys()) - job.given
    return replace(job, settings=job.settings | {key: chosen[key] for key in free})


def without_encoder(job: Job) -> Job:
    """The job that would have been given without --encoder and the keys that need it."""
    if issubclass(job.model_class, StagedModel):
        return replace(job, settings=job.settings | {"encoder": None})
    dropped = {"encoder", "learner", "out", *(each.name for each in job.learner_class.options)}
    keys = {key: job.settings[key] for key in job.given - dropped if job.settings[key] is not None}
    plain = resolve_job(
        None,
        keys | {"model": job.model_class.name, "train": job.settings["train"]},
        is_experiment=True,
    )
    return replace(plain, settings=plain.settings | {"out": job.settings["out"]})


def with_learner(job: Job, name: str) -> Job:
    """The job under another learner, whose keys have their declared defaults."""
    if name == job.learner_class.name:
        return job
    learner = catalogue.learner_for(job.model_class, name)
    strategy = catalogue.strategy_for(learner, job.settings["parallel"])
    unused = {each.name for each in (*job.learner_class.options, *job.strategy_class.options)}
    options = {key: job.options[key] for key in job.options if key not in unused - job.given}
    options |= {option.name: option for option in (*learner.options, *strategy.options)}
    settings = {key: job.settings.get(key, option.default) for key, option in options.items()}
    job = replace(job, settings=settings | {"learner": name}, options=options)
    return replace(job, learner_class=learner, strategy_class=strategy)


def _checked(option: Option, choice: _Choice) -> Any:
    value = option.check(choice.value, choice.origin)
    if option.kind is dict:
        return _stage_keys(value, choice)
    if option.kind is not Path:
        return value
    if isinstance(value, list):
        return [_checked(option, replace(choice, value=each)) for each in value]
    if not value or "\0" in value:
        raise InputError(
            f"{choice.origin} is {repr(value) if value else 'empty'}, but must be a path."
        )
    is_written = option.name in ("out", "encoded")
    return os.path.expanduser(value) if is_written else find_input(value, choice.file)


def _stage_keys(table: Tree, choice: _Choice) -> Tree:
    """The stage's own job checks them. Only paths are found here, beside any job file."""
    keys = {}
    for key, value in table.items():
        name = str(key).replace("-", "_")
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        own = _Choice(value, f"{choice.origin}'s {key}", choice.file)
        option = catalogue.option_named(name, own.origin)
        keys[name] = _checked(option, own) if option.kind is Path else value
    return keys


def _check_known(key: str, choice: _Choice) -> None:
    catalogue.option_named(key, choice.origin)


def _check_unused(key: str, choice: _Choice, replaces_part: bool, parts: tuple[Any, ...]) -> None:
    """Refuse a setting that no chosen part takes, unless nothing is lost by ignoring it."""
    _check_known(key, choice)
    declarations = catalogue.part_options()
    if choice.file is not None and replaces_part and key != "encoder":
        return  # It belongs to the job's own model or learner, which a flag has replaced.
    is_off = key in ABSENT_MEANS and choice.value == ABSENT_MEANS[key]
    if not is_off and any(choice.value != option.default for _, option in declarations[key]):
        owners = ", ".join(name for name, _ in declarations[key])
        model, learner, strategy = (part.name for part in parts)
        raise InputError(
            f"{choice.origin} is a setting of {owners}, but this job trains {model} with "
            f"{learner} under {strategy}. Remove it, or choose one of those."
        )


def is_job_file(path: str) -> bool:
    """Whether a name that follows those of data is a job's: no corpus is valid TOML."""
    if path.endswith(".toml"):
        return True
    with contextlib.suppress(OSError, InputError, tomllib.TOMLDecodeError):
        is_small = os.path.isfile(path) and os.path.getsize(path) < _LARGEST_JOB_BYTES
        return is_small and bool(tomllib.loads(read_text(path)))
    return False


def _read_job_file(path: Path, is_experiment: bool) -> dict[str, _Choice]:
    text = read_text(str(path))
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        remedy = 'Write a job as lines of key = value, such as model = "chain"; data needs --train'
        raise bad_file(path, f"this is not valid TOML: {error}", remedy) from None
    choices = {}
    for key, value in table.items():
        found = re.search(rf"^[ \t\[\"']*{re.escape(key)}\b", text, re.MULTILINE)
        line = f", line {text.count(chr(10), 0, found.start()) + 1}" if found else ""
        choice, name = _Choice(value, f"{path}{line}: {key}", path), key.replace("-", "_")
        if name in _EXPERIMENT_KEYS and is_experiment:
            continue
        if name in _EXPERIMENT_KEYS:
            raise InputError(
                f"{choice.origin} makes this an experiment. Run `hpcstruct experiment`."
            )
        if isinstance(value, dict) and name not in catalogue.stage_names():
            stages = either(catalogue.stage_names())
            raise InputError(
                f"{choice.origin} is a table, but a job has one only for a pipeline's {stages}. "
                "Remove its heading."
            )
        if name in choices:
            raise InputError(f"{choice.origin} is set twice, with - and with _. Remove one.")
        choices[name] = choice
    if "fresh" in choices:
        raise InputError(
            f"{choices['fresh'].origin} would discard the run at every restart. "
            "Remove it, and pass --fresh when you mean to."
        )
    return choices


def _read_preset(model: type[Model]) -> dict[str, Any]:
    learner = "perceptron" if issubclass(model, MarginModel) else "lbfgs"
    return {"learner": learner, **model.preset()}
