"""The trained layers, as functions of one flat vector of weights.

A word's standardised vector and the embeddings of its hashed attributes go through one hidden
layer, and then a convolution over its neighbours. A tagger reads labels off the result, and a
parser scores arcs with a biaffine product (Dozat & Manning 2017).
"""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hpcstruct.core.types import Array
from hpcstruct.encoder.network import low_precision, one_thread
from hpcstruct.encoder.shapes import DISTANCE_BANDS, Shapes, places_of

_INPUT_DROPOUT, _HIDDEN_DROPOUT = 0.2, 0.3
_ROWS = 32
"""Training pads its words to a multiple of this, since torch compiles a product for each shape."""


class Layers:
    """With a `seed` they train: they drop inputs out, and `gradient` follows `backward`."""

    def __init__(self, shapes: Shapes, weights: Array, seed: tuple[int, ...] | None) -> None:
        self._random = None if seed is None else np.random.default_rng(seed)
        self._tensors = {
            name: torch.from_numpy(weights[place]).view(shapes[name]).requires_grad_(bool(seed))
            for name, place in places_of(shapes).items()
        }

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with one_thread(), low_precision() if self._random else torch.inference_mode():
            yield

    def gradient(self) -> dict[str, Array]:
        return {
            n: t.grad.numpy().reshape(-1) for n, t in self._tensors.items() if t.grad is not None
        }

    def words(self, vectors: Array, scaling: Array, atoms: Array, lengths: Array) -> Tensor:
        """[at least the words, hidden], for consecutive sentences of these lengths."""
        spare = -len(vectors) % _ROWS if self._random else 0
        inputs = (
            torch.from_numpy(vectors).float() - torch.from_numpy(scaling[0])
        ) * torch.from_numpy(scaling[1])
        table = self["embeddings"]
        spelling = functional.embedding(
            torch.from_numpy(atoms.astype(np.int64) % len(table)), table
        )
        inputs = functional.pad(torch.cat([inputs, spelling.flatten(1)], 1), (0, 0, 0, spare))
        hidden = self._dropped(
            functional.gelu(self._linear("hidden", self._dropped(inputs, _INPUT_DROPOUT)))
        )
        is_inside = torch.ones(len(hidden), 1, dtype=hidden.dtype)
        is_inside[np.cumsum(lengths) - 1] = is_inside[-1] = 0
        near = [(hidden * is_inside).roll(1, 0), hidden, hidden.roll(-1, 0) * is_inside]
        return hidden + self._dropped(functional.gelu(self._linear("context", torch.cat(near, 1))))

    def labels(self, hidden: Tensor, parts: Array) -> Tensor:
        """A label's score is its own plus those of its `parts`, float32 [labels, all parts]."""
        scores = self._linear("labels", hidden)
        return (
            scores + self._linear("parts", hidden) @ torch.from_numpy(parts).T
            if parts.size
            else scores
        ).float()

    def arcs(self, hidden: Tensor, lengths: Array) -> Tensor:
        """[words, 1 + words]: each word's score for the root, and for each head of its sentence."""
        count, owners = int(lengths.sum()), np.repeat(np.arange(len(lengths)), lengths)
        dependents, heads = self._dropped(functional.gelu(self._linear("arcs", hidden))).chunk(2, 1)
        wanted, by_band = (
            self._linear("biaffine", dependents),
            self._linear("distances", dependents),
        )
        scores = (wanted @ heads.T)[:count, :count].float() / math.sqrt(heads.shape[1])
        bands = _bands(np.arange(count) - np.arange(count)[:, None])
        scores = scores + by_band[:count].float().gather(1, bands)
        is_barred = torch.from_numpy((owners != owners[:, None]) | np.eye(count, dtype=bool))
        return torch.cat(
            [
                by_band[:count, DISTANCE_BANDS // 2, None].float(),
                scores.masked_fill(is_barred, -math.inf),
            ],
            1,
        )

    def arc_ends(self, hidden: Tensor) -> Tensor:
        return self._linear("ends", hidden)

    def relations(self, ends: Tensor, above: Array) -> Tensor:
        """[words, labels], from the `arc_ends` and the row of each word's head."""
        own, others = ends.chunk(2, 1)
        steps = np.pad(above - np.arange(len(above)), (0, len(ends) - len(above)))
        others = others[torch.from_numpy(np.arange(len(ends)) + steps)]
        joined = functional.gelu(own + others + self["directions"][_bands(steps)])
        return self._linear("relations", self._dropped(joined))[: len(above)].float()

    def _linear(self, name: str, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self[name], self[f"{name} bias"])

    def _dropped(self, values: Tensor, share: float = _HIDDEN_DROPOUT) -> Tensor:
        """NumPy's random bytes are several times quicker than torch's own dropout."""
        if self._random is None:
            return values
        drawn = self._random.bit_generator.random_raw(-(-values.numel() // 8)).view(np.uint8)
        is_kept = torch.from_numpy(drawn[: values.numel()] >= 256 * share).view(values.shape)
        return values * (is_kept.to(values.dtype) / (1 - share))


def cross_entropy(scores: Tensor, gold: Array) -> Tensor:
    """Summed over the rows whose gold column is not negative."""
    wanted = torch.from_numpy(gold.astype(np.int64))
    return functional.cross_entropy(scores, wanted, ignore_index=-1, reduction="sum")


def as_tensor(array: Array) -> Tensor:
    return torch.from_numpy(array)


def _bands(steps: Array) -> Tensor:
    """Bands of distance that widen, to the left and to the right. 0 has the middle one."""
    sizes = np.minimum(np.ceil(2 * np.log2(np.abs(steps) + 1)) - 1, DISTANCE_BANDS // 2)
    return torch.from_numpy((np.sign(steps) * sizes).astype(np.int64) + DISTANCE_BANDS // 2)
