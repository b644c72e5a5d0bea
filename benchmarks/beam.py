"""The beam tagger and parser at default settings: accuracy, speed, memory and compile time."""

import re
import statistics
from pathlib import Path

from benchmarks import harness
from benchmarks.udpipe_peer import udpipe_epoch_seconds

PEER_SENTENCES = 3000
REPEATS = 3
MODELS = "beam-tagger", "beam-parser"
PARSER = "--model", "beam-parser"


def accuracy(work: Path) -> None:
    print("EWT test, at default settings on two ranks; the best epoch is chosen on dev.")
    rows = []
    for model in MODELS:
        _warm_up(work, "--model", model)
        job = "--model", model, "--train", _ewt("train"), "--dev", _ewt("dev")
        run = harness.train(work / model, *job, ranks=2)
        scores = run.score(_ewt("test"))
        if model == "beam-tagger":
            shown = f"UPOS {scores['upos']:.2f}, from FORM alone"
        else:
            shown = f"UAS {scores['uas']:.2f}, LAS {scores['las']:.2f}, with gold tags"
        rows.append([f"`{model}`", shown, len(run.metrics), f"{run.seconds:.1f}"])
    harness.table(["Model", "Test score", "Epochs", "Whole command, s"], rows)


def udpipe(work: Path) -> None:
    print(
        f"The first epoch on EWT's first {PEER_SENTENCES:,} sentences, on one core with gold tags. "
        "UDPipe 1 uses its static oracle and `structured_interval=0`, and is run once."
    )
    part = harness.first_sentences(_ewt("train"), PEER_SENTENCES, work / "part.conllu")
    job = *PARSER, "--train", part, "--epochs", 1
    ours = [harness.train(work / "part", *job).epoch_seconds for _ in range(REPEATS)]
    theirs = udpipe_epoch_seconds(part)
    row = [harness.spread(ours), f"{theirs:.1f}", f"{theirs / statistics.median(ours):.0f}"]
    harness.table(["`beam-parser`, s", "UDPipe, s", "Times faster"], [row])


def ranks(work: Path) -> None:
    print(f"The mean of the parser's first three epochs on EWT; median (range) of {REPEATS} runs.")
    job = *PARSER, "--train", _ewt("train"), "--epochs", 3
    _warm_up(work, *PARSER)
    one, two = [], []
    for _ in range(REPEATS):
        one.append(harness.train(work / "one", *job).epoch_seconds)
        two.append(harness.train(work / "two", *job, ranks=2).epoch_seconds)
    ratios = [alone / together for alone, together in zip(one, two, strict=True)]
    row = [harness.spread(values) for values in (one, two, ratios)]
    harness.table(["One rank, s an epoch", "Two ranks, s an epoch", "Speed-up"], [row])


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
    for model in MODELS:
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


SECTIONS = {section.__name__: section for section in (accuracy, udpipe, ranks, memory, compiling)}
