"""The chain's online learners: default SGD against L-BFGS, and the perceptron's probabilities."""

import itertools
import re
from pathlib import Path

import numpy as np

from benchmarks.harness import corpus, table, train
from hpcstruct import api
from hpcstruct.models.stored import read_model_tree

JOBS = Path(__file__).parent.parent / "jobs"
WIDE_SENTENCES = 600
SETTLING_EPOCHS = 3
BINS = 15


def descent(work: Path) -> None:
    rows = [_descent_row(work, name) for name in ("EWT", "CoNLL-2000", "JNLPBA")]
    print(
        "The default chain (`sgd`) against `lbfgs`: UPOS on EWT, otherwise F1; one run each. Where "
        "a corpus has no dev data, the last sixth of its training data is held out. The gains were "
        "tuned on dev data, which also picks the epoch that is tested. The fall is `sgd`'s largest "
        f"on dev data from one epoch to the next, after epoch {SETTLING_EPOCHS}."
    )
    scores = [f"{part}, `{name}`" for part in ("Last dev", "Test") for name in ("sgd", "lbfgs")]
    table(["Corpus", *scores, "Largest fall"], rows)


def many_columns(work: Path) -> None:
    sentences = _sentences(corpus("conll2000/train.txt"))[:WIDE_SENTENCES]
    rows = []
    for columns, written in ((2, sentences), (22, list(map(_widened, sentences)))):
        training, dev = _held_out(work, written)
        run = train(work / "run", "--model", "chain", "--train", training, "--dev", dev)
        curve = [line["dev"]["f1"] for line in run.metrics]
        rows.append([columns, *(f"{each:.2f}" for each in (curve[0], curve[-1], _fall(curve)))])
    print(
        f"The default chain on CoNLL-2000's first {WIDE_SENTENCES:,} sentences, of which the last "
        "sixth is dev data, without and with 20 more columns of spelling."
    )
    table(["Columns", "Dev F1, first epoch", "Last epoch", "Largest fall"], rows)


def calibration(work: Path) -> None:
    training, dev = _held_out(work, _sentences(corpus("jnlpba/train")))
    test = [
        [line.split() for line in each.split("\n")] for each in _sentences(corpus("jnlpba/test"))
    ]
    rows = []
    for learner in ("perceptron", "mira", "sgd"):
        job = JOBS / "jnlpba-entities.toml", "--train", training, "--dev", dev
        tree = read_model_tree(str(train(work / "run", *job, "--learner", learner).out))
        for temperature in dict.fromkeys([1.0, tree["training"].get("temperature", 1.0)]):
            tree["training"]["temperature"] = temperature
            rows.append([f"`{learner}`", f"{temperature:.3g}", *_calibration(tree, test)])
    print(
        "The marginals of `jobs/jnlpba-entities.toml` on JNLPBA's test words, without and with the "
        "temperature fitted on the last sixth of the training data, which is held out. p is the "
        "probability of a word's likeliest label. The calibration error is the mean gap between p "
        f"and accuracy in {BINS} bins of p."
    )
    measures = ["Accuracy", "Mean p", "Calibration error", "Wrong labels with p > 0.99"]
    table(["Learner", "Temperature", *measures], rows)


def _descent_row(work: Path, name: str) -> list[object]:
    training, dev, test = _files(work, name)
    job = "--model", "chain", "--train", training, "--dev", dev
    runs = [train(work / learner, *job, "--learner", learner) for learner in ("sgd", "lbfgs")]
    measure = "accuracy" if name == "EWT" else "f1"
    curves = [[line["dev"][measure] for line in run.metrics] for run in runs]
    scores = [curve[-1] for curve in curves] + [run.score(test)[measure] for run in runs]
    return [name, *(f"{score:.2f}" for score in (*scores, _fall(curves[0])))]


def _fall(curve: list[float]) -> float:
    return max(0, *(-np.diff(curve[SETTLING_EPOCHS - 1 :])))


def _files(work: Path, name: str) -> tuple[Path, ...]:
    if name == "EWT":
        return tuple(corpus(f"en_ewt/{part}.conllu") for part in ("train", "dev", "test"))
    parts = ("jnlpba/train", "jnlpba/test")
    if name == "CoNLL-2000":
        parts = ("conll2000/train.txt", "conll2000/test.txt")
    return *_held_out(work, _sentences(corpus(parts[0]))), corpus(parts[1])


def _sentences(path: Path) -> list[str]:
    return re.split(r"\n\s*\n", path.read_text("utf-8").strip())


def _written(path: Path, sentences: list[str]) -> Path:
    path.write_text("\n\n".join(sentences) + "\n", "utf-8")
    return path


def _held_out(work: Path, sentences: list[str]) -> tuple[Path, Path]:
    cut = len(sentences) * 5 // 6
    return _written(work / "train.txt", sentences[:cut]), _written(
        work / "dev.txt", sentences[cut:]
    )


def _widened(sentence: str) -> str:
    """Columns like those of GROBID's files: affixes, and flags that seldom change."""
    lines = []
    for word, tag, label in map(str.split, sentence.split("\n")):
        affixes = [word.lower(), word[:1], word[:2], word[:3], word[-1:], word[-2:], word[-3:]]
        kinds = [word.istitle(), word.isupper(), word.isdigit(), word.isalpha(), word.islower()]
        signs = [any(map(str.isdigit, word)), *(sign in word for sign in "-.,$")]
        cells = [word, tag, *affixes, *kinds, *signs, len(word) == 1, min(len(word), 9), tag[0]]
        lines.append(" ".join(map(str, [*cells, label])))
    return "\n".join(lines)


def _calibration(tree: dict[str, object], test: list[list[list[str]]]) -> list[str]:
    words = [[word for word, _ in sentence] for sentence in test]
    rows = list(itertools.chain(*api.Predictor(tree).marginals(words)))
    gold = [label for _, label in itertools.chain(*test)]
    chances = np.array([max(row.values()) for row in rows])
    is_right = np.array([row[label] for row, label in zip(rows, gold, strict=True)]) == chances
    gaps = np.bincount(np.minimum(chances * BINS, BINS - 1).astype(int), chances - is_right)
    sure_errors = (chances[~is_right] > 0.99).mean()
    shares = is_right.mean(), chances.mean(), abs(gaps).sum() / len(rows), sure_errors
    return [f"{100 * share:.1f}" for share in shares]


SECTIONS = {"descent": descent, "columns": many_columns, "calibration": calibration}
