"""One key of a FEATS or MISC value such as `SpaceAfter=No|name=B-LOC`. Case is ignored in keys."""

from collections.abc import Iterable

KEYED_COLUMNS = ("feats", "misc")
ABSENT = "_"


def items_of(value: str) -> list[str]:
    return [] if value == ABSENT else value.split("|")


def key_of(item: str) -> str:
    return item.partition("=")[0]


def keys_in(values: Iterable[str]) -> list[str]:
    """The keys that have a value, in order of first appearance."""
    items = (item for value in values for item in items_of(value))
    return list(dict.fromkeys(key_of(item) for item in items if "=" in item[1:]))


def value_of(value: str, key: str) -> str:
    found = (item for item in items_of(value) if key_of(item).lower() == key.lower())
    return next(found, "").partition("=")[2] or ABSENT


def with_key(value: str, key: str, new: str, is_sorted: bool) -> str:
    """`value` with the key set to `new`, or without it if that is ABSENT. The others are kept."""
    items = items_of(value)
    keys = [key_of(item).lower() for item in items]
    written = [] if new == ABSENT else [f"{key}={new}"]
    if key.lower() in keys:
        place = keys.index(key.lower())
        items[place : place + 1] = written
    else:
        place = sum(each < key.lower() for each in keys) if is_sorted else len(items)
        items[place:place] = written
    return "|".join(items) or ABSENT
