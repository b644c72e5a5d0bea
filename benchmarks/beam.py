"""The beam tagger and parser at default settings: speed, memory and compile time."""

import re
import statistics
from pathlib import Path

from benchmarks import harness
from benchmarks.udpipe_peer import udpipe_epoch_seconds

REPEATS = 3
MODELS = "beam-tagger", "beam-parser"
PARSER = "--model", "beam-parser"
PARSERS = "beam-parser", "graph-parser --order 1", "graph-parser --order 2"


def udpipe(work: Path) -> None:
    print(
        "Seconds for EWT's first epoch, on one core with gold tags and default settings. UDPipe 1 "
        "uses its cheapest setting, a static oracle and `structured_interval=0`, and runs once; "
        f"ours run {REPEATS} times."
    )
    theirs, rows = udpipe_epoch_seconds(_ewt("train")), []
    for parser in PARSERS:
        job = "--model", *parser.split(), "--train", _ewt("train"), "--epochs", 1
        ours = [harness.train(work / "run", *job).epoch_seconds for _ in range(REPEATS)]
        ratio = f"{theirs / statistics.median(ours):.0f}"
        rows.append([f"`{parser}`", harness.median_and_range(ours), f"{theirs:.1f}", ratio])
    harness.table(["Parser", "hpcstruct", "UDPipe", "Times faster"], rows)


def memory(work: Path) -> None:
    print("Peak PSS of all the job's processes, in one parser epoch on EWT with dev scoring.")
    job = *PARSER, "--train", _ewt("train"), "--dev", _ewt("dev"), "--epochs", 1
    _warm_up(work, *PARSER)
    peaks = {
        count: harness.train(work / "pss", *job, ranks=count, watch=True).peak_bytes / 1e6
        for count in (1, 2, 4)
    }
    rows = [
        [count, f"{peak:.0f}", f"{(peak - peaks[1]) / (count - 1):.0f}" if count > 1 else ""]
        for count, peak in peaks.items()
    ]
    harness.table(["Ranks", "In all, MB", "Each further rank, MB"], rows)


def compiling(work: Path) -> None:
    print("Time spent compiling, in training on the bundled sample from an empty cache.")
    rows = []
    for model in (*MODELS, "graph-parser", "chain"):
        cache = {"HPCSTRUCT_CACHE": str(work / f"cache-{model}")}
        job = "--model", model, "--epochs", 1
        logs = [harness.train(work / "cold", *job, env=cache).log for _ in range(2)]
        found = [re.search(r"compiling ([\d.]+) s", log) for log in logs]
        rows.append([f"`{model}`", *(seconds[1] if seconds else "none" for seconds in found)])
    harness.table(["Model", "First run, s", "Second run, s"], rows)


def _ewt(split: str) -> Path:
    return harness.corpus(f"en_ewt/{split}.conllu")


def _warm_up(work: Path, *job: str) -> None:
    """Fill the compile cache, by training on the bundled sample."""
    harness.train(work / "warm", *job, "--epochs", 1, ranks=2)


SECTIONS = {section.__name__: section for section in (udpipe, memory, compiling)}
