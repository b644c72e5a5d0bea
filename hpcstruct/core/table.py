"""Tables of interchangeable parts, named by import path so that listing them loads nothing."""

import importlib
from typing import Any


def load(path: str) -> Any:
    """The object at `module:name`, relative to the package."""
    module, name = path.split(":")
    return getattr(importlib.import_module(f"hpcstruct.{module}"), name)
