"""The interfaces that every input offers, whether it is text, arrays or images."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol


class Dataset(Protocol):
    """Examples as read from a file, before any model has encoded them."""

    @property
    def path(self) -> str: ...

    def __len__(self) -> int: ...

    def describe(self) -> str:
        """Size and format for the screen: `4 sentences, 26 words (CoNLL-U)`."""

    def fingerprint(self) -> str:
        """A digest of the content, however it was saved. Checkpoints rely on it not changing."""


class Block(Protocol):
    """Whole examples, cheap to cut from an input and small enough to send to another rank."""

    def parse(self) -> Any:
        """The block's `Dataset`."""


class Source(Protocol):
    """An open input that is consumed once, block by block."""

    def blocks(self) -> Iterator[Block]: ...

    def writer(self, output: str | None) -> AbstractContextManager[Callable[[Any], None]]:
        """Give a function that writes each block's predictions. None means standard output.

        An existing `output` is replaced only when the context ends without an error.
        """
