"""Scoring treebanks that split one text differently, with the scorer of Universal Dependencies."""

import io
import re
import unicodedata

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.formats.text.scanning.decoding import split_lines
from hpcstruct.formats.text.sentences.corpus import Column, Corpus
from hpcstruct.scoring.trees import COLUMN_SCORES

_ROW = re.compile(r" *([0-9]+)(?:-([0-9]+))?[\t ]")
_METRICS = {"tokens": "Tokens", "sentences": "Sentences", "words": "Words"}
_COLUMN_METRICS = {"upos": "UPOS", "xpos": "XPOS", "feats": "UFeats", "lemma": "Lemmas"}


def spell_the_same(gold: Corpus, predicted: Corpus) -> bool:
    """Whether the tokens of both have the same characters, apart from spaces."""
    texts = set()
    for corpus in (gold, predicted):
        tokens, covered = [], 0
        for number, last, fields in _rows(corpus):
            covered = 0 if number == 1 and (last or covered < 0) else covered
            tokens += fields[1].split() if number > covered else []
            covered = last or (covered if number < covered else -1)
        texts.add("".join(tokens))
    return len(texts) == 1


def official_scores(gold: Corpus, predicted: Corpus) -> dict[str, float]:
    """F1 in per cent of the splitting, and of whatever `gold` has."""
    try:
        from udtools import udeval
    except ImportError:
        raise InputError(
            f"{predicted.path} is split into other sentences or words than {gold.path}, and "
            "scoring that needs the UD scorer. Run `python -m pip install udtools`."
        ) from None
    metrics = dict(_METRICS)
    for name, metric in _COLUMN_METRICS.items():
        metrics |= {COLUMN_SCORES[name]: metric} if gold.columns[name].names != ["_"] else {}
    if all(each.columns["head"].names != ["_"] for each in (gold, predicted)):
        metrics |= {"uas": "UAS", "las": "LAS"}
    loaded = []
    for corpus in (gold, predicted):
        try:
            loaded.append(udeval.load_conllu(io.StringIO(_plain(corpus)), corpus.path, {}))
        except udeval.UDError as error:
            cause = f"the UD scorer refuses it ({str(error).rstrip('.')})"
            raise bad_file(corpus.path, cause, "Check the file with the UD validator") from None
    try:
        found = udeval.evaluate(*loaded)
    except udeval.UDError as error:
        cause = f"the UD scorer cannot align it ({str(error).splitlines()[0]})"
        raise bad_file(predicted.path, cause, "Predict from the gold file's text") from None
    return {name: 100 * found[metric].f1 for name, metric in metrics.items()}


def _rows(corpus: Corpus) -> list[tuple[int, int, list[str]]]:
    """Each word and multiword token: its first ID, its last ID or 0, and its fields."""
    lines = split_lines(unicodedata.normalize("NFC", corpus.render({})))
    return [
        (int(found[1]), int(found[2] or 0), line.strip().split("\t" if "\t" in line else None))
        for line in lines
        if (found := _ROW.match(line))
    ]


def _plain(corpus: Corpus) -> str:
    """CoNLL-U as the scorer wants it: ten columns, and a tree even where the file has none."""
    places = np.arange(corpus.offsets[-1]) - np.repeat(corpus.offsets[:-1], np.diff(corpus.offsets))
    has_heads = corpus.columns["head"].names != ["_"]
    heads = Column.of_numbers(corpus.heads() if has_heads else places)
    columns = [corpus.columns[name] for name in ("form", "lemma", "upos", "xpos", "feats")]
    words = zip(
        *(each.values() for each in (*columns, heads, corpus.columns["deprel"])), strict=True
    )
    lines: list[str] = []
    is_opened = False
    for number, last, fields in _rows(corpus):
        lines += [""] * (number == 1 and not is_opened and bool(lines))
        own = [f"{number}-{last}", fields[1], *"______"] if last else [str(number), *next(words)]
        lines.append("\t".join([*own, "_", "_"]))
        is_opened = bool(last)
    return "\n".join(lines) + "\n\n"
