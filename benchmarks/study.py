"""A scaling study for your own cluster: speed-up and waiting, by strategy and rank count.

python -m benchmarks.study --ranks 1,2,4,12 --out DIR JOB.toml [TRAIN FLAG...]
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import harness

STRATEGIES = ("minibatch", "ipm", "async", "locked", "lockfree")


@dataclass(frozen=True)
class Curve:
    """A run's deciding dev score and seconds by epoch, and the share of its time spent waiting."""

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

    def seconds_to(self, target: float) -> float:
        epochs = next(place for place, score in enumerate(self.scores, 1) if score >= target)
        return sum(self.seconds[:epochs])


def report(online: Curve, curves: dict[tuple[str, int], Curve]) -> None:
    """`curves` are by strategy and ranks; each strategy has one on a single rank."""
    several = {key: curve for key, curve in curves.items() if key[1] > 1}
    target = min(max(curve.scores) for curve in (online, *several.values()))
    print(
        f"\nThe target is the lowest best dev score, {target:.2f}. Online learning on one rank "
        f"reaches it in {online.seconds_to(target):.3g} s, and at best {max(online.scores):.2f}."
    )
    rows = []
    for (strategy, ranks), curve in several.items():
        epoch = statistics.mean(curve.seconds)
        rows.append(
            [
                strategy,
                ranks,
                f"{epoch:.3g}",
                f"{statistics.mean(curves[strategy, 1].seconds) / epoch:.2f}",
                f"{online.seconds_to(target) / curve.seconds_to(target):.2f}",
                f"{curve.waiting:.0%}",
                f"{max(curve.scores):.2f}",
            ]
        )
    header = ["Strategy", "Ranks", "s an epoch", "Intrinsic", "Extrinsic", "Waiting", "Best dev"]
    harness.table(header, rows)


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
