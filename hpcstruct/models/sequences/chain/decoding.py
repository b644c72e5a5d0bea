"""What a first-order chain can answer, wherever its potentials come from."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from hpcstruct.core.options import Option
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.decoders.sequences.forward_backward import marginals_of
from hpcstruct.decoders.sequences.viterbi import best_paths, edge_stride
from hpcstruct.formats.text.sentences.corpus import Corpus
from hpcstruct.jit.lanes import LANES
from hpcstruct.models.abilities import MarginalModel
from hpcstruct.models.logistic import fit_logistic, logit, probabilities
from hpcstruct.models.sequences import tag_scheme
from hpcstruct.models.sequences.base import SequenceModel
from hpcstruct.models.sequences.chain.temperature import fit_temperature
from hpcstruct.models.sequences.chunks import chunk_probability, continuations
from hpcstruct.models.sequences.labelled import Labelled
from hpcstruct.scoring.labels import are_chunk_tags, find_chunks

SCHEME_OPTIONS = (
    Option(
        "tag_scheme",
        str,
        "auto",
        "forbid illegal chunk tags: auto if the training labels obey a scheme; "
        "bio or bioes to train in that scheme",
        choices=tag_scheme.CHOICES,
        is_fixed=True,
    ),
    Option(
        "refine_io",
        bool,
        True,
        "under --tag-scheme auto, train as BIOES on data that has only I- and O tags",
        is_fixed=True,
    ),
)
_FEWEST_OUTCOMES = 20
"""With fewer right or wrong chunks than this, their probabilities are left as they are."""
_MOST_REFINED = 20
"""With more types than this, four states for each would make training much slower."""


class ChainModel(SequenceModel, MarginalModel):
    """Its state also has a `scheme`, as `tag_scheme.py` describes."""

    max_labels = 2000

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        self.states: list[str] = state["scheme"]["states"]
        self._written_as = np.array(state["scheme"]["written_as"], np.int32)

    @abstractmethod
    def lattice(
        self, examples: Examples, example: int, weights: Array, scale: float = 1.0
    ) -> tuple[Array, Array, Array]:
        """The states that each site may have, int32 [sites, slots], and `scale` times their scores.

        Those of the nodes and the edges are laid out as `viterbi.py` describes.
        """

    def fit_temperature(self, data: Corpus, weights: Array) -> float | None:
        return fit_temperature(self, data, self.gold(data), weights)

    def n_best(
        self, examples: Examples, example: int, weights: Array, count: int
    ) -> tuple[Array, Array]:
        paths, scores = self.best_states(examples, example, weights, count)
        return self._written_as[paths], scores

    def best_states(
        self, examples: Examples, example: int, weights: Array, count: int
    ) -> tuple[Array, Array]:
        """`n_best`, in the states of the tag scheme."""
        states, nodes, edges = self.lattice(examples, example, weights)
        paths, scores = best_paths(nodes, edges, states.shape[1], count)
        paths, is_possible = states[np.arange(len(states)), paths], scores > -np.inf
        return paths[is_possible], scores[is_possible]

    def marginals(self, examples: Examples, example: int, weights: Array) -> tuple[float, Array]:
        """Log Z, and each label's probability at each site, float64 [sites, labels]."""
        states, nodes, edges = self.lattice(examples, example, weights, 1 / self.temperature)
        log_z, at_nodes, _ = marginals_of(nodes, edges, states.shape[1])
        by_label = np.zeros((len(states), len(self.labels)))
        places = np.arange(len(states))[:, None], self._written_as[states]
        np.add.at(by_label, places, at_nodes[:, : states.shape[1]])
        return log_z, by_label

    def label_probabilities(self, examples: Examples, example: int, weights: Array) -> Array:
        return self.marginals(examples, example, weights)[1]

    def best_answers(
        self, examples: Examples, example: int, weights: Array, count: int
    ) -> list[Tree]:
        log_z, _ = self.marginals(examples, example, weights)
        answers = super().best_answers(examples, example, weights, count)
        for answer in answers:
            answer["probability"] = math.exp(min(answer["score"] / self.temperature - log_z, 0))
        return answers

    def chunks(self, examples: Examples, example: int, weights: Array) -> list[Tree]:
        if not (chunks := super().chunks(examples, example, weights)):
            return chunks
        _, nodes, edges = self.lattice(examples, example, weights, 1 / self.temperature)
        # With a row of edges for each site, the marginals of pairs are not summed over the sites.
        edges = np.broadcast_to(edges, (len(nodes), edges.shape[1])).copy()
        _, at_nodes, at_edges = marginals_of(nodes, edges, count := len(self.states))
        marginals = at_nodes[:, :count], at_edges[:, : count**2].reshape(-1, count, count)
        for chunk in chunks:
            chance = chunk_probability(chunk, *self._chunk_rules, *marginals)
            if self.span_calibration:
                chance = float(probabilities(self.span_calibration, logit(np.array([chance]))))
            chunk["probability"] = chance
        return chunks

    def fit_span_calibration(self, data: Corpus, weights: Array) -> list[float] | None:
        examples, gold, found = self.encode(data), self.gold(data), []
        if not are_chunk_tags(self.labels) or not are_chunk_tags(gold.names):
            return None
        types: dict[str, int] = {}
        ends, kinds = find_chunks(gold, data.offsets, types)
        for example, first in enumerate(data.offsets[:-1].tolist()):
            for chunk in self.chunks(examples, example, weights):
                start, wanted = (
                    first + chunk["word_start"],
                    (first + chunk["word_end"], types.get(chunk["type"])),
                )
                found.append((chunk["probability"], (ends[start], kinds[start]) == wanted))
        chances, is_right = np.array(found).reshape(-1, 2).T
        if min(is_right.sum(), len(found) - is_right.sum()) < _FEWEST_OUTCOMES:
            return None
        return fit_logistic(logit(chances), is_right)

    @functools.cached_property
    def _chunk_rules(self) -> tuple[list[str], Array]:
        tags = [self.labels[label] for label in self._written_as]
        return tags, continuations(tags)


def scheme_of(
    data: Labelled, settings: Settings
) -> tuple[list[str], Tree, Callable[[Corpus], Array]]:
    """What `tag_scheme.choose` gives under the SCHEME_OPTIONS."""
    wanted = settings["tag_scheme"]
    if wanted == "auto" and settings["refine_io"] and tag_scheme.is_io(data.names):
        wanted = tag_scheme.REFINED_IO if len(data.names) < _MOST_REFINED else wanted
    return tag_scheme.choose(data.blocks, data.gold, data.names, wanted)


def bars_of(legal: Array) -> tuple[Array, Array]:
    """What to add to the scores of labels and of label pairs: -inf where illegal, else 0."""
    count = len(legal) - 1
    bars = np.where(legal, 0.0, -np.inf)
    node_bars = np.full((3, count + -count % LANES), -np.inf)
    node_bars[:, :count] = [np.zeros(count), bars[count, :count], bars[:count, count]]
    edge_bars = np.full(edge_stride(count), -np.inf)
    edge_bars[: count * count] = bars[:count, :count].reshape(-1)
    return node_bars, edge_bars
