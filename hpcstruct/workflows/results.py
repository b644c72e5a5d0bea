"""What the finished runs of a workflow have left for later ones."""

import io
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.hdf5 import UnreadableFile, read_open_tree, read_tree
from hpcstruct.runs.folder import RunFolder

_FILE, _KIND = "result.h5", "result"


class Results:
    """Each run has a folder in `home` for its checkpoints, and then for its result.

    Without a `home` there is one process, which keeps the results in memory. No method is
    collective. Which results exist is settled by the schedule, so no two ranks write the same.
    """

    def __init__(self, home: Path | None) -> None:
        self.home = home
        self._kept: dict[str, Tree] = {}

    def folder(self, name: str) -> Path | None:
        return None if self.home is None else self.home / name

    def get(self, name: str, with_arrays: bool = True) -> Tree:
        if self.home is None:
            return self._kept[name]
        return read_tree(self.home / name / _FILE, _KIND, with_arrays)

    def put(self, name: str, result: Tree, keeps_checkpoints: bool = False) -> None:
        if self.home is None:
            self._kept[name] = result
            return
        with RunFolder(self.home / name) as folder:
            folder.save_tree(_FILE, _KIND, result)
            if not keeps_checkpoints:
                folder.clear()

    def packed(self, name: str) -> Array:
        """The result's file as bytes, for a checkpoint to hold."""
        assert self.home is not None
        return np.fromfile(self.home / name / _FILE, np.uint8)

    def restore(self, name: str, packed: Array) -> None:
        self.put(name, read_open_tree(io.BytesIO(packed.tobytes()), name, _KIND))

    def whole(self, names: Iterable[str]) -> set[str]:
        """Those that are finished. A damaged result is not, so its run is done again."""
        return {name for name in names if self._is_whole(name)}

    def discard(self, name: str | None = None) -> None:
        """One run's result and checkpoints, or else all of them."""
        self._kept = {key: tree for key, tree in self._kept.items() if name not in (None, key)}
        if self.home is not None:
            shutil.rmtree(self.home / (name or ""), ignore_errors=True)

    def _is_whole(self, name: str) -> bool:
        if self.home is None:
            return name in self._kept
        try:
            return (self.home / name / _FILE).exists() and self.get(name) is not None
        except UnreadableFile:
            return False
