"""A scaling study for your own cluster: speed-up and waiting, by strategy and rank count.

python -m benchmarks.study --ranks 1,2,4,12 --out DIR JOB.toml [TRAIN FLAG...]
"""

import argparse
import json
import math
import shlex
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import harness

STRATEGIES = ("minibatch", "ipm", "async", "locked", "lockfree")
LIKE_ACCURACY = 1.0
"""A one-rank run is a fair baseline if its best dev score is at most this many points lower."""


@dataclass(frozen=True)
class Curve:
    """A run's main dev score and seconds for each epoch, and the share of time spent waiting."""

    scores: list[float]
    seconds: list[float]
    waiting: float

    @classmethod
    def of(cls, metrics: list[dict[str, Any]]) -> "Curve":
        waiting, decoding = (
            sum(line["phases"][phase] for line in metrics) for phase in ("waiting", "decoding")
        )
        return cls(
            [list(line["dev"].values())[-1] for line in metrics],
            [line["train_seconds"] for line in metrics],
            waiting / (waiting + decoding),
        )

    @property
    def epoch_seconds(self) -> float:
        return statistics.mean(self.seconds)

    def seconds_to(self, target: float) -> float:
        """The training time until the dev score reaches `target`; infinite if it never does."""
        epochs = next((n for n, score in enumerate(self.scores, 1) if score >= target), None)
        return sum(self.seconds[:epochs]) if epochs else math.inf


def report(online: Curve, curves: dict[tuple[str, int], Curve]) -> None:
    """Print each parallel run's speed-ups over the fastest one-rank run of like accuracy.

    `online` is the one-rank run with minibatches of 1. `curves` is keyed by strategy and ranks.
    """
    serial = [online, *(curve for (_, ranks), curve in curves.items() if ranks == 1)]
    parallel = {key: curve for key, curve in curves.items() if key[1] > 1}
    target = min(max(curve.scores) for curve in (online, *parallel.values()))
    soonest = min(curve.seconds_to(target) for curve in serial)
    best = max(max(curve.scores) for curve in serial)
    print(
        f"\nThe target is the lowest of the runs' best dev scores, {target:.2f}. The fastest "
        f"one-rank run reaches it in {soonest:.3g} s."
    )
    rows = []
    for (strategy, ranks), curve in parallel.items():
        least_score = min(max(curve.scores), best) - LIKE_ACCURACY
        fastest = min(each.epoch_seconds for each in serial if max(each.scores) >= least_score)
        rows.append(
            [
                strategy,
                ranks,
                f"{curve.epoch_seconds:.3g}",
                f"{fastest / curve.epoch_seconds:.2f}",
                f"{soonest / curve.seconds_to(target):.2f}",
                f"{curve.waiting:.0%}",
                f"{max(curve.scores):.2f}",
            ]
        )
    speed_ups = "Speed-up of an epoch", "Speed-up to the target"
    harness.table(["Strategy", "Ranks", "s an epoch", *speed_ups, "Waiting", "Best dev"], rows)
    print(f"\nThe best dev score on one rank is {best:.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--ranks", default="2", help="rank counts, with commas")
    parser.add_argument("--strategies", default=",".join(STRATEGIES))
    parser.add_argument("--launcher", help="the command before the rank count; default: mpirun -n")
    parser.add_argument("--out", required=True, help="finished runs in it are not repeated")
    arguments, job = parser.parse_known_args()
    launcher = shlex.split(arguments.launcher) if arguments.launcher else [harness.MPIRUN, "-n"]

    def train(name: str, ranks: int, *flags: str) -> Curve:
        out = Path(arguments.out, f"{name}-{ranks}")
        line = [*launcher, str(ranks), *harness.command_line("train", *job, *flags, "--out", out)]
        if status := subprocess.run(line, stdout=sys.stderr).returncode:
            sys.exit(status)
        metrics = list(map(json.loads, (out / "metrics.jsonl").read_text().splitlines()))
        if not metrics[0]["dev"]:
            sys.exit("error: time to accuracy needs dev data. Add --dev FILE.")
        return Curve.of(metrics)

    counts = sorted({1, *map(int, arguments.ranks.split(","))})
    online = train("online", 1, "--batch-size", "1")
    curves = {
        (strategy, ranks): train(strategy, ranks, "--parallel", strategy)
        for strategy in arguments.strategies.split(",")
        for ranks in counts
    }
    report(online, curves)


if __name__ == "__main__":
    main()
