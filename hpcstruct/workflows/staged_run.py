"""Training a graph of stages: checking them all first, and keeping the finished ones."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hpcstruct.core.errors import InputError, Stopped
from hpcstruct.core.memory import format_bytes
from hpcstruct.core.notes import withheld
from hpcstruct.core.types import Tree
from hpcstruct.mpi.team import Team
from hpcstruct.parallel.minibatch.pipeline import warm_up_tasks
from hpcstruct.training.sizing.estimate import idle_bytes
from hpcstruct.workflows.costs import cost_of
from hpcstruct.workflows.execution import Step, Workplace
from hpcstruct.workflows.migration import adopt_released
from hpcstruct.workflows.opening import Opened
from hpcstruct.workflows.schedule import Cost, forecast
from hpcstruct.workflows.stages import Stage


@dataclass(frozen=True)
class Record:
    """Rank 0's file of a workflow. The `results` of `saved` are those of finished stages.

    It is written when the job begins, stops and ends. In between, each stage has its own files.
    """

    saved: Tree
    save: Callable[[], None]
    clear: Callable[[], None] | None
    """For a new run, removes an older one."""
    show: Callable[[list[Tree]], None] = lambda _: None
    """Takes the lines of `metrics.jsonl` so far."""


def checked_costs(stages: Sequence[Stage], team: Team) -> dict[str, Cost]:
    """Collective. Try each kind of stage briefly, so that one that cannot train is refused now.

    The ranks take different kinds, and so compile different kernels.
    """
    kinds = {stage.kind: stage.whole or stage for stage in stages}
    jobs = team.together(lambda: {kind: stage.job() for kind, stage in kinds.items()})
    models = [job.model_class for job in jobs.values()]
    # The first stage of each model comes first, since only that one has anything to compile.
    repeats = {kind: models[:place].count(models[place]) for place, kind in enumerate(kinds)}

    def check(kind: str) -> Cost:
        try:
            with withheld():
                return cost_of(jobs[kind], *kinds[kind].prepare({})[:2])
        except InputError as error:
            raise kinds[kind].refusal(error) from None

    # A parser shares the fewest kernels with the others, so it keeps no other rank waiting.
    order = sorted(kinds, key=lambda kind: (repeats[kind], kind != "parser"))
    tasks: list[Callable[[], Any]] = [functools.partial(check, kind) for kind in order]
    if team.size > 1:
        tasks.insert(len(set(models)), warm_up_tasks)
    costs = [cost for cost in team.deal(tasks) if cost is not None]
    return dict(zip(order, costs, strict=True))


def announce(steps: Sequence[Step], place: Workplace) -> None:
    expected = forecast([step.vertex for step in steps], place.cluster)
    memory = format_bytes(expected.peak_memory + idle_bytes(place.team))
    place.progress.say(f"runs: {len(steps):,} to do; memory: about {memory} a node")


def train_stages(
    stages: Sequence[Stage], work: Opened, record: Record | None, heading: str
) -> None:
    """Collective. Afterwards every stage has its result, or else `Stopped` is raised."""
    place, team, results = work.place, work.place.team, work.place.results
    finished = team.broadcast(team.on_root(lambda: record and _resume(stages, place, record)))
    left = [stage for stage in stages if stage.name not in (finished or ())]
    costs = checked_costs(left, team)
    team.on_root(lambda: _begin(place, record) if record else None)
    steps = [stage.step(costs[stage.kind], results, work.notes) for stage in left]
    if steps:
        announce(steps, place)
    done = set(finished or ())

    def note(name: str) -> None:
        done.add(name)
        if record is not None:
            record.show(metrics_of([stage for stage in stages if stage.name in done], place))

    try:
        place.execute(steps, heading, note)
    except Stopped:
        team.on_root(lambda: keep_results(sorted(done), place, record) if record else None)
        raise


def keep_results(names: Sequence[str], place: Workplace, record: Record) -> None:
    """On rank 0, write these results into the record's file."""
    if place.results.home is not None:
        record.saved["results"] = {name: place.results.packed(name) for name in names}
        record.save()


def metrics_of(stages: Sequence[Stage], place: Workplace) -> list[Tree]:
    names = [stage.name for stage in stages if stage.whole is None]
    lines = {name: place.results.get(name, with_arrays=False)["metrics"] for name in names}
    return [{"stage": name, **line} for name in names for line in lines[name]]


def _resume(stages: Sequence[Stage], place: Workplace, record: Record) -> set[str]:
    if record.clear is not None:
        return set()
    if "done" in record.saved:
        adopt_released(record.saved, stages, place.results)
    finished = place.results.whole(stage.name for stage in stages)
    for name, packed in record.saved.get("results", {}).items():
        if name not in finished:
            with contextlib.suppress(InputError):
                place.results.restore(name, packed)
                finished.add(name)
    return finished


def _begin(place: Workplace, record: Record) -> None:
    """This comes after every check, so that a mistyped command destroys nothing."""
    if record.clear is not None:
        record.clear()
        place.results.discard()
        record.save()
