"""The protocol by which a program defines a structure of its own."""

import dataclasses
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hpcstruct.core.errors import HpcstructError, InputError
from hpcstruct.core.types import Array, Tree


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
