"""Convert gold trees to a parser's heads and labels, and predictions back to HEAD and DEPREL."""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Self

import numpy as np

from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.text.sentences.column import BLANK
from hpcstruct.formats.text.sentences.corpus import Column, Corpus
from hpcstruct.models.blocks import Blocks
from hpcstruct.models.text import label_names
from hpcstruct.models.trees.lifting import NOT_LIFTED, lift, restore

MAX_RELATIONS = 500
MAX_LIFTED_LABELS = 128
NO_LABEL = -1
# A lifted label must occur once in this many words. A rarer one would slow every decision and
# seldom be learnt.
_WORDS_PER_LIFT = 40_000
_UNSPECIFIED = "dep"
_SINGLE = [["nsubj", "csubj"], ["obj"]]
"""In Universal Dependencies a head has one dependent of each group, beside any marked `:outer`."""
_BROKEN_SHARE = 0.01
_Mark = tuple[int, int]
"""The relation of a lifted word, and that of its true head."""


class Relations:
    """The labels of arcs between words. The root word has none: it gets the root relation.

    Label i is the relation `names[own[i]]`. If it marks a lifted arc, `sought[i]` is the
    relation of the word's true head.
    """

    def __init__(self, state: Tree) -> None:
        self.state = state
        self.names: list[str] = state["names"]
        self.root: int = state["root"]
        self.own = np.array(state["own"], np.int32)
        self.sought = np.array(state["sought"], np.int32)
        self._groups = _groups_of(self.names, state.get("single", []))
        self.groups = np.where(self.sought == NOT_LIFTED, self._groups[self.own], 0).astype(
            np.int32
        )
        """A bit for each label's group, or 0. A head takes at most one label of a group."""

    def __len__(self) -> int:
        return len(self.own)

    @classmethod
    def survey(
        cls, blocks: Blocks, lifted: bool, settings: Settings
    ) -> tuple[Self, Callable[[Corpus], Examples]]:
        """Collect the labels. The function gives a block's gold `heads` and `labels`, both int32.

        Its trees have one root each, and are projective if `lifted` is true.
        """
        names = label_names(blocks, lambda _: "deprel", MAX_RELATIONS)

        def count_roots(corpus: Corpus) -> Array:
            relations = corpus.columns["deprel"].ids_in(names)
            of_roots = relations[corpus.heads() == 0]
            return np.array([np.bincount(each, None, len(names)) for each in (of_roots, relations)])

        of_roots, of_all = np.sum(blocks.map(count_roots, "finding the roots"), axis=0)
        has_unknown = settings["skip_unknown"] and BLANK in names and len(names) > 1
        unknown = names.index(BLANK) if has_unknown else -1
        root = int(np.where(np.arange(len(names)) == unknown, -1, of_roots).argmax())
        # The root's relation is reserved for roots unless it mostly marks other words, as it
        # does in an unlabelled treebank.
        is_reserved = 2 * of_roots[root] >= of_all[root]
        stray = [*names, _UNSPECIFIED].index(_UNSPECIFIED) if is_reserved else root
        trees_of = functools.lru_cache(1)(lambda each: _trees(each, names, root, stray, lifted))

        def list_arcs(corpus: Corpus) -> tuple[list[int], Counter[_Mark]]:
            heads, relations, marks = trees_of(corpus)
            seen = np.flatnonzero(np.bincount(relations[heads != 0]))
            return seen.tolist(), Counter(marks.values())

        seen: set[int] = set()
        lifts: Counter[_Mark] = Counter()
        for relations, marks in blocks.map(list_arcs, "listing the arcs"):
            seen.update(relations)
            lifts.update(marks)
        seen.discard(unknown)
        is_added = stray == len(names) and (stray in seen or not seen)
        all_names = [*names, _UNSPECIFIED] if is_added else names
        plain = sorted(seen) or [len(all_names) - 1]
        pairs = [(relation, NOT_LIFTED) for relation in plain]
        common = [each for each in lifts.most_common(MAX_LIFTED_LABELS) if unknown not in each[0]]
        pairs += [mark for mark, count in common if count * _WORDS_PER_LIFT >= blocks.site_count]
        numbers = {pair: label for label, pair in enumerate(pairs)}

        def gold(corpus: Corpus) -> Examples:
            heads, relations, marks = trees_of(corpus)
            is_known = (heads != 0) & (relations != unknown)
            labels = np.where(is_known, np.searchsorted(plain, relations), NO_LABEL).astype(
                np.int32
            )
            for word, mark in marks.items():
                labels[word] = numbers.get(mark, labels[word])
            return {"heads": heads, "labels": labels}

        own, sought = map(list, zip(*pairs, strict=True))
        state = {"names": all_names, "root": root, "own": own, "sought": sought}
        state["single"] = _kept_rules(blocks, names) if settings["single_subject"] else []
        return cls(state | {"has_unknown": has_unknown}), gold

    def decode(self, offsets: Array, heads: Array, labels: Array) -> tuple[Array, Column]:
        """Return the predicted heads, with lifted arcs restored, and the DEPREL column."""
        heads = np.array(heads, np.int32)
        labels = np.where(heads == 0, 0, labels)
        relations = np.where(heads == 0, self.root, self.own[labels]).astype(np.int32)
        if np.any(self.sought != NOT_LIFTED):
            restore(offsets, heads, relations, self.sought[labels])
        if not len(extra := _repeats(offsets, heads, self._groups[relations])):
            return heads, Column(relations, self.names)
        # Only restored arcs, or a search that had no other label left, can break the rule.
        names = list(dict.fromkeys([*self.names, _UNSPECIFIED]))
        relations[extra] = names.index(_UNSPECIFIED)
        return heads, Column(relations, names)


def _groups_of(names: list[str], single: list[list[str]]) -> Array:
    bits = {kind: 1 << place for place, kinds in enumerate(single) for kind in kinds}
    return np.array([0 if ":outer" in n else bits.get(n.partition(":")[0], 0) for n in names])


def _repeats(offsets: Array, heads: Array, groups: Array) -> Array:
    """The words whose head has a nearer dependent of the same group."""
    words = np.flatnonzero(groups)
    above = offsets[np.searchsorted(offsets, words, "right") - 1] + heads[words] - 1
    order = np.argsort(np.abs(words - above), kind="stable")
    firsts = np.unique((4 * above + groups[words])[order], return_index=True)[1]
    return np.delete(words[order], firsts)


def _kept_rules(blocks: Blocks, names: list[str]) -> list[list[str]]:
    """The groups of _SINGLE that the treebank hardly ever repeats under one head."""

    def count(corpus: Corpus) -> Array:
        groups = _groups_of(names, _SINGLE)[corpus.columns["deprel"].ids_in(names)]
        repeated = groups[_repeats(corpus.offsets, corpus.heads(), groups)]
        return np.array([np.bincount(each, minlength=3)[1:] for each in (repeated, groups)])

    repeats, totals = np.sum(blocks.map(count, "counting the subjects"), axis=0)
    is_kept = (totals > 0) & (repeats <= _BROKEN_SHARE * totals)
    return [kinds for kinds, keeps in zip(_SINGLE, is_kept, strict=True) if keeps]


def _trees(
    corpus: Corpus, names: list[str], root: int, stray: int, lifted: bool
) -> tuple[Array, Array, dict[int, _Mark]]:
    """Each word's head and relation, and the mark of each word whose arc was lifted.

    A word that has the `root` relation but is no root gets the relation `stray`.
    """
    relations, heads = corpus.columns["deprel"].ids_in(names), corpus.heads()
    _join_roots(corpus.offsets, heads, relations == root)
    relations[(heads != 0) & (relations == root)] = stray
    true_heads = heads.copy()
    if lifted:
        lift(corpus.offsets, heads)
    moved = np.flatnonzero(heads != true_heads)
    starts = corpus.offsets[np.searchsorted(corpus.offsets, moved, "right") - 1]
    above = relations[starts + true_heads[moved] - 1]
    marks = zip(relations[moved].tolist(), above.tolist(), strict=True)
    return heads, relations, dict(zip(moved.tolist(), marks, strict=True))


def _join_roots(offsets: Array, heads: Array, has_root_relation: Array) -> None:
    """Attach a sentence's extra roots to its first root that has the root relation, in place."""
    roots = np.add.reduceat(heads == 0, offsets[:-1], dtype=np.int64)
    for sentence in np.flatnonzero(roots > 1):
        span = slice(offsets[sentence], offsets[sentence + 1])
        words = np.flatnonzero(heads[span] == 0)
        main = words[has_root_relation[span][words].argmax()]
        heads[span][words[words != main]] = main + 1
