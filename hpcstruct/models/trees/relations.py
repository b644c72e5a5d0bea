"""Convert gold trees to a parser's heads and labels, and predictions back to HEAD and DEPREL."""

from collections import Counter
from typing import Self

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.corpus import Column, Corpus
from hpcstruct.models.trees.lifting import NOT_LIFTED, lift, restore

MAX_RELATIONS = 500
MAX_LIFTED_LABELS = 128
NO_LABEL = -1
# A lifted label must occur once in this many words. A rarer one would slow every decision and
# seldom be learnt.
_WORDS_PER_LIFT = 40_000
_UNSPECIFIED = "dep"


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

    def __len__(self) -> int:
        return len(self.own)

    @classmethod
    def build(cls, corpus: Corpus, lifted: bool) -> tuple[Self, Array, Array]:
        """Collect the labels. Also return each word's gold head and label, both int32.

        The returned trees have one root each, and are projective if `lifted` is true.
        """
        names = list(corpus.columns["deprel"].names)
        relations = corpus.columns["deprel"].ids.astype(np.int32)
        heads = corpus.heads().astype(np.int32)
        root = int(np.bincount(relations[heads == 0]).argmax())
        # The root's relation is reserved for roots unless it mostly marks other words, as it
        # does in an unlabelled treebank.
        is_reserved = 2 * np.count_nonzero(heads[relations == root]) <= np.sum(relations == root)
        _join_roots(corpus.offsets, heads, relations == root)
        is_arc = heads != 0
        if is_reserved and (np.any(relations[is_arc] == root) or not is_arc.any()):
            names += [_UNSPECIFIED] * (_UNSPECIFIED not in names)
            relations[is_arc & (relations == root)] = names.index(_UNSPECIFIED)

        plain = np.unique(relations[is_arc]).tolist() or [len(names) - 1]
        pairs = [(relation, NOT_LIFTED) for relation in plain]
        labels = np.where(is_arc, np.searchsorted(plain, relations), NO_LABEL).astype(np.int32)
        if lifted:
            true_heads = heads.copy()
            lift(corpus.offsets, heads)
            moved = np.flatnonzero(heads != true_heads)
            starts = corpus.offsets[np.searchsorted(corpus.offsets, moved, "right") - 1]
            above = relations[starts + true_heads[moved] - 1]
            marks = list(zip(relations[moved].tolist(), above.tolist(), strict=True))
            common = Counter(marks).most_common(MAX_LIFTED_LABELS)
            pairs += [mark for mark, count in common if count * _WORDS_PER_LIFT >= len(heads)]
            numbers = {pair: label for label, pair in enumerate(pairs)}
            for word, mark in zip(moved, marks, strict=True):
                labels[word] = numbers.get(mark, labels[word])
        own, sought = map(list, zip(*pairs, strict=True))
        return cls({"names": names, "root": root, "own": own, "sought": sought}), heads, labels

    def decode(self, offsets: Array, heads: Array, labels: Array) -> tuple[Array, Column]:
        """Return the predicted heads, with lifted arcs restored, and the DEPREL column."""
        heads = np.array(heads, np.int32)
        labels = np.where(heads == 0, 0, labels)
        relations = np.where(heads == 0, self.root, self.own[labels]).astype(np.int32)
        if np.any(self.sought != NOT_LIFTED):
            restore(offsets, heads, relations, self.sought[labels])
        return heads, Column(relations, self.names)


def _join_roots(offsets: Array, heads: Array, has_root_relation: Array) -> None:
    """Attach a sentence's extra roots to its first root that has the root relation, in place."""
    roots = np.add.reduceat(heads == 0, offsets[:-1], dtype=np.int64)
    for sentence in np.flatnonzero(roots > 1):
        span = slice(offsets[sentence], offsets[sentence + 1])
        words = np.flatnonzero(heads[span] == 0)
        main = words[has_root_relation[span][words].argmax()]
        heads[span][words[words != main]] = main + 1
