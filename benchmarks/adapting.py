"""What warm starts, partial labels and jackknifed tags gain, at default settings."""

import time
from pathlib import Path

import numpy as np

from benchmarks import harness
from hpcstruct import api

OLD_SENTENCES = 2000
NEW_SENTENCES = 200
CHUNK_SENTENCES = 3000
HIDDEN_SHARES = 0.1, 0.3, 0.7
FOLDS = 5


def warm_start(work: Path) -> None:
    print(
        f"The old data is EWT's first {OLD_SENTENCES:,} sentences, from weblogs and email. The new "
        f"data is {NEW_SENTENCES} sentences of its reviews. Scores are on the reviews of EWT test, "
        "with the seconds of training on one core in brackets."
    )
    train, test = (_sentences(f"en_ewt/{part}.conllu") for part in ("train", "test"))
    parts = {"old": train[:OLD_SENTENCES], "new": _reviews(train)[:NEW_SENTENCES]}
    parts |= {"both": parts["old"] + parts["new"], "test": _reviews(test)}
    files = {
        name: harness.write_sentences(work / f"{name}.conllu", part) for name, part in parts.items()
    }
    rows = []
    for model, measure in (("chain", "accuracy"), ("beam-parser", "las")):
        api.train(model=model, epochs=1, progress="none")  # This fills the compile cache.
        row, old = [f"`{model}`, {'LAS' if measure == 'las' else 'UPOS'}"], work / f"{model}.h5"
        for data, start in (("old", None), ("new", None), ("new", old), ("both", None)):
            started = time.perf_counter()
            trained = api.train(model=model, train=files[data], warm_start=start, progress="none")
            seconds = time.perf_counter() - started
            row.append(f"{trained.score(files['test'])[measure]:.2f} ({seconds:.1f})")
            if data == "old":
                trained.save(old)
        rows.append(row)
    harness.table(["Model", "Old data", "New data", "Warm start on new", "Both from scratch"], rows)


def partial_labels(work: Path) -> None:
    print(
        f"Chunk F1 on CoNLL-2000 test of a `chain` trained on the first {CHUNK_SENTENCES:,} "
        "sentences, with labels hidden at random."
    )
    sentences = _sentences("conll2000/train.txt")[:CHUNK_SENTENCES]
    rows = [[line.split() for line in sentence.splitlines()] for sentence in sentences]

    def f1(train: list[list[list[str]]]) -> str:
        chunker = api.train(model="chain", train=train, unknown_label="?", progress="none")
        return f"{chunker.score(harness.corpus('conll2000/test.txt'))['f1']:.2f}"

    all_labels, random = f1(rows), np.random.default_rng(0)
    table = [["0%", all_labels, all_labels, f"{len(rows):,}"]]
    for share in HIDDEN_SHARES:
        partial = [[[*w[:-1], "?"] if random.random() < share else w for w in s] for s in rows]
        whole = [words for words in partial if all(word[-1] != "?" for word in words)]
        table.append([f"{share:.0%}", f1(partial), f1(whole) if whole else "", f"{len(whole):,}"])
    header = ["Hidden", "`--unknown-label`", "Whole sentences only", "Whole sentences left"]
    harness.table(header, table)


def jackknife(work: Path) -> None:
    print(
        "Test LAS of `graph-parser` on FORM and the UPOS that the jackknife's tagger predicts. The "
        "best epoch is chosen on dev."
    )
    rows = []
    for treebank in ("en_ewt", "hu_szeged", "vi_vtb"):
        train = harness.corpus(f"{treebank}/train.conllu")
        dev, test = (harness.corpus(f"{treebank}/{part}.conllu") for part in ("dev", "test"))
        job = "--model", "graph-parser", "--train", train, "--dev", dev
        gold = harness.train(work / "gold", *job, "--input-columns", "form,upos", ranks=2)
        jackknifed = harness.train(work / "jackknifed", *job, "--jackknife", FOLDS, ranks=2)
        api.load(jackknifed.out / "tagger.h5").predict_file(test, work / "tagged")
        scores = [api.evaluate(test, work / "tagged")["upos"]]
        scores += [api.load(run.out).score(work / "tagged")["las"] for run in (gold, jackknifed)]
        rows.append([f"`{treebank}`", *(f"{score:.2f}" for score in scores)])
    harness.table(["Treebank", "UPOS", "Trained on gold tags", f"`--jackknife {FOLDS}`"], rows)


def _sentences(name: str) -> list[str]:
    return harness.sentences_of(harness.corpus(name))


def _reviews(sentences: list[str]) -> list[str]:
    return [sentence for sentence in sentences if "# sent_id = reviews-" in sentence]


SECTIONS = {"warm-start": warm_start, "partial-labels": partial_labels, "jackknife": jackknife}
