"""One run of an experiment, which is a trial on a fold with a seed, as a graph of stages.

A stage is named by a digest of all that its result depends on. So runs share whatever their
settings leave unchanged, and a later command finds what an earlier one has done.
"""

import functools
import hashlib
import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from hpcstruct.core.errors import InputError
from hpcstruct.core.types import Tree
from hpcstruct.learners.base import DivergedError
from hpcstruct.models.stored import StoredModel
from hpcstruct.mpi.team import Team
from hpcstruct.runs.progress import Progress
from hpcstruct.runs.stop import StopRequest
from hpcstruct.training.caller import Caller
from hpcstruct.training.history import describe_scores
from hpcstruct.workflows.execution import Step
from hpcstruct.workflows.experiments.trials import Trial
from hpcstruct.workflows.results import Results
from hpcstruct.workflows.schedule import Cost, Vertex
from hpcstruct.workflows.stages import Found, Stage

SCORES = "scores-"
"""Opens the name of a result that is a run's scores. Only those outlast the experiment."""
PASSING_KEYS = {"out", "fresh", "progress", "time_budget", "checkpoint_every", "encoded", "device"}
"""These concern one command, and not its results."""


def digest_of(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Run:
    trial: Trial
    fold: int | None
    """From 1."""
    seed: int
    stages: list[Stage]
    """The last needs all the others that the scores do."""
    data: Any
    """What tells the stages' data from other data."""
    score: Callable[[Found], dict[str, float]]
    epochs: int
    """Those of the last stage, in full."""

    @functools.cached_property
    def names(self) -> dict[str, str]:
        names: dict[str, str] = {}
        for stage in self.stages:
            keys = {key: value for key, value in stage.keys.items() if key not in PASSING_KEYS}
            needs = [names[need] for need in stage.needs]
            names[stage.name] = f"{stage.name}-{digest_of(self.data, keys, needs)}"
        return names

    @property
    def checkpoint(self) -> str:
        """The name of the folder from which the last stage goes on."""
        return self.names[self.stages[-1].name]

    def epochs_at(self, share: float) -> int:
        return math.ceil(self.epochs * share)

    def result(self, share: float) -> str:
        """The name of its scores after this share of the epochs."""
        return f"{SCORES}{self.checkpoint}-{self.epochs_at(share)}"

    def steps(
        self, share: float, costs: dict[str, Cost], results: Results, memo: Tree
    ) -> list[Step]:
        """`costs` are by kind of stage, and `memo` is this rank's store of encoded corpora."""
        steps = []
        for stage in self.stages:
            is_last, cost = stage is self.stages[-1], costs[stage.kind]
            name = self.result(share) if is_last else self.names[stage.name]
            cost = replace(cost, work=cost.work * stage.share * (share if is_last else 1))
            needs = tuple(self.names[need] for need in stage.needs)
            fold = f", fold {self.fold}" if self.fold else ""
            title = f"trial {self.trial.number}{fold}, seed {self.seed}"
            title += f", {stage.title}" if len(self.stages) > 1 else ""
            work = functools.partial(
                self._train, stage, name, share if is_last else 1, results, memo
            )
            steps.append(Step(Vertex(name, stage.kind, needs, cost, title), work))
        return steps

    def _train(
        self,
        stage: Stage,
        name: str,
        share: float,
        results: Results,
        memo: Tree,
        team: Team,
        stop: StopRequest,
        screen: Progress,
    ) -> str:
        found = (
            team.on_root(lambda: {need: results.get(self.names[need]) for need in stage.needs})
            or {}
        )
        failure = team.broadcast(
            next((each["error"] for each in found.values() if "error" in each), None)
        )
        is_last = stage is self.stages[-1]
        caller = Caller(stores_model=share == 1, progress=screen, calibrates_spans=False)
        caller.encodings = (
            memo,
            digest_of(self.data, stage.name, [self.names[n] for n in stage.needs]),
        )
        stage = (
            replace(stage, keys=stage.keys | {"epochs": self.epochs_at(share)})
            if share < 1
            else stage
        )
        try:
            if failure is None:
                data = stage.train(
                    found, results.folder(self.names[stage.name]), {}, team, stop, caller
                )
        except DivergedError as error:
            if team.size > 1 and not error.is_shared:
                raise
            failure = str(error)

        def store() -> str:
            if failure is not None:
                results.put(name, {"error": failure})
                return "diverged"
            assert caller.model is not None and data is not None
            result = data.keep(caller.model)
            if is_last:
                result = {
                    "dev": self.score(found | {stage.name: result}),
                    "epochs": len(caller.metrics),
                }
            results.put(name, result)
            return describe_scores(result["dev"]) if is_last else ""

        return team.on_root(store) or ""


def scores_on(model: StoredModel, data: Any) -> dict[str, float]:
    if not (scores := model.model.score(data, model.predict(model.with_tags(data)))):
        raise InputError(f"{data.path} has nothing that the model predicts. Give annotated data.")
    return scores
