"""Telling the user, on standard error, how a file was read."""

import logging


def note(text: str) -> None:
    logging.getLogger("hpcstruct").warning(f"Note: {text}")


def warn(text: str) -> None:
    logging.getLogger("hpcstruct").warning(f"Warning: {text}")
