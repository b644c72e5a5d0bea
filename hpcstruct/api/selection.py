"""Choosing a matrix's columns from a program."""

import numbers
import os
import warnings
from collections.abc import Iterable
from typing import Any

from hpcstruct.api.ranks import collectively
from hpcstruct.core.errors import InputError
from hpcstruct.runs.progress import Progress
from hpcstruct.selection.matrices.stored import Request
from hpcstruct.selection.options import DECIMAL, HEADER, METHOD, STANDARDISE, K, bytes_of
from hpcstruct.selection.plan import Goal
from hpcstruct.selection.result import Selection, describe_shortfall
from hpcstruct.selection.run import select


def select_features(
    matrix_or_path: Any,
    k: int,
    *,
    memory: int | str | None = None,
    method: str = "iqrp",
    dataset: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    exclude: str | int | Iterable[str | int] = (),
    standardise: bool = False,
) -> Selection:
    """Choose the first `k` pivot columns of a matrix's pivoted QR, best first.

    The matrix is a file's path, a NumPy array or memory map, a SciPy sparse array or a data
    frame; it is never changed. `memory` is the budget, in bytes or such as "2G". The keywords are
    the command's flags; `exclude` takes one name or number, or several.

    Under mpirun every rank must make the same call.

    If `k` exceeds the numerical rank, the selection stops there with a warning.
    """

    def checked() -> tuple[Any, Goal]:
        count = K.check(int(k) if isinstance(k, numbers.Integral) else k, "k")
        names = (
            exclude if isinstance(exclude, Iterable) and not isinstance(exclude, str) else [exclude]
        )
        goal = Goal(
            count,
            METHOD.check(method, "method"),
            memory=bytes_of(memory, "memory"),
            exclude=tuple(names),
            standardise=STANDARDISE.check(standardise, "standardise"),
        )
        reading = {"dataset": dataset, "encoding": encoding, "decimal": decimal, "header": header}
        given: dict[str, Any] = {key: value for key, value in reading.items() if value is not None}
        for option in DECIMAL, HEADER:
            if option.name in given:
                option.check(given[option.name], option.name)
        if isinstance(matrix_or_path, str | os.PathLike):
            return Request(os.fspath(matrix_or_path), **given, exclude=goal.exclude), goal
        if given:
            raise InputError(f"{min(given)} is for a file, but no path is given. Leave it out.")
        return matrix_or_path, goal

    with collectively() as team:
        selection = select(*team.together(checked), team, Progress("none", team.is_root))
    if selection.stopped_at_rank:
        warnings.warn(describe_shortfall(selection, k), stacklevel=2)
    return selection
