"""What the models on an encoder share: their vectors, their layers' weights, and their training."""

import functools
from abc import abstractmethod
from typing import Any, Self

import numpy as np

from hpcstruct.core.errors import InputError
from hpcstruct.core.table import load
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.encoder.files import encoder_of
from hpcstruct.encoder.shapes import Shapes, first_weights, places_of
from hpcstruct.encoder.vectors import sites_of, vector_examples, vectors_at
from hpcstruct.formats.text.sentences.corpus import VECTORS, Column, Corpus
from hpcstruct.models.base import START, DenseModel
from hpcstruct.models.blocks import BlockModel, Size

_SAMPLED_WORDS = 4000


class EncodedModel(BlockModel, DenseModel):
    """Its state has the `encoder`'s identity, the `shapes` of its layers, and their `seed`.

    `scaling`, float32 [2, width], has the vectors' mean and one over their standard deviation.
    Examples have `atoms`, the hashes of each word's attributes, and `vector_examples`.
    """

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        self.shapes: Shapes = state["shapes"]
        self._places = places_of(self.shapes)
        self.weight_count = max(place.stop for place in self._places.values())

    @classmethod
    def search_state(cls, settings: Settings) -> Tree:
        return {}

    @classmethod
    def vector_state(cls, data: Corpus, settings: Settings) -> Tree:
        if not data.schema.vector_store:
            raise InputError("--encoder reads words. Give CoNLL-U, a column file or JSON Lines.")
        sites = np.arange(0, data.offsets[-1], -(-data.offsets[-1] // _SAMPLED_WORDS))
        sample = vectors_at(vector_examples(data), sites).astype(np.float64)
        scaling = np.array([sample.mean(axis=0), 1 / (sample.std(axis=0) + 0.01)], np.float32)
        return {
            "encoder": data.schema.vector_store["encoder"],
            "scaling": scaling,
            "seed": settings["seed"],
        }

    @abstractmethod
    def words(self, data: Corpus) -> Column:
        """The column that the encoder reads."""

    @abstractmethod
    def backward(self, layers: Any, hidden: Any, examples: Examples, ids: Array) -> float:
        """Propagate the examples' loss back through the layers, and return it."""

    def with_vectors(self, data: Corpus) -> Corpus:
        if VECTORS in data.numbers:
            return data
        return data.with_numbers(
            {VECTORS: encoder_of(self.state["encoder"])(self.words(data), data.offsets)}
        )

    def projected(self, half: Self, growth: float, sites: int, settings: Settings) -> Size:
        return self.size()

    def scratch_bytes(self, examples: Examples) -> int:
        return 12 * self.weight_count

    def initial_weights(self, examples: Examples, weights: Array) -> None:
        if START in examples:
            weights[:] = examples[START]
        else:
            first_weights(self.shapes, weights, self.state["seed"])

    def gradient(
        self, examples: Examples, ids: Array, weights: Array, seed: tuple[int, ...]
    ) -> tuple[float, list[tuple[slice, Array]]]:
        layers = _layers()(self.shapes, weights, seed)
        with layers.running():
            loss = self.backward(layers, self._hidden(layers, examples, ids), examples, ids)
        return loss, [(self._places[name], each) for name, each in layers.gradient().items()]

    def apply(self, examples: Examples, example: int, weights: Array) -> tuple[Any, Any]:
        """The layers, and one sentence's hidden vectors. Alone, it rounds alike on any ranks."""
        layers = _layers()(self.shapes, weights, None)
        with layers.running():
            return layers, self._hidden(layers, examples, np.array([example]))

    def grown_weights(
        self, old: Self, weights: Array, data: Corpus, moved: dict[str, Array]
    ) -> Array:
        """The old model's weights. `moved` has the new number of each old row of some layers."""
        if data.schema.vector_store["encoder"]["digest"] != old.state["encoder"]["digest"]:
            raise InputError(f"The model was trained on {old.state['encoder']['name']}. Give that.")
        start = np.zeros(self.weight_count, np.float32)
        for name, place in old._places.items():
            before = weights[place].reshape(old.shapes[name])
            now = start[self._places[name]].reshape(self.shapes[name])
            if (rows := moved.get(name.removesuffix(" bias"))) is None:
                now[:] = before
            else:
                now[np.ix_(rows, rows) if name == "transitions" else rows] = before
        return start

    def _hidden(self, layers: Any, examples: Examples, ids: Array) -> Any:
        sites = sites_of(offsets := examples["offsets"], ids)
        vectors, lengths = vectors_at(examples, sites), offsets[ids + 1] - offsets[ids]
        return layers.words(vectors, self.state["scaling"], examples["atoms"][sites], lengths)


@functools.cache
def _layers() -> Any:
    """Listing the models' options must not import torch."""
    return load("encoder.layers:Layers")
