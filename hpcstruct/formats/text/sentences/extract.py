"""The columns of a corpus that a model reads, without the text that they came from.

An extract takes a few bytes a word. Extracts can be joined, divided and stored.
"""

import dataclasses
import functools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.shuffle import mix
from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.sentences.attributes import AttributeSequences
from hpcstruct.formats.text.sentences.corpus import Column, Corpus, describe_size

DIGEST_PREFIX = "columns-"
"""Tells an extract's fingerprint from that of a whole file."""

_BASE, _MODULUS = 0xD1342543DE82EF95, 2**64
_ATTRIBUTES = "\tattributes"  # No column has a tab in its name.


@dataclass(eq=False)
class Extract:
    """Stands in for a `Corpus`, or for `AttributeSequences`, in training.

    The arrays have a row for each sentence, each word, or each entry of a word's attributes.
    """

    facts: Tree
    """The `format`, and what else a model asks of a corpus that is the same in all its parts."""
    paths: list[str]
    by_sentence: dict[str, Array]  # lengths, files (places in `paths`), importance
    by_word: dict[str, Array]  # lines, heads, entry counts
    columns: dict[str, Column]
    attributes: Column | None = None
    values: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    """Each entry's value, or empty if all are 1."""

    @classmethod
    def of(cls, data: Any, names: Sequence[str], has_trees: bool = False) -> Self:
        """The named columns of `data`. With `has_trees`, its heads are checked and kept."""
        by_sentence = {"lengths": np.diff(data.offsets), "files": np.zeros(len(data), np.int32)}
        lines = data.lines if hasattr(data, "lines") else np.arange(data.offsets[-1]) + 1
        by_word, facts = {"lines": lines}, {"format": data.format}
        columns = {name: data.columns[name] for name in names}
        if isinstance(data, AttributeSequences):
            by_sentence["importance"], by_word["counts"] = data.importance, np.diff(data.starts)
            values = data.values[: len(data.values) * data.has_values]
            return cls(facts, [data.path], by_sentence, by_word, columns, data.attributes, values)
        facts |= {key: getattr(data, key) for key in ("word_column", "usual_label", "aliases")}
        if has_trees:
            by_word["heads"] = data.heads()
        return cls(facts, [data.path], by_sentence, by_word, columns)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        first = parts[0]
        if len(parts) == 1:
            return first
        for part in parts:
            if ("heads" in part.by_word) != ("heads" in first.by_word):
                cause = f"only one of this file and {first.path} has trees"
                raise bad_file(part.path, cause, "Give files with the same columns filled in")
        paths = Column.of([path for part in parts for path in part.paths])
        starts = np.cumsum([0, *(len(part.paths) for part in parts)])
        by_sentence = _joined_arrays([part.by_sentence for part in parts])
        by_sentence["files"] = paths.ids[
            by_sentence["files"] + np.repeat(starts[:-1], list(map(len, parts)))
        ]
        by_word = _joined_arrays([part.by_word for part in parts])
        columns = {name: _joined_column([p.columns[name] for p in parts]) for name in first.columns}
        whole = cls(first.facts, paths.names, by_sentence, by_word, columns)
        if first.attributes is not None:
            whole.attributes = _joined_column([part.attributes for part in parts])
        if any(part.has_values for part in parts):
            whole.values = np.concatenate([part.with_values().values for part in parts])
        return whole

    def taken(self, is_wanted: Array) -> Self:
        """Only the sentences that this bool array marks."""
        words = np.repeat(is_wanted, self.by_sentence["lengths"])
        part = dataclasses.replace(
            self,
            by_sentence={name: array[is_wanted] for name, array in self.by_sentence.items()},
            by_word={name: array[words] for name, array in self.by_word.items()},
            columns={name: _taken_column(each, words) for name, each in self.columns.items()},
        )
        if self.attributes is not None:
            entries = np.repeat(words, self.by_word["counts"])
            part.attributes = _taken_column(self.attributes, entries)
            part.values = self.values[entries[: len(self.values)]]
        return part

    def with_columns(self, changes: dict[str, Column]) -> Self:
        return dataclasses.replace(self, columns=self.columns | changes)

    def with_values(self) -> Self:
        """With every value listed, as all parts of a corpus need if any of them does."""
        if self.attributes is None or self.has_values:
            return self
        return dataclasses.replace(self, values=np.ones(len(self.attributes.ids), np.float32))

    def stored(self) -> Tree:
        columns = self.columns | ({_ATTRIBUTES: self.attributes} if self.attributes else {})
        return {
            "facts": self.facts,
            "paths": self.paths,
            "names": list(columns),
            "by_sentence": self.by_sentence,
            "by_word": {name: _narrowed(array) for name, array in self.by_word.items()},
            "ids": {str(n): _narrowed(each.ids) for n, each in enumerate(columns.values())},
            "texts": [each.names for each in columns.values()],
            "values": self.values,
        }

    @classmethod
    def from_stored(cls, tree: Tree) -> Self:
        columns = {
            name: Column(tree["ids"][str(n)].astype(np.int32), tree["texts"][n])
            for n, name in enumerate(tree["names"])
        }
        attributes, by_word = columns.pop(_ATTRIBUTES, None), tree["by_word"]
        return cls(
            tree["facts"],
            tree["paths"],
            tree["by_sentence"],
            by_word | {"lines": by_word["lines"].astype(np.int64)},
            columns,
            attributes,
            tree["values"],
        )

    column_named = Corpus.column_named

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["facts"][name]
        except KeyError:
            raise AttributeError(name) from None

    def __len__(self) -> int:
        return len(self.by_sentence["lengths"])

    @property
    def path(self) -> str:
        return describe_paths(self.paths)

    @functools.cached_property
    def offsets(self) -> Array:
        return np.concatenate([[0], np.cumsum(self.by_sentence["lengths"])])

    @functools.cached_property
    def starts(self) -> Array:
        return np.concatenate([[0], np.cumsum(self.by_word["counts"], dtype=np.int64)])

    @property
    def importance(self) -> Array:
        return self.by_sentence["importance"]

    @property
    def has_values(self) -> bool:
        return len(self.values) > 0

    def heads(self) -> Array:
        return self.by_word["heads"].astype(np.int32)

    def describe(self) -> str:
        return describe_size(self.format, len(self), self.offsets[-1])

    def refusal(self, word: int, cause: str, remedy: str) -> InputError:
        sentence = np.searchsorted(self.offsets, word, side="right") - 1
        path = self.paths[self.by_sentence["files"][sentence]]
        return bad_file(path, cause, remedy, int(self.by_word["lines"][word]))

    def fingerprint(self) -> str:
        return joined_fingerprint([(len(self), self.digest())])

    def digest(self) -> int:
        """A polynomial in the sentences' hashes, so that the digests of parts can be joined."""
        words = np.zeros(self.offsets[-1], np.uint64)
        for column in self.columns.values():
            words = mix(words + _hashes(column))
        if self.attributes is not None:
            values = self.with_values().values.view(np.uint32).astype(np.uint64)
            words += _span_hashes(_hashes(self.attributes) + (values << 32), self.starts)
        sentences = _span_hashes(words, self.offsets)
        if self.attributes is not None:
            sentences += mix(self.importance.view(np.uint64))
        return int((sentences * np.cumprod(np.full(len(self), _BASE, np.uint64))).sum())


def joined_fingerprint(parts: Sequence[Sequence[int]]) -> str:
    """From each part's number of sentences and its `digest`, wherever the parts were cut."""
    total = 0
    for sentences, digest in reversed(parts):
        total = (total * pow(_BASE, sentences, _MODULUS) + digest) % _MODULUS
    return f"{DIGEST_PREFIX}{total:016x}"


def describe_paths(paths: Sequence[str]) -> str:
    more = len(paths) - 1
    return paths[0] + f" and {more:,} more file{'s' * (more > 1)}" * (more > 0)


def _hashes(column: Column) -> Array:
    texts = (name.encode("utf-8", "surrogatepass") for name in column.names)
    return np.fromiter(map(zlib.crc32, texts), np.uint64, len(column.names))[column.ids]


def _span_hashes(hashes: Array, bounds: Array) -> Array:
    """A hash of each span's hashes and their order."""
    places = np.arange(len(hashes)) - np.repeat(bounds[:-1], np.diff(bounds))
    totals = np.cumsum(mix(hashes + (places.astype(np.uint64) + 1) * np.uint64(_BASE)))
    return mix(np.diff(np.concatenate([np.zeros(1, np.uint64), totals])[bounds]))


def _joined_arrays(parts: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _joined_column(parts: list[Any]) -> Column:
    names = Column.of([name for part in parts for name in part.names])
    numbers = np.split(names.ids, np.cumsum([len(part.names) for part in parts]))
    ids = [own[part.ids] for own, part in zip(numbers, parts, strict=False)]
    return Column(np.concatenate(ids), names.names)


def _taken_column(column: Column, is_wanted: Array) -> Column:
    return Column(column.ids[is_wanted], column.names).renumbered()


def _narrowed(numbers: Array) -> Array:
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))
