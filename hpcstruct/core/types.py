"""Names for the plain data that layers exchange."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

Tree = dict[str, Any]
"""Storable state: nested dicts whose leaves are numeric arrays or JSON values."""

Examples = dict[str, Array]
"""An encoded corpus. Example i owns the sites `offsets[i]:offsets[i + 1]` (int64)."""

Settings = Mapping[str, Any]
"""A job's checked settings by job key, with every default filled in."""
