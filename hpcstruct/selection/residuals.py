"""The arithmetic of residuals, on blocks whose rows are columns of the matrix."""

import numpy as np
from scipy import sparse

from hpcstruct.core.types import Array
from hpcstruct.selection.matrices.base import Block

CANCELLATION = 1e-6
"""A squared residual is recomputed once subtraction has shrunk it by this factor.

At that point about ten of its digits are still correct.
"""


def squared_norms(block: Block) -> Array:
    if sparse.issparse(block):
        return block.power(2).sum(axis=1)
    return np.vecdot(block, block)


def project_out(block: Array, basis: Array) -> Array:
    """A new array: what is left of each row of `block` outside the span of `basis`."""
    spanned = (block @ basis.T) @ basis
    return np.subtract(block, spanned, out=spanned)


def projection_flops(vectors: int, basis: Array) -> int:
    """The cost of `project_out` and `squared_norms` on `vectors` rows."""
    return vectors * (4 * basis.size + 2 * basis.shape[1])


def trust_floors(residuals: Array, norms: Array) -> Array:
    """The values below which these newly computed squared residuals must be computed again.

    Down-dating column x by basis vector q subtracts (q . x)^2, with an error of about
    eps |q . x| |x|, and |q . x| is at most the residual's norm. LAPACK's rule leaves |x| out,
    because it overwrites x with its residual.
    """
    return CANCELLATION * np.sqrt(residuals) * np.sqrt(norms)
