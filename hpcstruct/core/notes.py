"""The one way to warn: by the logger `hpcstruct`, which writes to standard error by default.

Every rank that calls these speaks, so what all ranks know is for rank 0 to say.
"""

import contextlib
import logging
from collections.abc import Iterator

_LOGGER = logging.getLogger("hpcstruct")


def warn(text: str) -> None:
    """Say that a result may be poor, or that something is left out."""
    _LOGGER.warning(f"warning: {text}")


def note(text: str) -> None:
    """Say which choice was made for the user, such as how a file was read."""
    _LOGGER.warning(f"note: {text}")


@contextlib.contextmanager
def withheld() -> Iterator[None]:
    """Say nothing, as during a first look at data that is going to be read again."""

    def refuse(_: logging.LogRecord) -> bool:
        return False

    _LOGGER.addFilter(refuse)
    try:
        yield
    finally:
        _LOGGER.removeFilter(refuse)
