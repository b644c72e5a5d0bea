"""The model that lets every learner and strategy train a program's own `Structure`."""

import contextlib
import dataclasses
import pickle
import traceback
from collections.abc import Iterator
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from hpcstruct.core.errors import InputError
from hpcstruct.core.records import (
    Records,
    add_constraint,
    add_record,
    record_indices,
    record_values,
)
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.text.sentences.corpus import counted
from hpcstruct.models.abilities import GrowingModel, ListTrainedModel
from hpcstruct.models.base import ANCHOR, MarginModel, ProbabilisticModel
from hpcstruct.models.custom.digests import digest_of
from hpcstruct.models.custom.structure import Structure, StructureError, storable
from hpcstruct.models.lists import required
from hpcstruct.models.stored import OWN_PREFIX

_NUDGE = 1e-4
"""The most that a weight moves when the Hessian is found by central differences."""


@dataclasses.dataclass(frozen=True)
class Pairs:
    """The `Dataset` of a structure."""

    path: str
    inputs: list[Any]
    answers: list[Any]

    def __len__(self) -> int:
        return len(self.inputs)

    def describe(self) -> str:
        return counted(len(self), "example")

    def fingerprint(self) -> str:
        return digest_of([self.inputs, self.answers])


class OwnModel(MarginModel, ListTrainedModel, GrowingModel):
    """An example is one site. `predict` stores its loss there, as the bits of a float32.

    Examples are held pickled, in memory only, so that a node needs one copy of them.
    """

    structure: ClassVar[Structure]

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        self.weight_count = state["weight_count"]
        if self.structure.weight_count != self.weight_count:
            raise InputError(
                f"The model has {self.weight_count:,} weights, but the structure has "
                f"{self.structure.weight_count:,}. Make it with the same arguments."
            )

    @classmethod
    def preset(cls) -> Tree:
        return {}

    @classmethod
    def build(cls, data: Pairs, settings: Settings) -> tuple[Self, Examples]:
        arguments = storable(cls.structure.state(), f"{type(cls.structure).__name__}.state()")
        model = cls({"weight_count": int(cls.structure.weight_count), "arguments": arguments})
        return model, model.encode(data)

    def grow(self, weights: Array, data: Pairs, settings: Settings) -> tuple[Self, Examples, Array]:
        """A structure numbers its own features, so the weights keep their meaning."""
        return *self.build(data, settings), weights

    @classmethod
    def from_lists(
        cls, name: str, inputs: list[Any], answers: list[Any] | None, format: str | None
    ) -> Pairs:
        return Pairs(name, inputs, required(name, answers))

    def encode(self, data: Pairs) -> Examples:
        with _blamed(f"pickling {data.path}"):
            packed = [pickle.dumps(pair) for pair in zip(data.inputs, data.answers, strict=True)]
        return {
            "offsets": np.arange(len(data) + 1),
            "bounds": np.cumsum([0, *map(len, packed)]),
            "packed": np.frombuffer(b"".join(packed), np.uint8),
        }

    def describe(self) -> str:
        return f"{type(self.structure).__name__} with {counted(self.weight_count, 'weight')}"

    def feature_scales(self, examples: Examples) -> Array | None:
        """Judged by the features of the right answers."""
        squares, counts = np.zeros((2, self.weight_count))
        for example in range(len(examples["offsets"]) - 1):
            with _blamed(f"example {example}"):
                pair = self._pair(examples, example)
                indices, values = self._sparse(*self.structure.features(*pair))
            np.add.at(squares, indices, values**2)
            np.add.at(counts, indices, values != 0)
        means = np.divide(squares, counts, out=np.ones(self.weight_count), where=counts > 0)
        return None if (means == 1).all() else np.sqrt(means).astype(np.float32)

    def predict(self, examples: Examples, ids: Array, weights: Array, out: Array) -> None:
        for example in ids.tolist():
            with _blamed(f"example {example}"):
                x, gold = self._pair(examples, example)
                loss = self._loss(gold, self.structure.decode(x, read_only(weights)))
                out.view(np.float32)[example] = loss

    def score(self, data: Pairs, predicted: Array) -> dict[str, float]:
        """The deciding score must rise as predictions improve, hence the sign."""
        losses = predicted.view(np.float32)
        mean = float(np.mean(losses, dtype=np.float64))
        return {"exact": 100 * float(np.mean(losses == 0)), "negative_loss": 0.0 - mean}

    def constraints(
        self, examples: Examples, ids: Array, weights: Array, k_best: int, records: Records
    ) -> None:
        for example in ids.tolist():
            with _blamed(f"example {example}"):
                x, gold = self._pair(examples, example)
                rival = self.structure.decode(x, read_only(weights))
                loss = self._loss(gold, rival)
                if loss == 0:
                    continue
                wanted, found = (
                    self._sparse(*self.structure.features(x, y)) for y in (gold, rival)
                )
            indices = np.concatenate([wanted[0], found[0]])
            values = np.concatenate([wanted[1], -found[1]], dtype=np.float32)
            records.buffer = add_constraint(
                records.buffer, example, loss, indices, values, weights, True
            )

    @classmethod
    def read(cls, path: str, settings: Settings) -> NoReturn:
        raise InputError(f"{path}: a structure of your own reads no files. Give it lists.")

    def open_input(self, path: str, settings: Settings) -> NoReturn:
        self.read(path, settings)

    def render(self, data: Pairs, predicted: Array) -> NoReturn:
        self.read(data.path, {})

    def _pair(self, examples: Examples, example: int) -> tuple[Any, Any]:
        start, end = examples["bounds"][example : example + 2]
        return pickle.loads(examples["packed"][start:end].tobytes())

    def _loss(self, gold: Any, y: Any) -> float:
        loss = float(self.structure.loss(gold, y))
        if not 0 <= loss < 1e38:
            raise ValueError(f"loss gave {loss}, but must be finite and not negative")
        return loss

    def _sparse(self, indices: ArrayLike, values: ArrayLike) -> tuple[Array, Array]:
        """Checked here, because the kernels trust every index."""
        indices, values = np.asarray(indices), np.asarray(values, np.float64)
        if indices.shape != values.shape:
            raise ValueError(f"indices have the shape {indices.shape}, but values {values.shape}")
        if indices.size and indices.dtype.kind not in "iu":
            raise TypeError(f"indices must be whole numbers, not {indices.dtype}")
        for index in (indices.min(initial=0), indices.max(initial=0)):
            if not 0 <= index < self.weight_count:
                raise IndexError(f"index {index} is not one of {self.weight_count:,} weights")
        if not np.isfinite(values).all():
            raise ValueError("a value is not finite")
        return indices.astype(np.int32).reshape(-1), values.reshape(-1)


class OwnProbabilisticModel(OwnModel, ProbabilisticModel):
    def gradients(
        self,
        examples: Examples,
        ids: Array,
        weights: Array,
        scale: float,
        direction: Array | None,
        records: Records,
    ) -> None:
        point = np.multiply(weights, scale, dtype=np.float64) + examples.get(ANCHOR, 0)
        for example in ids.tolist():
            loss, indices, values = self._gradient(examples, example, point)
            channels = [values] if direction is None else [values, 0.0]
            _write(records, example, loss, indices, channels)
        if direction is None or not direction.any():
            return
        reach = _NUDGE / float(abs(direction).max())
        ahead, behind = (point + side * direction.astype(np.float64) for side in (reach, -reach))
        for example in ids.tolist():
            _, *rising = self._gradient(examples, example, ahead)
            _, *falling = self._gradient(examples, example, behind)
            # They nearly cancel, so they are subtracted before float32 rounds them.
            indices, places = np.unique(np.append(rising[0], falling[0]), return_inverse=True)
            change = np.bincount(places, np.append(rising[1], -falling[1]), len(indices))
            _write(records, example, 0.0, indices, [0.0, change / (2 * reach)])

    def add_gradient(self, examples: Examples, ids: Array, weights: Array, total: Array) -> float:
        point, summed_loss = weights.astype(np.float64) + examples.get(ANCHOR, 0), 0.0
        for example in ids.tolist():
            loss, indices, values = self._gradient(examples, example, point)
            np.add.at(total, indices, values)
            summed_loss += loss
        return summed_loss

    def _gradient(self, examples: Examples, example: int, point: Array) -> tuple[Any, ...]:
        with _blamed(f"example {example}"):
            loss, *sparse = self.structure.gradient(
                *self._pair(examples, example), read_only(point)
            )
            return float(loss), *self._sparse(*sparse)


def model_class_of(structure: Structure) -> type[OwnModel]:
    kind, count = type(structure), getattr(structure, "weight_count", None)
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"{kind.__name__}.weight_count is {count!r}, but must be at least 1.")
    base = OwnModel if kind.gradient is Structure.gradient else OwnProbabilisticModel
    return type(
        base.__name__, (base,), {"name": OWN_PREFIX + kind.__name__, "structure": structure}
    )


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _write(
    records: Records, example: int, loss: float, indices: Array, channels: list[Any]
) -> None:
    records.buffer, start = add_record(
        records.buffer, example, loss, len(indices), 1, len(channels), 0
    )
    record_indices(records.buffer, start)[:] = indices
    for channel, values in enumerate(channels):
        record_values(records.buffer, start, channel)[:] = values


@contextlib.contextmanager
def _blamed(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        details = "".join(traceback.format_exception(error)).rstrip()
        raise StructureError(f"The structure failed on {what}:\n{details}") from error
