"""A treebank as the stages learn from it, and the tables that they are given."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.composing import nfc
from hpcstruct.formats.text.scanning.decoding import split_lines
from hpcstruct.formats.text.sentences.column import offsets_of
from hpcstruct.formats.text.sentences.corpus import VECTORS, Column, Corpus, Schema
from hpcstruct.formats.text.sentences.origin import Origin

TAG_COLUMNS = ("upos", "xpos", "feats")
BLANK = "_"
NO_GAP, SPACE, PARAGRAPH, UNKNOWN = "", " ", "\n", "?"
"""What may come before a token. It is UNKNOWN in a file without `# text` and SpaceAfter."""

_RANGE = re.compile(r"\s*([0-9]+)-([0-9]+)\s")
_TEXT = re.compile(r"#\s*text\s*=(.*)", re.DOTALL)
_NEW_PARAGRAPH = re.compile(r"#\s*new(par|doc)\b")
_NO_SPACE = "SpaceAfter=No"


def treebank_of(corpus: Corpus, text: str, entities: str | None = None) -> Corpus:
    """The corpus, read from `text`, with two more columns that describe its surface.

    A token's first word has the token's text in `token`, and what precedes it in `gap`. The other
    words of a multiword token have an empty `token`. `entities` names a key of MISC to keep.
    """
    require_treebank(corpus)
    names = ["form", "lemma", *TAG_COLUMNS, "head", "deprel"]
    treebank = corpus.select(names)
    if entities is not None:
        column = corpus.columns[corpus.column_named(entities, "Choose --entities from")]
        outside = (
            BLANK if "O" in column.names else "O"
        )  # Without any O, the key marks only entities.
        column = column.mapped(lambda name: outside if name == BLANK else name)
        treebank = treebank.with_columns({"entities": column})
    tokens, gaps = _surface(corpus, split_lines(nfc(text)))
    return treebank.with_columns({"token": Column.of(tokens), "gap": Column.of(gaps)})


def require_treebank(corpus: Corpus) -> None:
    if corpus.format != "conllu":
        cause = f"a pipeline needs CoNLL-U, and this was read as {corpus.describe()}"
        raise bad_file(
            corpus.path,
            cause,
            "Give ten tab-separated columns; to label running text, add --format raw",
        )


def is_filled(column: Column) -> bool:
    return column.names != [BLANK]


def table(
    path: str, lengths: Array, columns: Mapping[str, Column], templates: Sequence[str] = ()
) -> Corpus:
    """Sequences for a stage to label, or to learn the column `label` from.

    `templates` stand in for a tagger's built-in features, and read the other columns in order.
    """
    offsets = offsets_of(lengths)
    origin = Origin.of(path, offsets, np.arange(offsets[-1]) + 1)
    return Corpus(offsets, dict(columns), Schema("conllu", "form", templates=templates), origin)


def table_like(
    words: Corpus, columns: Mapping[str, Column], templates: Sequence[str] = ()
) -> Corpus:
    """A `table` of the same sentences, with any vectors that they have."""
    schema = Schema("conllu", "form", templates=templates, vector_store=words.schema.vector_store)
    numbers = {VECTORS: words.numbers[VECTORS]} if VECTORS in words.numbers else {}
    return Corpus(words.offsets, dict(columns), schema, words.origin, numbers)


def field_of(tags: Column, place: int) -> Column:
    """One field of labels whose fields are joined by tabs."""
    return tags.mapped(lambda name: name.split("\t")[place])


def joined(columns: Sequence[Column]) -> Column:
    """The reverse of `field_of`."""
    whole = columns[0]
    for part in columns[1:]:
        count = len(part.names)
        pairs, ids = np.unique(whole.ids.astype(np.int64) * count + part.ids, return_inverse=True)
        names = [f"{whole.names[n // count]}\t{part.names[n % count]}" for n in pairs.tolist()]
        whole = Column(ids, names)
    return whole.renumbered()


def _surface(corpus: Corpus, lines: list[str]) -> tuple[list[str], list[str]]:
    tokens, places = corpus.columns["form"].values(), (corpus.origin.lines - 1).tolist()
    misc = corpus.columns["misc"]
    is_tight = np.array([_NO_SPACE in name.split("|") for name in misc.names])[misc.ids].tolist()
    gaps, has_text, last = [NO_GAP] * len(tokens), False, None
    for first, end in pairwise(corpus.offsets.tolist()):
        for word in range(first, end if lines else first):
            if word > first and places[word] == places[word - 1] + 1:
                continue
            line = lines[places[word] - 1] if places[word] else ""
            if (found := _RANGE.match(line)) and int(found[1]) == word - first + 1:
                fields = line.split("\t" if "\t" in line else None)
                size = max(min(int(found[2]) - int(found[1]), end - word - 1), 0)
                tokens[word : word + size + 1] = [fields[1].strip()] + [""] * size
                is_tight[word] = _NO_SPACE in fields[-1].strip().split("|")
        comments = lines[places[first - 1] + 1 if first else 0 : places[first]]
        own = [word for word in range(first, end) if tokens[word]]
        for word in own:
            gaps[word], last = NO_GAP if last is not None and is_tight[last] else SPACE, word
        if not first or any(_NEW_PARAGRAPH.match(line.strip()) for line in comments):
            gaps[first] = PARAGRAPH
        for found in filter(None, (_TEXT.match(line.strip()) for line in comments)):
            has_text = True
            if found[1].strip() == "".join([gaps[word] + tokens[word] for word in own]).strip():
                continue
            for word, gap in zip(
                own[1:], _gaps_in(found[1], [tokens[n] for n in own]), strict=False
            ):
                gaps[word] = gap
    return tokens, gaps if has_text or any(is_tight) else [UNKNOWN] * len(gaps)


def _gaps_in(text: str, tokens: list[str]) -> list[str]:
    """What comes before each token but the first. It is empty if the text has other tokens."""
    gaps, rest = [], text.strip()
    for token in tokens:
        gaps.append(SPACE if rest[:1].isspace() else NO_GAP)
        if not (rest := rest.lstrip()).startswith(token):
            return []
        rest = rest[len(token) :]
    return gaps[1:]
