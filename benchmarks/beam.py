"""The beam tagger and parser at default settings: accuracy, speed, memory and compile time.

python -m benchmarks.beam [SECTION ...]
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import harness
from benchmarks.udpipe_peer import udpipe_epoch_seconds

PEER_SENTENCES = 3000
REPEATS = 3
PARSER = "--model", "beam-parser"


def accuracy(work: Path) -> None:
    print("EWT test, default settings, two ranks; the best epoch is chosen on dev.\n")
    print("| Model | Test score | Whole command, s |\n|---|---|---|")
    train, dev, test = (harness.corpus(f"en_ewt/{n}.conllu") for n in ("train", "dev", "test"))
    for model in ("beam-tagger", "beam-parser"):
        _warm_up(work, "--model", model)
        run = harness.train(work / model, "--model", model, "--train", train, "--dev", dev, ranks=2)
        scores = run.score(test)
        if model == "beam-tagger":
            shown = f"UPOS {scores['upos']:.2f}, from FORM alone"
        else:
            shown = f"UAS {scores['uas']:.2f}, LAS {scores['las']:.2f}, with gold tags"
        print(f"| `{model}` | {shown} | {run.seconds:.1f} |", flush=True)


def udpipe(work: Path) -> None:
    print(
        f"The first epoch on EWT's first {PEER_SENTENCES:,} sentences, one rank, gold tags. "
        "UDPipe 1 uses its static oracle and `structured_interval=0`, and is run once.\n"
    )
    whole = harness.corpus("en_ewt/train.conllu")
    part = harness.first_sentences(whole, PEER_SENTENCES, work / "part.conllu")
    job = *PARSER, "--train", part, "--epochs", 1
    ours = [harness.train(work / "part", *job).epoch_seconds for _ in range(REPEATS)]
    theirs = udpipe_epoch_seconds(part)
    print("| `beam-parser`, s | UDPipe, s | Ratio |\n|---|---|---|")
    print(f"| {harness.spread(ours)} | {theirs:.1f} | {theirs / statistics.median(ours):.0f} |")


def ranks(work: Path) -> None:
    print(f"The mean of the parser's first three epochs on EWT; {REPEATS} runs of each.\n")
    job = *PARSER, "--train", harness.corpus("en_ewt/train.conllu"), "--epochs", 3
    one, two = [], []
    for _ in range(REPEATS):
        one.append(harness.train(work / "one", *job).epoch_seconds)
        two.append(harness.train(work / "two", *job, ranks=2).epoch_seconds)
    ratios = [alone / together for alone, together in zip(one, two, strict=True)]
    print("| One rank, s an epoch | Two ranks, s an epoch | Speed-up |\n|---|---|---|")
    print(f"| {' | '.join(map(harness.spread, (one, two, ratios)))} |")


def memory(work: Path) -> None:
    print("Peak PSS of all the job's processes: one parser epoch on EWT, with dev scoring.\n")
    print("| Ranks | In all, MB | Each further rank, MB |\n|---|---|---|")
    train, dev = (harness.corpus(f"en_ewt/{name}.conllu") for name in ("train", "dev"))
    job = *PARSER, "--train", train, "--dev", dev, "--epochs", 1, "--out", work / "pss", "--fresh"
    _warm_up(work, *PARSER)
    peaks = {}
    for count in (1, 2, 4):
        peaks[count] = _peak_megabytes(harness.command_line("train", *job, ranks=count))
        further = f"{(peaks[count] - peaks[1]) / (count - 1):.0f}" if count > 1 else ""
        print(f"| {count} | {peaks[count]:.0f} | {further} |", flush=True)


def compiling(work: Path) -> None:
    print("Compile time in training on the bundled sample, from an empty cache, on one rank.\n")
    print("| Model | First run, s | Second run, s |\n|---|---|---|")
    for model in ("beam-tagger", "beam-parser"):
        seconds = []
        for _ in range(2):
            cache = {"HPCSTRUCT_CACHE": str(work / f"cache-{model}")}
            log = harness.train(work / "cold", "--model", model, "--epochs", 1, env=cache).log
            found = re.search(r"compiling ([\d.]+) s", log)
            seconds.append(found[1] if found else "none")
        print(f"| `{model}` | {' | '.join(seconds)} |", flush=True)


def _warm_up(work: Path, *job: str) -> None:
    harness.train(work / "warm", *job, "--epochs", 1, ranks=2)


def _peak_megabytes(command: list[str]) -> float:
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as job:
        while job.poll() is None:
            peak = max(peak, _family_kilobytes(job.pid))
            time.sleep(0.05)
    if job.returncode:
        sys.exit(f"{' '.join(command)} exited with {job.returncode}")
    return peak * 1024 / 1e6


def _family_kilobytes(pid: int) -> int:
    """The PSS of a process and its descendants."""
    try:
        own = re.search(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:  # it has just ended
        return 0
    return (int(own[1]) if own else 0) + sum(_family_kilobytes(int(child)) for child in children)


SECTIONS = {section.__name__: section for section in (accuracy, udpipe, ranks, memory, compiling)}
