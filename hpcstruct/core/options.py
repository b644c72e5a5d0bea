"""A setting, declared once by the part that uses it. It is both a flag and a job key."""

import math
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpcstruct.core.errors import InputError

_SIZE_LIMIT = 2**63
"""Kernels and HDF5 take whole numbers as int64, and larger reals overflow float32 when squared."""
_KIND_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
    dict: "a model's name or a table of job keys",
}


@dataclass(frozen=True)
class Option:
    """`name` is the job key. Parts that share a name must agree on its `kind`.

    A `Path` option's value is a string, so that settings stay storable. A `dict` option holds
    the job keys of one stage. `migrations.py` says what runs did before an option existed.
    """

    name: str
    kind: type
    default: Any
    help: str
    choices: tuple[Any, ...] = ()
    minimum: float = -math.inf
    maximum: float = math.inf
    may_change: bool = False
    """Whether a resumed run may have another value, because the weights do not depend on it."""
    is_fixed: bool = False
    """Whether it gives the weights their meaning, so that a warm start cannot change it."""
    suits_learner: bool = False
    """Whether a warm start inherits it only if the learner stays the same."""
    takes_list: bool = False
    """Whether it may have several values. A single one is never kept in a list."""

    @property
    def flag(self) -> str:
        return flag_of(self.name)

    def check(self, value: Any, origin: str) -> Any:
        """Return `value` as this option's kind, or say what is wrong with it at `origin`."""
        if self.kind is dict and isinstance(value, str | list):
            value = dict(map(assignment, [value] if isinstance(value, str) else value))
        if self.takes_list and isinstance(value, list) and value:
            values = [replace(self, takes_list=False).check(each, origin) for each in value]
            return values if len(values) > 1 else values[0]
        if self.kind is float and type(value) is int and abs(value) < _SIZE_LIMIT:
            value = float(value)
        kinds = {Path: (str,), float: (float, int)}.get(self.kind, (self.kind,))
        if type(value) not in kinds:
            wanted = _KIND_NAMES[self.kind]
        elif self.choices and value not in self.choices:
            wanted = "one of " + ", ".join(map(str, self.choices))
        elif self.kind in (int, float) and (bound := self._broken_bound(value)):
            wanted = bound
        else:
            return value
        raise InputError(f"{origin} is {value!r}, but must be {wanted}.")

    def _broken_bound(self, value: Any) -> str | None:
        """What a number must be and is not, in words."""
        if isinstance(value, float) and not math.isfinite(value):
            return "finite"
        if not self.minimum <= value <= self.maximum:
            least, most = f"{self.minimum:,.15g}", f"{self.maximum:,.15g}"
            if math.isfinite(self.minimum) and math.isfinite(self.maximum):
                return f"between {least} and {most}"
            return f"at least {least}" if value < self.minimum else f"at most {most}"
        if abs(value) >= _SIZE_LIMIT:
            return "less than 2^63 (9.2e+18)" if value > 0 else "more than -2^63 (-9.2e+18)"
        return None


def assignment(text: Any) -> tuple[str, Any]:
    """KEY=VALUE, with a value as in a job file or else as text. A bare name is a `model`."""
    key, sign, value = str(text).partition("=")
    if not sign:
        return "model", key
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value


def flag_of(key: str) -> str:
    return "--" + key.replace("_", "-")


def either(names: list[str]) -> str:
    """The names as a choice in prose: `a, b or c`."""
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
