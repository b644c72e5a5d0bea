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
VARIANTS = {
    "beam-parser": {"": []},
    "graph-parser": {"": [], ", lock-free": ["--parallel=lockfree"]},
    "beam-tagger": {"": []},
    "chain": {", SGD": [], ", SGD, lock-free, m = 8": ["--parallel=lockfree", "--batch-size=8"]},
}
"""For each model, the label and flags of each way to train it."""


def two_ranks(work: Path) -> None:
    print(
        f"The mean of EWT's first three epochs at default settings, in {PAIRS} pairs of runs. The "
        "speed-up is the model's lowest one-rank median over the row's two-rank median."
    )
    rows = []
    for model, variants in VARIANTS.items():
        job = "--model", model, "--train", harness.corpus("en_ewt/train.conllu"), "--epochs", 3
        times = {}
        for label, flags in variants.items():
            pairs = [
                [harness.train(work, *job, *flags, ranks=ranks).epoch_seconds for ranks in (1, 2)]
                for _ in range(PAIRS)
            ]
            times[label] = list(map(list, zip(*pairs, strict=True)))
        fastest = min(statistics.median(one) for one, _ in times.values())
        for label, (one, two) in times.items():
            cells = map(harness.median_and_range, (one, two))
            rows.append([f"`{model}`{label}", *cells, f"{fastest / statistics.median(two):.2f}"])
    harness.table(["Model", "One rank, s an epoch", "Two ranks", "Speed-up"], rows)


def projection(work: Path) -> None:
    data = {"train": str(harness.corpus("en_ewt/train.conllu"))}
    parser, graph = {"model": "beam-parser", **data}, {"model": "graph-parser", **data}
    jobs = {
        "beam parser, default (m = 48)": (parser, (4, 12)),
        "beam parser, m = 96": ({**parser, "batch_size": 96}, (4, 12)),
        "beam parser, m = 192": ({**parser, "batch_size": 192}, (4, 12, 48)),
        "beam parser, m = 768": ({**parser, "batch_size": 768}, (48,)),
        "graph parser, default": (graph, (4, 12)),
        "graph parser, lock-free": ({**graph, "parallel": "lockfree"}, (4, 12, 48)),
    }
    print(
        f"EWT's first epoch, with MIRA; medians of {PAIRS} runs, or of {REPEATS} for jobs that go "
        "beyond 12 ranks. Each cell is the **projected** speed-up over the model's fastest "
        "one-rank run, with the waiting share in brackets. The last column checks the method: "
        "two ranks' projected time against their measured time."
    )
    projected = {
        name: project_in_rounds(settings, (2, 1, *counts), PAIRS if counts[-1] <= 12 else REPEATS)
        for name, (settings, counts) in jobs.items()
    }
    part, whole = (projected[f"beam parser, m = {size}"] for size in (192, 768))
    whole[4 * MOST_RANKS] = widen(whole[MOST_RANKS], part[MOST_RANKS], 4)
    rows, curves = [], {}
    for name, found in projected.items():
        model = jobs[name][0]["model"]
        serial = [projected[other][1] for other, (job, _) in jobs.items() if job["model"] == model]
        fastest = min(serial, key=lambda each: each.seconds)
        curves[name] = {
            ranks: fastest.seconds / each.seconds if ranks > 2 else fastest.measured / each.measured
            for ranks, each in sorted(found.items())
        }
        cells = [
            f"{curves[name][ranks]:.1f} ({found[ranks].waiting:.0%})" if ranks in found else ""
            for ranks in PROJECTED_RANKS
        ]
        check = f"{found[2].seconds:.2f} s against {found[2].measured:.2f} s"
        rows.append([name, f"{found[1].seconds:.2f}", *cells, check])
    counts = [f"{ranks} ranks" for ranks in PROJECTED_RANKS]
    harness.table(["Job", "One rank, s", *counts, "Two ranks"], rows)
    print(f"\n![Speed-up by number of ranks]({plot_scaling(curves)})")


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
                    # The new letter goes in the middle, so the affixes still predict the tag.
                    altered = [
                        f"{text[: len(text) // 2]}{chr(96 + copy)}{text[len(text) // 2 :]}"
                        for text in row[1:3]
                    ]
                    row = [row[0], *altered, *row[3:]]
                file.write("\t".join(row) + "\n")
    return target


SECTIONS = {"two-ranks": two_ranks, "projection": projection, "tenfold": tenfold}
