"""Sentences of words with named columns, kept with the text that they were read from."""

import copy
import dataclasses
import functools
import hashlib
import re
import unicodedata
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Self

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.scanning.fields import Table, gather, whole_numbers
from hpcstruct.formats.text.sentences import keys

MAX_SENTENCE_WORDS = 10_000
COLUMN_NAMES = ("form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

_TITLES = {"conllu": "CoNLL-U", "columns": "columns", "jsonl": "JSON Lines"}
_WORDS_AT_ONCE = 4096
_WORD_NUMBER = re.compile(r"(?:[0-9]+[-.:_])?([0-9]{1,15})")
_TEXT_COMMENT = re.compile(rb"(?<![^\r\n])# ?text ?= ?([^\r\n]*)")
_RANGE_OR_EMPTY_NODE_ROW = re.compile(rb"(?<![^\r\n]) *[0-9]+[-.][0-9]+ [^\r\n]*")


@dataclass(frozen=True, eq=False)
class Column:
    """Word i has the value `names[ids[i]]`. Readers give names in order of first appearance."""

    ids: Array
    names: list[str]

    @classmethod
    def of(cls, values: Sequence[str]) -> Self:
        numbers = {name: number for number, name in enumerate(dict.fromkeys(values))}
        ids = np.fromiter(map(numbers.__getitem__, values), np.int32, len(values))
        return cls(ids, list(numbers))

    @classmethod
    def of_numbers(cls, values: Array) -> Self:
        """A column of small numbers that are not negative, such as heads."""
        return cls(values, [str(number) for number in range(values.max(initial=0) + 1)])

    def values(self) -> list[str]:
        return np.array(self.names, object)[self.ids].tolist()

    def mapped(self, function: Callable[[str], str]) -> "Column":
        """The function of each value. It is called once for each name, and equal results merge."""
        results = Column.of(list(map(function, self.names)))
        return Column(results.ids[self.ids], results.names)

    def renumbered(self) -> "Column":
        """The same values with only the names in use, in order of first appearance."""
        firsts = np.full(len(self.names), len(self.ids))
        np.minimum.at(firsts, self.ids, np.arange(len(self.ids)))
        used = np.argsort(firsts)[: np.count_nonzero(firsts < len(self.ids))]
        numbers = np.empty(len(self.names), np.int32)
        numbers[used] = np.arange(len(used))
        return Column(numbers[self.ids], [self.names[each] for each in used.tolist()])

    def ids_in(self, names: Sequence[str]) -> Array:
        """Int32 [words]: each value's place in `names`, or -1 if it is not there."""
        numbers = {name: number for number, name in enumerate(names)}
        return np.array([numbers.get(name, -1) for name in self.names], np.int32)[self.ids]


class Corpus:
    """Sentence i has the words `offsets[i]:offsets[i + 1]`.

    Each of the `columns` is built when first used. Values are in Unicode's composed form (NFC),
    so that a word is the same word however its accents were saved. In a treebank, `misc:name` and
    the like are columns too: each is one key of FEATS or MISC.
    """

    given_texts: list[str] | None = None
    _heads: Array | None = None
    _changes: Mapping[str, Column] = MappingProxyType({})

    def __init__(self, path: str, format: str, table: Table, places: dict[str, int]) -> None:
        self.path = path
        self.format = format
        self.offsets = np.append(np.flatnonzero(table.opens_sentence), len(table.lines))
        self.columns: Mapping[str, Column] = TableColumns(
            places, functools.partial(column_of, table, places)
        )
        self.aliases: dict[str, str] = {}
        """Other names of the columns, such as their numbers in a file that also names them."""
        self._table = table
        self._places = places
        self._refuse_long_sentences("Put a blank line after each sentence")

    def _refuse_long_sentences(self, remedy: str) -> None:
        too_long = np.flatnonzero(np.diff(self.offsets) > MAX_SENTENCE_WORDS)
        if len(too_long):
            raise self.refusal(
                self.offsets[too_long[0]],
                f"this sentence is longer than the limit of {MAX_SENTENCE_WORDS:,} words",
                remedy,
            )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def word_column(self) -> str:
        return "form" if self.format == "conllu" else "0"

    @property
    def usual_label(self) -> str:
        """The column that is learnt and scored unless another is chosen."""
        return "upos" if "upos" in self.columns else list(self.columns)[-1]

    def column_named(self, name: str, advice: str) -> str:
        """The column that a user means by `name`, which may be an alias or in another case.

        A refusal lists the columns after `advice`.
        """
        name = name.strip()
        known = {each.lower(): each for each in self.columns} | self.aliases
        found = known.get(name.lower(), name) if name not in list(self.columns) else name
        whole, _, key = name.partition(":")
        if found not in list(self.columns) and f"{whole.lower()}:{key}" in self.columns:
            spellings = keys.keys_in(self.columns[whole.lower()].names)
            key = next((each for each in spellings if each.lower() == key.lower()), key)
            found = f"{whole.lower()}:{key}"
        if found not in self.columns:
            names = [*self.columns, *(alias for alias in self.aliases if not alias.isdigit())]
            remedy = f"{advice} {', '.join(names)}"
            raise bad_file(self.path, f"there is no column {quoted(name)}", remedy)
        return found

    def describe(self) -> str:
        return describe_size(self.format, len(self), self.offsets[-1])

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.offsets.astype("<i8").tobytes())
        # Checkpoints hold digests with the ID for treebanks that do not have ten columns.
        columns = slice(min(self._places.values()) * (len(self._places) == len(COLUMN_NAMES)), None)
        for word in range(0, self.offsets[-1], _WORDS_AT_ONCE):
            text = self._table.joined(slice(word, word + _WORDS_AT_ONCE), columns)
            digest.update(unicodedata.normalize("NFC", text).encode())
        return digest.hexdigest()

    @property
    def lines(self) -> Array:
        """Each word's line in the file."""
        return self._table.lines

    def texts(self) -> list[str]:
        """Each sentence's line of plain text or its `# text`, or nothing where it has neither."""
        if self.given_texts is not None or self.format != "conllu":
            return self.given_texts or [""] * len(self)
        starts = self._table.starts[self.offsets[:-1], 0].tolist()
        befores = [0, *self._table.ends[self.offsets[1:-1] - 1, -1].tolist()]
        found = map(functools.partial(_TEXT_COMMENT.search, self._table.data), befores, starts)
        return [match[1].decode().rstrip() if match else "" for match in found]

    def line_of(self, word: int) -> int:
        return int(self.lines[word])

    def refusal(self, word: int, cause: str, remedy: str) -> InputError:
        """A `bad_file` error at the line of a word."""
        return bad_file(self.path, cause, remedy, self.line_of(word))

    def heads(self) -> Array:
        """Int32 [words], 1-based in the sentence; 0 is the root, which may head several."""
        if self._heads is None:
            self._heads = self._read_heads()
            self._refuse_cycles(self._heads)
        return self._heads.copy()

    def _read_heads(self) -> Array:
        if "head" not in self._places:
            kind = "a column file, which" if self.format == "columns" else "CoNLL-U Plus that"
            cause = f"this is {kind} has no HEAD column"
            raise bad_file(self.path, cause, "Give a CoNLL-U or CoNLL-X treebank")
        table, place = self._table, self._places["head"]
        heads = whole_numbers(table.bytes, table.starts[:, place], table.ends[:, place])
        lengths = np.repeat(np.diff(self.offsets), np.diff(self.offsets))
        wrong = np.flatnonzero((heads < 0) | (heads > lengths))
        if not len(wrong):
            return heads
        word = wrong[0]
        value = table.joined(slice(word, word + 1), slice(place, place + 1))[:-1]
        if value == "_":
            remedy = "Training a parser and scoring trees need a head for every word"
            raise self.refusal(word, "HEAD is missing", remedy)
        if heads[word] < 0:
            cause = f"HEAD is {quoted(value)}, not a word's number"
        else:
            cause = f"head {value} in a sentence of {counted(lengths[word], 'word')}"
        raise self.refusal(word, cause, "Give the ID of a word in the sentence, or 0 for the root")

    def _refuse_cycles(self, heads: Array) -> None:
        """Find cycles by pointer jumping: only words in or under a cycle never reach the root."""
        lengths, root = np.diff(self.offsets), len(heads)
        firsts = np.repeat(self.offsets[:-1], lengths)
        above = np.append(np.where(heads > 0, firsts + heads - 1, root), root)
        for _ in range(int(lengths.max(initial=0)).bit_length()):
            above = above[above]
        word = above.min()
        if word == root:
            return
        cycle = [word - firsts[word] + 1, heads[word]]
        while cycle[-1] != cycle[0]:
            cycle.append(heads[firsts[word] + cycle[-1] - 1])
        shown = " -> ".join(map(str, cycle if len(cycle) <= 8 else [*cycle[:6], "...", cycle[0]]))
        sentence = np.searchsorted(self.offsets, word, side="right")
        cause = f"sentence {sentence:,} has a cycle of heads (words {shown})"
        raise self.refusal(word, cause, "Correct a HEAD, so that every word leads to the root")

    def with_columns(self, changes: Mapping[str, Column]) -> Self:
        """A copy with these columns replaced, also in what it renders."""
        changed = copy.copy(self)
        changed._changes = {**self._changes, **changes}
        changed.columns = ChainMap(changed._changes, self.columns)  # type: ignore[arg-type]
        return changed

    def render(self, changes: Mapping[str, Column]) -> str:
        """The text as it was read, with the columns in `changes` replaced.

        In a column file, a change to the column one past the last appends it. If a new value could
        hold a space and spaces separate the columns, tabs take their place.
        """
        table, changes = (
            self._table,
            dict(map(self._whole_column, {**self._changes, **changes}.items())),
        )
        names = (name for column in changes.values() for name in column.names)
        if table.separator == " " and any(" " in name for name in names):
            table = self._with_tabs()
        width = table.starts.shape[1]
        places = {str(width): width} if self.format == "columns" else {}
        places |= self._places
        for name in changes.keys() - places.keys():
            cause = f"there is no column {name.upper()} to write the predictions in"
            raise bad_file(self.path, cause, "Add it, filled with _, and name it in global.columns")
        pool, size = [table.data], len(table.data)
        # The output is a series of spans of `pool`, which holds the text and then the new values.
        # Each change has four edges: where the kept text stops, where the new value starts and
        # ends, and where the kept text resumes.
        edges = np.empty((len(table.lines), len(changes), 4), np.int64)
        for slot, name in enumerate(sorted(changes, key=places.__getitem__)):
            column, place = changes[name], places[name]
            prefix = table.separator if place == width else ""
            values = [(prefix + value).encode() for value in column.names]
            bounds = np.cumsum([size, *map(len, values)])
            edges[:, slot, 0] = table.starts[:, place] if place < width else table.ends[:, -1]
            edges[:, slot, 1] = bounds[:-1][column.ids]
            edges[:, slot, 2] = bounds[1:][column.ids]
            edges[:, slot, 3] = table.ends[:, min(place, width - 1)]
            pool += values
            size = bounds[-1]
        spans = np.concatenate(([0], edges.ravel(), [len(table.data)]))
        codes = np.frombuffer(b"".join(pool), np.uint8)
        return gather(codes, spans[::2], spans[1::2]).tobytes().decode()

    def _whole_column(self, change: tuple[str, Column]) -> tuple[str, Column]:
        """Turn a change to one key of FEATS or MISC into a change to that column."""
        name, new = change
        if name in self._places or name not in self.columns:
            return change
        whole, _, key = name.partition(":")
        old, count = self.columns[whole], len(new.names)
        pairs, ids = np.unique(old.ids.astype(np.int64) * count + new.ids, return_inverse=True)
        names = [
            keys.with_key(old.names[pair // count], key, new.names[pair % count], whole == "feats")
            for pair in pairs.tolist()
        ]
        return whole, Column(ids, names)

    def _with_tabs(self) -> Table:
        """Turn the first blank after each field into a tab, so that no field's offset changes."""
        data = self._table.data
        if self.format == "conllu":
            data = _RANGE_OR_EMPTY_NODE_ROW.sub(lambda row: row[0].replace(b" ", b"\t"), data)
        codes = np.frombuffer(data, np.uint8).copy()
        codes[self._table.ends[:, :-1]] = ord("\t")
        return dataclasses.replace(self._table, data=codes.tobytes(), separator="\t")


class LazyColumns(Mapping[str, Column]):
    """Each column is made when it is first used."""

    def __init__(self, names: Collection[str], make: Callable[[str], Column]) -> None:
        self._names = names
        self._make = make
        self._made: dict[str, Column] = {}

    def __getitem__(self, name: str) -> Column:
        if name not in self._made:
            self._made[name] = self._make(name)
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class TableColumns(LazyColumns):
    def __contains__(self, name: object) -> bool:
        whole, _, key = str(name).partition(":")
        is_key = bool(key) and whole in keys.KEYED_COLUMNS and whole in self._names
        return is_key or name in self._names


def column_of(table: Table, places: dict[str, int], name: str) -> Column:
    from hpcstruct.formats.text.scanning.distinct import number_spans  # This import loads Numba.

    if name not in places and name in COLUMN_NAMES and "form" in places:
        return Column(np.zeros(len(table.lines), np.int32), ["_"])  # CoNLL-U Plus may lack it.
    whole, _, key = (name, "", "") if name in places else name.partition(":")
    place = places[whole]
    ids, firsts = number_spans(table.bytes, table.starts[:, place], table.ends[:, place])
    text = table.joined(firsts, slice(place, place + 1))
    composed = unicodedata.normalize("NFC", text)
    names = composed.split("\n")[:-1]
    if composed == text and not key:
        return Column(ids, names)
    merged = Column.of([keys.value_of(value, key) for value in names] if key else names)
    return Column(merged.ids[ids], merged.names)


def composed(column: Column) -> Column:
    """The column in Unicode's composed form (NFC)."""
    if unicodedata.is_normalized("NFC", "\n".join(column.names)):
        return column
    return column.mapped(lambda name: unicodedata.normalize("NFC", name))


def counts_words(data: Corpus, name: str) -> bool:
    """Whether a column goes up by one from word to word, as 1, 2, 3 or as 7-1, 7-2, 7-3 do."""
    offsets = data.offsets[: np.searchsorted(data.offsets, _WORDS_AT_ONCE) + 1]
    numbers = word_numbers(data.columns[name], offsets[-1])
    steps = np.delete(np.diff(numbers), offsets[1:-1] - 1)
    return bool(len(steps) and (numbers >= 0).mean() > 0.9 and (steps == 1).mean() > 0.8)


def word_numbers(column: Column, count: int) -> Array:
    """The number in each of the first `count` values, or -2 for a value that is no such number."""
    found = (_WORD_NUMBER.fullmatch(column.names[each]) for each in column.ids[:count].tolist())
    return np.array([int(match[1]) if match else -2 for match in found])


def first_text_column(data: Corpus) -> str:
    """The words: FORM, or the first column that does not count them."""
    if data.format != "columns":
        return data.word_column
    return next((name for name in data.columns if not counts_words(data, name)), "0")


def words_of(data: object) -> list[str]:
    """Other datasets than a `Corpus` have no words."""
    return data.columns[first_text_column(data)].values() if isinstance(data, Corpus) else []


def describe_size(format: str, sentences: int, words: int) -> str:
    if format == "crfsuite":
        return f"{counted(sentences, 'sequence')}, {counted(words, 'item')} (CRFsuite data)"
    return f"{counted(sentences, 'sentence')}, {counted(words, 'word')} ({_TITLES[format]})"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def quoted(value: str) -> str:
    """A user's text, short and free of control characters, for a message."""
    return repr(value if len(value) <= 40 else value[:37] + "...")
