"""Lemmas, from a dictionary or else from an edit script that a tagger chooses (Chrupała 2006).

A script has three fields, joined by tabs: the lemma's case, and what to do at the word's start and
at its end. `lower`, `0<` and `3>y` cut three letters from `Flies` and add `y`, to give `fly`.
"""

from collections import Counter
from collections.abc import Callable
from difflib import SequenceMatcher

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.composing import nfc
from hpcstruct.formats.text.sentences.corpus import Column, Corpus
from hpcstruct.formats.text.sentences.spelling import PLAIN_OF, plain
from hpcstruct.models.pipeline.entries import pack_entries, unpack_entries
from hpcstruct.models.pipeline.treebank import BLANK, field_of, table
from hpcstruct.models.stored import StoredModel

COLUMNS = "form,coarse,tag"
"""The word, the first field of its tag, and its whole tag."""
FROM_DICTIONARY = -1

_MOST_SCRIPTS = 1000
_TYPO = "Typo=Yes"
_CASES: dict[str, Callable[[str], str]] = {
    "lower": str.lower,
    "kept": str,
    "capital": str.capitalize,
    "upper": str.upper,
}
_TEMPLATES = """
    bias x0@1 x0@2 kind0/x0@1 shape0/x0@2 lower0 suffix1:0/x0@1 suffix2:0/x0@1 suffix3:0/x0@1
    suffix4:0/x0@1 suffix5:0/x0@1 suffix6:0/x0@1 suffix1:0/x0@2 suffix2:0/x0@2 suffix3:0/x0@2
    suffix4:0/x0@2 suffix5:0/x0@2 suffix2:0 suffix3:0 suffix4:0 suffix5:0 suffix7:0
    prefix2:0/x0@1 prefix3:0/x0@1 prefix5:0
"""


class Lemmatiser:
    """Its state has `entries` (a word, its lemma and its tag's fields) and the `usual` script.

    If it `normalises`, the words are in the plain spelling, and `marks` has the treebank's own
    lemmas of the typographic ones.
    """

    def __init__(self, state: Tree, scripts: list[str]) -> None:
        """`scripts` are the labels of the stage's model, if it has one."""
        self._scripts = scripts or [state["usual"]]
        self._known: dict[tuple[str, str], str] = {}
        self._spelt, self._marks = plain if state.get("normalises") else str, state.get("marks", {})
        for form, lemma, *tag in unpack_entries(state["entries"]):
            self._known.setdefault((form, "\t".join(tag)), lemma)
            self._known.setdefault((form, tag[0]), lemma)

    def scripts(self, forms: Column, tags: Column, model: StoredModel | None) -> Array:
        """Int32 [words]: the number of each word's script, or FROM_DICTIONARY."""
        pairs, ids = _distinct(forms.mapped(self._spelt), tags)
        unknown = [number for number, pair in enumerate(pairs) if self._look_up(*pair) is None]
        scripts = np.full(len(pairs), FROM_DICTIONARY, np.int32)
        scripts[unknown] = 0
        if unknown and model is not None:
            data = _table("the text", [pairs[number] for number in unknown], {})
            scripts[unknown] = model.labels(data).ids
        return scripts[ids]

    def lemmas(self, forms: Column, tags: Column, scripts: Array) -> Column:
        pairs, ids = _distinct(forms, tags)
        chosen = np.empty(len(pairs), np.int32)
        chosen[ids] = scripts
        lemmas = Column.of(
            [
                self._marks.get(form)
                or (self._spelt is plain and ("://" in form or "@" in form[1:]) and form)
                or self._look_up(self._spelt(form), tag)
                or apply_script(self._scripts[script], self._spelt(form))
                for (form, tag), script in zip(pairs, chosen.tolist(), strict=True)
            ]
        )
        return Column(lemmas.ids[ids], lemmas.names)

    def _look_up(self, form: str, tag: str) -> str | None:
        get, coarse = self._known.get, tag.partition("\t")[0]
        return get((form, tag)) or get((form.lower(), tag)) or get((form, coarse))


def find_script(form: str, lemma: str) -> str | None:
    """The script that keeps the longest stretch that the two share, or None if there is none."""
    if form.lower().startswith(lemma.lower()):  # Most words need no search.
        cut, added, size = 0, 0, len(lemma.lower())
    else:
        matcher = SequenceMatcher(None, form.lower(), lemma.lower(), autojunk=False)
        cut, added, size = matcher.find_longest_match()
    start = f"{cut}<{lemma[:added].lower()}"
    end = f"{len(form) - cut - size}>{lemma[added + size :].lower()}"
    scripts = (f"{case}\t{start}\t{end}" for case in _CASES if size and cut + size <= len(form))
    return next((script for script in scripts if apply_script(script, form) == lemma), None)


def apply_script(script: str, form: str) -> str:
    """A word that is too short for the script is its own lemma."""
    case, start, end = script.split("\t")
    (skipped, prefix), (dropped, suffix) = start.split("<", 1), end.split(">", 1)
    stem = form[int(skipped) : max(len(form) - int(dropped), 0)]
    lemma = " ".join(_CASES[case](prefix + stem + suffix).split())
    return nfc(lemma) if stem.strip() else form


def survey(
    treebank: Corpus, tags: Column, is_known: Array, normalises: bool, old: Tree | None = None
) -> tuple[Tree, Corpus | None]:
    """The state, and each distinct word once with its script, if there is a choice of scripts.

    Only the words that `is_known` marks count. The entries of an `old` state come after theirs.
    """
    columns = treebank.columns["form"], treebank.columns["lemma"], tags
    rows = Counter(zip(*(each.taken(is_known).values() for each in columns), strict=True))
    entries = [row for row, _ in rows.most_common() if row[1] != BLANK or row[0] == BLANK]
    marks = {form: lemma for form, lemma, _ in entries[::-1] if form in PLAIN_OF and normalises}
    if normalises:
        # A misspelt word has the lemma of another word, so it must not hide a whole one's.
        entries.sort(key=lambda row: (_TYPO in row[2], row[0] in PLAIN_OF))
        entries = [(plain(form), lemma, tag) for form, lemma, tag in entries]
    scripts: dict[tuple[str, str], str | None] = {}
    for form, lemma, tag in entries:
        if (form, tag) not in scripts and not (normalises and _TYPO in tag):
            scripts[form, tag] = find_script(form, plain(lemma) if normalises else lemma)
    counts = Counter(filter(None, scripts.values())).most_common(_MOST_SCRIPTS)
    usual = counts[0][0] if counts else "kept\t0<\t0>"
    kept = {script for script, count in counts if count > 1}
    pairs = {pair: script for pair, script in scripts.items() if script in kept}
    state: Tree = {
        "entries": pack_entries([*entries, *unpack_entries(old["entries"])] if old else entries)
    }
    state |= {"usual": old["usual"] if old else usual, "normalises": normalises}
    state["marks"] = (old or {}).get("marks", {}) | marks
    if len(kept) < 2:
        return state, None
    labels = Column.of(list(map(str, pairs.values())))
    return state, _table(treebank.path, list(pairs), {"label": labels})


def _distinct(forms: Column, tags: Column) -> tuple[list[tuple[str, str]], Array]:
    """The distinct pairs of a word and a tag, and each word's place among them."""
    codes = forms.ids.astype(np.int64) * len(tags.names) + tags.ids
    distinct, ids = np.unique(codes, return_inverse=True)
    words, labels = (each.tolist() for each in np.divmod(distinct, len(tags.names)))
    return [(forms.names[a], tags.names[b]) for a, b in zip(words, labels, strict=True)], ids


def _table(path: str, pairs: list[tuple[str, str]], more: dict[str, Column]) -> Corpus:
    forms, tags = (Column.of(each) for each in zip(*pairs, strict=True))
    columns = {"form": forms, "coarse": field_of(tags, 0), "tag": tags}
    return table(path, np.ones(len(pairs), np.int64), columns | more, _TEMPLATES.split())
