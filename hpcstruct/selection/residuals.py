"""The arithmetic of residuals, on blocks whose rows are columns of the matrix."""

import numpy as np
from scipy import sparse

from hpcstruct.core.types import Array
from hpcstruct.selection.matrices.base import Block

CANCELLATION = 1e-6
"""Down-dating may shrink a squared residual this far, which leaves it about ten digits."""


def squared_norms(block: Block) -> Array:
    if sparse.issparse(block):
        return block.power(2).sum(axis=1)
    return np.vecdot(block, block)


def project_out(block: Array, basis: Array) -> Array:
    """A new array: what is left of each row of `block` outside the span of `basis`."""
    spanned = (block @ basis.T) @ basis
    return np.subtract(block, spanned, out=spanned)


def projection_flops(vectors: int, basis: Array) -> int:
    """The cost of `project_out` and `squared_norms` on so many rows."""
    return vectors * (4 * basis.size + 2 * basis.shape[1])


def trust_floors(residuals: Array, norms: Array) -> Array:
    """How far squared residuals, just computed outright, may be down-dated.

    Subtracting (q . x)^2 errs by about eps |q . x| |x|, and |q . x| is at most the residual's
    norm. LAPACK's rule leaves |x| out, because it overwrites x with its residual.
    """
    return CANCELLATION * np.sqrt(residuals) * np.sqrt(norms)
