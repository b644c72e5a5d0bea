"""Pivoted QR among a few candidates held in memory: the end of every pass."""

from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.selection.residuals import (
    CANCELLATION,
    project_out,
    projection_flops,
    squared_norms,
    trust_floors,
)
from hpcstruct.selection.scan import Scanner
from hpcstruct.selection.state import State

TIE = 1e-12
"""Squared residuals within this relative difference are tied, and the lower column wins."""


class Rival(NamedTuple):
    """The best column that is not a candidate."""

    bound: float
    column: int

    def beats(self, residual: float, column: int) -> bool:
        margin = TIE if self.column < column else -TIE
        return self.bound * (1 + margin) > residual


NO_RIVAL = Rival(0.0, 0)


def pivot(scanner: Scanner, candidates: Array, rival: Rival) -> None:
    """Choose among the candidates, in ascending order, for as long as they beat the rival.

    Rank 0 recomputes their residuals from the matrix, chooses, and broadcasts the outcome.
    """
    state, team = scanner.state, scanner.team
    before = state.count
    team.on_root(lambda: _choose(scanner, candidates, rival))
    state.columns_read += len(candidates)
    if team.size > 1:
        scores = state.bounds[candidates], state.floors[candidates]
        outcome = team.broadcast((state.chosen, state.residual_norms, state.flops, scores))
        state.chosen, state.residual_norms, state.flops, scores = outcome
        state.record(candidates, *scores)
        team.broadcast_array(state.basis[before : state.count].reshape(-1))


def _choose(scanner: Scanner, candidates: Array, rival: Rival) -> None:
    state = scanner.state
    vectors, norms = _rescore(scanner, candidates)
    residuals = squared_norms(vectors)
    exact = residuals.copy()  # These are the last values computed in full, not by down-dating.
    is_open = residuals > state.negligible
    before = state.count
    while is_open.any() and state.count < len(state.basis):
        scores = np.where(is_open, residuals, 0.0)
        best = int(np.argmax(scores >= scores.max() * (1 - TIE)))
        # The scan put the first choice ahead of the rival; rounding must not stall the pass.
        if state.count > before and rival.beats(residuals[best], candidates[best]):
            break
        direction = _extend(state, int(candidates[best]), vectors[best], before)
        is_open[best] = False
        residuals -= (vectors @ direction) ** 2
        state.flops += 2 * vectors.size
        cancelled = np.flatnonzero(is_open & (residuals <= CANCELLATION * exact))
        for part in scanner.dense_parts(cancelled):
            basis = state.basis[: state.count]
            vectors[part] = project_out(vectors[part], basis)
            exact[part] = residuals[part] = squared_norms(vectors[part])
            state.flops += projection_flops(len(part), basis)
        is_open &= residuals > state.negligible
    state.record(candidates, np.where(is_open, residuals, 0.0), trust_floors(exact, norms))


def _rescore(scanner: Scanner, candidates: Array) -> tuple[Array, Array]:
    """The candidates' residual vectors [candidates, m], and their own squared norms."""
    state = scanner.state
    basis = state.basis[: state.count]
    vectors = np.empty((len(candidates), scanner.matrix.rows))
    norms = np.empty(len(candidates))
    for part in scanner.dense_parts(np.arange(len(candidates))):
        dense = scanner.read_dense(candidates[part])
        norms[part] = squared_norms(dense)
        vectors[part] = project_out(dense, basis) if state.count else dense
    state.flops += projection_flops(len(candidates), basis)
    return vectors, norms


def _extend(state: State, column: int, vector: Array, applied: int) -> Array:
    """Add a column to the basis, by Gram-Schmidt applied twice, and return its unit vector.

    The first `applied` basis rows have already been projected out of `vector` once.
    """
    for basis in state.basis[applied : state.count], state.basis[: state.count]:
        vector = project_out(vector, basis)
        state.flops += projection_flops(1, basis)
    norm = float(np.linalg.norm(vector))
    direction = np.divide(vector, norm, out=state.basis[state.count])
    state.chosen.append(column)
    state.residual_norms.append(norm / state.scale)
    return direction
