"""MATLAB files before version 7.3. A variable can only be loaded whole."""

import math
import os

import numpy as np
from scipy import io, sparse

from hpcstruct.selection.matrices.entries import store_entries
from hpcstruct.selection.matrices.files import Workspace
from hpcstruct.selection.matrices.stored import Request, Stored, choose_array, spool_array

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_VALUE_BYTES = {name: np.dtype(name).itemsize for name in ("double", "single", *_INTEGERS)}
_VALUE_BYTES |= {"logical": 1, "sparse": 0}
_SPARSE_GROWTH = 8  # Estimated memory per byte of file; the header has no count of entries.


def read_matlab(request: Request, space: Workspace) -> Stored:
    path = request.path
    listed = io.whosmat(path, appendmat=False)
    variables = {name: (shape, kind) for name, shape, kind in listed if kind in _VALUE_BYTES}
    name = choose_array(request, {name: shape for name, (shape, _) in variables.items()})
    shape, kind = variables[name]
    size = math.prod(shape) * _VALUE_BYTES[kind] or _SPARSE_GROWTH * os.path.getsize(path)
    remedy = "Raise the budget, or save it with -v7.3, which can be read in parts"
    space.require_memory(path, f"loading {name}", size, remedy)
    array = io.loadmat(path, appendmat=False, variable_names=[name])[name]
    described = f"MATLAB, variable {name}"
    if sparse.issparse(array):
        array = array.tocoo()
        return store_entries(path, described, shape, [(array.row, array.col, array.data)], space)
    return spool_array(path, described, array, space)
