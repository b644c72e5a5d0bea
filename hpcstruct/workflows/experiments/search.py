"""Carrying out an experiment: its runs, successive halving (Jamieson & Talwalkar 2016), its winner.

Each round ends before the next is chosen, so no result depends on the order in which runs end.
"""

import collections
import functools
import math
import shutil
from dataclasses import replace
from pathlib import Path

from hpcstruct.core.errors import InputError, Stopped, bad_file
from hpcstruct.core.guard import CHECKPOINT, MODEL
from hpcstruct.core.notes import withheld
from hpcstruct.core.types import Tree
from hpcstruct.learners.base import DivergedError
from hpcstruct.mpi.team import Team
from hpcstruct.runs.stop import StopRequest
from hpcstruct.store.sources import can_reread
from hpcstruct.training.caller import Caller
from hpcstruct.workflows.costs import cost_of
from hpcstruct.workflows.experiments.graphs import Runs
from hpcstruct.workflows.experiments.outcome import Outcome, Standing, write_outcome
from hpcstruct.workflows.experiments.runs import SCORES, Run, digest_of
from hpcstruct.workflows.experiments.trials import Design
from hpcstruct.workflows.opening import Opened, opened
from hpcstruct.workflows.schedule import Cost
from hpcstruct.workflows.staged_run import announce
from hpcstruct.workflows.stages import Stage
from hpcstruct.workflows.training import train_job

WORK = "trials"
ALL_FINISH = 20
"""Up to so many trials all get every epoch."""
_KEPT_SHARE, _MOST_ROUNDS = 1 / 3, 3
_KEPT_CHECKPOINTS = 32
"""A run that goes on without one starts again, and ends with the same weights."""


def run_experiment(design: Design, team: Team, stop: StopRequest, caller: Caller) -> Outcome:
    """Collective. Rank 0's `caller` gets the best model. It raises `Stopped` if any run is left."""
    job = design.trials[0].job
    team.on_root(lambda: _check_places(job.settings, caller))
    with opened(
        job, team, stop, caller, WORK, f"An experiment of {len(design.trials):,} trials"
    ) as work:
        search = _Search(work, Runs(design, work, caller).all)
        outcome = Outcome(design, search.standings())
        team.on_root(lambda: write_outcome(outcome, work.folder))
        work.place.progress.say(outcome.table())
        if outcome.best is None:
            team.raise_together(DivergedError("Every trial diverged. Vary the settings otherwise."))
        _train_best(outcome, search.name_of(outcome.standings[0]), work, caller)
        team.on_root(work.discard_vectors)
    return outcome


def _check_places(settings: Tree, caller: Caller) -> None:
    out = Path(settings["out"])
    if (out / CHECKPOINT).exists() or ((out / MODEL).exists() and not (out / WORK).is_dir()):
        raise bad_file(out, "this folder holds a run of `train`", "Choose another --out")
    for key in {"train", "dev"} - caller.data.keys():
        if (named := settings[key]) and not can_reread(
            [named] if isinstance(named, str) else named
        ):
            raise InputError(f"An experiment reads --{key} again for its best model. Name a file.")


class _Search:
    """Every rank takes the same decisions, from the results that rank 0 reads."""

    def __init__(self, work: Opened, runs: list[Run]) -> None:
        self._work, self._team, self._results = work, work.place.team, work.place.results
        self._runs: dict[int, list[Run]] = collections.defaultdict(list)
        for run in runs:
            self._runs[run.trial.number].append(run)
        self._costs: dict[int, dict[str, Cost]] = {}
        self._memo: Tree = {}

    def name_of(self, standing: Standing) -> str:
        return digest_of(self._runs[standing.trial.number][0].checkpoint, standing.varied)

    def standings(self) -> list[Standing]:
        """The best first. One that stopped early ranks below all that went further."""
        is_fresh, left = self._work.job.settings["fresh"], list(self._runs)
        finished = {} if is_fresh else self._known(left, 1)
        self._check([number for number in left if number not in finished])
        self._team.on_root(self._clear if is_fresh else lambda: None)
        rounds = 1
        while rounds < _MOST_ROUNDS and len(left) * _KEPT_SHARE ** (rounds - 1) > ALL_FINISH:
            rounds += 1
        ranked: list[Standing] = []
        for share in (_KEPT_SHARE**power for power in reversed(range(rounds))):
            self._execute([number for number in left if number not in finished], share)
            found = sorted(self._known(left, share).values(), key=Standing.merit)
            count = max(math.ceil(len(left) * _KEPT_SHARE), 1)
            going_on = {each.trial.number for each in found[:count] if each.mean is not None}
            going_on |= {*finished, 1}  # The job's own settings are what the others must beat.
            left = [number for number in left if number in going_on]
            ranked[:0] = [each for each in found if share == 1 or each.trial.number not in going_on]
            self._team.on_root(functools.partial(self._prune, left if share < 1 else []))
        return sorted(ranked, key=lambda each: each.mean is None)

    def _known(self, trials: list[int], share: float) -> dict[int, Standing]:
        """Of those of the trials whose runs have all come so far."""
        names = [run.result(share) for number in trials for run in self._runs[number]]
        found = (
            self._team.broadcast(
                self._team.on_root(
                    lambda: {n: self._results.get(n) for n in self._results.whole(names)}
                )
            )
            or {}
        )
        return {
            number: Standing.of(runs, [found[run.result(share)] for run in runs], share)
            for number, runs in ((number, self._runs[number]) for number in trials)
            if all(run.result(share) in found for run in runs)
        }

    def _check(self, trials: list[int]) -> None:
        """Try each different stage briefly, so that one that cannot train is refused now."""
        firsts = [self._runs[number][0] for number in trials]
        stages = {run.names[s.name]: (run, s) for run in firsts for s in run.stages if not s.whole}

        def check(run: Run, stage: Stage) -> Cost:
            try:
                with withheld():
                    return cost_of(stage.job(), *stage.prepare({})[:2])
            except DivergedError:
                return Cost(0, 1)
            except InputError as error:
                raise InputError(
                    f"In trial {run.trial.number}, {run.trial.varied}: {error}"
                ) from None

        costs = dict(
            zip(
                stages,
                self._team.deal([functools.partial(check, *each) for each in stages.values()]),
                strict=True,
            )
        )
        for run in firsts:
            self._costs[run.trial.number] = {
                s.name: costs[run.names[s.name]] for s in run.stages if not s.whole
            }

    def _execute(self, trials: list[int], share: float) -> None:
        runs, results = [run for number in trials for run in self._runs[number]], self._results
        # Runs on the same data follow one another, so that a rank can reuse its encoded corpus.
        runs.sort(key=lambda run: run.fold or 0)
        graphs = [
            run.steps(share, self._costs[run.trial.number], results, self._memo) for run in runs
        ]
        steps = {step.vertex.name: step for graph in graphs for step in graph}
        done = self._team.broadcast(self._team.on_root(lambda: results.whole(steps))) or set()
        wanted = {graph[-1].vertex.name for graph in graphs} - done
        for name in reversed(steps):
            wanted |= set(steps[name].vertex.needs) - done if name in wanted else set()
        left = [step for name, step in steps.items() if name in wanted]
        users = collections.Counter(need for step in left for need in step.vertex.needs)
        by_result, paused = {run.result(share): run for run in runs}, []

        def tidy_up(name: str) -> None:
            """No model outlasts its use, and only the best runs keep their checkpoints."""
            users.subtract(steps[name].vertex.needs)
            for need in steps[name].vertex.needs if share == 1 else ():
                if not users[need]:
                    results.discard(need)
            if run := by_result.get(name):
                paused.append(
                    (list(results.get(name).get("dev", {0: -1}).values())[-1], run.checkpoint)
                )
                if share == 1 or len(paused) > _KEPT_CHECKPOINTS:
                    paused.sort(reverse=True)
                    results.discard(paused.pop()[1])

        if left:
            announce(left, self._work.place)
        self._work.place.execute(
            left, "run" if share == 1 else f"run to {share:.0%} of the epochs,", tidy_up
        )

    def _prune(self, trials: list[int]) -> None:
        kept = {
            name for number in trials for run in self._runs[number] for name in run.names.values()
        }
        for folder in Path(str(self._results.home)).glob("*-*"):
            if folder.name not in kept and not folder.name.startswith((SCORES, "best-")):
                self._results.discard(folder.name)

    def _clear(self) -> None:
        self._work.folder.clear()
        self._results.discard()


def _train_best(outcome: Outcome, name: str, work: Opened, caller: Caller) -> None:
    """On all the training data and all the ranks, unless the folder has that model already."""
    team, job, folder = (
        work.place.team,
        outcome.standings[0].trial.job,
        work.place.results.folder(f"best-{name}"),
    )
    caller.model = team.on_root(work.folder.load_model)
    if not team.broadcast(
        caller.model is not None and caller.model["training"].get("trial") == name
    ):
        own = {"out": str(folder), "fresh": False}
        own |= {"encoded": str(work.vector_home)} if job.settings.get("encoder") else {}
        inner = Caller(caller.data, progress=work.place.progress)
        if not (
            ending := train_job(
                replace(job, settings=job.settings | own), team, work.place.stop, inner
            )
        ).is_finished:
            raise Stopped(ending.reason)
        if inner.model is not None:
            settings = inner.model["training"]["settings"] | {
                "out": None,
                "encoded": job.settings["encoded"],
            }
            inner.model["training"] |= {"trial": name, "settings": settings}
        caller.model = inner.model
        team.on_root(lambda: work.folder.save_model(inner.model or {}))
    for old in Path(str(work.place.results.home)).glob("best-*") if team.is_root else ():
        shutil.rmtree(old, ignore_errors=True)
    work.place.progress.say(f"The best model is in {Path(job.settings['out'], MODEL)}.")
