"""The experiments of Zhao & Huang (2013) on EWT, extended to all of our strategies."""

import dataclasses
import statistics
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import harness, study
from benchmarks.replay import project

EPOCHS = 8
PARSER = {"model": "beam-parser", "learner": "mira"}
TAGGER = {"model": "beam-tagger", "learner": "perceptron"}
SEEDS_BY_BATCH_SIZE = {1: 3, 4: 1, 16: 1, 24: 1, 32: 1, 48: 3, 192: 1}
"""The parser's seeds. The tagger is quick enough for three seeds at every size."""


def batch_sizes(work: Path) -> None:
    print(
        "The best EWT dev score in the default number of epochs: the mean over seeds, with "
        "their range where there are three. These runs are not timed."
    )
    with ThreadPoolExecutor(2) as pool:
        pending = {
            size: (
                _best_scores(pool, work, {**PARSER, "batch_size": size}, seeds),
                _best_scores(pool, work, {**TAGGER, "batch_size": size}, 3),
            )
            for size, seeds in SEEDS_BY_BATCH_SIZE.items()
        }
    rows = []
    for size, results in pending.items():
        parsed, tagged = map(list, results)
        columns = (parsed, "uas"), (parsed, "las"), (tagged, "accuracy")
        rows.append([size, *(_mean_and_range([run[key] for run in runs]) for runs, key in columns)])
    harness.table(["m", "Parser with MIRA, UAS", "LAS", "Tagger with perceptron, UPOS"], rows)


def large_batches(work: Path) -> None:
    print("The parser with `--average-power 2`, scored in the same way.")
    job = {**PARSER, "average_power": 2}
    with ThreadPoolExecutor(2) as pool:
        pending = {
            (size, epochs): _best_scores(
                pool, work, {**job, "batch_size": size, "epochs": epochs}, 3
            )
            for size, epochs in ((96, 15), (192, 30))
        }
    rows = []
    for cells, results in pending.items():
        runs = list(results)
        rows.append(
            [*cells, *(_mean_and_range([run[key] for run in runs]) for key in ("uas", "las"))]
        )
    harness.table(["m", "Epochs", "UAS", "LAS"], rows)


def waiting(work: Path) -> None:
    print("The **projected** waiting share of 12 ranks in EWT's first epoch; three runs each.")
    ways = {
        "none": {"balance": "none"},
        "pairs": {"balance": "pairs"},
        "longest-first": {},
        "with `--similar-lengths`": {"similar_lengths": True},
    }
    rows = []
    for name, job, size in (("parser", PARSER, 24), ("parser", PARSER, 48), ("tagger", TAGGER, 24)):
        settings = {**job, "train": _ewt("train"), "batch_size": size}
        shares = [project({**settings, **way}, 12, 3).waiting for way in ways.values()]
        rows.append([name, size, *(f"{share:.0%}" for share in shares)])
    harness.table(["Model", "m", *ways], rows)


def strategies(work: Path) -> None:
    print(
        f"{EPOCHS} epochs on EWT, one seed. The scores come from real runs on 12 ranks, which "
        "shared two cores. **Times are projected**, from each strategy's first epoch."
    )
    for name, job in (("The parser with MIRA (LAS)", PARSER), ("The tagger (UPOS)", TAGGER)):
        online = _projected_curve(work, {**job, "batch_size": 1}, 1)
        curves = {
            (strategy, ranks): _projected_curve(work, {**job, "parallel": strategy}, ranks)
            for strategy in study.STRATEGIES
            for ranks in (1, 12)
        }
        print(f"\n{name}:", end="")
        study.report(online, curves)


def _best_scores(
    pool: ThreadPoolExecutor, work: Path, settings: dict[str, object], seeds: int
) -> Iterator[dict[str, float]]:
    """Start a run for each seed. The iterator yields the dev scores of each run's best epoch."""

    def scores(seed: int) -> dict[str, float]:
        with tempfile.TemporaryDirectory(dir=work) as folder:
            run = harness.train(Path(folder), *_flags({**settings, "seed": seed}))
            return max((line["dev"] for line in run.metrics), key=lambda dev: [*dev.values()][-1])

    return pool.map(scores, range(seeds))


def _projected_curve(work: Path, settings: dict[str, object], ranks: int) -> study.Curve:
    run = harness.train(work, *_flags(settings), "--epochs", EPOCHS, ranks=ranks)
    found = project({**settings, "train": _ewt("train")}, ranks)
    curve = study.Curve.of(run.metrics)
    return dataclasses.replace(curve, seconds=[found.seconds] * EPOCHS, waiting=found.waiting)


def _flags(settings: dict[str, object]) -> list[str]:
    settings = {**settings, "train": _ewt("train"), "dev": _ewt("dev")}
    return [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]


def _ewt(part: str) -> str:
    return str(harness.corpus(f"en_ewt/{part}.conllu"))


def _mean_and_range(values: list[float]) -> str:
    extremes = f" ({min(values):.2f}-{max(values):.2f})" if len(values) > 1 else ""
    return f"{statistics.mean(values):.2f}{extremes}"


SECTIONS = {
    "batch-sizes": batch_sizes,
    "large-batches": large_batches,
    "waiting": waiting,
    "strategies": strategies,
}
