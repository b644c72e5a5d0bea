"""The trials of an experiment: what is varied, and the job that each choice of values makes."""

import contextlib
import itertools
import json
import math
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from hpcstruct.core.errors import InputError
from hpcstruct.core.options import Option, assignment, flag_of
from hpcstruct.core.types import Tree
from hpcstruct.formats.text.scanning.decoding import read_text
from hpcstruct.models.pipeline.model import Pipeline
from hpcstruct.training.caller import IN_MEMORY
from hpcstruct.training.job import catalogue
from hpcstruct.training.job.job import Job, resolve_job
from hpcstruct.workflows.settings import stage_keys

MOST_TRIALS, USUAL_TRIALS = 10_000, 20
OPTIONS = (
    Option(
        "trials",
        int,
        None,
        f"how many to sample; default: the whole grid, or {USUAL_TRIALS}",
        minimum=1,
        maximum=MOST_TRIALS,
    ),
    Option(
        "folds",
        int,
        None,
        "score each trial by cross-validation in so many folds",
        minimum=2,
        maximum=1000,
    ),
    Option("seeds", int, 1, "repeat each trial with so many seeds", minimum=1, maximum=1000),
)
_CONSTANT = {"train", "dev", "dev_share", "out", "format", "encoding", "encoded", "fresh", "label"}
_CONSTANT |= {
    "progress",
    "time_budget",
    "checkpoint_every",
    "encoder",
    "device",
    "entities",
    "seed",
}
_RANGE = re.compile(r"\s*([-+.\deE]+?)\s*\.\.\s*([-+.\deE]+)\s*")
_DRAWS_A_TRIAL = 50


class Range(NamedTuple):
    low: float
    high: float
    is_whole: bool

    @property
    def is_log(self) -> bool:
        return self.low > 0 and self.high >= 10 * self.low

    def at(self, share: float) -> float:
        """Three digits are enough to tell trials apart, and short enough to read."""
        low, high = self.low, self.high + self.is_whole
        value = low * (high / low) ** share if self.is_log else low + (high - low) * share
        value = math.floor(value) if self.is_whole else float(f"{value:.3g}")
        return min(max(value, type(value)(self.low)), type(value)(self.high))


@dataclass(frozen=True)
class Trial:
    number: int
    """From 1. The first has the job's own settings."""
    varied: Tree
    """The values of the varied keys that apply to it."""
    job: Job


@dataclass(frozen=True)
class Design:
    trials: list[Trial]
    vary: dict[str, list[Any] | Range]
    folds: int | None
    seeds: int

    @property
    def out(self) -> str:
        return self.trials[0].job.settings["out"]


def design_of(job_file: str | None, flags: Mapping[str, Any]) -> Design:
    """`flags` may have `vary` and the OPTIONS, which override the job file's."""
    flags, own = dict(flags), _own_keys(job_file)
    vary = _flat(own.pop("vary", {})) | _flat(flags.pop("vary", None) or {})
    trials, folds, seeds = (
        each.default
        if (value := flags.pop(each.name, own.get(each.name))) is None
        else each.check(value, each.flag)
        for each in OPTIONS
    )
    choices = {key: _choices(key, values) for key, values in vary.items()}
    models = choices.get("model")
    first = {"model": models[0]} if isinstance(models, list) and "model" not in own else {}
    base = resolve_job(job_file, first | flags, is_experiment=True)
    found: dict[str, Trial] = {}
    for point in itertools.chain([{}], _points(choices, trials, base.settings["seed"])):
        job, varied = _job_at(job_file, first | flags, point, list(choices))
        name = json.dumps([job.settings["model"], varied], sort_keys=True)
        found.setdefault(name, Trial(len(found) + 1, varied, job))
        if len(found) == (trials or (USUAL_TRIALS if _has_range(choices) else math.inf)):
            break
    for key in choices if trials != 1 else ():
        if not any(key in trial.varied for trial in found.values()):
            raise InputError(f"--vary {key} applies to no trial's model or learner. Remove it.")
    for key in flags:
        if not any(key in trial.job.options for trial in found.values()):
            raise InputError(f"{flag_of(key)} applies to no trial's model or learner. Remove it.")
    if "out" not in base.given:
        raise InputError("An experiment needs a folder for its results. Add --out.")
    return Design(list(found.values()), choices, folds, seeds)


def _own_keys(job_file: str | None) -> Tree:
    """Resolving the job reports a file that cannot be read."""
    with contextlib.suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(read_text(job_file)) if job_file else {}
    return {}


def _flat(vary: Any) -> Tree:
    """By key, with a stage's as `stage.key`. Flags give a list of KEY=VALUES."""
    if isinstance(vary, list) and all(isinstance(each, str) and "=" in each for each in vary):
        vary = dict(each.split("=", 1) for each in vary)
    if not isinstance(vary, Mapping):
        raise InputError("--vary must be KEY=A,B,C or KEY=LOW..HIGH, or in a job a table of those.")
    flat: Tree = {}
    for key, values in vary.items():
        name = str(key).strip().replace("-", "_")
        if isinstance(values, Mapping):
            flat |= {f"{name}.{inner}": each for inner, each in _flat(values).items()}
        else:
            flat[f"{name}.model" if name in catalogue.stage_names() else name] = values
    return flat


def _choices(key: str, values: Any) -> list[Any] | Range:
    stage, _, name = key.rpartition(".")
    option = catalogue.option_named(name, f"--vary {key}")
    if name in _CONSTANT or (stage and stage not in catalogue.stage_names()):
        hint = "Use --seeds" if name == "seed" else "Run an experiment for each value"
        raise InputError(f"--vary {key} is not possible. {'Name a stage' if stage else hint}.")
    if isinstance(values, str) and (ends := _RANGE.fullmatch(values)):
        low, high = (
            option.check(_value(option, end), f"An end of --vary {key}") for end in ends.groups()
        )
        if option.kind not in (int, float) or not low < high:
            raise InputError(f"--vary {key}={values} is no range of numbers. Give LOW..HIGH.")
        return Range(low, high, option.kind is int)
    if isinstance(values, str):
        values = [_value(option, each.strip()) for each in values.split(",")]
    values = (
        list(values)
        if isinstance(values, list | tuple | range) or hasattr(values, "tolist")
        else [values]
    )
    if not values:
        raise InputError(f"--vary {key} has no values. Give some.")
    return [
        option.check(getattr(each, "item", lambda each=each: each)(), f"A value of --vary {key}")
        for each in values
    ]


def _value(option: Option, text: str) -> Any:
    with contextlib.suppress(ValueError):
        if option.kind in (int, float):
            return option.kind(text)
    return assignment(f"key={text.lower()}")[1] if option.kind is bool else text


def _has_range(choices: Mapping[str, Any]) -> bool:
    return any(isinstance(each, Range) for each in choices.values())


def _points(choices: Mapping[str, Any], trials: int | None, seed: int) -> Iterator[Tree]:
    """The grid, or else a Halton sequence, whose first points stay when more are asked for."""
    size = math.prod(len(each) for each in choices.values())
    if not _has_range(choices) and (trials is None or trials > size):
        if size > MOST_TRIALS:
            raise InputError(
                f"The grid has {size:,} trials; the limit is {MOST_TRIALS:,}. Add --trials."
            )
        yield from (
            dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())
        )
        return
    from scipy.stats import qmc  # This takes half a second.

    sequence = qmc.Halton(max(len(choices), 1), seed=seed)
    for _ in range(_DRAWS_A_TRIAL * (trials or USUAL_TRIALS)):
        yield {
            key: own.at(share) if isinstance(own, Range) else own[int(share * len(own))]
            for (key, own), share in zip(
                sorted(choices.items()), sequence.random()[0].tolist(), strict=False
            )
        }


def _job_at(job_file: str | None, flags: Tree, point: Tree, keys: list[str]) -> tuple[Job, Tree]:
    """The job with those of these values that apply, and its value of each of the `keys`."""
    flags = flags | {key: value for key, value in point.items() if "." not in key}
    job = resolve_job(job_file, flags, is_experiment=True)
    varied = {key: job.settings[key] for key in keys if key in job.options}
    stages = (
        {key.partition(".")[0] for key in keys if "." in key} if job.model_class is Pipeline else ()
    )
    for stage in sorted(stages):
        own = {
            key.partition(".")[2]: value
            for key, value in point.items()
            if key.startswith(f"{stage}.")
        }
        table = (job.settings[stage] or {}) | own
        chosen = stage_keys(resolve_job(job_file, flags | {stage: table}, is_experiment=True))[
            stage
        ]
        inner = resolve_job(None, chosen | {"train": IN_MEMORY}, is_experiment=True)
        flags |= {
            stage: {
                key: value for key, value in table.items() if key in inner.options or key not in own
            }
        }
        varied |= {
            key: inner.settings[key.partition(".")[2]]
            for key in keys
            if key.startswith(f"{stage}.") and key.partition(".")[2] in inner.options
        }
    return resolve_job(job_file, flags, is_experiment=True) if stages else job, varied
