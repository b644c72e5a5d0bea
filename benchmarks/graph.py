"""The graph parser's accuracy and speed, and the parallel strategies compared on it.

python -m benchmarks.graph [SECTION ...] [--sentences N]
"""

import argparse
import contextlib
import os
import re
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

import h5py

from benchmarks.harness import Run, corpus, first_sentences, spread, train
from benchmarks.udpipe_peer import udpipe_epoch_seconds

PEER_SENTENCES = 2_000
SMALL_SENTENCES = 500
STRATEGY_RANKS = {"lockfree": (2, 10), "locked": (2, 10), "async": (2, 10), "ipm": (2, 4, 12)}


@dataclass(frozen=True)
class Bench:
    folder: Path
    sentences: int | None

    def file(self, name: str, most: int | None = None) -> Path:
        limits = [limit for limit in (most, self.sentences) if limit]
        if not limits:
            return corpus(name)
        target = self.folder / f"{min(limits)}-{name.replace('/', '-')}"
        return first_sentences(corpus(name), min(limits), target)

    def train(self, treebank: Path, *flags: object, ranks: int = 1) -> Run:
        print(f"training on {ranks} ranks:", treebank.name, *flags, file=sys.stderr, flush=True)
        flags = "--model", "graph-parser", "--train", treebank, *flags
        return train(self.folder / "run", *flags, ranks=ranks)

    def train_watched(self, treebank: Path, *flags: object, ranks: int) -> tuple[Run, float]:
        """Also the peak private memory, in MB, of the median rank: not the one that reads."""
        peaks: dict[str, int] = {}
        with ThreadPoolExecutor(1) as pool:
            training = pool.submit(self.train, treebank, *flags, ranks=ranks)
            while not wait([training], timeout=0.5).done:
                for rank, size in _private_bytes(self.folder / "run").items():
                    peaks[rank] = max(peaks.get(rank, 0), size)
        return training.result(), statistics.median(peaks.values()) / 1e6


def _private_bytes(out: Path) -> dict[str, int]:
    """The anonymous PSS of each rank that is writing to `out`, by process number."""
    sizes = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (process / "cmdline").read_bytes().split(b"\0")
            if words[0] == os.fsencode(sys.executable) and os.fsencode(out) in words:
                for size in re.findall(
                    r"Pss_Anon:\s*(\d+)", (process / "smaps_rollup").read_text()
                ):
                    sizes[process.name] = 1024 * int(size)
    return sizes


def _weight_megabytes(run: Run) -> float:
    with h5py.File(run.out / "model.h5") as file:
        return file["weights"].nbytes / 1e6


def _epochs(run: Run) -> list[float]:
    return [line["train_seconds"] for line in run.metrics]


def _print_table(method: str, header: str, rows: list[str]) -> None:
    rule = " | ".join("---" for _ in header.split("|"))
    print(method, "", *(f"| {row} |" for row in (header, rule, *rows)), "", sep="\n", flush=True)


def accuracy(bench: Bench) -> None:
    rows = []
    for name, shape in (("en_ewt", "projective"), ("la_circse", "non-projective")):
        for order in (1, 2):
            flags = ["--order", order, "--dev", bench.file(f"{name}/dev.conllu")]
            flags += ["--non-projective"] * (shape != "projective")
            run = bench.train(bench.file(f"{name}/train.conllu"), *flags, ranks=2)
            scores = run.score(bench.file(f"{name}/test.conllu"))
            rows.append(
                f"{name} | {shape} | {order} | {scores['uas']:.2f} | {scores['las']:.2f}"
                f" | {run.seconds:.0f}"
            )
    _print_table(
        "The graph parser on test data, with gold tags and default settings. Dev data picks the"
        " epoch. Each time is that of one whole training command on two ranks.",
        "Treebank | Search | Order | UAS | LAS | Seconds",
        rows,
    )


def speed(bench: Bench) -> None:
    treebank = bench.file("en_ewt/train.conllu", PEER_SENTENCES)
    peer = udpipe_epoch_seconds(treebank)
    rows = [f"UDPipe 1, static oracle | {peer:.3g} | 1"]
    for order in (1, 2):
        epochs = _epochs(bench.train(treebank, "--order", order))
        ratio = peer / statistics.median(epochs)
        rows.append(f"graph-parser, order {order} | {spread(epochs)} | {ratio:.0f}")
    count = min(PEER_SENTENCES, bench.sentences or PEER_SENTENCES)
    _print_table(
        f"Training on one rank, on EWT's first {count:,} sentences: one epoch of UDPipe, and the"
        " median and range of the graph parser's epochs at default settings.",
        "Parser | Seconds an epoch | Times faster",
        rows,
    )


def strategies(bench: Bench) -> None:
    treebank, test = bench.file("en_ewt/train.conllu"), bench.file("en_ewt/test.conllu")
    serial = bench.train(treebank, "--parallel", "lockfree")
    baseline, weights = serial.score(test), _weight_megabytes(serial)
    rows = [
        f"serial | 1 | {baseline['uas']:.2f} | | {baseline['las']:.2f}"
        f" | {spread(_epochs(serial))} | 1"
    ]
    memory = []
    for strategy, rank_counts in STRATEGY_RANKS.items():
        for ranks in rank_counts:
            if ranks == rank_counts[0]:  # watching would disturb the timing
                run = bench.train(treebank, "--parallel", strategy, ranks=ranks)
            else:
                run, private = bench.train_watched(treebank, "--parallel", strategy, ranks=ranks)
                memory.append(f"{strategy} | {ranks} | {weights:.0f} | {private:.0f}")
            scores, timing = run.score(test), "|"
            if ranks <= len(os.sched_getaffinity(0)):
                gains = [
                    one / many for one, many in zip(_epochs(serial), _epochs(run), strict=True)
                ]
                timing = f"{spread(_epochs(run))} | {spread(gains)}"
            rows.append(
                f"{strategy} | {ranks} | {scores['uas']:.2f}"
                f" | {scores['uas'] - baseline['uas']:+.2f} | {scores['las']:.2f} | {timing}"
            )
    _print_table(
        "The second-order graph parser on EWT test, one run of each strategy at its default"
        " settings. Serial training is `lockfree` on one rank, which updates after each sentence."
        " Times and speed-ups are the median and range over the epochs, and are left out where"
        " ranks outnumber cores.",
        "Strategy | Ranks | UAS | Against serial | LAS | Seconds an epoch | Speed-up",
        rows,
    )

    small, ranks = bench.file("en_ewt/train.conllu", SMALL_SENTENCES), STRATEGY_RANKS["lockfree"][1]
    run, private = bench.train_watched(small, "--parallel", "lockfree", "--epochs", 20, ranks=ranks)
    control = f"lockfree, small model | {ranks} | {_weight_megabytes(run):.0f} | {private:.0f}"
    _print_table(
        "Memory that a rank shares with no other: the peak anonymous PSS of the median rank, most"
        " of it Python and the compiler. A rank that copied the weights would need more for the"
        " full model than for the small one, by the difference in their sizes.",
        "Strategy | Ranks | Weights, MB | Private memory of a rank, MB",
        [control, *memory],
    )


SECTIONS = {"accuracy": accuracy, "speed": speed, "strategies": strategies}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"{', '.join(SECTIONS)}; default: all")
    parser.add_argument("--sentences", type=int, help="cut every file short, to try the script")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"unknown section {unknown.pop()}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), arguments.sentences)
        few = bench.file("en_ewt/dev.conllu", 10)
        bench.train(few, "--dev", few, "--epochs", 1)  # compiles
        for name in arguments.sections or SECTIONS:
            SECTIONS[name](bench)


if __name__ == "__main__":
    main()
