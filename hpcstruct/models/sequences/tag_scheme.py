"""Which chunk tags may follow which, and training in another scheme than the data's.

A scheme is stored as `name`, `states` (the tags that the chain scores), `written_as` (each
state's label) and `legal`, uint8 [states + 1, states + 1], whose last row and column stand for
the sequence's start and end.
"""

from collections.abc import Callable

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.notes import note
from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.sentences.corpus import Column, Corpus, quoted
from hpcstruct.models.blocks import Blocks
from hpcstruct.scoring.chunk_notes import first_non_tag
from hpcstruct.scoring.labels import are_chunk_tags, find_chunks

CHOICES = ("auto", "none", "bio", "bioes")
REFINED_IO = "bioes for io"
"""The scheme of BIOES states that are all written as I- tags."""

# A word's index here is 1 if it opens its chunk, plus 2 if it closes it, or 4 outside any chunk.
_POSITIONS = "IBESO"
_LOST = "illegal sequences of tags are not ruled out"

Gold = Callable[[Corpus], Column]
"""Gives a block's labels, numbered alike in all blocks."""


def choose(
    blocks: Blocks, gold: Gold, names: list[str], wanted: str
) -> tuple[list[str], Tree, Callable[[Corpus], Array]]:
    """Apply `--tag-scheme` to the labels `names`.

    Returns the output labels, the scheme, and a function that gives a block's gold states.
    """
    own = name_of(names)
    if wanted == REFINED_IO:
        return _recoded(blocks, gold, names, own, wanted)
    if wanted in ("bio", "bioes"):
        if own == "none" or (own, wanted) == ("bioes", "bio"):
            shown = ", ".join(map(quoted, names[:6]))
            cause = f"the labels ({shown}) cannot be trained with --tag-scheme {wanted}"
            raise bad_file(blocks.path, cause, "Give tags like B-NP, I-NP and O, or use auto")
        return _recoded(blocks, gold, names, own, wanted)
    name = own if wanted == "auto" else "none"
    if wanted == "auto" and note_unconstrained(blocks, gold, names):
        name = "none"
    return names, make(name, names, list(range(len(names)))), lambda block: gold(block).ids


def note_unconstrained(blocks: Blocks, gold: Gold, names: list[str]) -> bool:
    """If labels that look like chunk tags obey no scheme, say where, and return True."""
    name = name_of(names)
    if name == "none":

        def spoiler(block: Corpus) -> str | None:
            return first_non_tag(block, gold(block).renumbered(), _LOST)

        text = next(filter(None, blocks.map(spoiler, "checking the tags")), None)
    else:
        legal = _legal(names, name)
        counts = blocks.map(
            lambda block: len(_illegal(block, gold(block), legal)[1]), "checking the tags"
        )
        block = blocks[int(np.argmax(np.array(counts) > 0))]
        text = _first_illegal(block, gold(block), legal, sum(counts), name)
    if text and blocks.is_root:
        note(text)
    return bool(text)


def is_io(labels: list[str]) -> bool:
    """Whether the tags mark only what is inside a chunk, and not where one starts."""
    return are_chunk_tags(labels) and {label[0] for label in labels} == {"I", "O"}


def name_of(labels: list[str]) -> str:
    """The scheme that the labels look like."""
    if not are_chunk_tags(labels):
        return "none"
    return "bioes" if any(label[:1] in "ESLU" for label in labels) else "bio"


def fitting(
    name: str, labels: list[str], blocks: Blocks, possible: Callable[[Corpus], Array]
) -> Tree:
    """The scheme `name` if every sequence can obey it, and otherwise the scheme "none".

    `possible` gives bool [sites, labels], which marks the labels that a block's sites may take.
    """
    legal = _legal(labels, name)
    steps = legal[:-1, :-1].astype(np.float32)

    def fits(block: Corpus) -> bool:
        offsets, lengths, reached = block.offsets, np.diff(block.offsets), possible(block).copy()
        reached[offsets[:-1]] &= legal[-1, :-1]
        for place in range(1, lengths.max()):
            sites = offsets[:-1][lengths > place] + place
            reached[sites] &= reached[sites - 1] @ steps > 0
        return bool((reached[offsets[1:] - 1] & legal[:-1, -1]).any(axis=1).all())

    is_kept = name != "none" and all(blocks.map(fits, "checking the tags"))
    return make(name if is_kept else "none", labels, list(range(len(labels))))


def describe(scheme: Tree) -> str:
    if scheme["name"] == REFINED_IO:
        return ", as legal BIOES tags that are written as I- and O"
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
    if name == REFINED_IO:  # I- tags cannot tell two neighbours of one type from one chunk.
        legal &= continues | (kinds[:, None] != kinds) | (kinds == "")
    return legal


def _illegal(data: Corpus, gold: Column, legal: Array) -> tuple[Array, Array]:
    """The tags with a mark round each sequence, and the places that an illegal tag follows."""
    bounded = np.insert(gold.ids, data.offsets, len(legal) - 1)
    return bounded, np.flatnonzero(~legal[bounded[:-1], bounded[1:]])


def _first_illegal(data: Corpus, gold: Column, legal: Array, total: int, name: str) -> str | None:
    edge, (bounded, wrong) = len(legal) - 1, _illegal(data, gold, legal)
    if not len(wrong):
        return None
    before, tag = bounded[wrong[0] : wrong[0] + 2].tolist()
    if tag == edge:
        cause = f"{quoted(gold.names[before])} ends a sentence"
    else:
        place = "opens a sentence" if before == edge else f"follows {quoted(gold.names[before])}"
        cause = f"{quoted(gold.names[tag])} {place}"
    site = int(np.count_nonzero(bounded[: wrong[0] + 2] != edge)) - 1
    cause += f" (illegal tags in all: {total:,}), so {_LOST}"
    remedy = f"Correct it, or add --tag-scheme {name} to train on repaired tags"
    return str(data.refusal(site, cause, remedy))


def _recoded(
    blocks: Blocks, gold: Gold, names: list[str], own: str, wanted: str
) -> tuple[list[str], Tree, Callable[[Corpus], Array]]:
    """Retag the gold chunks in the scheme `wanted`.

    Chunks are read as the scorer reads them, so tags that break the scheme are repaired.
    """
    types = {kind: number for number, kind in enumerate(dict.fromkeys(tag[2:] for tag in names))}

    def codes_of(block: Corpus) -> Array:
        column = gold(block)
        ends, kinds = find_chunks(column, block.offsets, types)
        positions = (ends > 0).astype(np.int64)
        positions[ends[ends > 0] - 1] += 2 * (wanted != "bio")
        positions[column.ids_in(["O"]) == 0] = _POSITIONS.index("O")
        return kinds * len(_POSITIONS) + positions

    seen = blocks.map(lambda block: np.unique(codes_of(block)), "retagging the chunks")
    codes = np.unique(np.concatenate(seen))
    suffixes = [f"-{kind}" if kind else "" for kind in types]
    tags = [divmod(code, len(_POSITIONS)) for code in codes.tolist()]
    states = [_POSITIONS[position] + suffixes[kind] for kind, position in tags]

    used = {name[0] for name in names}
    letters = {old: new for old, new in ("IM", "EL", "SU") if new in used}
    if own == "bio":
        letters |= {"E": letters.get("I", "I"), "S": "B"}
    if wanted == REFINED_IO:
        letters = dict.fromkeys("BES", "I")
    written = Column.of([letters.get(state[0], state[0]) + state[1:] for state in states])
    scheme = make(wanted, states, written.ids.tolist())
    return written.names, scheme, lambda block: codes.searchsorted(codes_of(block)).astype(np.int32)
