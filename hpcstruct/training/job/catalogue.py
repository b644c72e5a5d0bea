"""The models, learners and strategies on offer, their options, and which of them combine."""

import difflib
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpcstruct.core.errors import InputError
from hpcstruct.core.options import Option, either
from hpcstruct.core.table import load
from hpcstruct.learners import LEARNERS
from hpcstruct.learners.base import Learner
from hpcstruct.models import ENCODED_MODELS, MODELS
from hpcstruct.models.abilities import StagedModel
from hpcstruct.models.base import DenseModel, MarginModel, Model, ProbabilisticModel
from hpcstruct.parallel import STRATEGIES
from hpcstruct.parallel.base import Strategy
from hpcstruct.runs.options import FRESH, TIME_BUDGET
from hpcstruct.runs.progress import PROGRESS

JOB_OPTIONS = (
    Option("model", str, None, "the structure to predict", choices=tuple(MODELS)),
    Option("learner", str, None, "default: the model's best", choices=tuple(LEARNERS)),
    Option("parallel", str, "minibatch", "how ranks share work", choices=tuple(STRATEGIES)),
    Option(
        "train",
        Path,
        None,
        "labelled data to learn from: files, folders or quoted patterns",
        may_change=True,
        takes_list=True,
    ),
    Option(
        "dev",
        Path,
        None,
        "labelled data that scores each epoch and picks the best",
        may_change=True,
        takes_list=True,
    ),
    Option(
        "dev_share",
        float,
        0.0,
        "hold this share of the training sentences out as dev data",
        minimum=0,
        maximum=1,
    ),
    Option(
        "encoded",
        Path,
        None,
        "folder for the encoded corpus, which jobs may share; default: under --out",
        may_change=True,
    ),
    Option(
        "out",
        Path,
        None,
        "folder for the model and checkpoints; default: runs/JOB",
        may_change=True,
    ),
    Option(
        "format", str, None, "the data's format; default: recognised from the file", may_change=True
    ),
    Option("encoding", str, None, "the encoding of text files; default: UTF-8", may_change=True),
    Option(
        "select_features",
        int,
        None,
        "keep this many dense features, by pivoted QR",
        minimum=1,
        is_fixed=True,
    ),
    Option("warm_start", Path, None, "a trained model to start from, with its features and labels"),
    Option("jackknife", int, None, "train a parser on tags predicted in so many folds", minimum=2),
    Option(
        "epochs", int, 10, "passes over the data, or L-BFGS iterations", minimum=1, may_change=True
    ),
    Option(
        "patience",
        int,
        0,
        "stop after this many epochs without a better dev score",
        minimum=0,
        may_change=True,
    ),
    Option("batch_size", int, 24, "examples per update; 1 is online learning", minimum=1),
    Option("seed", int, 0, "decides the order of the examples", minimum=0),
    Option(
        "shuffle_window",
        int,
        2_000_000,
        "shuffle a larger corpus in windows of so many words, drawn from all its parts; "
        "0 shuffles it whole",
        minimum=0,
    ),
    Option(
        "checkpoint_every", float, 60.0, "seconds between checkpoints", minimum=0, may_change=True
    ),
    TIME_BUDGET,
    FRESH,
    PROGRESS,
)


def all_parts() -> list[Any]:
    """Every model, learner and strategy class."""
    strategies = [path for paths in STRATEGIES.values() for path in paths]
    paths = [*MODELS.values(), *ENCODED_MODELS.values(), *LEARNERS.values(), *strategies]
    return [load(path) for path in paths]


def part_options() -> dict[str, list[tuple[str, Option]]]:
    """By job key, each part that takes it, with its own declaration."""
    declarations: dict[str, list[tuple[str, Option]]] = {}
    for part in all_parts():
        for option in part.options:
            found = declarations.setdefault(option.name, [])
            found += [] if part.name in dict(found) else [(part.name, option)]
    return declarations


def option_named(key: str, origin: str) -> Option:
    """The first declaration of a job key. `origin` is what an error calls it."""
    known = {name: found[0][1] for name, found in part_options().items()}
    known |= {option.name: option for option in JOB_OPTIONS}
    if key not in known:
        close = difflib.get_close_matches(key, known, 1)
        hint = f"Is it {close[0]}?" if close else "`hpcstruct train --help` lists them."
        raise InputError(f"{origin} is not a setting. {hint}")
    choices = (each for _, option in part_options().get(key, ()) for each in option.choices)
    return replace(known[key], choices=tuple(dict.fromkeys(choices)) or known[key].choices)


def file_keys() -> set[str]:
    """The parts' keys that name files."""
    return {name for name, found in part_options().items() if found[0][1].kind is Path}


def stage_names() -> list[str]:
    return [name for name, found in part_options().items() if found[0][1].kind is dict]


def learner_for(model: type[Model], name: str) -> type[Learner]:
    if not _can_train(name, model):
        fitting = [other for other in LEARNERS if _can_train(other, model)]
        raise InputError(f"{name} cannot train {model.name}. Use --learner {either(fitting)}.")
    return load(LEARNERS[name])


def strategy_for(learner: type[Learner], name: str) -> type[Strategy]:
    strategy = _strategy_accepting(learner, name)
    if strategy is None:
        fitting = [other for other in STRATEGIES if _strategy_accepting(learner, other)]
        raise InputError(
            f"{learner.name} cannot run under {name}. Use --parallel {either(fitting)}."
        )
    return strategy


def _can_train(learner: str, model: type[Model]) -> bool:
    needs_gradients = load(LEARNERS[learner]).needs_gradients
    if issubclass(model, StagedModel):
        return True  # Each stage's own job decides.
    if issubclass(model, DenseModel) or learner == "adam":
        return issubclass(model, DenseModel) and learner == "adam"
    return issubclass(model, ProbabilisticModel if needs_gradients else MarginModel)


def _strategy_accepting(learner: type[Learner], name: str) -> type[Strategy] | None:
    strategies = map(load, STRATEGIES[name])
    return next((each for each in strategies if issubclass(learner, each.accepts)), None)
