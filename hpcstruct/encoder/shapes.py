"""Where each layer lies in the flat vector of weights, and its first values."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from hpcstruct.core.types import Array

Shapes = Mapping[str, Sequence[int]]
HIDDEN, DISTANCE_BANDS = 384, 21
_EMBEDDED, _TABLE_ROWS = 24, 1 << 14
_LINE = 16


def linear(name: str, inputs: int, outputs: int) -> dict[str, list[int]]:
    return {name: [outputs, inputs], f"{name} bias": [outputs]}


def shared_shapes(width: int, attributes: int) -> dict[str, list[int]]:
    """The layers that taggers and parsers have in common, on vectors of this width."""
    hidden = linear("hidden", width + _EMBEDDED * attributes, HIDDEN)
    return {"embeddings": [_TABLE_ROWS, _EMBEDDED]} | hidden | linear("context", 3 * HIDDEN, HIDDEN)


def with_outputs(shapes: Shapes, name: str, count: int) -> dict[str, Sequence[int]]:
    """A grown model keeps its layers' sizes, whatever today's defaults are."""
    return {**shapes, **linear(name, shapes[name][1], count)}


def places_of(shapes: Shapes) -> dict[str, slice]:
    """Each starts on a cache line, since a product's rounding can depend on its alignment."""
    places, end = {}, 0
    for name in sorted(shapes):
        places[name] = slice(end, end + math.prod(shapes[name]))
        end = places[name].stop + -places[name].stop % _LINE
    return places


def first_weights(shapes: Shapes, weights: Array, seed: int) -> None:
    """Matrices are uniform within 1 / sqrt(inputs), and the rest is 0."""
    random = np.random.default_rng(seed)
    for name, place in places_of(shapes).items():
        if len(shapes[name]) == 2 and name not in ("transitions", "biaffine"):
            bound = shapes[name][1] ** -0.5
            weights[place] = random.uniform(-bound, bound, place.stop - place.start)
