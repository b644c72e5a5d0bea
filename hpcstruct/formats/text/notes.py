"""Telling the user, on standard error, how a file was read."""

import contextlib
import logging
from collections.abc import Iterator


def note(text: str) -> None:
    logging.getLogger("hpcstruct").warning(f"Note: {text}")


@contextlib.contextmanager
def withheld() -> Iterator[None]:
    """For a look at data that is going to be read again."""
    logger, refuse = logging.getLogger("hpcstruct"), lambda _: False
    logger.addFilter(refuse)
    try:
        yield
    finally:
        logger.removeFilter(refuse)


def warn(text: str) -> None:
    logging.getLogger("hpcstruct").warning(f"Warning: {text}")
