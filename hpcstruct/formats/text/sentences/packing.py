"""A table of sentences as a tree of flat arrays, for a file or for another rank."""

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.sentences.column import Attributes, Column, offsets_of
from hpcstruct.formats.text.sentences.corpus import Corpus, Schema
from hpcstruct.formats.text.sentences.origin import Origin

_ATTRIBUTES = "\tattributes"  # No column has a tab in its name.


def packed(corpus: Corpus) -> Tree:
    """All but the `original` text. A column of strings takes a few bytes a word."""
    origin, columns, values = corpus.origin, dict(corpus.columns), np.zeros(0, np.float32)
    by_sentence = {"lengths": np.diff(corpus.offsets), "files": origin.files}
    by_word = {"lines": _narrowed(origin.lines)}
    if corpus.importance is not None:
        by_sentence["importance"] = corpus.importance
    if corpus.attributes is not None:
        by_word["counts"] = _narrowed(np.diff(corpus.attributes.starts))
        columns[_ATTRIBUTES], values = corpus.attributes.names, corpus.attributes.values
    return {
        "facts": corpus.schema._asdict(),
        "paths": origin.paths,
        "unit": origin.unit,
        "names": list(columns),
        "by_sentence": by_sentence,
        "by_word": by_word | corpus.numbers,
        "ids": {str(n): _narrowed(each.ids) for n, each in enumerate(columns.values())},
        "texts": [each.names for each in columns.values()],
        "values": values,
        "unknown": {str(list(columns).index(name)): each for name, each in corpus.unknown.items()},
    }


def unpacked(tree: Tree) -> Corpus:
    names, by_sentence, numbers = tree["names"], tree["by_sentence"], dict(tree["by_word"])
    columns = {
        name: Column(tree["ids"][str(n)].astype(np.int32), tree["texts"][n])
        for n, name in enumerate(names)
    }
    lines, attributes = numbers.pop("lines").astype(np.int64), None
    if _ATTRIBUTES in columns:
        starts = offsets_of(numbers.pop("counts"))
        attributes = Attributes(starts, columns.pop(_ATTRIBUTES), tree["values"])
    return Corpus(
        offsets_of(by_sentence["lengths"]),
        columns,
        Schema(**tree["facts"]),
        Origin(tree["paths"], by_sentence["files"], lines, tree.get("unit", "line")),
        numbers,
        attributes,
        by_sentence.get("importance"),
        {names[int(n)]: marks for n, marks in tree.get("unknown", {}).items()},
    )


def _narrowed(numbers: Array) -> Array:
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))
