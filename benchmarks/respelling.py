"""The pipeline on each treebank's test text as people would have typed it."""

import re
import textwrap
from collections.abc import Callable
from pathlib import Path

from benchmarks import harness
from benchmarks.pipeline import raw_text
from benchmarks.splits import TREEBANKS, split_of
from hpcstruct import api

SCORES = "words", "sentences", "las"
Change = Callable[[str], str]


def _in_tokens(change: Change) -> Change:
    """Respell each of a treebank's forms, and each token in its `# text`."""

    def respelt(sentence: str) -> str:
        rows = [line.split("\t") for line in sentence.split("\n")]
        rest, text = "".join(re.findall(r"^# text ?= ?(.*)", sentence, re.M)), ""
        covered = 0
        for row in (row for row in rows if len(row) == 10 and "." not in row[0]):
            first, _, last = row[0].partition("-")
            if last or int(first) > covered:
                gap, _, rest = rest.partition(row[1])
                text, covered = text + gap + change(row[1]), int(last or first)
            row[1] = change(row[1])
        lines = ("\t".join(row) for row in rows)
        return "\n".join(f"# text = {text}" if re.match("# text ?=", n) else n for n in lines)

    return lambda treebank: "\n\n".join(map(respelt, treebank.split("\n\n")))


def _typographic(text: str) -> str:
    text = re.sub(r"(?<!\.)\.{3}(?!\.)", "\u2026", re.sub(r"(?<!-)--(?!-)", "\u2014", text))
    return text.replace("'", "\u2019").replace('"', "\u201d")


def _soft_hyphens(treebank: str) -> str:
    """After each `a` and `e` before a letter, except in sentences with a multiword token."""
    hyphenate = _in_tokens(
        lambda text: re.sub(r"(?<=[ae\u2c81\u2c89])(?=[^\W\d_])", "\u00ad", text)
    )
    sentences = treebank.split("\n\n")
    return "\n\n".join(s if re.search(r"^\d+-", s, re.M) else hyphenate(s) for s in sentences)


def _other_marks(treebank: str) -> str:
    """Of the sentences that end in a full stop, a third get `!` and a third `?`."""
    sentences = treebank.split("\n\n")
    for number, sentence in enumerate(sentences):
        for stop, others in ((".", ".!?"), ("\u3002", "\u3002\uff01\uff1f")):
            last = re.search(rf"\n\d+\t({re.escape(stop)})\t[^\n]*\Z", sentence)
            text = re.search(rf"^# text ?=.*({re.escape(stop)})$", sentence, re.M)
            for found in (last, text) if last and text else ():
                sentence = (
                    sentence[: found.start(1)] + others[number % 3] + sentence[found.end(1) :]
                )
        sentences[number] = sentence
    return "\n\n".join(sentences)


def _clinging(text: str) -> str:
    return re.sub(r"(?<=\w) (?=[,.;:!?)]+(\s|$))|(?<=\() ", "", text)


def _wrapped(width: int) -> Change:
    def fill(paragraph: str) -> str:
        # A line breaks inside a word only in a script without spaces.
        is_unspaced = paragraph.count(" ") < len(paragraph) / 25 and not paragraph.isascii()
        return textwrap.fill(paragraph, width, break_long_words=is_unspaced)

    return lambda text: "\n\n".join(map(fill, text.split("\n\n")))


WAYS: dict[str, tuple[Change, Change]] = {
    "clean": (str, str),
    "typographic": (_in_tokens(_typographic), str),
    "clinging": (str, _clinging),
    "wrapped at 30": (str, _wrapped(30)),
    "wrapped at 72": (str, _wrapped(72)),
    "soft hyphens": (_soft_hyphens, str),
    "other marks": (_other_marks, str),
    "lower case": (_in_tokens(str.lower), str),
}
"""What is done to the gold treebank, and then to its running text."""


def scores_of(model: api.Predictor, treebank: Path, way: str, work: Path) -> dict[str, float]:
    gold, text, parsed = (work / name for name in ("gold.conllu", "text", "parsed.conllu"))
    gold.write_text(WAYS[way][0](treebank.read_text("utf-8")), "utf-8")
    text.write_text(WAYS[way][1](raw_text(gold)), "utf-8")
    model.predict_file(text, parsed, format="raw")
    return api.evaluate(gold, parsed)


def _column(model: api.Predictor, treebank: Path, work: Path) -> list[str]:
    found = {way: scores_of(model, treebank, way, work) for way in WAYS}
    clean = found.pop("clean")
    changes = [
        ", ".join(f"{each[key] - clean[key]:+.1f}" for key in SCORES) for each in found.values()
    ]
    return [", ".join(f"{clean[key]:.1f}" for key in SCORES), *changes]


def respelt(work: Path) -> None:
    columns = []
    for name in TREEBANKS:
        data = split_of(name, work)
        columns.append(
            _column(api.load(harness.default_pipeline(*data[:2])), Path(data.test), work)
        )
    print(
        "Word F1, sentence F1 and LAS on the clean test text, and how each respelling changes them."
    )
    harness.table(
        ["", *(f"`{name}`" for name in TREEBANKS)],
        list(map(list, zip(WAYS, *columns, strict=True))),
    )


SECTIONS = {"respelt": respelt}
