"""A tag dictionary: the labels that a word may have, when there are hundreds to choose from.

A common word may have the labels that it had in training (Ratnaparkhi 1996). Any other word may
have those of the rare words that look like it. The longest ending that has been seen often enough
decides, and if there is none, the word may have any label.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.decoders.sequences.beam_search import ANY
from hpcstruct.formats.text.sentences.corpus import Column
from hpcstruct.models.blocks import Blocks
from hpcstruct.models.sequences.features.templates.expansion import Expansion, Plan
from hpcstruct.models.sequences.features.templates.templates import parse_template
from hpcstruct.models.sequences.features.vocabulary.counting import Counted, count_features
from hpcstruct.models.sequences.features.vocabulary.index import build_table, find_rows
from hpcstruct.models.sequences.features.vocabulary.keyed import Keyed

"""The list that has every label."""
COMMON = 30
"""A word is common if it occurs this often."""
SURPRISE = 0.005
"""An ending is used if the chance of a new label, by the Good-Turing estimate, is below this."""

_TEMPLATES = [
    "Uword:%x[0,0]",
    *(f"U{length}:%kind[0,0]/%suffix{length}[0,0]" for length in (4, 3, 2, 1)),
    "Ukind:%kind[0,0]",
]
BLANK = {
    "templates": _TEMPLATES,
    "keys": np.zeros(0, np.uint64),
    "pairs": np.zeros((2, 0), np.int32),
}
"""The state of a dictionary that rules nothing out."""

Words = Callable[[Any], Column]
Gold = Callable[[Any], Array]


class Dictionary:
    """Maps words to lists of labels. List n + 1 belongs to `keys[n]`, and list 0 is ANY.

    A word has a key for each of the `templates`, and the first key that is known gives its list.
    `pairs`, int32 [2, pairs], holds each list's number and each of its labels, in rising order.
    """

    def __init__(self, state: Tree) -> None:
        self.state = state
        self._plan = Plan([parse_template(line, 1) for line in state["templates"]])
        self._index = build_table(np.array(state["keys"]))

    @classmethod
    def survey(cls, blocks: Blocks, words: Words, gold: Gold) -> Self:
        def tally(name: str, least: int, known: Self, which: slice) -> Array:
            def observe(number: int) -> tuple[Keyed, Array]:
                column = words(blocks[number])
                sites, keyed = (
                    np.flatnonzero(known.lists(column) == ANY),
                    known._keyed(column.names),
                )
                keyed = keyed.of_cells(np.arange(len(sites) + 1), column.ids[sites])
                keyed = keyed._replace(groups=keyed.groups[which], bases=keyed.bases[which])
                return keyed, gold(blocks[number])[sites]

            counted = count_features(blocks, name, observe, least, 0)
            found = blocks.once(lambda: _columns(counted, blocks))
            blocks.discard(f"{name}-")
            return found["pairs"]

        common = tally("words", COMMON, cls(BLANK), slice(1))
        endings = tally("endings", round(1 / SURPRISE), cls(_state_of(common)), slice(1, None))
        _, rows = np.unique(endings[0], return_inverse=True)
        surprise = (np.bincount(rows, endings[2] == 1) + 1) / np.bincount(rows, endings[2] * 1.0)
        return cls(_state_of(np.hstack([common, endings[:, surprise[rows] <= SURPRISE]])))

    def grown(self, blocks: Blocks, words: Words, gold: Gold) -> Self:
        """With the labels that new data has added to its words' lists."""

        def pairs_in(block: Any) -> Array:
            return np.unique([self.lists(words(block)), gold(block)], axis=1)

        pairs = np.hstack([self.state["pairs"], *blocks.map(pairs_in, "listing words' labels")])
        pairs = np.unique(pairs[:, pairs[0] != ANY], axis=1).astype(np.int32)
        return type(self)(self.state | {"pairs": pairs})

    def by_demand(self, blocks: Blocks, words: Words, label_count: int) -> tuple[Array, Tree]:
        """The labels, from the one that most words may have, and the state with them so numbered.

        In that order, the few weights that a word needs from a row share more cache lines.
        """
        size, (lists, labels) = len(self.state["keys"]) + 1, self.state["pairs"]
        found = blocks.map(
            lambda block: np.bincount(self.lists(words(block)), minlength=size), "ordering labels"
        )
        demand = np.bincount(labels, np.sum(found, axis=0)[lists], label_count)
        order = np.argsort(-demand, kind="stable")
        pairs = np.unique(np.array([lists, np.argsort(order)[labels]], np.int32), axis=1)
        return order, self.state | {"pairs": pairs}

    def lists(self, words: Column) -> Array:
        """Int32 [words]: the number of each word's list."""
        rows = find_rows(self._index, self._keyed(words.names).entry_keys()) + 1
        return rows[np.arange(len(rows)), (rows > 0).argmax(axis=1)][words.ids]

    def _keyed(self, names: list[str]) -> Keyed:
        """With a site for each name."""
        column = np.arange(len(names), dtype=np.int32), names
        return Expansion(self._plan, [column], np.array([0, len(names)])).keyed()


def _columns(counted: Counted, blocks: Blocks) -> Tree:
    """Uint64 [3, pairs]: each pair's key, label and count."""
    features, pairs = counted.collect(blocks)
    fields = features["key"][pairs["feature"]], pairs["outcome"], pairs["count"]
    return {"pairs": np.array([each.astype(np.uint64) for each in fields])}


def _state_of(found: Array) -> Tree:
    keys, rows = np.unique(found[0], return_inverse=True)
    pairs = np.unique(np.array([rows + 1, found[1]], np.int32), axis=1)
    return {"templates": _TEMPLATES, "keys": keys, "pairs": pairs}
