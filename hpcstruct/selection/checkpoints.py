"""Saving a selection after each pass, and resuming it with any number of ranks."""

from typing import NoReturn

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Tree
from hpcstruct.runs.folder import MODEL, RunFolder
from hpcstruct.selection.scan import Scanner

KIND = "selection-checkpoint"


class Checkpoints:
    """All ranks call each method together. Rank 0 must have opened `folder` with `with`."""

    def __init__(self, folder: RunFolder, scanner: Scanner, method: str) -> None:
        self._folder = folder
        self._scanner = scanner
        self._method = method
        # Standardised columns all have one norm, so their norms cannot show a change.
        self._sketch = scanner.sketch() if scanner.matrix.is_standardised else np.zeros(0)

    def begin(self, fresh: bool) -> None:
        """Restore the scanner's state, unless there is none or it is to be discarded."""
        team, state = self._scanner.team, self._scanner.state
        tree = team.broadcast(team.on_root(lambda: self._load(fresh)))
        if tree is not None:
            state.restore(tree)
            changed = "the matrix has changed, or --exclude has"
            is_same = self._scanner.recognises_matrix()
            team.together(lambda: None if is_same else self._refuse(changed))

    def save(self) -> None:
        matrix, state = self._scanner.matrix, self._scanner.state
        shape = [matrix.rows, matrix.columns]
        tree = {"method": self._method, "shape": shape, "state": state.to_tree()}
        tree["sketch"] = self._sketch
        self._scanner.team.on_root(lambda: self._folder.save_checkpoint(KIND, tree))

    def _load(self, fresh: bool) -> Tree | None:
        matrix, state = self._scanner.matrix, self._scanner.state
        if (self._folder.path / MODEL).exists():
            raise bad_file(self._folder.path, "it holds a trained model", "Choose another --out")
        if fresh:
            self._folder.clear()
        arrays = state.basis, state.norms, state.bounds, state.floors, state.applied
        self._folder.require_space(3 * sum(array.nbytes for array in arrays))
        tree = self._folder.load_checkpoint(KIND)
        if tree is None:
            return None
        if tree["shape"] != [matrix.rows, matrix.columns]:
            self._refuse("its matrix had {:,} rows and {:,} columns".format(*tree["shape"]))
        if tree["method"] != self._method:
            self._refuse(f"--method was {tree['method']}")
        sketch = tree.get("sketch", np.zeros(0))
        if len(sketch) != len(self._sketch):
            self._refuse(f"--standardise was {'on' if len(sketch) else 'off'}")
        if not np.allclose(sketch, self._sketch, rtol=0, atol=1e-12 * matrix.rows):
            self._refuse("the matrix has changed")
        if len(tree["state"]["chosen"]) > len(state.basis):
            self._refuse(f"it has already chosen {len(tree['state']['chosen']):,} columns")
        return tree["state"]

    def _refuse(self, difference: str) -> NoReturn:
        cause = f"the selection in this folder is another one: {difference}"
        remedy = "Undo that to resume it, choose another --out, or discard it with --fresh"
        raise bad_file(self._folder.path, cause, remedy)
