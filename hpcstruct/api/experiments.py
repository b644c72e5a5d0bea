"""Experiments from a program, on the graph of runs that the command uses."""

import os
from dataclasses import dataclass
from typing import Any

from hpcstruct.api.data import FilePath, labelled
from hpcstruct.api.predictor import Predictor
from hpcstruct.api.ranks import collectively
from hpcstruct.api.training import Interruptions, job_keys
from hpcstruct.core.errors import Stopped
from hpcstruct.core.types import Tree
from hpcstruct.training.caller import Caller
from hpcstruct.workflows.experiments.search import run_experiment
from hpcstruct.workflows.experiments.trials import Design, design_of


@dataclass(frozen=True)
class Experiment:
    best: Tree
    """The varied keys of the best trial."""
    model: Predictor
    trials: list[Tree]
    """The best first, each with its `varied` keys, its `status` and its mean `dev` scores."""
    runs: list[Tree]
    """The lines of `results.jsonl`."""


def experiment(job: FilePath | None = None, **settings: Any) -> Experiment:
    """`train`, with the further keys `vary`, `trials`, `folds` and `seeds`. It needs `out`.

    `vary` maps job keys to lists of values, or to ranges such as "0.01..10".
    """
    caller = Caller()

    def resolve() -> Design:
        flags, data = job_keys(job, settings)
        design = design_of(None if job is None else os.fspath(job), flags)
        first = design.trials[0].job
        for key, each in data.items():
            caller.data[key] = labelled(first.model_class, key, each, first.settings["format"])
        return design

    with collectively() as team, Interruptions() as stop:
        design = team.broadcast(team.on_root(resolve))
        assert design is not None
        try:
            outcome = run_experiment(design, team, stop, caller)
        except Stopped as stopped:
            message = f"Stopped by {stopped}, with a checkpoint. The same call goes on."
            outcome, failure = (
                None,
                KeyboardInterrupt() if str(stopped) == "SIGINT" else Stopped(message),
            )
        tree = team.broadcast(caller.model)
    if outcome is None or tree is None:
        raise failure
    trials = [
        {
            "varied": each.varied,
            "status": each.status,
            "dev": {n: s[0] for n, s in each.scores.items()},
        }
        for each in outcome.standings
    ]
    return Experiment(outcome.standings[0].varied, Predictor(tree), trials, outcome.lines)
