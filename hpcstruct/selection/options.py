"""Options shared by the command and the Python function.

This module must not import NumPy, since the command limits BLAS's threads after importing it.
"""

import re

from hpcstruct.core.errors import InputError
from hpcstruct.core.options import Option

K = Option("k", int, None, "how many columns to choose", minimum=1)
METHOD = Option(
    "method",
    str,
    "iqrp",
    "iqrp needs a few passes over the matrix; classical needs k",
    choices=("iqrp", "classical"),
)
DECIMAL = Option("decimal", str, None, "a table's decimal mark", choices=("point", "comma"))
HEADER = Option("header", bool, None, "whether a table has a line of column names")
STANDARDISE = Option("standardise", bool, False, "give each column mean 0 and variance 1 first")
_LEAST_MEMORY = 10**6


def bytes_of(size: int | str | None, origin: str) -> int | None:
    if size is None:
        return None
    if found := re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([KMGT])(I)?)?B?", str(size).upper()):
        unit = (1024 if found[3] else 1000) ** " KMGT".index(found[2] or " ")
        if (total := round(float(found[1]) * unit)) >= _LEAST_MEMORY:
            return total
    raise InputError(
        f"{origin} is {size!r}, but must be a size of at least 1M, such as 500M or 2G."
    )
