"""Dividing a rank's memory budget between the basis, the candidates and one block."""

from dataclasses import dataclass

from hpcstruct.core.errors import bad_file
from hpcstruct.core.memory import format_bytes

DEFAULT_BUDGET = 850_000_000  # This keeps the whole process under 1 GB.

_BYTES_PER_COLUMN = 128  # The state takes 28, and a sweep's index arrays take the rest.
_BLOCK_BYTES = 1 << 20  # A block this small stays in the cache until it is multiplied.
_BLOCK_COLUMNS = 32  # With fewer columns, a product spends its time fetching the basis.
_BLOCK_COPIES = 4  # The stored block, its float64 copy, the rows to recompute, their residuals.


@dataclass(frozen=True)
class Goal:
    """What the user asks for. `memory` is in bytes per rank; None sets no limit."""

    k: int
    method: str = "iqrp"
    candidates: int | None = None
    memory: int | None = None
    exclude: tuple[str | int, ...] = ()
    standardise: bool = False


@dataclass(frozen=True)
class Plan:
    """The sizes to work with. They never depend on the number of ranks, so rounding does not."""

    k: int
    candidates: int
    block_bytes: int
    needed_bytes: int
    spare_bytes: int
    """What is left for keeping the matrix itself in memory."""


def make_plan(source: str, shape: tuple[int, ...], is_sparse: bool, goal: Goal) -> Plan:
    """Shrink the block, then the candidates, until the budget holds them."""
    rows, columns = shape
    k = min(goal.k, rows, columns)
    column = 8 * rows
    wanted = min(goal.candidates or max(2 * k, 100), columns) if goal.method == "iqrp" else 1
    block = max(_BLOCK_BYTES, min(_BLOCK_COLUMNS, columns) * column)
    # A sparse product needs a transposed copy of the basis.
    fixed = k * column * (1 + is_sparse) + _BYTES_PER_COLUMN * columns
    if goal.memory is not None:
        free = goal.memory - fixed
        least = ((wanted if goal.candidates else 1) + _BLOCK_COPIES) * column
        if free < least:
            cause = (
                f"selecting {k:,} from {rows:,} rows x {columns:,} columns needs at least "
                f"{format_bytes(fixed + least + 5e5)}, but the memory budget is "
                f"{format_bytes(goal.memory)}"
            )
            raise bad_file(source, cause, "Raise the budget or lower k")
        for_blocks = max(free - wanted * column, 0 if goal.candidates else free // 4)
        block = max(min(block, for_blocks // _BLOCK_COPIES), column)
        wanted = min(wanted, (free - _BLOCK_COPIES * block) // column)
    needed = fixed + wanted * column + _BLOCK_COPIES * block
    return Plan(k, wanted, block, needed, (goal.memory or DEFAULT_BUDGET) - needed)
