"""The outcome of a selection, and how it is printed."""

import dataclasses
import json
from dataclasses import dataclass

from hpcstruct.selection.matrices.base import Matrix
from hpcstruct.selection.state import State


@dataclass(frozen=True)
class Selection:
    """The chosen columns, best first, and what choosing them cost."""

    columns: list[int]
    """The chosen columns' indices, counted from 0."""
    names: list[str] | None
    """The columns' names, if the matrix has names."""
    residual_norms: list[float]
    """What each column adds to those before it: the magnitudes on the diagonal of R."""
    passes: int
    io_passes: float
    """The number of columns read, divided by the number of columns in the matrix."""
    flops: int
    shape: tuple[int, int]
    """The shape of the whole matrix."""
    stopped_at_rank: bool
    """Whether fewer than k columns span all the others."""

    @classmethod
    def of(cls, state: State, matrix: Matrix, k: int) -> "Selection":
        return cls(
            columns=state.chosen,
            names=matrix.names and [matrix.names[column] for column in state.chosen],
            residual_norms=state.residual_norms,
            passes=state.passes,
            io_passes=state.columns_read / matrix.columns,
            flops=state.flops,
            shape=(matrix.rows, matrix.columns),
            stopped_at_rank=state.count < k,
        )


def describe_shortfall(selection: Selection, k: int) -> str:
    rank = len(selection.columns)
    return (
        f"the matrix has numerical rank {rank:,}, so only {rank:,} of the {k:,} columns "
        "asked for are selected; the others add nothing to them"
    )


def as_json(selection: Selection) -> str:
    return json.dumps(dataclasses.asdict(selection))


def as_table(selection: Selection) -> str:
    lines = [
        f"{'order':>6} {'column':>10} {'residual norm':>14}" + ("  name" if selection.names else "")
    ]
    for place, column in enumerate(selection.columns):
        name = selection.names[place] if selection.names else ""
        shown = name if name.isprintable() else repr(name)
        norm = selection.residual_norms[place]
        lines.append(f"{place + 1:6} {column:10} {norm:14.6g}  {shown}".rstrip())
    rows, columns = selection.shape
    share = selection.flops / (max(len(selection.columns), 1) * rows * columns)
    lines.append(
        f"passes: {selection.passes:,}, IO-passes: {selection.io_passes:.2f}, "
        f"flops: {selection.flops:.3g} ({share:.3g} kmn)"
    )
    return "\n".join(lines)
