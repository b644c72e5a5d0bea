"""L-BFGS: features of very different sizes, and where an iteration's time goes on two ranks."""

import statistics
from collections import Counter
from pathlib import Path

from benchmarks.harness import Run, corpus, median_and_range, table, train
from benchmarks.timing import TWO_NODES

SENTENCES = 2000
REPEATS = 3
EXTRAS = ("none", "count", "timestamp", "both")


def write_attributes(source: Path, target: Path, extra: str, counts: Counter[str]) -> Path:
    """CRFsuite data with words and tags in a window of three, and the raw numbers of `extra`."""
    with target.open("w") as out:
        for number, sentence in enumerate(source.read_text().strip().split("\n\n")[:SENTENCES]):
            rows = [
                line.replace("\\", "/").replace(":", ";").split() for line in sentence.split("\n")
            ]
            padded = [["<", "<"], *rows, [">", ">"]]
            for at, (word, _, label) in enumerate(rows):
                fields = [f"{n}.{k}={padded[at + n][k]}" for n in range(3) for k in range(2)]
                fields += [f"count:{counts[word]}"] * (extra in ("count", "both"))
                time = 1_700_000_000 + 3600 * number
                fields += [f"time:{time}"] * (extra in ("timestamp", "both"))
                print(label, *fields, sep="\t", file=out)
            print(file=out)
    return target


def scales(work: Path) -> None:
    sources = corpus("conll2000/train.txt"), corpus("conll2000/test.txt")
    counts = Counter(line.split(" ")[0] for line in sources[0].read_text().splitlines())
    rows = []
    for extra in EXTRAS:
        training, test = (
            write_attributes(each, work / f"{each.stem}.crfsuite", extra, counts)
            for each in sources
        )
        rows.append([extra])
        for c1 in (0, 0.2):
            flags = "--learner", "lbfgs", "--c1", c1, "--epochs", 1000
            run = train(work / "run", "--model", "chain", "--train", training, *flags)
            ending = "" if "converged" in run.log else ", not converged"
            objective = f"{run.metrics[-1]['objective']:,.1f} ({len(run.metrics)}{ending})"
            rows[-1] += [f"{run.score(test)['f1']:.2f}", objective]
    print(
        f"A chain on the first {SENTENCES:,} sentences of CoNLL-2000's training and test files, "
        "from the words and tags in a window of three. Each word also gets its raw count in the "
        "training file, a timestamp near 1.7e9, or both. Iterations to convergence are in brackets."
    )
    table(["Added", "Test F1", "Objective", "Test F1, c1 = 0.2", "Objective, c1 = 0.2"], rows)


def stripes(work: Path) -> None:
    job = ["--model", "chain", "--train", corpus("conll2000/train.txt"), "--learner", "lbfgs"]
    job += ["--template", corpus("conll2000/crfpp.template"), "--epochs", 8]
    layouts = {"One rank": (1, {}), "Two ranks": (2, {}), "Two nodes over TCP": (2, TWO_NODES)}
    runs: dict[str, list[Run]] = {name: [] for name in layouts}
    for _ in range(REPEATS):
        for name, (ranks, env) in layouts.items():
            runs[name].append(train(work / "run", *job, ranks=ranks, env=env))
    alone = statistics.median(run.epoch_seconds for run in runs["One rank"])
    rows = []
    for name, each in runs.items():
        seconds = [run.epoch_seconds for run in each]
        phases = [_phase(each, phase) for phase in ("decoding", "updating", "communicating")]
        speed_up = f"{alone / statistics.median(seconds):.2f}"
        rows.append([name, median_and_range(seconds), *phases, speed_up])
    print(
        "Seconds an L-BFGS iteration on CoNLL-2000 with CRF++'s template: the mean of the first 8, "
        f"as median and range of {REPEATS} alternating runs. The phases are a rank's mean."
    )
    table(["", "Iteration", "Gradient", "Vector work", "Communication", "Speed-up"], rows)


def _phase(runs: list[Run], name: str) -> str:
    means = [statistics.mean(line["phases"][name] for line in run.metrics) for run in runs]
    return f"{statistics.median(means):.3f}"


SECTIONS = {"scales": scales, "stripes": stripes}
