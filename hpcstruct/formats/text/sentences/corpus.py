"""The table of sentences that every reader gives and every model of text takes."""

import functools
import re
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences import digests, keys
from hpcstruct.formats.text.sentences.column import BLANK, Attributes, Column, offsets_of
from hpcstruct.formats.text.sentences.origin import Origin, describe_paths

MAX_SENTENCE_WORDS = 10_000
COLUMN_NAMES = ("form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
ENTITY_COLUMN = "misc:NE"
"""Where CoNLL-U gets entities, and the labels of a model that learnt from another format."""
HEADS, FEATURES, VECTORS = "heads", "X", "vectors"
"""Names in `Corpus.numbers`: checked heads, the float32 vectors of the format `arrays`, and an
encoder's vectors, or their rows in the `Schema.vector_store`."""

_TITLES = {"conllu": "CoNLL-U", "columns": "columns", "jsonl": "JSON Lines"}
_HEADLESS = {
    "conllu": "CoNLL-U Plus that",
    "columns": "a column file, which",
    "jsonl": "JSON Lines, which",
    "crfsuite": "CRFsuite data, which",
    "arrays": "a file of arrays, which",
}
_SAMPLE_WORDS = 4096
_HEAD = re.compile(r"[0-9]{1,9}")
_WORD_NUMBER = re.compile(r"(?:[0-9]+[-.:_])?([0-9]{1,15})")


class Schema(NamedTuple):
    """What is the same in all parts of a corpus."""

    format: str
    word_column: str = ""
    """Empty if the data has features in place of words."""
    usual_label: str = "label"
    """The column that is learnt and scored unless another is chosen."""
    aliases: Mapping[str, str] = {}
    """Other names of the columns, such as their numbers in a file that also names them."""
    has_empty_cells: bool = False
    """Whether two tabs in a row are an empty cell of this column file."""
    has_text_labels: bool = False
    """Whether the labels of these arrays are text, as opposed to numbers."""
    templates: Sequence[str] = ()
    """What a tagger reads in place of its built-in features, as a pipeline's stages do."""
    vector_store: Mapping[str, Any] = {}
    """The `encoder` that has encoded this corpus, and the `folder` that holds the result."""

    @classmethod
    def of_fields(cls, format: str, names: Iterable[str]) -> Self:
        """For CoNLL-U or a column file with these columns."""
        names = list(names)
        usual = "upos" if "upos" in names else names[-1]
        return cls(format, "form" if format == "conllu" else "0", usual)


class Original:
    """What a corpus was read from. Each layout has a subclass, which knows how to write it back."""

    def fingerprint(self, corpus: "Corpus") -> str:
        """A digest of all that was read. Checkpoints up to format version 2 may hold one."""
        raise NotImplementedError

    def render(self, corpus: "Corpus", changes: Mapping[str, Column]) -> str:
        raise NotImplementedError

    def texts(self, corpus: "Corpus") -> list[str]:
        return [""] * len(corpus)


@dataclass(eq=False, repr=False)
class Corpus:
    """A row for each word. Sentence i has the words `offsets[i]:offsets[i + 1]`, and at least one.

    A reader builds each of the `columns` when it is first used. Their strings are in Unicode's
    composed form (NFC), so that a word is the same word however its accents were saved.
    """

    offsets: Array  # int64 [sentences + 1]
    columns: Mapping[str, Column]
    schema: Schema
    origin: Origin
    numbers: dict[str, Array] = field(default_factory=dict)
    """Columns of numbers, [words], and of vectors, [words, width]."""
    attributes: Attributes | None = None
    importance: Array | None = None
    """Float64 [sentences]: how many times each counts in training, if the format can say."""
    unknown: dict[str, Array] = field(default_factory=dict)
    """Bool [words], for each column in which `_` is not the mark of an unknown cell."""
    original: Original | None = None
    """A corpus that is selected, taken or joined has none, and so cannot be rendered."""
    edits: dict[str, Column] = field(default_factory=dict)
    """The columns that differ from the `original`."""
    left_out: int = 0
    """How many words of the input a loader dropped, as they had no answer to learn."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def format(self) -> str:
        return self.schema.format

    @property
    def path(self) -> str:
        return describe_paths(self.origin.paths)

    @property
    def has_trees(self) -> bool:
        """Whether `select` has checked and kept the heads."""
        return HEADS in self.numbers

    def is_unknown(self, name: str) -> Array:
        """Bool [words]: the cells of a column that nobody has filled in."""
        if name in self.unknown:
            return self.unknown[name]
        column = self.columns[name]
        if BLANK not in column.names:
            return np.zeros(len(column.ids), bool)
        return column.ids == column.names.index(BLANK)

    def select(self, names: Iterable[str], has_trees: bool = False) -> Self:
        """Only these columns of strings, without the original text: a few bytes a word."""
        columns = {name: self.columns[name] for name in names}
        numbers = {name: each for name, each in self.numbers.items() if name != HEADS}
        if has_trees:
            numbers[HEADS] = self.heads()
        unknown = {name: each for name, each in self.unknown.items() if name in columns}
        return replace(
            self, columns=columns, numbers=numbers, unknown=unknown, original=None, edits={}
        )

    def taken(self, is_wanted: Array) -> "Corpus":
        """Only the sentences that this bool array marks. `select` first, to spare other columns."""
        lengths, origin = np.diff(self.offsets), self.origin
        words = np.repeat(is_wanted, lengths)
        return Corpus(
            offsets_of(lengths[is_wanted]),
            {name: each.taken(words) for name, each in self.columns.items()},
            self.schema,
            origin._replace(files=origin.files[is_wanted], lines=origin.lines[words]),
            {name: each[words] for name, each in self.numbers.items()},
            None if self.attributes is None else self.attributes.taken(words),
            None if self.importance is None else self.importance[is_wanted],
            {name: each[words] for name, each in self.unknown.items()},
        )

    @staticmethod
    def joined(parts: Sequence["Corpus"]) -> "Corpus":
        """The sentences of all the parts, which must have the same columns."""
        first = parts[0]
        if len(parts) == 1:
            return first
        for part in parts:
            if part.has_trees != first.has_trees:
                cause = f"only one of this file and {first.path} has trees"
                raise bad_file(part.path, cause, "Give files with the same columns filled in")
            if part._shapes() != first._shapes():
                cause = f"it has {part.describe()}, unlike {first.path}"
                raise bad_file(part.path, cause, "Name only files with the same arrays")
        attributes = [part.attributes for part in parts if part.attributes is not None]
        importance = [part.importance for part in parts if part.importance is not None]
        marked = dict.fromkeys(name for part in parts for name in part.unknown)
        return Corpus(
            offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            {name: Column.joined([part.columns[name] for part in parts]) for name in first.columns},
            first.schema._replace(has_text_labels=any(p.schema.has_text_labels for p in parts)),
            Origin.joined([part.origin for part in parts]),
            {name: np.concatenate([p.numbers[name] for p in parts]) for name in first.numbers},
            Attributes.joined(attributes) if attributes else None,
            np.concatenate(importance) if importance else None,
            {name: np.concatenate([part.is_unknown(name) for part in parts]) for name in marked},
            left_out=sum(part.left_out for part in parts),
        )

    def _shapes(self) -> tuple[set[str], dict[str, tuple[int, ...]]]:
        return set(self.columns), {name: each.shape[1:] for name, each in self.numbers.items()}

    def with_columns(self, changes: Mapping[str, Column]) -> Self:
        """A copy with these columns added or replaced, also in what it renders."""
        columns = ChainMap(dict(changes), self.columns)  # type: ignore[arg-type]
        unknown = {name: each for name, each in self.unknown.items() if name not in changes}
        return replace(self, columns=columns, unknown=unknown, edits={**self.edits, **changes})

    def with_numbers(self, changes: Mapping[str, Array]) -> Self:
        return replace(self, numbers={**self.numbers, **changes})

    def render(self, changes: Mapping[str, Column]) -> str:
        """The text as it was read, with the columns in `changes` replaced."""
        assert self.original is not None
        return self.original.render(self, {**self.edits, **changes})

    def texts(self) -> list[str]:
        """Each sentence's line of plain text or its `# text`, or nothing where it has neither."""
        return (self.original or Original()).texts(self)

    def describe(self) -> str:
        if self.format != "arrays":
            return describe_size(self.format, len(self), self.offsets[-1])
        sites, width = self.numbers[FEATURES].shape
        size = f"{counted(sites, 'site')} of {counted(width, 'feature')}"
        return f"{counted(len(self), 'sequence')}, {size} (arrays)"

    def fingerprint(self) -> str:
        if self.original is not None:
            return self.original.fingerprint(self)
        if self.format == "arrays":
            return digests.of_vectors(self.offsets, self.numbers[FEATURES], self.columns.values())
        return digests.joined_fingerprint([(len(self), self.digest())])

    def digest(self) -> int:
        """A hash of the strings, the attributes and the importance, for `joined_fingerprint`."""
        columns = self.columns.values()
        return digests.of_columns(self.offsets, columns, self.attributes, self.importance)

    def column_named(self, name: str, advice: str) -> str:
        """The column that a user means by `name`, which may be an alias or in another case.

        A refusal lists the columns after `advice`.
        """
        name, aliases = name.strip(), self.schema.aliases
        known = {each.lower(): each for each in self.columns} | dict(aliases)
        found = known.get(name.lower(), name) if name not in list(self.columns) else name
        whole, _, key = name.partition(":")
        if found not in list(self.columns) and f"{whole.lower()}:{key}" in self.columns:
            spellings = keys.keys_in(self.columns[whole.lower()].names)
            key = next((each for each in spellings if each.lower() == key.lower()), key)
            found = f"{whole.lower()}:{key}"
        if found not in self.columns:
            names = [*self.columns, *(alias for alias in aliases if not alias.isdigit())]
            remedy = f"{advice} {', '.join(names)}"
            raise bad_file(self.path, f"there is no column {quoted(name)}", remedy)
        return found

    def line_of(self, word: int) -> int:
        return int(self.origin.lines[word])

    def refusal(self, word: int, cause: str, remedy: str) -> InputError:
        """A `bad_file` error at the place of a word."""
        return bad_file(self.origin.place(self.offsets, word), cause, remedy)

    def refuse_long_sentences(self, remedy: str) -> None:
        too_long = np.flatnonzero(np.diff(self.offsets) > MAX_SENTENCE_WORDS)
        if len(too_long):
            raise self.refusal(
                self.offsets[too_long[0]],
                f"this sentence is longer than the limit of {MAX_SENTENCE_WORDS:,} words",
                remedy,
            )

    def heads(self) -> Array:
        """Int32 [words], 1-based in the sentence; 0 is the root, which may head several."""
        return (self.numbers[HEADS] if self.has_trees else self._heads).astype(np.int32)

    @functools.cached_property
    def _heads(self) -> Array:
        if self.format != "conllu" or "head" not in self.columns:
            cause = f"this is {_HEADLESS[self.format]} has no HEAD column"
            raise bad_file(self.path, cause, "Give a CoNLL-U or CoNLL-X treebank")
        column = self.columns["head"]
        numbers = [int(name) if _HEAD.fullmatch(name) else -1 for name in column.names]
        heads = np.array(numbers, np.int32)[column.ids]
        lengths = np.repeat(np.diff(self.offsets), np.diff(self.offsets))
        for word in np.flatnonzero((heads < 0) | (heads > lengths))[:1]:
            value = column.names[column.ids[word]]
            if value == BLANK:
                remedy = "Training a parser and scoring trees need a head for every word"
                raise self.refusal(word, "HEAD is missing", remedy)
            if heads[word] < 0:
                cause = f"HEAD is {quoted(value)}, not a word's number"
            else:
                cause = f"head {value} in a sentence of {counted(lengths[word], 'word')}"
            remedy = "Give the ID of a word in the sentence, or 0 for the root"
            raise self.refusal(word, cause, remedy)
        self._refuse_cycles(heads)
        return heads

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


def counts_words(data: Corpus, name: str) -> bool:
    """Whether a column goes up by one from word to word, as 1, 2, 3 or as 7-1, 7-2, 7-3 do."""
    offsets = data.offsets[: np.searchsorted(data.offsets, _SAMPLE_WORDS) + 1]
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
        return data.schema.word_column
    return next((name for name in data.columns if not counts_words(data, name)), "0")


def words_of(data: object) -> list[str]:
    """Features and images have no words."""
    if isinstance(data, Corpus) and data.schema.word_column:
        return data.columns[first_text_column(data)].values()
    return []


def describe_size(format: str, sentences: int, words: int) -> str:
    if format == "crfsuite":
        return f"{counted(sentences, 'sequence')}, {counted(words, 'item')} (CRFsuite data)"
    return f"{counted(sentences, 'sentence')}, {counted(words, 'word')} ({_TITLES[format]})"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def quoted(value: str) -> str:
    """A user's text, short and free of control characters, for a message."""
    return repr(value if len(value) <= 40 else value[:37] + "...")
