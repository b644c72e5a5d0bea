"""Scaling with ranks: measured on two, on one node and on two, and projected beyond."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.generated import generate
from benchmarks.harness import TWO_NODES, median_and_range, median_ratio
from benchmarks.plots import plot_scaling
from benchmarks.replay import Replay, task_of

ROUNDS = 2
LARGE_WORDS = 20_000_000
PROJECTED_RANKS = 2, 4, 8, 12, 24
_STAGE_LINE = re.compile(r"^stage \d+/\d+: (.*?): ([\d.]+) s on", re.MULTILINE)


def _pipeline(treebank: str) -> dict[str, Any]:
    files = {key: str(harness.corpus(f"{treebank}/{key}.conllu")) for key in ("train", "dev")}
    return {"model": "pipeline", **files}


def commands(work: Path) -> None:
    release, rows, curves = harness.release_env(), [], {}
    for treebank in ("hu_szeged", "en_ewt"):
        flags = harness.flags_of(_pipeline(treebank))
        ways = [(1, None), (2, None), (2, TWO_NODES), (1, release)]
        if treebank == "hu_szeged":
            for env in (None, release):  # These fill the caches of kernels.
                harness.train(work / "run", *flags, "--epochs", 1, ranks=2, env=env)
        rounds = [
            [harness.train(work / "run", *flags, ranks=ranks, env=env) for ranks, env in ways]
            for _ in range(ROUNDS)
        ]
        one, two, nodes, old = ([run.seconds for run in way] for way in zip(*rounds, strict=True))
        gains = [median_ratio(*pair) for pair in ((one, two), (one, nodes), (old, one))]
        times = map(median_and_range, (two, nodes, old))
        cells = (f"{time}, **{gain:.2f}**" for time, gain in zip(times, gains, strict=True))
        rows.append([f"`{treebank}`", median_and_range(one), *cells])
        curves[f"pipeline, {treebank}"] = gains[0], _projected(treebank, rounds[-1][0])
    print(
        "Seconds for the whole command that trains a default pipeline with dev data, as median "
        f"and range of {ROUNDS} alternating runs. In bold is the speed-up over one rank, and in "
        "the last column that of one rank over the last release."
    )
    harness.table(["Treebank", "One rank", "Two ranks", "Two nodes", "Last release"], rows)
    print("\n**Projected** speed-ups of the whole command on one node:")
    rows = [[name, *(f"{n:.1f}" for n in curve.values())] for name, (_, curve) in curves.items()]
    harness.table(["Ranks", *map(str, PROJECTED_RANKS)], rows)
    print(f"\n![Speed-up of the whole command by number of ranks]({plot_scaling(curves)})")


def _projected(treebank: str, run: harness.Run) -> dict[int, float]:
    """The job's own schedule, for stages that take as long as they did in a run on one rank."""
    from hpcstruct.training.job.job import resolve_job
    from hpcstruct.workflows.planning import plan_of_workflow

    plan = plan_of_workflow(resolve_job(None, _pipeline(treebank)))[0]
    measured = {title: float(seconds) for title, seconds in _STAGE_LINE.findall(run.log)}
    graph = []
    for vertex in plan.graph:
        cost, factor = vertex.cost, measured[vertex.title] / vertex.cost.seconds()
        scaled = replace(cost, setup=cost.setup * factor, work=cost.work * factor)
        graph.append(vertex._replace(cost=scaled))
    plan = replace(plan, graph=graph, alone=0.0, shared=0.0)
    outside = run.seconds - plan.forecast(1, 1).seconds
    return {n: run.seconds / (outside + plan.forecast(n, 1).seconds) for n in PROJECTED_RANKS}


def cold(work: Path) -> None:
    flags = harness.flags_of(_pipeline("hu_szeged"))
    one, two = (
        harness.train(work / "run", *flags, ranks=n, env={"HPCSTRUCT_CACHE": f"{work}/{n}"}).seconds
        for n in (1, 2)
    )
    print(
        f"From an empty cache of kernels, the Hungarian pipeline takes {one:.0f} s on one rank and "
        f"{two:.0f} s on two, a speed-up of {one / two:.2f} (one run each)."
    )


def epochs(work: Path) -> None:
    large = {"train": generate(work / "large", LARGE_WORDS), "encoded": work / "encoded"}
    jobs = {
        "`beam-parser`, EWT": {"model": "beam-parser", "train": _pipeline("en_ewt")["train"]},
        "`beam-tagger`, 20 million words": {"model": "beam-tagger", **large},
        "`chain`, 20 million words": {"model": "chain", **large},
    }
    rows = []
    for name, job in jobs.items():
        flags = *harness.flags_of(job), "--epochs", 1
        projected = Replay(task_of(job), 12).epoch(1).seconds
        two, one, nodes = (
            harness.train(work / "run", *flags, ranks=ranks, env=env).epoch_seconds
            for ranks, env in ((2, None), (1, None), (2, TWO_NODES))
        )
        rows.append([name, f"{one:.1f}", *(f"{one / n:.2f}" for n in (two, nodes, projected))])
    print("The first epoch at the defaults, and its speed-ups; one run each.")
    harness.table(["Job", "One rank, s", "Two ranks", "Two nodes", "12 ranks, projected"], rows)


SECTIONS = {"commands": commands, "cold": cold, "epochs": epochs}
