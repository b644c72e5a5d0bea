"""Which chunk tags may follow which, and training in another scheme than the data's.

A scheme is stored as `name`, `states` (the tags that the chain scores), `written_as` (each
state's label) and `legal`, uint8 [states + 1, states + 1], whose last row and column stand for
the sequence's start and end.
"""

from typing import Any

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.corpus import Column, quoted
from hpcstruct.formats.text.notes import note
from hpcstruct.scoring.chunk_notes import first_non_tag
from hpcstruct.scoring.labels import are_chunk_tags, find_chunks

CHOICES = ("auto", "none", "bio", "bioes")

# A word's index here is 1 if it opens its chunk, plus 2 if it closes it, or 4 outside any chunk.
_POSITIONS = "IBESO"


def choose(data: Any, gold: Column, wanted: str) -> tuple[list[str], Tree, Array]:
    """Apply `--tag-scheme`. Returns the output labels, the scheme, and each site's gold state."""
    names = gold.names
    own = name_of(names)
    if wanted in ("bio", "bioes"):
        if own == "none" or (own, wanted) == ("bioes", "bio"):
            shown = ", ".join(map(quoted, names[:6]))
            cause = f"the labels ({shown}) cannot be trained with --tag-scheme {wanted}"
            raise bad_file(data.path, cause, "Give tags like B-NP, I-NP and O, or use auto")
        return _recoded(gold, data.offsets, own, wanted)
    name = own if wanted == "auto" else "none"
    if wanted == "auto" and note_unconstrained(data, gold):
        name = "none"
    return names, make(name, names, list(range(len(names)))), gold.ids


def note_unconstrained(data: Any, gold: Column) -> bool:
    """If labels that look like chunk tags obey no scheme, say where, and return True."""
    name, lost = name_of(gold.names), "illegal sequences of tags are not ruled out"
    if name == "none":
        text = first_non_tag(data, gold, lost)
    else:
        legal = _legal(gold.names, name)
        text = _first_illegal(data, gold, legal, lost, f"Correct it, or add --tag-scheme {name}")
    if text:
        note(text)
    return bool(text)


def name_of(labels: list[str]) -> str:
    """The scheme that the labels look like."""
    if not are_chunk_tags(labels):
        return "none"
    return "bioes" if any(label[:1] in "ESLU" for label in labels) else "bio"


def fitting(name: str, labels: list[str], possible: Array, offsets: Array) -> Tree:
    """The scheme `name` if every sequence can obey it, and otherwise the scheme "none".

    `possible`, bool [sites, labels], marks the labels that each site may take.
    """
    legal, lengths = _legal(labels, name), np.diff(offsets)
    reached = possible.copy()
    reached[offsets[:-1]] &= legal[-1, :-1]
    steps = legal[:-1, :-1].astype(np.float32)
    for place in range(1, lengths.max() if name != "none" else 0):
        sites = offsets[:-1][lengths > place] + place
        reached[sites] &= reached[sites - 1] @ steps > 0
    fits = (reached[offsets[1:] - 1] & legal[:-1, -1]).any(axis=1).all()
    return make(name if fits else "none", labels, list(range(len(labels))))


def describe(scheme: Tree) -> str:
    return "" if scheme["name"] == "none" else f", as legal {scheme['name'].upper()} tags"


def make(name: str, states: list[str], written_as: list[int]) -> Tree:
    legal = _legal(states, name).astype(np.uint8)
    return {"name": name, "states": states, "written_as": written_as, "legal": legal}


def _legal(states: list[str], name: str) -> Array:
    tags = [*states, "O"]
    if name == "none":
        return np.ones((len(tags), len(tags)), bool)
    is_open = np.array([tag[0] in "BIM" for tag in tags])[:, None]
    continues = np.array([tag[0] in "IMEL" for tag in tags])
    kinds = np.array([tag[2:] for tag in tags])
    legal = np.where(continues, is_open & (kinds[:, None] == kinds), ~is_open | (name == "bio"))
    return legal


def _first_illegal(data: Any, gold: Column, legal: Array, lost: str, remedy: str) -> str | None:
    edge = len(legal) - 1
    bounded = np.insert(gold.ids, data.offsets, edge)
    wrong = np.flatnonzero(~legal[bounded[:-1], bounded[1:]])
    if not len(wrong):
        return None
    before, tag = bounded[wrong[0] : wrong[0] + 2].tolist()
    if tag == edge:
        cause = f"{quoted(gold.names[before])} ends a sentence"
    else:
        place = "opens a sentence" if before == edge else f"follows {quoted(gold.names[before])}"
        cause = f"{quoted(gold.names[tag])} {place}"
    site = np.count_nonzero(bounded[: wrong[0] + 2] != edge) - 1
    cause += f" (illegal tags in all: {len(wrong):,}), so {lost}"
    return str(data.refusal(site, cause, f"{remedy} to train on repaired tags"))


def _recoded(gold: Column, offsets: Array, own: str, wanted: str) -> tuple[list[str], Tree, Array]:
    """Retag the gold chunks in the scheme `wanted`.

    Chunks are read as the scorer reads them, so tags that break the scheme are repaired.
    """
    types: dict[str, int] = {}
    ends, kinds = find_chunks(gold, offsets, types)
    positions = (ends > 0).astype(np.int64)
    positions[ends[ends > 0] - 1] += 2 * (wanted == "bioes")
    positions[gold.ids_in(["O"]) == 0] = _POSITIONS.index("O")
    codes, ids = np.unique(kinds * len(_POSITIONS) + positions, return_inverse=True)
    suffixes = [f"-{kind}" if kind else "" for kind in types]
    tags = [divmod(code, len(_POSITIONS)) for code in codes.tolist()]
    states = [_POSITIONS[position] + suffixes[kind] for kind, position in tags]

    used = {name[0] for name in gold.names}
    letters = {old: new for old, new in ("IM", "EL", "SU") if new in used}
    if own == "bio":
        letters |= {"E": letters.get("I", "I"), "S": "B"}
    written = Column.of([letters.get(state[0], state[0]) + state[1:] for state in states])
    return written.names, make(wanted, states, written.ids.tolist()), ids.astype(np.int32)
