"""Lattices: each objective with each optimiser, as in Vishwanathan et al. (2006), and edges."""

import contextlib
import io
import json
import sys
from pathlib import Path
from typing import Any

from benchmarks.harness import corpus, table
from hpcstruct import train
from hpcstruct.learners.base import DivergedError
from hpcstruct.mpi.team import Team

JOBS = Path(__file__).parent.parent / "jobs"
OBJECTIVES = ("bp", "mean-field", "pseudo-likelihood")
PASSES = 20
CHECKED_AT = (1, 5, PASSES)

Metrics = list[dict[str, Any]]


def learning_curve(out: Path, job: str, test: object, *flags: object) -> Metrics:
    """Each epoch's test scores, with the passes and seconds spent so far.

    The test data is given as dev data only to score every epoch, never to choose one. Training
    runs in this process, since starting another would take longer than most of these runs.
    """
    print(job, *flags, file=sys.stderr)
    with contextlib.redirect_stdout(io.StringIO()):
        arguments = [JOBS / f"{job}.toml", "--dev", test, "--out", out, "--fresh", *flags]
        try:
            train.main(list(map(str, arguments)), Team())
        except DivergedError:
            return []
    lines = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
    seconds = 0.0
    for line in lines:
        seconds += line["train_seconds"]
        line |= {"seconds": seconds, "error": 100 - line["dev"]["accuracy"]}
        line.setdefault("passes", line["epoch"])
    return lines


def compare_optimisers(work: Path, job: str, test: object, batch_size: int, gain: float) -> None:
    print(
        f"One rank, from zero weights, c2 = 0.5, minibatches of {batch_size}, first gain {gain:g}; "
        "SMD has a trace decay of 0.9 and a meta-gain of 10 times the gain. Test error is in per "
        "cent of grid cells. The last two columns give the cost of first coming within 0.3 of that "
        "objective's lowest final error. L-BFGS needs two passes for its first step."
    )
    after = [f"Error, pass {count}" for count in CHECKED_AT]
    rows = []
    for objective in OBJECTIVES:
        online = "--gain", gain, "--batch-size", batch_size, "--learner"
        optimisers = {
            "SMD": (*online, "smd", "--meta-gain", 10 * gain, "--trace-decay", 0.9),
            "SGD, fixed": (*online, "sgd", "--schedule", "fixed"),
            "SGD, 1/t": (*online, "sgd", "--schedule", "inverse"),
            "L-BFGS": ("--learner", "lbfgs", "--corrections", 5),
        }
        common = "--objective", objective, "--c2", 0.5, "--epochs", PASSES
        curves = {}
        for name, flags in optimisers.items():
            curve = learning_curve(work, job, test, *common, *flags)
            curves[name] = [line for line in curve if line["passes"] <= PASSES]
        target = min(curve[-1]["error"] for curve in curves.values() if curve) + 0.3
        for name, curve in curves.items():
            rows.append([objective, name, *_summary(curve, target)])
    table(["Objective", "Optimiser", *after, "ms a pass", "Passes", "Seconds"], rows)


def _summary(curve: Metrics, target: float) -> list[object]:
    if not curve:
        return ["diverged", *[""] * (len(CHECKED_AT) + 2)]
    errors = [[line["error"] for line in curve if line["passes"] <= n] for n in CHECKED_AT]
    reached = next((line for line in curve if line["error"] <= target), None)
    return [
        *(f"{so_far[-1]:.2f}" if so_far else "" for so_far in errors),
        f"{1000 * curve[-1]['seconds'] / curve[-1]['passes']:.0f}",
        *([reached["passes"], f"{reached['seconds']:.2f}"] if reached else ["never", ""]),
    ]


def denoising(work: Path) -> None:
    print("Generated 64 x 64 shapes under noise: 40 training and 10 test images.", end=" ")
    compare_optimisers(work, "shapes-denoising", "shapes:test", 1, 1e-4)


def manmade(work: Path) -> None:
    print("Man-made structure in 16 x 16 blocks: 99 training and 129 test photos.", end=" ")
    test = corpus("manmade/totalImagesTest")
    compare_optimisers(work, "manmade-structure", test, 3, 3e-4)


SECTIONS = {"denoising": denoising, "manmade": manmade}
