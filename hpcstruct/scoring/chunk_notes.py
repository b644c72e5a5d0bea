"""Why labels that look like chunk tags get no chunk F1."""

import re
from typing import Any

import numpy as np

from hpcstruct.formats.text.sentences.corpus import Column, quoted
from hpcstruct.scoring.labels import CHUNK_TAG, are_chunk_tags

OTHER_OUTSIDES = ("0", "o", "_", "-", "*")

_LIKE_A_CHUNK_TAG = re.compile(r"(?i:[BIESLU])[-_:].+|.+[-_][BIES]")


def mostly_chunk_tags(column: Column) -> bool:
    """Whether the labels seem meant to mark chunks, in whatever notation."""
    names = column.names
    tags = set(filter(_LIKE_A_CHUNK_TAG.fullmatch, names))
    bare = set(names) - tags - {"O", *OTHER_OUTSIDES} - {tag[2:] for tag in tags}
    counts = np.bincount(column.ids, minlength=len(names))
    is_tag = np.array([name not in bare for name in names], bool)
    if tags and (len(tags) >= len(bare) or 2 * counts[is_tag].sum() > counts.sum()):
        return True
    # Types without positions are chunks only if most often a word is outside them.
    return are_chunk_tags(names) or (len(names) > 1 and names[counts.argmax()] == "O")


def other_outside(column: Column) -> str | None:
    """A label such as `0` that stands for `O`, if all the others are chunk tags."""
    others = [name for name in column.names if not CHUNK_TAG.fullmatch(name)]
    tags = [name for name in column.names if name not in others]
    is_outside = len(others) == 1 and others[0] in OTHER_OUTSIDES
    return others[0] if is_outside and are_chunk_tags(tags) else None


def renamed_outside(column: Column, outside: str | None) -> Column:
    return column.mapped(lambda name: "O" if name == outside else name)


def first_non_tag(data: Any, column: Column, consequence: str) -> str | None:
    """A note that names the label and its place, if it spoils a column of chunk tags."""
    if are_chunk_tags(column.names) or not mostly_chunk_tags(column):
        return None
    names = column.names
    wrong = [name for name in names if not CHUNK_TAG.fullmatch(name)]
    wrong = wrong or [name for name in names if len(name) == 1 and name != "O"]
    site = int(np.argmax(column.ids_in(wrong) >= 0))
    name = names[column.ids[site]]
    remedy = "Write O outside chunks, B-TYPE on a chunk's first word and I-TYPE on its others"
    if f"I-{name}" in names and not any(each.startswith("B-") for each in names):
        remedy = f"If I-{name} opens a field that {name} continues, write B-{name} and I-{name}"
    cause = f"the label {quoted(name)} is not a chunk tag, so {consequence}"
    return str(data.refusal(site, cause, remedy))
