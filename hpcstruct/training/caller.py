"""What a program, or a workflow, gives to a run and gets from it, on rank 0."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.base import Dataset
from hpcstruct.runs.progress import Progress

IN_MEMORY = "(in memory)"
"""Stands for a path among the settings."""


@dataclass
class Caller:
    data: dict[str, Dataset] = field(default_factory=dict)
    """`train` and `dev`, where they come from no file."""
    wants_last_epoch: bool = False
    """Whether the last epoch is kept whatever the dev scores. Only for a run without a folder."""
    wants_model: bool = True
    stores_model: bool = False
    """Whether the caller stores the finished model itself, so that no last checkpoint is due."""
    fingerprints: Tree | None = None
    """If given, `data` is all the data, and the caller has checked that it suits any checkpoint."""
    extras: Tree = field(default_factory=dict)
    """Further entries for `model.h5`."""
    dev_facts: Callable[[Any, Any, Array], Tree] | None = None
    """From the model, the dev data and its predictions to more entries for an epoch's metrics."""
    calibrates_spans: bool = True
    encodings: tuple[Tree, str] | None = None
    """A cache in which runs share their encoded corpus, and the name of this run's data."""
    spare_folder: str = ""
    """Where a run without a folder of its own keeps an encoder's vectors."""
    progress: Progress | None = None
    """Takes the place of the job's own screen, on every rank."""
    model: Tree | None = None
    """A private copy of what `model.h5` holds, once the run is finished."""
    metrics: list[Tree] = field(default_factory=list)
