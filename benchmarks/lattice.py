"""Lattices: each objective with each optimiser, as in Vishwanathan et al. (2006), and edges.

python -m benchmarks.lattice [SECTION ...] [--quick]
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.harness import corpus
from hpcstruct import train
from hpcstruct.learners.base import DivergedError
from hpcstruct.parallel.team import Team

JOBS = Path(__file__).parent.parent / "jobs"
OBJECTIVES = ("bp", "mean-field", "pseudo-likelihood")
PASSES = 20
CHECKED_AT = (1, 5, PASSES)

Metrics = list[dict[str, Any]]


def learning_curve(job: str, test: object, *flags: object) -> Metrics:
    """Each epoch's test scores, passes and seconds so far. No epoch is picked by its score.

    It trains in this process, since starting up would take longer than most of these runs.
    """
    print(job, *flags, file=sys.stderr)
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        arguments = [JOBS / f"{job}.toml", "--dev", test, "--out", out, *flags]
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


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))


def compare_optimisers(
    job: str, test: object, batch_size: int, gains: tuple[float, ...], passes: int
) -> None:
    """`gains` has one for each objective."""
    print(
        f"One rank, minibatches of {batch_size}, c2 = 0.5, from zero weights; SMD has a trace "
        "decay of 0.9 and a meta-gain of 10 times the gain. Test error is in per cent of sites. "
        "The last two columns give the cost of first coming within 0.3 of the lowest final error "
        "of that objective. L-BFGS needs two passes for its first step.\n"
    )
    after = [f"Error, pass {count}" for count in CHECKED_AT]
    print_header("Objective", "Gain", "Optimiser", *after, "ms a pass", "Passes", "Seconds")
    for objective, gain in zip(OBJECTIVES, gains, strict=True):
        online = "--gain", gain, "--batch-size", batch_size, "--learner"
        optimisers = {
            "SMD": (*online, "smd", "--meta-gain", 10 * gain, "--trace-decay", 0.9),
            "SGD, fixed": (*online, "sgd", "--schedule", "fixed"),
            "SGD, 1/t": (*online, "sgd", "--schedule", "inverse"),
            "L-BFGS": ("--learner", "lbfgs", "--corrections", 5),
        }
        common = "--objective", objective, "--c2", 0.5, "--epochs", passes
        curves = {
            name: [s for s in learning_curve(job, test, *common, *flags) if s["passes"] <= PASSES]
            for name, flags in optimisers.items()
        }
        target = min(curve[-1]["error"] for curve in curves.values() if curve) + 0.3
        for name, curve in curves.items():
            shown_gain = "" if name == "L-BFGS" else f"{gain:g}"
            print_row(objective, shown_gain, name, *_summary(curve, target))


def _summary(curve: Metrics, target: float) -> list[str]:
    if not curve:
        return ["diverged", *[""] * (len(CHECKED_AT) + 2)]
    errors = [[line["error"] for line in curve if line["passes"] <= n] for n in CHECKED_AT]
    reached = next((line for line in curve if line["error"] <= target), None)
    return [
        *(f"{so_far[-1]:.2f}" if so_far else "" for so_far in errors),
        f"{1000 * curve[-1]['seconds'] / curve[-1]['passes']:.0f}",
        *([reached["passes"], f"{reached['seconds']:.2f}"] if reached else ["never", ""]),
    ]


def denoising(passes: int) -> None:
    print("Generated 64 x 64 shapes under noise: 40 training and 10 test images.", end=" ")
    compare_optimisers("shapes-denoising", "shapes:test", 1, (1e-4, 1e-3, 1e-3), passes)


def manmade(passes: int) -> None:
    print("Man-made structure in 16 x 16 blocks: 99 training and 129 test photos.", end=" ")
    test = corpus("manmade/totalImagesTest")
    compare_optimisers("manmade-structure", test, 3, (3e-4, 3e-4, 1e-3), passes)


def edges(passes: int) -> None:
    print(
        "Each ready-made job on one rank, as it is and with `--no-edges`. Scores are of the last "
        "epoch on the test data, in per cent.\n"
    )
    print_header("Job", "Edges", "Accuracy", "Mean IoU", "Passes", "Training seconds")
    tests = {
        "shapes-denoising": "shapes:test",
        "manmade-structure": corpus("manmade/totalImagesTest"),
        "horses64-segmentation": f"{corpus('horses64/horses64.npz')}:test",
    }
    shortened = ["--epochs", passes] if passes < PASSES else []
    for job, test in tests.items():
        for answer, flag in ("yes", "--edges"), ("no", "--no-edges"):
            last = learning_curve(job, test, flag, *shortened)[-1]
            scores = (f"{last['dev'][name]:.2f}" for name in ("accuracy", "iou"))
            print_row(job, answer, *scores, last["passes"], f"{last['seconds']:.1f}")


SECTIONS: dict[str, Callable[[int], None]] = {
    "edges": edges,
    "denoising": denoising,
    "manmade": manmade,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--quick", action="store_true", help="one epoch a run, to try the script")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"there is no section {', '.join(unknown)}")
    for name in arguments.sections or SECTIONS:
        SECTIONS[name](1 if arguments.quick else PASSES)
        print()


if __name__ == "__main__":
    main()
