"""One pass of each method. Both choose the columns of Businger and Golub's pivoted QR."""

from collections.abc import Callable

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.selection.pivoting import NO_RIVAL, TIE, Rival, pivot
from hpcstruct.selection.scan import Scanner

_GROWTH = 3


def iqrp_pass(scanner: Scanner, candidates: int) -> None:
    """Find the l = `candidates` largest residuals, and pivot on them while they beat the rest.

    This is IQRP (Maung & Schweitzer 2013). A column's stored residual is fresh if it accounts
    for every chosen column, and is otherwise an upper bound. The paper scans in file order and
    skips columns whose bound is below the least entry of a heap. Here the highest bounds are
    refreshed first, in ever wider sweeps, so that threshold rises sooner and is the same on all
    ranks. No column is refreshed twice, and none is read whose bound is below the l + 1 best
    fresh residuals.
    """
    state = scanner.state
    if state.passes == 0:
        scanner.measure()
    width = candidates + 1
    while True:
        leaders = largest(state.bounds, candidates + 1)
        if (state.applied[leaders] == state.count).all():
            break
        width *= _GROWTH
        is_fresh = state.applied == state.count
        contenders = np.where(is_fresh, 0.0, state.bounds)
        fresh = largest(state.bounds - contenders, candidates + 1)
        if len(fresh) > candidates:
            contenders[contenders < state.bounds[fresh].min()] = 0.0
        scanner.refresh(largest(contenders, width))

    rival = NO_RIVAL
    if len(leaders) > candidates:
        last = len(leaders) - 1 - np.argmin(state.bounds[leaders][::-1])
        rival = Rival(state.bounds[leaders[last]], leaders[last])
        leaders = np.delete(leaders, last)
    if len(leaders):
        pivot(scanner, leaders, rival)
    state.passes += 1


def classical_pass(scanner: Scanner, candidates: int) -> None:
    """Down-date every column by the last choice, and choose one more: k passes in all.

    Columns with no residual left are read too, since contiguous blocks are cheaper to read.
    """
    state = scanner.state
    if state.passes == 0:
        scanner.measure()
    elif state.applied.min() < state.count:
        # Only the column chosen last is up to date. Its residual is zero, so it can join the rest.
        state.applied[:] = state.count - 1
        scanner.refresh(np.arange(len(state.bounds)), wide=True)
    top = state.bounds.max()
    if top > 0:
        pivot(scanner, np.argmax(state.bounds >= top * (1 - TIE), keepdims=True), NO_RIVAL)
    state.passes += 1


def largest(values: Array, count: int) -> Array:
    """The sorted indices of up to `count` largest positive values. Lower indices win ties."""
    places = np.flatnonzero(values > 0)
    if len(places) <= count:
        return places
    values = values[places]
    least = np.partition(values, -count)[-count]
    is_kept = values > least
    is_kept[np.flatnonzero(values == least)[: count - is_kept.sum()]] = True
    return places[is_kept]


METHODS: dict[str, Callable[[Scanner, int], None]] = {
    "iqrp": iqrp_pass,
    "classical": classical_pass,
}
