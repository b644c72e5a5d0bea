"""Helpers that programs written for sklearn-crfsuite import."""

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

__all__ = ["flatten"]


def flatten(y: Iterable[Iterable[T]]) -> list[T]:
    return [label for sequence in y for label in sequence]
