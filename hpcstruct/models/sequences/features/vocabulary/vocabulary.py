"""A model's node features or edge features, and where their weights are."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.models.blocks import Blocks, Size
from hpcstruct.models.sequences.features.vocabulary.counting import ENTRY_BITS, count_features
from hpcstruct.models.sequences.features.vocabulary.index import build_table, find_rows
from hpcstruct.models.sequences.features.vocabulary.keyed import Keyed
from hpcstruct.models.sequences.features.vocabulary.origins import join_origins
from hpcstruct.models.sequences.features.vocabulary.pairs import (
    FULL_ROW_BUDGET,
    PairTable,
    Seen,
    Sites,
    arrange,
    lay_out,
    pairs_of,
)


class FeatureSource(NamedTuple):
    """What a vocabulary is built from. The functions take a block."""

    name: str
    observe: Callable[[Any], tuple[Keyed, Array]]  # its features, and each site's outcome
    origins: Callable[[Any, Array], Tree]  # `Keyed.origins`, where that is quicker without keys
    atom_counts: list[int]  # the number of macros in each template


class Selection(NamedTuple):
    """Which features and pairs get weights, as the options of these names say."""

    pairs: str
    min_count: int
    max_features: int


class Vocabulary:
    """Maps feature keys to the rows of a `PairTable`.

    The state holds each row's key, the table, and the origins: the data from which the features'
    names can be rebuilt. If `--max-features` excluded any, `dropped` holds their number and the
    count of the commonest.
    """

    def __init__(self, state: Tree) -> None:
        self.state = state
        self.table = PairTable(**state["table"])
        self.end = int(self.table.starts[-1])
        """The index just past this vocabulary's last weight."""
        self._index: Array | None = None

    @classmethod
    def build(
        cls, blocks: Blocks, source: FeatureSource, width: int, first: int, wanted: Selection
    ) -> Self:
        """Choose the features from the training data. Their weights start at index `first`."""
        if (state := blocks.recall(source.name)) is not None:
            return cls(state)

        counted = count_features(
            blocks, source.name, lambda number: source.observe(blocks[number]), *wanted[1:]
        )
        chosen = blocks.once(lambda: _choose(*counted.collect(blocks), width, first, wanted))
        collect_origins = _find_origins(blocks, source, chosen["places"])
        state = {"keys": chosen["keys"], "table": chosen["table"]}
        if counted.dropped:
            state["dropped"] = {"features": counted.dropped, "count": counted.dropped_count}
        state = blocks.once(
            lambda: state | {"origins": collect_origins(chosen["ranks"])}, source.name
        )
        blocks.discard(f"{source.name}-")
        return cls(state)

    def share_index(self, blocks: Blocks) -> None:
        """Give each node one hash table for `encode`, where each rank would build its own."""
        self._index = blocks.once(lambda: {"index": self._built_index()})["index"]

    def __len__(self) -> int:
        return len(self.state["keys"])

    def projected(self, half: Self, growth: float, settings: Settings) -> Size:
        """The size with `growth` times the data, given the vocabulary of `half` of it.

        Counts are taken to follow Heaps' law: each doubling multiplies them by the same factor.
        """

        def grown(count: int, before: int) -> float:
            return float(count * np.clip(count / max(before, 1), 1, 2) ** np.log2(growth))

        def seen(each: Vocabulary) -> int:
            return len(each) + each.state.get("dropped", {}).get("features", 0)

        table, all_features = self.table, grown(seen(self), seen(half))
        features = min(all_features, settings["max_features"] or all_features)
        common = full = min(grown(table.full_rows, half.table.full_rows), features)
        if settings["pairs"] == "frequent":
            full = min(common, FULL_ROW_BUDGET // table.width)
        pairs = len(table.outcomes) / max(len(table.starts) - 1, 1)
        weights = full * table.width + (features - full) * pairs + (common - full)
        return Size(round(weights), round(features))

    def describe_dropped(self) -> str:
        """A clause to follow the number of features, or nothing."""
        if (dropped := self.state.get("dropped")) is None:
            return ""
        often = "once" if dropped["count"] == 1 else f"at most {dropped['count']:,} times"
        return f"; --max-features dropped {dropped['features']:,} more, each seen {often}"

    def encode(self, keyed: Keyed) -> Sites:
        """Turn keys into rows, dropping the features that the vocabulary lacks."""
        return arrange(keyed, find_rows(self._built_index(), keyed.keys), self.table)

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

    def _built_index(self) -> Array:
        if self._index is None:
            self._index = build_table(np.array(self.state["keys"]))
        return self._index


def _choose(features: Array, pairs: Array, width: int, first: int, wanted: Selection) -> Tree:
    """The keys and the table for these features and their pairs.

    `places` are where the features first occur, in rising order, and `ranks` has each row's
    index in them.
    """
    places, order = _sorted_places(features["first"])
    seen = Seen(order, pairs["feature"], pairs["outcome"], pairs["count"])
    table, ranks = lay_out(seen, width, first, wanted.pairs, wanted.min_count)
    return {
        "keys": features["key"][order[ranks]],
        "table": table._asdict(),
        "places": places,
        "ranks": ranks.astype(np.int32),
    }


def _sorted_places(places: Array) -> tuple[Array, Array]:
    """The places in rising order, and their indices.

    Sorting numbers is much quicker than `argsort`, so the indices go in their low bits if they fit.
    """
    blocks, entries = places >> ENTRY_BITS, places & ((1 << ENTRY_BITS) - 1)
    shift, index_bits = int(entries.max(initial=0)).bit_length(), len(places).bit_length()
    if int(blocks.max(initial=0)).bit_length() + shift + index_bits > 63:
        order = np.argsort(places)
    else:
        order = np.sort((blocks << shift | entries) << index_bits | np.arange(len(places)))
        order &= (1 << index_bits) - 1
    return places[order], order


def _find_origins(blocks: Blocks, source: FeatureSource, places: Array) -> Callable[[Array], Tree]:
    """Put aside the origins of the features at `places`. The result collects some of them."""
    cuts = np.searchsorted(places, np.arange(len(blocks) + 1) << ENTRY_BITS)
    numbers = np.flatnonzero(np.diff(cuts)).tolist() or [0]

    def find(task: int) -> dict[str, str]:
        block = numbers[task]
        entries = places[cuts[block] : cuts[block + 1]] - (block << ENTRY_BITS)
        origins = source.origins(blocks[block], entries)
        names = {key: f"{source.name}-origins-{key}-{block}" for key in origins}
        for key, array in origins.items():
            blocks.put(names[key], array)
        return names

    found = blocks.deal(len(numbers), find, "naming the features")

    def collect(chosen: Array) -> Tree:
        parts = [{key: blocks.get(name) for key, name in names.items()} for names in found]
        return join_origins(parts, chosen, source.atom_counts)

    return collect
