"""A model's node features or edge features, and where their weights are."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.models.sequences.features.index import build_table, find_rows, number_keys
from hpcstruct.models.sequences.features.pairs import (
    Occurrences,
    PairTable,
    Sites,
    arrange,
    lay_out,
    pairs_of,
)


class Keyed(NamedTuple):
    """The features of some data. Site s has the entries starts[s]:starts[s + 1]."""

    starts: Array  # int64 [sites + 1]
    keys: Array  # uint64 [entries]
    values: Array  # float32 [entries], or empty if every value is 1
    origins: Callable[[Array], Tree]  # given some entries, returns their features' origins


class Vocabulary:
    """Maps feature keys to the rows of a `PairTable`.

    The state holds each row's key, the table, and the origins: the data from which the features'
    names can be rebuilt.
    """

    def __init__(self, state: Tree) -> None:
        self.state = state
        self.table = PairTable(**state["table"])
        self.end = int(self.table.starts[-1])
        """The index just past this vocabulary's last weight."""

    @classmethod
    def build(
        cls, keyed: Keyed, gold: Array, width: int, first: int, pairs: str, min_count: int
    ) -> tuple[Self, Sites]:
        """Choose the features from the training data, and encode that data with them.

        The vocabulary's weights start at index `first`.
        """
        rows, firsts = number_keys(keyed.keys)
        found = Occurrences(keyed.starts, rows, keyed.values)
        table, kept = lay_out(found, gold, width, first, pairs, min_count)
        places = firsts[kept]
        state = {
            "keys": keyed.keys[places],
            "origins": keyed.origins(places),
            "table": table._asdict(),
        }
        return cls(state), arrange(found, table, kept)

    def __len__(self) -> int:
        return len(self.state["keys"])

    def encode(self, keyed: Keyed) -> Sites:
        """Turn keys into rows, dropping the features that the vocabulary lacks."""
        rows = find_rows(self._index, keyed.keys)
        return arrange(Occurrences(keyed.starts, rows, keyed.values), self.table)

    def weight(self, weights: Array, row: int, outcome: int) -> float:
        """The weight of a (row, outcome) pair, or zero if the pair has none."""
        table = self.table
        if row < table.full_rows:
            return float(weights[table.first + row * table.width + outcome])
        start, end = table.starts[row - table.full_rows :][:2]
        outcomes = table.outcomes[start - table.starts[0] : end - table.starts[0]]
        return float(weights[start:end][outcomes == outcome].sum())

    def nonzero(self, weights: Array) -> Iterator[tuple[int, int, float]]:
        """The row, outcome and value of each of its weights that is not zero."""
        own = weights[self.table.first : self.end]
        rows, outcomes = pairs_of(self.table)
        return zip(*(part[own != 0].tolist() for part in (rows, outcomes, own)), strict=True)

    @functools.cached_property
    def _index(self) -> Array:
        return build_table(np.array(self.state["keys"]))
