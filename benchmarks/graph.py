"""The graph parser's accuracy, and the parallel strategies compared on it."""

import contextlib
import os
import re
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import h5py

from benchmarks.harness import Run, corpus, first_sentences, median_and_range, table, train

SMALL_SENTENCES = 500
STRATEGY_RANKS = {"lockfree": (2, 10), "locked": (2, 10), "async": (2, 10), "ipm": (2, 4, 12)}


def _train(work: Path, treebank: Path, *flags: object, ranks: int = 1) -> Run:
    print(f"{ranks} rank(s):", treebank.name, *flags, file=sys.stderr, flush=True)
    return train(work / "run", "--model", "graph-parser", "--train", treebank, *flags, ranks=ranks)


def _train_watched(work: Path, treebank: Path, *flags: object, ranks: int) -> tuple[Run, float]:
    """Train, and find the median rank's peak private MB. The median skips rank 0's reading."""
    peaks: dict[str, int] = {}
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(_train, work, treebank, *flags, ranks=ranks)
        while not wait([training], timeout=0.5).done:
            for rank, size in _private_bytes(work / "run").items():
                peaks[rank] = max(peaks.get(rank, 0), size)
    return training.result(), statistics.median(peaks.values()) / 1e6


def _private_bytes(out: Path) -> dict[str, int]:
    """The anonymous PSS of each rank that is writing to `out`, by process number."""
    sizes = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (process / "cmdline").read_bytes().split(b"\0")
            if words[0] == os.fsencode(sys.executable) and os.fsencode(out) in words:
                found = re.search(r"Pss_Anon:\s*(\d+)", (process / "smaps_rollup").read_text())
                sizes[process.name] = 1024 * int(found[1]) if found else 0
    return sizes


def _weight_megabytes(run: Run) -> int:
    with h5py.File(run.out / "model.h5") as file:
        return round(file["weights"].nbytes / 1e6)


def _epochs(run: Run) -> list[float]:
    return [line["train_seconds"] for line in run.metrics]


def _attachment(scores: dict[str, float]) -> list[str]:
    return [f"{scores['uas']:.2f}", f"{scores['las']:.2f}"]


def strategies(work: Path) -> None:
    treebank, test = corpus("en_ewt/train.conllu"), corpus("en_ewt/test.conllu")
    rows, serial_epochs = [], []
    for strategy in ("minibatch", "lockfree"):
        run = _train(work, treebank, "--parallel", strategy)
        baseline, weights = run.score(test), _weight_megabytes(run)
        serial_epochs.append(_epochs(run))
        rows.append([strategy, 1, *_attachment(baseline), "", median_and_range(_epochs(run)), ""])
    fastest = min(serial_epochs, key=statistics.median)
    memory = []
    for strategy, rank_counts in STRATEGY_RANKS.items():
        for ranks in rank_counts:
            if ranks == rank_counts[0]:  # Watching memory would disturb the timing.
                run = _train(work, treebank, "--parallel", strategy, ranks=ranks)
            else:
                run, private = _train_watched(work, treebank, "--parallel", strategy, ranks=ranks)
                memory.append([strategy, ranks, weights, round(private)])
            scores, timing = run.score(test), ["", ""]
            if ranks <= len(os.sched_getaffinity(0)):
                epochs = zip(fastest, _epochs(run), strict=True)
                timing = [
                    median_and_range(_epochs(run)),
                    median_and_range([one / many for one, many in epochs]),
                ]
            change = f"{scores['uas'] - baseline['uas']:+.2f}"
            rows.append([strategy, ranks, *_attachment(scores), change, *timing])
    print(
        "The second-order graph parser on EWT test, one run of each strategy at its default"
        " settings. Serial training is `lockfree` on one rank, which updates after each sentence."
        " Speed-ups are over the fastest one-rank run. They and the times are the median and"
        " range over the epochs, and are left out where ranks outnumber cores."
    )
    table(
        ["Strategy", "Ranks", "UAS", "LAS", "UAS against serial", "Seconds an epoch", "Speed-up"],
        rows,
    )

    small = first_sentences(treebank, SMALL_SENTENCES, work / "small.conllu")
    flags, ranks = ("--parallel", "lockfree", "--epochs", 20), STRATEGY_RANKS["lockfree"][-1]
    run, private = _train_watched(work, small, *flags, ranks=ranks)
    control = ["lockfree, small model", ranks, _weight_megabytes(run), round(private)]
    print(
        "\nMemory that a rank shares with no other: the peak anonymous PSS of the median rank, most"
        " of it Python and the compiler. A rank that copied the weights would need more for the"
        " full model than for the small one, by the difference in their sizes."
    )
    table(["Strategy", "Ranks", "Weights, MB", "Private memory of a rank, MB"], [control, *memory])


SECTIONS = {"strategies": strategies}
