"""Checkpoints: whether killed runs resume exactly, and what writing them costs a parser."""

import re
from pathlib import Path

from benchmarks import harness
from benchmarks.kills import kill_repeatedly

KILLS = 100


def report_kills(scratch: Path) -> None:
    train = harness.first_sentences(harness.corpus("en_ewt/train.conllu"), 2000, scratch / "train")
    dev = harness.first_sentences(harness.corpus("en_ewt/dev.conllu"), 100, scratch / "dev")
    job = ["--model", "beam-tagger", "--train", train, "--dev", dev, "--epochs", 6]
    counts = kill_repeatedly(job, scratch, KILLS, 0)
    print(
        "The beam tagger trains on 2,000 EWT sentences, gets SIGKILL at random moments, and "
        "resumes each time on another number of ranks, from 1 to 3. Every run must end with the "
        "model, learner state and dev scores of an uninterrupted one, bit for bit; the script "
        "fails on the first that does not.\n\n| Event | Count |\n|---|---|"
    )
    for event, count in counts.items():
        print(f"| {event.capitalize()} | {count} |")


def report_cost(scratch: Path) -> None:
    train, dev = harness.corpus("en_ewt/train.conllu"), harness.corpus("en_ewt/dev.conllu")
    print(
        "One default run on EWT on two ranks, with dev scoring. Writing covers "
        "every checkpoint and model, synced to the disk.\n\n"
        "| Model | Whole command, s | Writing, s | Share | checkpoint.h5, MB | model.h5, MB |\n"
        "|---|---|---|---|---|---|"
    )
    for model in ("beam-parser", "graph-parser"):
        job = "--model", model, "--train", train, "--dev", dev
        run = harness.train(scratch / model, *job, ranks=2)
        writing = float(re.findall(r"checkpoints ([\d.]+) s", run.log)[-1])
        sizes = [(run.out / name).stat().st_size / 1e6 for name in ("checkpoint.h5", "model.h5")]
        print(
            f"| {model} | {run.seconds:.1f} | {writing:.2f} | {writing / run.seconds:.1%} "
            f"| {sizes[0]:.0f} | {sizes[1]:.1f} |"
        )


SECTIONS = {"kills": report_kills, "cost": report_cost}
