"""Scaling with ranks, measured on two and projected beyond, and scaling with the corpus."""

import statistics
from collections import Counter
from pathlib import Path

from benchmarks import harness
from benchmarks.plots import plot_scaling
from benchmarks.replay import MOST_RANKS, project_in_rounds, widen

REPEATS = 3
PAIRS = 5
PROJECTED_RANKS = (4, 12, 48, 192)
MODELS = {
    "`beam-parser`": ["--model", "beam-parser"],
    "`graph-parser`": ["--model", "graph-parser"],
    "`graph-parser`, lock-free": ["--model", "graph-parser", "--parallel", "lockfree"],
    "`beam-tagger`": ["--model", "beam-tagger"],
    "`chain`, SGD": ["--model", "chain"],
    "`chain`, SGD, lock-free, m = 8": ["--model=chain", "--parallel=lockfree", "--batch-size=8"],
}


def two_ranks(work: Path) -> None:
    print(f"The mean of EWT's first three epochs at default settings; {PAIRS} pairs of runs.")
    rows = []
    for name, flags in MODELS.items():
        job = *flags, "--train", harness.corpus("en_ewt/train.conllu"), "--epochs", 3
        pairs = [
            [harness.train(work, *job, ranks=ranks).epoch_seconds for ranks in (1, 2)]
            for _ in range(PAIRS)
        ]
        columns = [*zip(*pairs, strict=True), [one / two for one, two in pairs]]
        rows.append([name, *map(harness.spread, columns)])
    harness.table(["Model", "One rank, s an epoch", "Two ranks", "Speed-up"], rows)


def projection(work: Path) -> None:
    data = {"train": str(harness.corpus("en_ewt/train.conllu"))}
    parser = {"model": "beam-parser", **data}
    lock_free = {"model": "graph-parser", "parallel": "lockfree", **data}
    lines = {
        "beam parser, default (m = 48)": (parser, (4, 12)),
        "beam parser, m = 96": ({**parser, "batch_size": 96}, (4, 12)),
        "beam parser, m = 192": ({**parser, "batch_size": 192}, (4, 12, 48)),
        "beam parser, m = 768": ({**parser, "batch_size": 768}, (48,)),
        "graph parser, lock-free": (lock_free, (4, 12, 48)),
    }
    print(
        f"EWT's first epoch, with MIRA; medians of {PAIRS} rounds over the rank counts, or of "
        f"{REPEATS} for jobs that go beyond 12. Each "
        "cell is the **projected** intrinsic speed-up, with the waiting share in brackets. The "
        "last column checks the method: two ranks' projected time against their measured time."
    )
    projected = {
        name: project_in_rounds(settings, (2, 1, *counts), PAIRS if counts[-1] <= 12 else REPEATS)
        for name, (settings, counts) in lines.items()
    }
    part, whole = (projected[f"beam parser, m = {size}"] for size in (192, 768))
    whole[4 * MOST_RANKS] = widen(whole[MOST_RANKS], part[MOST_RANKS], 4)
    rows, curves, on_twelve = [], {}, []
    for name, found in projected.items():
        alone, two = found.pop(1), found.pop(2)
        speed_ups = {ranks: alone.seconds / each.seconds for ranks, each in found.items()}
        cells = [
            f"{speed_ups[ranks]:.1f} ({found[ranks].waiting:.0%})" if ranks in found else ""
            for ranks in PROJECTED_RANKS
        ]
        check = f"{two.seconds:.2f} s against {two.measured:.2f} s"
        rows.append([name, f"{alone.seconds:.2f}", *cells, check])
        curves[name] = {1: 1.0, 2: alone.measured / two.measured, **speed_ups}
        if twelve := found.get(12):
            times = twelve.seconds, twelve.decoding, alone.decoding / 12, twelve.measured
            bound = speed_ups[12] * twelve.decoding / (alone.decoding / 12)
            on_twelve.append([name, *(f"{seconds:.2f}" for seconds in times), f"{bound:.1f}"])
    counts = [f"{ranks} ranks" for ranks in PROJECTED_RANKS]
    harness.table(["Job", "One rank, s", *counts, "Two ranks"], rows)
    print(f"\n![Speed-up by number of ranks]({plot_scaling(curves)})")
    print(
        "\nSeconds of that epoch on 12 ranks. Ranks that take turns need more CPU time for the "
        "same decoding; the last column scales all their work back by that factor."
    )
    header = ["Projected", "A rank's decoding", "One rank's decoding / 12", "Measured on two cores"]
    harness.table(["Job", *header, "Speed-up without turns"], on_twelve)


def tenfold(work: Path) -> None:
    print(
        "EWT against ten copies of it, in each of which the words and lemmas that EWT has under "
        "five times are altered. Time is the first epoch's on two ranks; memory is the peak PSS "
        "of all processes."
    )
    small = harness.corpus("en_ewt/train.conllu")
    large = _repeat_with_new_words(small, 10, work / "tenfold.conllu")
    words = sum(line.partition("\t")[0].isdigit() for line in small.read_text().split("\n"))
    rows = []
    for model in ("beam-tagger", "chain", "beam-parser", "graph-parser"):
        cells = []
        for corpus, copies in ((small, 1), (large, 10)):
            job = "--model", model, "--train", corpus, "--epochs", 1
            repeats = REPEATS if copies == 1 else 1
            runs = [harness.train(work / "run", *job, ranks=2, watch=True) for _ in range(repeats)]
            seconds = statistics.median(run.epoch_seconds for run in runs)
            cells += [f"{1e6 * seconds / words / copies:.2f}", f"{runs[0].peak_bytes / 1e6:,.0f}"]
        rows.append([f"`{model}`", *cells[::2], *cells[1::2]])
    harness.table(["Model", "µs a word", "µs a word, tenfold", "MB", "MB, tenfold"], rows)


def _repeat_with_new_words(source: Path, copies: int, target: Path) -> Path:
    rows = [line.split("\t") for line in source.read_text().splitlines()]
    counts = Counter(row[1] for row in rows if row[0].isdigit())
    with target.open("w") as file:
        for copy in range(copies):
            for row in rows:
                if copy and row[0].isdigit() and counts[row[1]] < 5:
                    # Inside the word, so that its affixes still tell its tag.
                    altered = [
                        f"{text[: len(text) // 2]}{chr(96 + copy)}{text[len(text) // 2 :]}"
                        for text in row[1:3]
                    ]
                    row = [row[0], *altered, *row[3:]]
                file.write("\t".join(row) + "\n")
    return target


SECTIONS = {"two-ranks": two_ranks, "projection": projection, "tenfold": tenfold}
