"""Dividing training data into folds for cross-validation."""

import re
from typing import Any

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.shuffle import mix
from hpcstruct.core.types import Array
from hpcstruct.formats.text.scanning.decoding import read_lines
from hpcstruct.formats.text.sentences.corpus import Corpus, counted

_OPENS_DOCUMENT = re.compile(r"#\s*newdoc\b|\s*-DOCSTART-")


def folds_of(data: Any, count: int, encoding: str | None) -> tuple[Array, str]:
    """Each example's fold, and a few words on how they were made.

    Documents stay whole, since a name recurs within one. The largest goes first, each to the fold
    with the fewest words, and those of one size come in a fixed random order.
    """
    documents, unit = _documents(data, encoding), "document"
    sizes = np.diff(data.offsets) if isinstance(data, Corpus) else np.ones(len(data))
    if not documents.any():
        documents, unit = np.arange(len(data)), "example"
    sizes = np.bincount(documents, sizes)
    if len(sizes) < count:
        cause = f"it has only {counted(len(sizes), unit)} for {count} folds"
        raise bad_file(data.path, cause, "Lower --folds")
    loads, folds = np.zeros(count), np.empty(len(sizes), np.int64)
    for document in np.lexsort((mix(np.arange(len(sizes), dtype=np.uint64)), -sizes)).tolist():
        folds[document] = loads.argmin()
        loads[folds[document]] += sizes[document]
    return folds[documents], f"{count} of {counted(len(sizes), unit)}"


def _documents(data: Any, encoding: str | None) -> Array:
    """Each example's number, by `# newdoc` and -DOCSTART-. All are 0 if the data marks none."""
    if not isinstance(data, Corpus) or data.origin.unit != "line":
        return np.zeros(len(data), np.int64)
    files, lines = data.origin.files, data.origin.lines[data.offsets[:-1]]
    within = np.zeros(len(data), np.int64)
    for file, path in enumerate(data.origin.paths):
        marks = [
            number for number, line in read_lines(path, encoding) if _OPENS_DOCUMENT.match(line)
        ]
        within[files == file] = np.searchsorted(marks, lines[files == file])
    if not within.any():
        return within
    return np.unique(files.astype(np.int64) << 32 | within, return_inverse=True)[1]
