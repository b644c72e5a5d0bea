"""What the settings of an older model or checkpoint meant, where they lack one of today's keys."""

from collections.abc import Iterable

from hpcstruct.core.options import Option
from hpcstruct.core.types import Settings, Tree

ABSENT_MEANS: Tree = {
    "average_power": 1,
    "balance_recall": False,
    "delay": 0,
    "dev_share": 0.0,
    "max_features": 0,
    "normalise": False,
    "prune_from": 0,
    "refine_io": False,
    "shuffle_window": 0,
    "single_subject": False,
    "skip_unknown": False,
}
"""By job key, the value under which today's code does what runs did before the key existed.

A new option needs a row, unless its default is None or it `may_change`. A row never changes.
"""


def migrated(settings: Settings, options: Iterable[Option]) -> Tree:
    """Stored settings, with a value for each of the `options` that they lack."""
    absent = {each.name: ABSENT_MEANS.get(each.name, each.default) for each in options}
    return absent | dict(settings)
