"""All that a selection knows between two passes. Every rank holds the same copy."""

from dataclasses import dataclass, field

import numpy as np

from hpcstruct.core.types import Array, Tree


@dataclass
class State:
    """Selecting k of n columns of length m. Residuals are squared, and of scaled columns."""

    basis: Array
    """Float64 [k, m]. Its first `count` rows are orthonormal and span the chosen columns."""
    norms: Array
    """Float64 [n]: each column's squared norm."""
    bounds: Array
    """Float64 [n]: the residual against `applied` basis rows, an upper bound on the true one.

    Zero for a column that is chosen, or that the chosen ones span.
    """
    applied: Array
    """Int32 [n]: how many basis rows each column's bound accounts for."""
    floors: Array
    """Float64 [n]: a bound below this has lost too many digits, and is computed again."""
    chosen: list[int] = field(default_factory=list)
    residual_norms: list[float] = field(default_factory=list)
    """The residual norm of each chosen column when it was chosen, neither squared nor scaled."""
    scale: float = 1.0
    """A power of two that keeps squares from overflowing or vanishing."""
    negligible: float = 0.0
    """A residual no larger than this is rounding error."""
    passes: int = 0
    columns_read: int = 0
    flops: int = 0

    @classmethod
    def start(cls, rows: int, columns: int, k: int) -> "State":
        norms, bounds, floors = np.zeros((3, columns))
        return cls(np.zeros((k, rows)), norms, bounds, np.zeros(columns, np.int32), floors)

    @property
    def count(self) -> int:
        return len(self.chosen)

    @property
    def is_finished(self) -> bool:
        return self.passes > 0 and (self.count == len(self.basis) or not self.bounds.any())

    def record(self, columns: Array, bounds: Array, floors: Array) -> None:
        """Store residuals against the whole basis."""
        self.bounds[columns] = np.where(bounds > self.negligible, bounds, 0.0)
        self.floors[columns] = floors
        self.applied[columns] = self.count

    def to_tree(self) -> Tree:
        return vars(self) | {"basis": self.basis[: self.count]}

    def restore(self, tree: Tree) -> None:
        self.basis[: len(tree["basis"])] = tree["basis"]
        vars(self).update(tree, basis=self.basis)
