"""The experiments of Zhao & Huang (2013) on EWT, extended to all of our strategies."""

import statistics
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import harness, study

EPOCHS = 8
PARSER = {"model": "beam-parser", "learner": "mira", "average_power": 1}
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


def strategies(work: Path) -> None:
    print(
        f"The best EWT dev score in {EPOCHS} epochs with the plain mean of the weights, on 12 real "
        "ranks and with one seed. `minibatch` has no delay, and m = 48 for the parser and 24 for "
        "the tagger."
    )
    rows = []
    for strategy in study.STRATEGIES:
        rows.append([strategy])
        for job, size in ((PARSER, 48), (TAGGER, 24)):
            settings = {**job, "parallel": strategy, "epochs": EPOCHS}
            settings |= {"batch_size": size} if strategy == "minibatch" else {}
            run = harness.train(work, *_flags(settings), ranks=12)
            rows[-1].append(f"{max(study.Curve.of(run.metrics).scores):.2f}")
    harness.table(["Strategy", "Parser with MIRA, LAS", "Tagger with perceptron, UPOS"], rows)


def _best_scores(
    pool: ThreadPoolExecutor, work: Path, settings: dict[str, object], seeds: int
) -> Iterator[dict[str, float]]:
    """Start a run for each seed. The iterator yields the dev scores of each run's best epoch."""

    def scores(seed: int) -> dict[str, float]:
        with tempfile.TemporaryDirectory(dir=work) as folder:
            run = harness.train(Path(folder), *_flags({**settings, "seed": seed}))
            return max((line["dev"] for line in run.metrics), key=lambda dev: [*dev.values()][-1])

    return pool.map(scores, range(seeds))


def _flags(settings: dict[str, object]) -> list[object]:
    return harness.flags_of({**settings, "train": _ewt("train"), "dev": _ewt("dev")})


def _ewt(part: str) -> str:
    return str(harness.corpus(f"en_ewt/{part}.conllu"))


def _mean_and_range(values: list[float]) -> str:
    extremes = f" ({min(values):.2f}-{max(values):.2f})" if len(values) > 1 else ""
    return f"{statistics.mean(values):.2f}{extremes}"


SECTIONS = {
    "batch-sizes": batch_sizes,
    "large-batches": large_batches,
    "strategies": strategies,
}
