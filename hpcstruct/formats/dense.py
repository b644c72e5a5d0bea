"""Sequences of feature vectors, as the arrays `X`, `lengths` and `y` of an npz or HDF5 file."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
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
from hpcstruct.formats.text.sentences.corpus import MAX_SENTENCE_WORDS, Column, counted
from hpcstruct.formats.text.sentences.extract import describe_paths

_VALUES_IN_A_BLOCK = 1 << 21


@dataclass(frozen=True, eq=False)
class DenseSequences:
    """Sequence i has the rows offsets[i]:offsets[i + 1]."""

    format: ClassVar[str] = "arrays"

    path: str
    offsets: Array  # int64 [sequences + 1]
    features: Array  # float32 [sites, features]
    columns: dict[str, Column]  # `y`, if there are labels
    has_text_labels: bool = False
    first_row: int = 0  # The row of the file at which this block starts.

    @classmethod
    def of(cls, path: str, arrays: dict[str, Array]) -> Self:
        features = require_array(path, arrays, "X", "the features, a row for each item,")
        if features.ndim < 2 or features.size == 0:
            cause = f"X has the shape {features.shape}"
            raise bad_file(path, cause, "Give it a row of features for each item")
        features = finite_reals(path, "X", features).reshape(len(features), -1)
        lengths = require_array(path, arrays, "lengths", "each sequence's number of rows")
        offsets = _offsets(path, lengths, len(features))
        if "y" not in arrays:
            return cls(path, offsets, features, {})
        labels = _vector(path, "y", arrays["y"])
        if len(labels) != len(features):
            cause = f"y has {counted(len(labels), 'label')}, but X has {len(features):,} rows"
            raise bad_file(path, cause, "Give one label for each row")
        is_text = labels.dtype.kind in "SU"
        if labels.dtype.kind == "S":
            labels = np.char.decode(labels, "utf-8", "replace")
        names = labels if is_text else whole_numbers(path, "y", labels).astype(str)
        return cls(path, offsets, features, {"y": Column.of(names.tolist())}, is_text)

    @classmethod
    def joined(cls, parts: list[Any]) -> Self:
        def kind(part: Any) -> object:
            return isinstance(part, cls) and (part.features.shape[1], list(part.columns))

        for part in parts:
            if kind(part) != kind(parts[0]):
                cause = f"it has {part.describe()}, unlike {parts[0].path}"
                raise bad_file(part.path, cause, "Name only files with the same arrays")
        offsets = np.cumsum([0, *np.concatenate([np.diff(part.offsets) for part in parts])])
        features = np.concatenate([part.features for part in parts])
        columns = {
            name: Column.of([label for part in parts for label in part.columns[name].values()])
            for name in parts[0].columns
        }
        path = describe_paths([part.path for part in parts])
        return cls(path, offsets, features, columns, any(part.has_text_labels for part in parts))

    def taken(self, is_wanted: Array) -> Self:
        """Only the sequences that this bool array marks."""
        lengths = np.diff(self.offsets)
        rows, offsets = np.repeat(is_wanted, lengths), np.cumsum([0, *lengths[is_wanted]])
        columns = {n: Column(y.ids[rows], y.names).renumbered() for n, y in self.columns.items()}
        return replace(self, offsets=offsets, features=self.features[rows], columns=columns)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def describe(self) -> str:
        sites, width = self.features.shape
        size = f"{counted(sites, 'site')} of {counted(width, 'feature')}"
        return f"{counted(len(self), 'sequence')}, {size} (arrays)"

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.offsets.astype("<i8").data)
        digest.update(self.features.astype("<f4", copy=False).data)
        for column in self.columns.values():
            digest.update("\n".join(column.values()).encode("utf-8", "surrogatepass"))
        return digest.hexdigest()

    def refusal(self, site: int, cause: str, remedy: str) -> InputError:
        return bad_file(f"{self.path}, row {self.first_row + site}", cause, remedy)

    def parse(self) -> Self:
        """These arrays need no parsing, so they serve as both `Block` and `Dataset`."""
        return self


def read_sequences(path: str, format: str | None = None, encoding: str | None = None) -> Any:
    """A whole file of arrays, or of text in any format."""
    if format == DenseSequences.format or (format is None and array_format(path)):
        return DenseSequences.of(path, read_arrays(path))
    return read_corpus(path, format, encoding)


class DenseSource:
    """A file of arrays to label. The output copies its arrays, with the predictions as `y`."""

    def __init__(self, path: str, keeps_labels: bool = False) -> None:
        self._arrays = read_arrays(path)
        if not keeps_labels:
            self._arrays.pop("y", None)
        self._data = DenseSequences.of(path, self._arrays)
        self._format = array_format(path) or "npz"

    def blocks(self) -> Iterator[DenseSequences]:
        path, offsets, features = self._data.path, self._data.offsets, self._data.features
        _, firsts = np.unique(offsets[:-1] * features.shape[1] // _VALUES_IN_A_BLOCK, True)
        for first, end in pairwise([*firsts, len(offsets) - 1]):
            rows = slice(offsets[first], offsets[end])
            labels = {name: Column(y.ids[rows], y.names) for name, y in self._data.columns.items()}
            own = offsets[first : end + 1] - rows.start
            yield DenseSequences(path, own, features[rows], labels, first_row=rows.start)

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
    return np.concatenate([[0], np.cumsum(lengths)])
