"""Sweeps over columns, shared among the ranks, that bring their residuals up to date.

The blocks of a sweep depend on the state alone. Ranks only divide them, so every product has
the same shape and the same rounding on any number of ranks.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array
from hpcstruct.mpi.team import Team
from hpcstruct.selection.matrices.base import Block, Matrix
from hpcstruct.selection.residuals import (
    project_out,
    projection_flops,
    squared_norms,
    trust_floors,
)
from hpcstruct.selection.state import State

_SAFE_SQUARES = (1e-200, 1e200)
_READING_COST = 24  # Reading a column costs about as much as applying this many basis rows to it.

Visit = Callable[[Array, Block], tuple[Array, Array, int]]
"""Takes column indices and their block. Returns two numbers per column, and the flops spent."""


class Scanner:
    """Runs the sweeps. `on_block` is called with this rank's columns done and their total."""

    def __init__(self, matrix: Matrix, state: State, team: Team, block_bytes: int) -> None:
        self.matrix = matrix
        self.state = state
        self.team = team
        self.block_bytes = block_bytes
        self.on_block: Callable[[int, int], None] = lambda done, total: None

    def measure(self) -> None:
        """The first sweep: every column's norm. It refuses NaN and infinity."""
        matrix, state = self.matrix, self.state
        columns = np.arange(matrix.columns)
        with np.errstate(over="ignore", invalid="ignore"):
            norms, peaks = self._sweep(columns, self._norms_and_peaks)
            if peaks.any() and not _SAFE_SQUARES[0] < norms.max() < _SAFE_SQUARES[1]:
                state.scale = 2.0 ** -max(math.frexp(peaks.max())[1], -1000)
                norms, _ = self._sweep(columns, self._norms_and_peaks)
        precision = max(matrix.rows, matrix.columns) * np.finfo(np.float64).eps
        state.negligible = float(precision**2 * norms.max())
        state.norms[:] = norms
        state.record(columns, norms, trust_floors(norms, norms))

    def recognises_matrix(self) -> bool:
        """Whether a restored state has this matrix's norms and spans its chosen columns."""
        state = self.state
        costs = state.flops, state.columns_read
        with np.errstate(over="ignore", invalid="ignore"):
            norms, _ = self._sweep(np.arange(self.matrix.columns), self._norms_and_peaks)
        state.flops, state.columns_read = costs
        if not np.allclose(norms, state.norms, rtol=1e-12, atol=0):
            return False

        def spans_chosen() -> bool:
            basis = state.basis[: state.count]
            for part in self.dense_parts(np.sort(state.chosen)):
                left = squared_norms(project_out(self.read_dense(part), basis))
                if (left > 1e-20 * norms[part]).any():
                    return False
            return True

        return bool(self.team.broadcast(self.team.on_root(spans_chosen)))

    def sketch(self) -> Array:
        """Each column's product with one fixed vector, at no charge to the state's costs."""
        state, probe = self.state, np.sin(np.arange(1, self.matrix.rows + 1) ** 2.0)
        costs = state.flops, state.columns_read
        with np.errstate(over="ignore", invalid="ignore"):
            columns = np.arange(self.matrix.columns)
            products, _ = self._sweep(columns, lambda numbers, block: (block @ probe, numbers, 0))
        state.flops, state.columns_read = costs
        return products

    def refresh(self, columns: Array, wide: bool = False) -> None:
        """Down-date the residuals of `columns`, which ascend, by the basis rows not yet applied.

        With `wide`, blocks are larger if they are views of the matrix and so take no memory.
        """
        state = self.state
        oldest = state.applied[columns].min()
        pending = state.basis[oldest : state.count].T
        if self.matrix.is_sparse:
            pending = np.ascontiguousarray(pending)

        def down_date(numbers: Array, block: Block) -> tuple[Array, Array, int]:
            skip = state.applied[numbers[0]] - oldest
            if self.matrix.is_sparse:
                overlaps, flops = (block @ pending)[:, skip:], 2 * block.nnz * pending.shape[1]
            else:
                overlaps = (pending.T[skip:] @ block.T).T  # BLAS is faster in this order.
                flops = 2 * self.matrix.rows * overlaps.size
            bounds = state.bounds[numbers] - np.einsum("ij,ij->i", overlaps, overlaps)
            floors = state.floors[numbers]
            cancelled = np.flatnonzero((bounds <= floors) & (state.bounds[numbers] > 0))
            for part in self.dense_parts(cancelled):
                dense = block[part].toarray() if self.matrix.is_sparse else block[part]
                basis = state.basis[: state.count]
                bounds[part] = squared_norms(project_out(dense, basis))
                floors[part] = trust_floors(bounds[part], squared_norms(dense))
                flops += projection_flops(len(part), basis)
            return bounds, floors, flops

        state.record(columns, *self._sweep(columns, down_date, wide))

    def dense_parts(self, items: Array) -> Iterator[Array]:
        """Cut a list of columns into parts that fit a block when dense."""
        width = max(1, self.block_bytes // (8 * self.matrix.rows))
        for start in range(0, len(items), width):
            yield items[start : start + width]

    def read(self, columns: Array) -> Block:
        block = self.matrix.read(columns)
        return block if self.state.scale == 1 else block * self.state.scale

    def read_dense(self, columns: Array) -> Array:
        block = self.read(columns)
        return block.toarray() if self.matrix.is_sparse else block

    def _sweep(self, columns: Array, visit: Visit, wide: bool = False) -> Array:
        """Visit the columns, and give every rank the results as float64 [2, columns]."""
        message = np.zeros(2 * len(columns) + 1)
        found = message[:-1].reshape(2, -1)

        def visit_own_blocks() -> None:
            blocks = self._own_blocks(columns, wide)
            done, total = 0, sum(map(len, blocks))
            for places in blocks:
                numbers = columns[places]
                found[0, places], found[1, places], flops = visit(numbers, self.read(numbers))
                message[-1] += flops
                self.on_block(done, total)
                done += len(places)

        self.team.together(visit_own_blocks)
        self.team.sum_to_all(message)  # The sums are exact: all ranks but one add zero.
        self.state.flops += int(message[-1])
        self.state.columns_read += len(columns)
        return found

    def _own_blocks(self, columns: Array, wide: bool) -> list[Array]:
        """This rank's share of `columns`, in blocks with the same number of basis rows applied."""
        state = self.state
        applied = state.applied[columns]
        is_free = wide and self.matrix.returns_views and state.scale == 1
        room = self.block_bytes * (32 if is_free else 1)
        blocks: list[tuple[Array, int]] = []
        for level in np.flatnonzero(np.bincount(applied)):
            places = np.flatnonzero(applied == level)
            sizes = np.maximum(self.matrix.column_bytes(columns[places]), 8 * (state.count + 1))
            ends = np.cumsum(sizes)
            marks = (ends - 1) * math.ceil(ends[-1] / room) // ends[-1]
            cuts = np.flatnonzero(np.diff(marks)) + 1
            cost = (state.count - level + _READING_COST) * np.add.reduceat(sizes, [0, *cuts])
            blocks += zip(np.split(places, cuts), cost.tolist(), strict=True)
        blocks.sort(key=lambda block: block[0][0])
        costs = np.array([cost for _, cost in blocks], np.float64)
        owners = (np.cumsum(costs) - costs / 2) * self.team.size // costs.sum()
        return [blocks[own][0] for own in np.flatnonzero(owners == self.team.rank)]

    def _norms_and_peaks(self, numbers: Array, block: Block) -> tuple[Array, Array, int]:
        """Squared norms, and the block's largest magnitude if squares may overflow or vanish."""
        values = block.data if self.matrix.is_sparse else block
        norms = squared_norms(block)
        peak = 0.0
        if not _SAFE_SQUARES[0] < norms.max() < _SAFE_SQUARES[1]:
            peak = np.abs(values).max(initial=0.0)
            if not math.isfinite(peak):
                raise self._not_finite(numbers, block, norms)
        return norms, np.full(len(numbers), peak), 2 * values.size

    def _not_finite(self, numbers: Array, block: Block, norms: Array) -> InputError:
        for place in np.flatnonzero(~np.isfinite(norms)):
            values = block[[place]].toarray()[0] if self.matrix.is_sparse else block[place]
            if not np.isfinite(values).all():
                break
        row, column = np.argmin(np.isfinite(values)), numbers[place]
        name = f" ({self.matrix.names[column]!r})" if self.matrix.names else ""
        value = "NaN" if np.isnan(values[row]) else "infinite"
        cause = f"the value at row {row}, column {column}{name}, counted from 0, is {value}"
        return bad_file(self.matrix.source, cause, "Replace it with a finite number")
