"""Sequences of feature vectors, as the arrays `X`, `lengths` and `y` of an npz or HDF5 file."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.arrays import (
    array_format,
    finite_reals,
    read_arrays,
    require_array,
    whole_numbers,
    write_arrays,
)
from hpcstruct.formats.output import refuse_terminal
from hpcstruct.formats.text.reading import read_corpus
from hpcstruct.formats.text.sentences.column import Column, offsets_of
from hpcstruct.formats.text.sentences.corpus import (
    FEATURES,
    MAX_SENTENCE_WORDS,
    Corpus,
    Schema,
    counted,
)
from hpcstruct.formats.text.sentences.origin import Origin

_VALUES_IN_A_BLOCK = 1 << 21


def dense_corpus(path: str, arrays: dict[str, Array]) -> Corpus:
    """Its `numbers` hold the FEATURES, and its one column is `y`, if there are labels."""
    features = require_array(path, arrays, "X", "the features, a row for each item,")
    if features.ndim < 2 or features.size == 0:
        cause = f"X has the shape {features.shape}"
        raise bad_file(path, cause, "Give it a row of features for each item")
    features = finite_reals(path, "X", features).reshape(len(features), -1)
    lengths = require_array(path, arrays, "lengths", "each sequence's number of rows")
    offsets = _offsets(path, lengths, len(features))
    columns, is_text = {}, False
    if "y" in arrays:
        labels = _vector(path, "y", arrays["y"])
        if len(labels) != len(features):
            cause = f"y has {counted(len(labels), 'label')}, but X has {len(features):,} rows"
            raise bad_file(path, cause, "Give one label for each row")
        is_text = labels.dtype.kind in "SU"
        if labels.dtype.kind == "S":
            labels = np.char.decode(labels, "utf-8", "replace")
        names = labels if is_text else whole_numbers(path, "y", labels).astype(str)
        columns["y"] = Column.of(names.tolist())
    schema = Schema("arrays", usual_label="y", has_text_labels=is_text)
    origin = Origin.of(path, offsets, np.arange(len(features)), "row")
    return Corpus(offsets, columns, schema, origin, {FEATURES: features})


def read_sequences(path: str, format: str | None = None, encoding: str | None = None) -> Corpus:
    """A whole file of arrays, or of text in any format."""
    if format == "arrays" or (format is None and array_format(path)):
        return dense_corpus(path, read_arrays(path))
    return read_corpus(path, format, encoding)


@dataclass(frozen=True)
class _DenseBlock:
    data: Corpus

    def parse(self) -> Corpus:
        return self.data


class DenseSource:
    """A file of arrays to label. The output copies its arrays, with the predictions as `y`."""

    def __init__(self, path: str, keeps_labels: bool = False) -> None:
        self._arrays = read_arrays(path)
        if not keeps_labels:
            self._arrays.pop("y", None)
        self._data = dense_corpus(path, self._arrays)
        self._format = array_format(path) or "npz"

    def blocks(self) -> Iterator[_DenseBlock]:
        data = self._data
        numbers = data.offsets[:-1] * data.numbers[FEATURES].shape[1] // _VALUES_IN_A_BLOCK
        return (_DenseBlock(data.taken(numbers == number)) for number in np.unique(numbers))

    @contextlib.contextmanager
    def writer(self, output: str | None) -> Iterator[Callable[[Array], None]]:
        refuse_terminal(output, ".npz")
        parts: list[Array] = []
        yield parts.append
        write_arrays(output, {**self._arrays, "y": np.concatenate(parts)}, self._format)


def _vector(path: str, name: str, array: Array) -> Array:
    """Accept a matrix of one row or one column too, since MATLAB saves vectors that way."""
    if array.size != max(array.shape, default=1):
        raise bad_file(path, f"{name} has the shape {array.shape}", "Save it as a plain vector")
    return array.reshape(-1)


def _offsets(path: str, lengths: Array, rows: int) -> Array:
    lengths = whole_numbers(path, "lengths", _vector(path, "lengths", lengths))
    for place in np.flatnonzero((lengths < 1) | (lengths > MAX_SENTENCE_WORDS))[:1]:
        remedy = f"Give each sequence from 1 to {MAX_SENTENCE_WORDS:,} rows"
        raise bad_file(path, f"lengths[{place}] is {lengths[place]}", remedy)
    if lengths.sum() != rows:
        cause = f"the lengths add up to {lengths.sum():,}, but X has {counted(rows, 'row')}"
        raise bad_file(path, cause, "Give the number of rows of each sequence, in order")
    return offsets_of(lengths)
