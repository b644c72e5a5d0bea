"""Giving every rank the same matrix, laid out by columns, and a plan that fits its memory."""

import contextlib
import mmap
import os
import tempfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from scipy import sparse

from hpcstruct.core import notes
from hpcstruct.core.errors import bad_file
from hpcstruct.core.memory import format_bytes, node_memory
from hpcstruct.formats.text.scanning.decoding import name_of
from hpcstruct.mpi.team import Team
from hpcstruct.runs.progress import Progress
from hpcstruct.selection.matrices.base import DenseArray, Matrix, SparseArray, check_matrix
from hpcstruct.selection.matrices.files import Workspace, scratch_failure
from hpcstruct.selection.matrices.reading import is_pipe, read_matrix
from hpcstruct.selection.matrices.stored import Request, Stored, StoredDense, spool_array
from hpcstruct.selection.matrices.tiles import by_columns
from hpcstruct.selection.plan import Goal, Plan, make_plan


class Opener:
    """All ranks call each method together. What they open stays open until `files` is closed."""

    def __init__(
        self, goal: Goal, team: Team, progress: Progress, files: contextlib.ExitStack
    ) -> None:
        self._goal = goal
        self._team = team
        self._progress = progress
        self._files = files

    def open_file(self, request: Request) -> tuple[Matrix, Plan]:
        source = name_of(request.path)

        def read(space: Workspace) -> Stored:
            if self._team.node_count > 1 and is_pipe(request.path):
                raise bad_file(source, "several nodes cannot share it", "Name an ordinary file")
            return read_matrix(request, space)

        return self._open_stored(source, read)

    def open_array(self, array: Any, source: str = "the matrix") -> tuple[Matrix, Plan]:
        """Every rank passes the same array, sparse array or data frame."""
        names = getattr(array, "columns", None)
        if hasattr(array, "isetitem"):  # A column that pandas is to leave out may hold text.
            array, exclude = array.copy(deep=False), self._goal.exclude
            for place, name in enumerate(array.columns):
                if str(name) in exclude or place in exclude:
                    array.isetitem(place, 0.0)
        if not hasattr(array, "dtype") or isinstance(array, np.ma.MaskedArray):
            array = self._team.together(lambda: _as_numbers(source, array))
        self._team.together(lambda: check_matrix(source, array.shape, array.dtype))
        plan = self._plan(source, array.shape, sparse.issparse(array))
        matrix: Matrix
        if sparse.issparse(array):
            matrix = SparseArray(source, array)
        elif mapped := _mapped_file(array):
            matrix, _ = self._open_stored(source, lambda space: mapped)
        elif isinstance(array, np.ndarray) and _may_stay(array, plan):
            matrix = DenseArray(source, array if _is_by_columns(array) else by_columns(array))
        else:
            matrix, _ = self._open_stored(
                source, lambda space: spool_array(source, "an array", array, space)
            )
        matrix.names = None if names is None else list(map(str, names))
        return matrix, plan

    def _open_stored(self, source: str, read: Callable[[Workspace], Stored]) -> tuple[Matrix, Plan]:
        team, progress = self._team, self._progress
        spool, columns = self._scratch_file(source), self._scratch_file(source)
        budget = self._goal.memory or node_memory()
        space = Workspace(spool, columns, budget, team.node_rank, team.node_size)
        space.on_progress = progress.update
        progress.begin("reading", 0, "values")
        found = team.together(lambda: read(space) if team.is_node_leader else None)
        stored = team.broadcast(found)
        assert stored is not None
        team.together(lambda: _check_same(found or stored, stored))
        for warning in stored.warnings if team.is_root else ():
            notes.warn(warning)
        progress.say("{}: {:,} rows x {:,} columns ({})".format(source, *stored.shape, stored.kind))
        plan = self._plan(source, stored.shape, stored.is_sparse)
        for step in stored.copying_steps(space):
            progress.begin("copying by columns", 0, "values")
            team.together(step)
        matrix = team.together(lambda: stored.open(space, self._files, plan.spare_bytes))
        matrix.names, matrix.text_columns = stored.names, stored.text_columns
        return matrix, plan

    def _plan(self, source: str, shape: tuple[int, ...], is_sparse: bool) -> Plan:
        def fit() -> Plan:
            plan = make_plan(source, shape, is_sparse, self._goal)
            needed = plan.needed_bytes * self._team.node_size
            if needed > node_memory():
                cause = (
                    f"the selection needs {format_bytes(needed)} on a node, "
                    f"which has {format_bytes(node_memory())}"
                )
                raise bad_file(source, cause, "Set a memory budget, lower k, or use fewer ranks")
            return plan

        return self._team.together(fit)

    def _scratch_file(self, source: str) -> IO[bytes]:
        """Open one file per node. It is unlinked at once, so even a killed job leaves nothing."""
        team = self._team
        with contextlib.ExitStack() as naming:

            def create() -> str:
                try:
                    return naming.enter_context(
                        tempfile.NamedTemporaryFile(prefix="hpcstruct-")
                    ).name
                except OSError as error:
                    raise scratch_failure(source, error.strerror) from None

            own = team.together(lambda: create() if team.is_node_leader else "")
            paths = {node: path for node, path in team.gather_to_all((team.node, own)) if path}
            return team.together(lambda: self._files.enter_context(open(paths[team.node], "r+b")))


def _check_same(own: Stored, first: Stored) -> None:
    if (own.shape, own.dtype) != (first.shape, first.dtype):
        raise bad_file(own.source, "the nodes see different files", "Put it where all can read it")


def _as_numbers(source: str, values: Any) -> Any:
    """Convert a list, data frame or masked array. Masked values become NaN, to be refused."""
    try:
        if isinstance(values, np.ma.MaskedArray):
            return np.ma.filled(values.astype(np.float64), np.nan)
        array = np.asarray(values)
        return array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        cause = f"it is not a table of numbers ({error})"
        raise bad_file(source, cause, "Pass a path, an array or a sparse array") from None


def _is_by_columns(array: Any) -> bool:
    return array.strides[0] == array.itemsize


def _may_stay(array: Any, plan: Plan) -> bool:
    return _is_by_columns(array) or array.nbytes <= plan.spare_bytes


def _mapped_file(array: Any) -> Stored | None:
    """The file behind an unsliced memory map, or None.

    The file is read directly, since reading through the map would keep all of it in memory.
    """
    if not isinstance(array, np.memmap) or not isinstance(array.base, mmap.mmap):
        return None
    if array.mode == "c" or not os.path.isfile(array.filename or ""):
        return None
    path = str(array.filename)
    layout = {"shape": array.shape, "dtype": array.dtype, "by_columns": array.flags.f_contiguous}
    return StoredDense(source=path, kind="mapped", path=path, offset=array.offset, **layout)
