"""Kill training 100 times and lose nothing; measure what checkpoints cost a parser run."""

import argparse
import re
import tempfile
from pathlib import Path

from benchmarks import harness
from benchmarks.kills import kill_repeatedly


def report_kills(scratch: Path, arguments: argparse.Namespace) -> None:
    train = harness.first_sentences(harness.corpus("en_ewt/train.conllu"), 2000, scratch / "train")
    dev = harness.first_sentences(harness.corpus("en_ewt/dev.conllu"), 100, scratch / "dev")
    job = ["--model", "beam-tagger", "--train", train, "--dev", dev, "--epochs", 6]
    counts = kill_repeatedly(job, scratch, arguments.kills, arguments.seed)
    print(
        "The beam tagger trains on 2,000 EWT sentences, gets SIGKILL at random moments, and "
        "resumes each time on another number of ranks, from 1 to 3. Every run must end with the "
        "model, learner state and dev scores of an uninterrupted one, bit for bit; the script "
        "fails on the first that does not.\n\n| Event | Count |\n|---|---|"
    )
    for event, count in counts.items():
        print(f"| {event.capitalize()} | {count} |")


def report_cost(scratch: Path, arguments: argparse.Namespace) -> None:
    train, dev = harness.corpus("en_ewt/train.conllu"), harness.corpus("en_ewt/dev.conllu")
    print(
        f"One default run on EWT, with dev scoring; ranks: {arguments.ranks}. Writing covers "
        "every checkpoint and model, synced to the disk.\n\n"
        "| Model | Whole command, s | Writing, s | Share | checkpoint.h5, MB | model.h5, MB |\n"
        "|---|---|---|---|---|---|"
    )
    for model in arguments.models:
        job = "--model", model, "--train", train, "--dev", dev
        run = harness.train(scratch / model, *job, ranks=arguments.ranks)
        writing = float(re.findall(r"checkpoints ([\d.]+) s", run.log)[-1])
        sizes = [(run.out / name).stat().st_size / 1e6 for name in ("checkpoint.h5", "model.h5")]
        print(
            f"| {model} | {run.seconds:.1f} | {writing:.2f} | {writing / run.seconds:.1%} "
            f"| {sizes[0]:.0f} | {sizes[1]:.1f} |"
        )


SECTIONS = {"kills": report_kills, "cost": report_cost}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", nargs="?", choices=SECTIONS, help="default: all")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the kills' moments")
    parser.add_argument("--models", nargs="+", default=["beam-parser"], help="whose cost to time")
    parser.add_argument("--ranks", type=int, default=2, help="on how many to time it")
    parser.add_argument("--scratch", help="a folder on the disk to test")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        for section in [arguments.section] if arguments.section else SECTIONS:
            SECTIONS[section](Path(scratch), arguments)
            print()


if __name__ == "__main__":
    main()
