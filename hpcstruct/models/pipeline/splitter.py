"""Splitting multiword tokens, such as `don't` and `du`, into their words.

A token that training had is split as it most often was. In any other, a tagger finds the letters
at which words start, so such a token's words always spell it.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.sentences.corpus import Column, Corpus
from hpcstruct.formats.text.sentences.spelling import plain
from hpcstruct.models.pipeline.conventions import respelt
from hpcstruct.models.pipeline.entries import pack_entries, unpack_entries
from hpcstruct.models.pipeline.treebank import table
from hpcstruct.models.stored import StoredModel

COLUMNS = "form,before,after"
"""A letter, the token's text before it, and its text from there on."""

_CUT, _WHOLE = "cut", "whole"
_LONGEST_TOKEN = 50
_TEMPLATES = """
    bias x0 x-1 x1 x-1/x0 x0/x1 x-2/x-1/x0 x-1/x0/x1 x0/x1/x2 x-2/x-1/x0/x1 x0@1 x0@2 x0@1/x0
    x-1/x0@2 suffix2:0@1 suffix3:0@1 suffix4:0@1 suffix6:0@1 prefix4:0@2 prefix6:0@2
    x0@1/prefix2:0@2 suffix3:0@1/prefix3:0@2
"""


class Splitter:
    """Its state has `entries`: a token in lower case, whether it is `always` split, and its words.

    The entry of a token that is never split has no words.
    """

    def __init__(self, state: Tree) -> None:
        self._known = {token: rest for token, *rest in unpack_entries(state["entries"])}
        self._spelt = plain if state.get("normalises") else str

    @property
    def ambiguous(self) -> set[str]:
        return {token for token, entry in self._known.items() if entry[:1] == ["sometimes"]}

    def __call__(
        self, tokens: Column, is_multiword: Array, model: StoredModel | None
    ) -> tuple[Column, Array]:
        """The words, and each token's number of them. `is_multiword` decides ambiguous tokens."""
        names, unknown = list(map(self._spelt, tokens.names)), []
        splits, is_sure = [[name] for name in names], np.ones(len(names), bool)
        for number, name in enumerate(names):
            if entry := self._known.get(name.lower()):
                splits[number], is_sure[number] = _cased_like(name, entry[1:]), entry[0] == "always"
            elif entry is None and _can_cut(name):
                unknown.append(number)
        if unknown and model is not None:
            letters = _table("the text", [names[number] for number in unknown], {})
            is_cut = model.labels(letters).ids_in([_CUT]) == 0
            is_cut[letters.offsets[:-1]] = False
            for place in np.unique(np.searchsorted(letters.offsets, np.flatnonzero(is_cut)) - 1):
                name, first = names[unknown[place]], letters.offsets[place]
                cuts = [0, *np.flatnonzero(is_cut[first : first + len(name)]), len(name)]
                splits[unknown[place]] = [name[start:end] for start, end in pairwise(cuts)]
        splits = [*map(_as_written, tokens.names, names, splits), *([n] for n in tokens.names)]
        chosen = tokens.ids + len(tokens.names) * ~(is_sure[tokens.ids] | is_multiword)
        sizes = np.array(list(map(len, splits)))
        counts, words = sizes[chosen], Column.of([word for split in splits for word in split])
        places = np.repeat(np.cumsum(sizes)[chosen] - np.cumsum(counts), counts)
        return Column(words.ids[places + np.arange(len(places))], words.names).renumbered(), counts


def survey(treebank: Corpus, normalises: bool, old: Tree | None = None) -> Tree | None:
    """None if there is no multiword token. The entries of an `old` state are kept."""
    if "" not in treebank.columns["token"].names:
        return old
    found: dict[str, list[tuple[str, ...]]] = {}
    for token, words in _splits(treebank, normalises):
        found.setdefault(token, []).append(words)
    entries = []
    for token, ways in found.items():
        several = [words for words in ways if len(words) > 1]
        how = "always" if len(several) == len(ways) else "sometimes"
        entries.append([token, how, *several[0]] if several else [token])
    entries += unpack_entries(old["entries"]) if old else []
    return {"entries": pack_entries(entries), "normalises": normalises}


def labelled_letters(treebank: Corpus, normalises: bool) -> Corpus | None:
    """Each distinct token once, since unseen tokens resemble rare ones. None if none is cut."""
    commonest: dict[str, tuple[str, ...]] = {}
    for token, words in _splits(treebank, normalises):
        commonest.setdefault(token, words)
    spelt = {t: words for t, words in commonest.items() if "".join(words) == t and _can_cut(t)}
    labels = [
        _CUT if number and not place else _WHOLE
        for words in spelt.values()
        for number, word in enumerate(words)
        for place in range(len(word))
    ]
    return (
        _table(treebank.path, list(spelt), {"label": Column.of(labels)}) if _CUT in labels else None
    )


def _splits(treebank: Corpus, normalises: bool) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each token with its words, in lower case, the commonest first."""
    spelt = (lambda name: plain(name).lower()) if normalises else str.lower
    tokens, forms = (treebank.columns[name].mapped(spelt) for name in ("token", "form"))
    firsts, words = np.flatnonzero(tokens.ids_in([""]) < 0), forms.values()
    ends, splits = np.append(firsts[1:], len(words)), forms.taken(firsts).values()
    for token in np.flatnonzero(ends - firsts > 1).tolist():
        splits[token] = "\t".join(words[firsts[token] : ends[token]])
    counts = Counter(zip(tokens.taken(firsts).values(), splits, strict=True))
    return ((token, tuple(split.split("\t"))) for (token, split), _ in counts.most_common())


def _can_cut(token: str) -> bool:
    return 1 < len(token) == len(token.lower()) <= _LONGEST_TOKEN and " " not in token


def _as_written(token: str, seen: str, words: list[str]) -> list[str]:
    """The words in the token's own spelling, if they spell it as it was `seen`."""
    if token == seen or "".join(words) != seen:
        return [token] if len(words) == 1 else words
    cuts = respelt(token).places.tolist()
    if len(cuts) != len(seen):
        return words
    cuts = [0, *(cuts[end] for end in np.cumsum(list(map(len, words)))[:-1]), len(token)]
    return list(filter(None, (token[start:end] for start, end in pairwise(cuts))))


def _cased_like(token: str, words: list[str]) -> list[str]:
    if "".join(words) == token.lower() and len(token) == len(token.lower()):
        return [token[a:b] for a, b in pairwise([0, *np.cumsum(list(map(len, words)))])]
    if token.isupper() and len(token) > 1:
        return [word.upper() for word in words]
    return [words[0].capitalize() if token[0].isupper() else words[0], *words[1:]]


def _table(path: str, tokens: list[str], more: dict[str, Column]) -> Corpus:
    tokens = list(map(str.lower, tokens))
    cuts = [(token, place) for token in tokens for place in range(len(token))]
    columns = {
        "form": Column.of("".join(tokens)),
        "before": Column.of([token[:place] for token, place in cuts]),
        "after": Column.of([token[place:] for token, place in cuts]),
    }
    return table(path, np.array(list(map(len, tokens))), columns | more, _TEMPLATES.split())
