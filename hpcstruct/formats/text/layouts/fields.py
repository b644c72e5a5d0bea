"""The text of CoNLL-U and of column files, into whose fields predictions are written."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.formats.composing import nfc
from hpcstruct.formats.text.scanning.fields import Table, gather
from hpcstruct.formats.text.sentences import keys
from hpcstruct.formats.text.sentences.column import Column, FieldColumns, composed
from hpcstruct.formats.text.sentences.corpus import COLUMN_NAMES, Corpus, Original, Schema
from hpcstruct.formats.text.sentences.origin import Origin

_WORDS_AT_ONCE = 4096
_TEXT_COMMENT = re.compile(rb"(?<![^\r\n])# ?text ?= ?([^\r\n]*)")
_RANGE_OR_EMPTY_NODE_ROW = re.compile(rb"(?<![^\r\n]) *[0-9]+[-.][0-9]+ [^\r\n]*")


@dataclass(frozen=True)
class FieldText(Original):
    table: Table
    places: dict[str, int]
    """Each column's place in a row."""
    given_texts: list[str] | None = field(default=None, kw_only=True)
    """Each sentence's line, if the rows were made from plain text."""

    def corpus(self, path: str, schema: Schema) -> Corpus:
        offsets = np.append(np.flatnonzero(self.table.opens_sentence), len(self.table.lines))
        columns = FieldColumns(self.places, self._column)
        origin = Origin.of(path, offsets, self.table.lines)
        corpus = Corpus(offsets, columns, schema, origin, original=self)
        corpus.refuse_long_sentences("Put a blank line after each sentence")
        return corpus

    def _column(self, name: str) -> Column:
        from hpcstruct.formats.text.scanning.distinct import number_spans  # This loads Numba.

        table, places = self.table, self.places
        if name not in places and name in COLUMN_NAMES and "form" in places:
            return Column.blank(len(table.lines))  # CoNLL-U Plus may lack it.
        place = places[name]
        ids, firsts = number_spans(table.bytes, table.starts[:, place], table.ends[:, place])
        return composed(Column(ids, table.joined(firsts, slice(place, place + 1)).split("\n")[:-1]))

    def fingerprint(self, corpus: Corpus) -> str:
        digest = hashlib.sha256(corpus.offsets.astype("<i8").tobytes())
        # Checkpoints hold digests with the ID for treebanks that do not have ten columns.
        first = min(self.places.values()) if len(self.places) == len(COLUMN_NAMES) else 0
        for word in range(0, corpus.offsets[-1], _WORDS_AT_ONCE):
            text = self.table.joined(slice(word, word + _WORDS_AT_ONCE), slice(first, None))
            digest.update(nfc(text).encode())
        return digest.hexdigest()

    def texts(self, corpus: Corpus) -> list[str]:
        if self.given_texts is not None or corpus.format != "conllu":
            return self.given_texts or super().texts(corpus)
        starts = self.table.starts[corpus.offsets[:-1], 0].tolist()
        befores = [0, *self.table.ends[corpus.offsets[1:-1] - 1, -1].tolist()]
        found = map(functools.partial(_TEXT_COMMENT.search, self.table.data), befores, starts)
        return [match[1].decode().rstrip() if match else "" for match in found]

    def render(self, corpus: Corpus, changes: Mapping[str, Column]) -> str:
        """In a column file, a change to the column one past the last appends it.

        If a new value could hold a space and spaces separate the columns, tabs take their place.
        """
        table = self.table
        merged: dict[str, Column] = {}
        for change in changes.items():
            merged.update([self._whole_column(corpus, *change, merged)])
        changes = merged
        names = (name for column in changes.values() for name in column.names)
        if table.separator == " " and any(" " in name for name in names):
            table = self._with_tabs(corpus.format == "conllu")
        width = table.starts.shape[1]
        places = {str(width): width} if corpus.format == "columns" else {}
        places |= self.places
        for name in changes.keys() - places.keys():
            cause = f"there is no column {name.upper()} to write the predictions in"
            remedy = "Add it, filled with _, and name it in global.columns"
            raise bad_file(corpus.path, cause, remedy)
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

    def _whole_column(
        self, corpus: Corpus, name: str, new: Column, changed: Mapping[str, Column]
    ) -> tuple[str, Column]:
        """Turn a change to one key of FEATS or MISC into a further change to that column."""
        if name in self.places or name not in corpus.columns:
            return name, new
        whole, _, key = name.partition(":")
        old, count = changed.get(whole) or corpus.columns[whole], len(new.names)
        pairs, ids = np.unique(old.ids.astype(np.int64) * count + new.ids, return_inverse=True)
        names = [
            keys.with_key(old.names[pair // count], key, new.names[pair % count], whole == "feats")
            for pair in pairs.tolist()
        ]
        return whole, Column(ids, names)

    def _with_tabs(self, is_treebank: bool) -> Table:
        """Turn the first blank after each field into a tab, so that no field's offset changes."""
        data = self.table.data
        if is_treebank:
            data = _RANGE_OR_EMPTY_NODE_ROW.sub(lambda row: row[0].replace(b" ", b"\t"), data)
        codes = np.frombuffer(data, np.uint8).copy()
        codes[self.table.ends[:, :-1]] = ord("\t")
        return dataclasses.replace(self.table, data=codes.tobytes(), separator="\t")
