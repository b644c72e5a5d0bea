"""What a program, or a run with stages, gives to a run and gets from it, on rank 0."""

from dataclasses import dataclass, field

from hpcstruct.core.types import Tree
from hpcstruct.formats.base import Dataset

IN_MEMORY = "(in memory)"
"""Stands for a path among the settings."""


@dataclass
class Caller:
    data: dict[str, Dataset] = field(default_factory=dict)
    """`train` and `dev`, where they come from no file."""
    wants_last_epoch: bool = False
    """Whether the last epoch is kept whatever the dev scores. Only for a run without a folder."""
    wants_model: bool = True
    is_stage: bool = False
    """Whether the caller stores the finished model itself, and discards the run's folder."""
    model: Tree | None = None
    """A private copy of what `model.h5` holds, once the run is finished."""
    metrics: list[Tree] = field(default_factory=list)
