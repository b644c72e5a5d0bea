"""Scaling with ranks: measured on two, on one node and on two, and projected beyond."""

import re
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.generated import generate
from benchmarks.harness import TWO_NODES, median_and_range, median_ratio
from benchmarks.plots import plot_scaling
from benchmarks.timing import Case, time_cases

ROUNDS = 3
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
        times = map(median_and_range, (one, two, nodes, old))
        cells = (f"{time}, **{gain:.2f}**" for time, gain in zip([*times][1:], gains, strict=True))
        rows.append([f"`{treebank}`", median_and_range(one), *cells])
        typical = sorted((each[0] for each in rounds), key=lambda run: run.seconds)[ROUNDS // 2]
        curves[f"pipeline, {treebank}"] = gains[0], _projected(treebank, typical)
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
    data = str(generate(work / "large", LARGE_WORDS))
    jobs = {
        "`beam-parser`, EWT": _pipeline("en_ewt") | {"model": "beam-parser", "dev": None},
        "`beam-tagger`, 20 million words": {"model": "beam-tagger", "train": data},
        "`chain`, 20 million words": {"model": "chain", "train": data},
    }
    near = {name: [Case(job), Case(job, 2), Case(job, 12, True)] for name, job in jobs.items()}
    far = {name: [Case(job), Case(job, 2)] for name, job in jobs.items()}
    for cases, env in ((near, None), (far, TWO_NODES)):
        time_cases([case for each in cases.values() for case in each], 1, env)
    rows = []
    for name, (one, two, twelve) in near.items():
        pairs = (one, two), far[name], (one, twelve)
        gains = (f"{median_ratio(slow.seconds, fast.seconds):.2f}" for slow, fast in pairs)
        rows.append([name, f"{statistics.mean(one.seconds + far[name][0].seconds):.1f}", *gains])
    print("The first epoch of one run at its defaults. Each speed-up is from one pair of runs.")
    harness.table(["Job", "One rank, s", "Two ranks", "Two nodes", "12 ranks, projected"], rows)


SECTIONS = {"commands": commands, "cold": cold, "epochs": epochs}
