"""What a pipeline's recogniser learns from: a key of the treebank, or a corpus of its own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Tree
from hpcstruct.formats.text.layouts.documents import Passage, word_places
from hpcstruct.formats.text.sentences.column import BLANK, offsets_of
from hpcstruct.formats.text.sentences.corpus import Column, Corpus, quoted
from hpcstruct.models.pipeline.treebank import table, table_like
from hpcstruct.models.sequences.base import input_of
from hpcstruct.runs.progress import Progress
from hpcstruct.scoring.labels import CHUNK_TAG, find_chunks
from hpcstruct.training.data.inputs import Inputs
from hpcstruct.training.job.job import resolve_job

READING_KEYS = ("dev", "dev_share", "label", "format", "encoding")
"""The recogniser's keys that say how its own corpus is read."""


def read_entities(settings: Tree) -> tuple[Corpus, Corpus | None]:
    """The training and dev data of a separate corpus, as `entity_table`s."""
    own = {
        key: value for key, value in (settings["recogniser"] or {}).items() if key in READING_KEYS
    }
    keys = {"model": "chain", "train": settings["entities"], "encoding": settings["encoding"]} | own
    job = resolve_job(None, {key: value for key, value in keys.items() if value is not None})
    inputs = Inputs(job, None, {}, Progress("none"))
    inputs.read({})
    reader: Any = input_of(inputs.reading["input"])
    if not inputs.train.schema.word_column:
        raise bad_file(inputs.train.path, "it has features, not words", "Give --entities a corpus")

    def as_table(data: Corpus) -> Corpus:
        tags = data.columns[reader.label_column(data)]
        tags = tags.mapped(lambda name: "O" if name == BLANK else name)
        return entity_table(table_like(data, {"form": reader.words(data)}), tags)

    return as_table(inputs.train), inputs.dev and as_table(inputs.dev)


def entity_table(words: Corpus, tags: Column) -> Corpus:
    """The words with BIO tags, from any scheme. The tag `_` is unknown."""
    wrong = [
        name for name in tags.names if name not in ("O", BLANK) and not CHUNK_TAG.fullmatch(name)
    ]
    for word in np.flatnonzero(tags.ids_in(wrong) >= 0)[:1]:
        cause = f"{quoted(tags.names[tags.ids[word]])} is no tag of entities"
        raise words.refusal(
            word, cause, "Give tags like B-PER, I-PER and O, or --recogniser label="
        )
    types: dict[str, int] = {}
    ends, kinds = find_chunks(tags, words.offsets, types)
    if not ends.any():
        raise bad_file(words.path, "there are no entities", "Check --entities")
    is_inside = np.maximum.accumulate(ends) > np.arange(len(ends))
    names = ["O", *(f"{place}-{kind}" for kind in types for place in "IB")]
    labels = Column(np.where(is_inside, 1 + 2 * kinds + (ends > 0), 0), names).renumbered()
    found = table_like(words, {"form": words.columns["form"], "label": labels})
    found.unknown["label"] = tags.ids_in([BLANK]) == 0
    return found


def retokenised(data: Corpus, tokenise: Callable[[list[Passage]], Any]) -> Corpus:
    """The sentences in the words of a pipeline. Each has the tag of the word in which it starts."""
    words, opens = (
        data.columns["form"].mapped(lambda word: " ".join(word.split()) or BLANK).values(),
        data.offsets[:-1],
    )
    starts = offsets_of(np.array(list(map(len, words))) + 1)[:-1]
    lines = [" ".join(words[first:end]) for first, end in zip(opens, data.offsets[1:], strict=True)]
    found = tokenise([Passage(text := "\n".join(lines))])
    forms, firsts = found.forms.values(), offsets_of(found.counts).tolist()
    places = [
        place
        for token, (start, end) in enumerate(
            zip(found.tokens.starts, found.tokens.ends, strict=True)
        )
        for place, _ in word_places(
            forms[firsts[token] : firsts[token + 1]], text[start:end], start
        )
    ]
    sources = np.searchsorted(starts, places, "right") - 1
    labels, is_later = data.columns["label"], np.diff(sources, prepend=-1) == 0
    inside = [name.replace("B-", "I-", 1) if name[0] == "B" else name for name in labels.names]
    tags = Column(labels.ids[sources] + len(inside) * is_later, labels.names + inside).mapped(str)
    lengths = np.bincount(np.searchsorted(opens, sources, "right") - 1)
    return entity_table(table(data.path, lengths[lengths > 0], {"form": found.forms}), tags)
