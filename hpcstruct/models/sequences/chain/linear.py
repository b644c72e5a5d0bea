"""A chain whose potentials are sums of its features' weights."""

import functools
from typing import Any

import numpy as np

from hpcstruct.core.types import Array, Examples, Tree
from hpcstruct.formats.text.sentences.corpus import Corpus
from hpcstruct.formats.text.sentences.listed import listed_corpus
from hpcstruct.jit.lanes import LANES
from hpcstruct.models.blocks import Blocks
from hpcstruct.models.sequences import tag_scheme
from hpcstruct.models.sequences.base import ALL_ALLOWED
from hpcstruct.models.sequences.chain import kernels, pruned, pruned_scores, scores
from hpcstruct.models.sequences.chain.decoding import ChainModel, bars_of
from hpcstruct.models.sequences.chain.scores import Sequences, Structure
from hpcstruct.models.sequences.features.scoring.pruning import NO_LISTS
from hpcstruct.models.sequences.features.vocabulary.pairs import NO_VALUES, Sites, repeated
from hpcstruct.models.sequences.features.vocabulary.vocabulary import Vocabulary
from hpcstruct.models.sequences.linear import LinearTagger, sites_of, stored_sites


class LinearChain(LinearTagger, ChainModel):
    """Its state also has `edges`, the features of pairs of labels, and its examples their sites."""

    has_edges = True

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        self.edges = Vocabulary(state["edges"])
        self.weight_count = self.edges.end + LANES
        tables = self.nodes.table, self.edges.table
        self._kernels: Any = kernels if self.dictionary is None else pruned
        self._structure: Any = (
            Structure(
                *tables, self.input.edges_vary, *bars_of(state["scheme"]["legal"]), self._written_as
            )
            if self.dictionary is None
            else pruned_scores.PrunedStructure(*tables, self.pruning)
        )

    def share_indexes(self, blocks: Blocks) -> None:
        self.nodes.share_index(blocks)
        self.edges.share_index(blocks)

    def encode(self, data: Corpus) -> Examples:
        if self.input.edges_vary:
            edges = self.edges.encode(self.input.edges(data))
        else:
            edges = repeated(self._usual_edges, data.offsets)
        return super().encode(data) | stored_sites("edge", edges)

    @functools.cached_property
    def _usual_edges(self) -> Sites:
        """The edges of a sequence of two sites, which are all that there are unless they vary."""
        return self.edges.encode(self.input.edges(listed_corpus("", [["a", "b"]])))

    def describe(self) -> str:
        return super().describe() + tag_scheme.describe(self.state["scheme"])

    def predict(self, examples: Examples, ids: Array, weights: Array, out: Array) -> None:
        self._kernels.predict(
            self._structure, sequences_of(examples), ids, weights, out.reshape(-1)
        )

    def lattice(
        self, examples: Examples, example: int, weights: Array, scale: float = 1.0
    ) -> tuple[Array, Array, Array]:
        task = self._structure, sequences_of(examples), int(example), weights, scale
        if self.dictionary is not None:
            return pruned_scores.lattice(*task, NO_VALUES, NO_LISTS)
        nodes, edges = scores.lattice(*task)
        states = np.arange(len(self.states), dtype=np.int32)
        return np.broadcast_to(states, (len(nodes), len(states))), nodes, edges


def sequences_of(examples: Examples) -> Sequences:
    sites = sites_of("node", examples), sites_of("edge", examples)
    extras = examples.get("allowed", ALL_ALLOWED), examples.get("lists", NO_LISTS)
    return Sequences(examples["offsets"], *sites, *extras)
