"""Kill training 100 times and lose nothing; measure what checkpoints cost a parser run."""

import argparse
import re
import tempfile
from pathlib import Path

from benchmarks import harness
from benchmarks.kills import kill_repeatedly


def report_kills(scratch: Path, kills: int, seed: int) -> None:
    train = harness.first_sentences(harness.corpus("en_ewt/train.conllu"), 2000, scratch / "train")
    dev = harness.first_sentences(harness.corpus("en_ewt/dev.conllu"), 100, scratch / "dev")
    job = ["--model", "beam-tagger", "--train", train, "--dev", dev, "--epochs", 6]
    for event, count in kill_repeatedly(job, scratch, kills, seed).items():
        print(f"{event}: {count}")
    print("runs lost: 0")  # a loss raises an error


def report_cost(scratch: Path, model: str) -> None:
    train, dev = harness.corpus("en_ewt/train.conllu"), harness.corpus("en_ewt/dev.conllu")
    run = harness.train(scratch / model, "--model", model, "--train", train, "--dev", dev)
    seconds = float(re.findall(r"checkpoints ([\d.]+) s", run.log)[-1])
    sizes = (f"{p.name} {p.stat().st_size / 1e6:.0f} MB" for p in sorted(run.out.glob("*.h5")))
    print(
        f"{model} on EWT: checkpoints and models took {seconds:.2f} s of {run.seconds:.1f} s "
        f"({100 * seconds / run.seconds:.1f}%); {', '.join(sizes)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="0 skips them")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--models", nargs="*", default=["beam-parser"], help="whose cost to time")
    parser.add_argument("--scratch", help="a folder on the disk to test")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        if arguments.kills:
            report_kills(Path(scratch), arguments.kills, arguments.seed)
        for model in arguments.models:
            report_cost(Path(scratch), model)


if __name__ == "__main__":
    main()
