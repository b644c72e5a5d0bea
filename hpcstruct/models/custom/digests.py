"""A digest of Python objects by their content, the same in every process, as a pickle is not."""

import copyreg
import hashlib
import types
from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError


def digest_of(value: Any) -> str:
    digest = hashlib.sha256()
    try:
        for piece in _pieces(value):
            digest.update(len(piece).to_bytes(8, "little") + piece)
    except (RecursionError, TypeError) as error:
        cause = "refers to itself" if isinstance(error, RecursionError) else f"fails ({error})"
        raise InputError(
            f"A checkpoint needs a fingerprint of the data, but an example {cause}. "
            "Give plain objects without cycles, or leave out --out."
        ) from None
    return digest.hexdigest()


def _pieces(value: Any) -> Iterator[bytes]:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        yield b"'" + value.encode("utf-8", "surrogatepass")
    elif isinstance(value, bytes | int | float | complex | None):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"array {value.dtype.str} {value.shape}".encode()
        yield value.tobytes()
    elif isinstance(value, list | tuple):
        yield f"list {len(value)}".encode()
        for each in value:
            yield from _pieces(each)
    elif isinstance(value, Mapping | Set):
        entries = value.items() if isinstance(value, Mapping) else value
        yield f"set {' '.join(sorted(map(digest_of, entries)))}".encode()
    elif isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        yield f"name {value.__qualname__}".encode()
    else:
        reduce = copyreg.dispatch_table.get(type(value))
        parts = reduce(value) if reduce else value.__reduce_ex__(4)
        yield from _pieces([list(each) if isinstance(each, Iterator) else each for each in parts])
