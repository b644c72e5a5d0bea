"""A first-order graph parser whose potentials come from layers on an encoder."""

from typing import Any, Self

import numpy as np

from hpcstruct.core.table import load
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.decoders.trees.parts import Parts
from hpcstruct.decoders.trees.search import choose_decoder
from hpcstruct.encoder.base import EncodedModel
from hpcstruct.encoder.shapes import DISTANCE_BANDS, HIDDEN, linear, shared_shapes, with_outputs
from hpcstruct.encoder.vectors import sites_of, vector_examples
from hpcstruct.formats.text.sentences.corpus import Column, Corpus
from hpcstruct.models.blocks import Blocks, Encoder
from hpcstruct.models.text import ENCODER_OPTIONS
from hpcstruct.models.trees.arcs import ArcModel, Potentials, check_lengths
from hpcstruct.models.trees.base import ParserModel

_ATTRIBUTES = ["lower", "suffix", "prefix", "lemma", "upos", "xpos", "feats"]
_ARC, _RELATION = 256, 192


class EncodedParser(EncodedModel, ArcModel):
    """Each word learns to choose its head and its relation. Arcs may cross."""

    name = "graph-parser"
    options = (*ParserModel.options, *ENCODER_OPTIONS)
    decoder = choose_decoder(True, 1)

    @classmethod
    def survey(cls, blocks: Blocks, settings: Settings) -> tuple[Self, Encoder]:
        blocks.map(check_lengths, "checking the lengths")
        state, encode = cls.prepare(blocks, settings, _ATTRIBUTES, lifted=False)
        model = cls(_laid_out(state | cls.vector_state(blocks[0], settings)))
        return model, lambda block: encode(block) | model.encode(block)

    def survey_growth(
        self, weights: Array, blocks: Blocks, settings: Settings
    ) -> tuple[Self, Encoder, Array]:
        state, encode = self.with_new_relations(blocks, settings)
        shapes = with_outputs(self.shapes, "relations", len(state["relations"]["own"]))
        grown, kept = type(self)(state | {"shapes": shapes}), np.arange(len(self.relations))
        return grown, encode, grown.grown_weights(self, weights, blocks[0], {"relations": kept})

    def words(self, data: Corpus) -> Column:
        return data.columns["form"]

    def encode(self, data: Corpus) -> Examples:
        check_lengths(data)
        examples = ArcModel.encode(self, data)
        # All attributes share one table of embeddings, so each is moved by its own amount.
        examples["atoms"] += np.arange(len(_ATTRIBUTES), dtype=np.uint32) * np.uint32(7919)
        return examples | vector_examples(self.with_vectors(data))

    def describe(self) -> str:
        return f"{ArcModel.describe(self)}, on {self.state['encoder']['name']}"

    def potentials(self, examples: Examples, example: int, weights: Array) -> Potentials:
        layers, hidden = self.apply(examples, example, weights)
        arcs = np.full((len(hidden) + 1, len(hidden) + 1), -np.inf, np.float32)
        with layers.running():
            arcs[:, 1:] = layers.arcs(hidden, np.array([len(hidden)])).log_softmax(1).numpy().T
            ends = layers.arc_ends(hidden)

        def relations(tree: Array) -> Array:
            with layers.running():
                return layers.relations(ends, _rows_above(tree[1:], 0)).numpy()

        return Parts.of_arcs(arcs), relations

    def backward(self, layers: Any, hidden: Any, examples: Examples, ids: Array) -> float:
        sites, lengths = (
            sites_of(offsets := examples["offsets"], ids),
            offsets[ids + 1] - offsets[ids],
        )
        heads, cross_entropy = examples["heads"][sites], load("encoder.layers:cross_entropy")
        above = _rows_above(heads, np.repeat(np.cumsum(lengths) - lengths, lengths))
        loss = cross_entropy(layers.arcs(hidden, lengths), np.where(heads > 0, above + 1, 0))
        loss += cross_entropy(
            layers.relations(layers.arc_ends(hidden), above), examples["labels"][sites]
        )
        loss.backward()
        return loss.item()


def _rows_above(heads: Array, firsts: Array | int) -> Array:
    """A root stands in for its own head."""
    return np.where(heads > 0, firsts + heads - 1, np.arange(len(heads)))


def _laid_out(state: Tree) -> Tree:
    shapes = shared_shapes(state["scaling"].shape[1], len(_ATTRIBUTES))
    shapes |= linear("arcs", HIDDEN, 2 * _ARC) | linear("biaffine", _ARC, _ARC)
    shapes |= linear("distances", _ARC, DISTANCE_BANDS) | {
        "directions": [DISTANCE_BANDS, _RELATION]
    }
    shapes |= linear("ends", HIDDEN, 2 * _RELATION)
    return state | {
        "shapes": shapes | linear("relations", _RELATION, len(state["relations"]["own"]))
    }
