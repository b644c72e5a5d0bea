"""Training, dev and test data for each corpus on which the defaults are scored."""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.crfsuite_peer import Sentence, read_sentences
from benchmarks.harness import corpus
from hpcstruct.formats.text.reading import read_corpus
from hpcstruct.formats.text.sentences.column import Column
from hpcstruct.models.sequences.chunks import chunks_of

PARTS = "train", "dev", "test"
TREEBANKS = "en_ewt", "cop_scriptorium", "hu_szeged", "vi_vtb", "la_circse", "zh_gsdsimp"
_PUBLISHED = {
    **{name: tuple(f"{part}.conllu" for part in PARTS) for name in TREEBANKS},
    "zh_gsdsimp": ("dev.conllu", None, "test.conllu"),
    "brown": ("train", "dev.txt", "test.txt"),
    "conll2000": ("train.txt", None, "test.txt"),
    "jnlpba": ("train", None, "test"),
    "wikigold": ("train.txt", "dev.txt", "test.txt"),
    "manmade": ("totalImagesTrain", None, "totalImagesTest"),
    "horses64": ("horses64.npz:train", None, "horses64.npz:test"),
}


class Split(NamedTuple):
    train: str
    dev: str | None
    test: str


def split_of(name: str, work: Path) -> Split:
    """`name` is a corpus, and then any changes to it. Files that must be made go in `work`.

    | Change | Meaning |
    | `+dev` | The last sixth of the training data is dev data. |
    | `+300` | Only the first 300 training sentences are kept. |
    | `+lower` | Words are in lower case, which makes names as hard to find as in noisy text. |
    | `+names` | A treebank's runs of proper nouns are the entities. |
    | `+cells` | Only JNLPBA's cell lines and cell types stay entities, so few words are in one. |
    | `+unseen` | Dev and test sentences go if they have an entity that training has. |
    """
    name, *changes = name.split("+")
    if name == "shapes":
        return Split(*(f"shapes:{part}" for part in PARTS))
    if name == "ocr_letters":
        return _letters(work)
    files = [file and f"{corpus(name)}/{file}" for file in _PUBLISHED[name]]
    if not changes:
        return Split(*files)
    read = _proper_nouns if "names" in changes else read_sentences
    train, dev, test = (read(file) if file else [] for file in files)
    for change in changes:
        if change == "dev":
            train, dev = train[: len(train) * 5 // 6], train[len(train) * 5 // 6 :]
        elif change == "lower":
            train, dev, test = (list(map(_lowered, part)) for part in (train, dev, test))
        elif change == "cells":
            train, dev, test = (list(map(_cells_only, part)) for part in (train, dev, test))
        elif change == "unseen":
            seen = set().union(*map(_entities, train))
            dev, test = ([s for s in part if not seen & _entities(s)] for part in (dev, test))
        elif change != "names":
            train = train[: int(change)]
    for part, sentences in zip(PARTS, (train, dev, test), strict=True):
        lines = ("".join(" ".join(row) + "\n" for row in each) for each in sentences)
        (work / part).write_text("\n".join(lines), encoding="utf-8")
    return Split(str(work / "train"), str(work / "dev") if dev else None, str(work / "test"))


def _lowered(sentence: Sentence) -> Sentence:
    return [[word.lower(), *others] for word, *others in sentence]


def _cells_only(sentence: Sentence) -> Sentence:
    return [[word, label if "cell" in label else "O"] for word, label in sentence]


def _proper_nouns(path: str) -> list[Sentence]:
    treebank = read_corpus(path)
    forms, tags = (treebank.columns[name].values() for name in ("form", "upos"))
    sentences = []
    for first, end in itertools.pairwise(treebank.offsets.tolist()):
        pairs = itertools.pairwise(["", *tags[first:end]])
        labels = [
            "O" if tag != "PROPN" else "I-NAME" if before == tag else "B-NAME"
            for before, tag in pairs
        ]
        sentences.append(list(map(list, zip(forms[first:end], labels, strict=True))))
    return sentences


def _entities(sentence: Sentence) -> set[tuple[str, ...]]:
    words = [row[0].lower() for row in sentence]
    chunks = chunks_of(Column.of([row[-1] for row in sentence]))
    return {tuple(words[each["word_start"] : each["word_end"]]) for each in chunks}


def _letters(work: Path) -> Split:
    """Fold 0 is the test data, and the other nine are trained on."""
    data = dict(np.load(corpus("ocr_letters/ocr.npz")))
    for part, words in (("train", data["fold"] != 0), ("test", data["fold"] == 0)):
        letters = np.repeat(words, data["lengths"])
        arrays = {"X": data["X"][letters], "y": data["y"][letters]}
        np.savez(work / part, lengths=data["lengths"][words], **arrays)
    return Split(str(work / "train.npz"), None, str(work / "test.npz"))
