"""A user's own structure, and the model that lets every learner and strategy train it."""

import contextlib
import dataclasses
import pickle
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from hpcstruct.core.digests import digest_of
from hpcstruct.core.errors import HpcstructError, InputError
from hpcstruct.core.records import (
    Records,
    add_constraint,
    add_record,
    record_indices,
    record_values,
)
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.corpus import counted
from hpcstruct.models.base import MarginModel, ProbabilisticModel
from hpcstruct.models.stored import OWN_PREFIX

_NUDGE = 1e-4
"""The most that a weight moves when the Hessian is found by central differences."""


class Structure(ABC):
    """What to predict and how to search for it. An input x and an answer y are any objects.

    The score of y is the sum of `weights[indices] * values` over its features. A result must
    depend on the arguments alone, and `weights` must be neither changed nor kept.
    """

    weight_count: int

    @abstractmethod
    def features(self, x: Any, y: Any) -> tuple[ArrayLike, ArrayLike]:
        """The indices and the values of the features of answer y. An index may repeat."""

    @abstractmethod
    def decode(self, x: Any, weights: Array) -> Any:
        """The answer with the highest score, or a good one. `weights` are float32."""

    @abstractmethod
    def loss(self, gold: Any, y: Any) -> float:
        """How wrong y is: 0 if it is right, and otherwise more."""

    def gradient(self, x: Any, y: Any, weights: Array) -> tuple[float, ArrayLike, ArrayLike]:
        """-log p(y | x), and its gradient's indices and values. `weights` are float64.

        Only sgd, smd and lbfgs need it.
        """
        raise NotImplementedError

    def state(self) -> Tree:
        """The constructor's keyword arguments, as arrays and JSON values; a dataclass's fields."""
        fields: Any = dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        return {field.name: getattr(self, field.name) for field in fields if field.init}


class StructureError(HpcstructError):
    """A structure's method failed. The message has its traceback, since ranks must share it."""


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


class OwnModel(MarginModel):
    """An example is one site, whose prediction is the bits of its float32 loss.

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
    def build(cls, data: Pairs, settings: Settings) -> tuple[Self, Examples]:
        arguments = storable(cls.structure.state(), f"{type(cls.structure).__name__}.state()")
        model = cls({"weight_count": int(cls.structure.weight_count), "arguments": arguments})
        return model, model.encode(data)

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

    def predict(self, examples: Examples, ids: Array, weights: Array, out: Array) -> None:
        for example in ids.tolist():
            with _blamed(f"example {example}"):
                x, gold = self._pair(examples, example)
                loss = self._loss(gold, self.structure.decode(x, read_only(weights)))
                out.view(np.float32)[example] = loss

    def score(self, data: Pairs, predicted: Array) -> dict[str, float]:
        return loss_scores(predicted.view(np.float32))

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
        point = np.multiply(weights, scale, dtype=np.float64)
        neighbours = []
        if direction is not None and (largest := float(abs(direction).max())):
            step = direction.astype(np.float64) * (_NUDGE / largest)
            neighbours = [(point + sign * step, sign * largest / _NUDGE / 2) for sign in (1, -1)]
        channels = 1 if direction is None else 2
        for example in ids.tolist():
            loss, indices, values = self._gradient(examples, example, point)
            if neighbours:
                sides = [self._gradient(examples, example, place) for place, _ in neighbours]
                products = [side[2] * factor for side, (_, factor) in zip(sides, neighbours)]  # noqa: B905
                changed, places = np.unique(
                    np.append(sides[0][1], sides[1][1]), return_inverse=True
                )
                summed = np.bincount(places, np.concatenate(products), len(changed))
                _write(records, example, 0.0, changed, [0.0, summed])
            _write(records, example, loss, indices, [values, 0.0][:channels])

    def add_gradient(self, examples: Examples, ids: Array, weights: Array, total: Array) -> float:
        point, summed_loss = weights.astype(np.float64), 0.0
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


def loss_scores(losses: Array) -> dict[str, float]:
    """The deciding score must rise as predictions improve, hence the sign."""
    mean = float(np.mean(losses, dtype=np.float64))
    return {"exact": 100 * float(np.mean(losses == 0)), "negative_loss": 0.0 - mean}


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def storable(value: Any, name: str, may_be_array: bool = True) -> Any:
    """`value` as it would come back from a file."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {
            key: storable(each, f"{name}[{key!r}]", may_be_array and key.isidentifier())
            for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        return [storable(each, name, False) for each in value]
    is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    if isinstance(value, str | int | float | None) or (is_array and may_be_array):
        return value
    raise InputError(
        f"{name} holds a {type(value).__name__} that a model file cannot. Let `state` return "
        "only numbers, text, lists, dicts with text keys, and named arrays of numbers."
    )


def _write(
    records: Records, example: int, loss: float, indices: Array, channels: list[Any]
) -> None:
    records.buffer, start = add_record(
        records.buffer, example, loss, len(indices), 1, len(channels)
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
