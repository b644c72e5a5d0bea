"""CSV, TSV and other tables of numbers, streamed to a scratch file a batch of rows at a time."""

import itertools
import math
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array
from hpcstruct.formats.text.scanning.decoding import name_of
from hpcstruct.selection.matrices.base import FORMATS
from hpcstruct.selection.matrices.files import FileArray, Workspace
from hpcstruct.selection.matrices.lines import Line, batches
from hpcstruct.selection.matrices.stored import Request, StoredDense
from hpcstruct.selection.matrices.tables.cells import (
    MARKS,
    is_missing,
    possible_marks,
    tidy,
    to_number,
)
from hpcstruct.selection.matrices.tables.table_layout import (
    DELIMITERS,
    Row,
    TableLayout,
    find_layout,
    is_comment,
    split_rows,
)
from hpcstruct.selection.matrices.tables.totals import TotalsWatch


def read_table(
    request: Request, head: list[Line], rest: Iterator[Line], space: Workspace
) -> StoredDense:
    source = name_of(request.path)
    layout = find_layout(source, head, request.header)
    parser = _Parser(source, layout, MARKS.get(request.decimal or ""), request.exclude)
    totals = TotalsWatch()
    spool = FileArray(source, space.spool, np.dtype(np.float64))
    body = itertools.chain((line for line in head if line[0] >= layout.first_line), rest)
    columns = len(layout.numeric)
    for batch in batches(body, space):
        start, values = parser.rows * columns, parser.parse(batch)
        spool.write(start, values)
        totals.add(batch, values, has_captions=bool(layout.labels))
        space.on_progress(parser.rows * columns, 0)

    facts = [f"separated by {DELIMITERS[layout.delimiter]}"]
    facts += ["decimal commas"] * (parser.mark == ",")
    facts += [f"names on line {layout.header.line}"] if layout.header else []
    kind = ", ".join([*facts, f"numbers from line {layout.first_line}"])
    shape = parser.rows, columns
    stored = StoredDense(source=source, shape=shape, kind=kind, path=None, by_columns=False)
    if layout.header:
        stored.names = [layout.name(cell) for cell in layout.numeric]
        stored.text_columns = list(map(layout.name, layout.labels))
    if line := totals.line():
        stored.warnings.append(
            f"{source}, line {line}: this looks like a row of totals, but is read as an example. "
            "Remove it if it is not one"
        )
    if layout.labels:
        more = f" and {len(layout.labels) - 5:,} more" if len(layout.labels) > 5 else ""
        cells = ", ".join(map(layout.mention, layout.labels[:5])) + more
        stored.warnings.append(
            f"{source}: text or row numbers are left out, and not counted as columns: {cells}"
        )
    return stored


class _Parser:
    """Parses a batch of lines with `np.loadtxt`.

    If that fails, the cells are read one by one, which accepts the number formats of
    spreadsheets and locates any error.
    """

    def __init__(
        self, source: str, layout: TableLayout, mark: str | None, exclude: tuple[str | int, ...]
    ) -> None:
        self.source = source
        self.layout = layout
        self.mark = mark
        """The decimal mark, or None until the user or a number in the file settles it."""
        self.rows = 0
        self._empty = set(range(layout.width)).difference(layout.numeric, layout.labels)
        self._converters: dict[Any, Any] = dict.fromkeys(layout.labels, len)
        self._converters |= dict.fromkeys(self._empty, lambda cell: math.nan if cell.strip() else 0)
        self._unread = {cell for cell in layout.numeric if layout.name(cell) in exclude}
        self._converters |= dict.fromkeys(self._unread, lambda cell: 0)

    def parse(self, batch: list[Line]) -> Array:
        if self.mark is None:
            self._learn_mark(batch)
        values = self._parse_quickly([text for _, text in batch])
        if values is not None:
            self.rows += len(values)
            return values
        return np.array([self._parse_row(row) for row in self._data_rows(batch)])

    def _parse_quickly(self, texts: list[str]) -> Array | None:
        layout = self.layout
        if self.mark == ",":
            if layout.delimiter == "," or any("." in text for text in texts):
                return None
            texts = [text.replace(",", ".") for text in texts]
        try:
            with warnings.catch_warnings(action="ignore"):  # NumPy warns if every line is blank.
                values = np.loadtxt(
                    texts,
                    delimiter=None if layout.delimiter == " " else layout.delimiter,
                    comments=None,
                    quotechar='"',
                    converters=self._converters or None,
                    ndmin=2,
                )
        except ValueError:
            return None
        if values.shape[1] != layout.width or not np.isfinite(values).all():
            return None
        if (layout.labels or self._unread) and any(text.lstrip().startswith("#") for text in texts):
            return None
        return values[:, layout.numeric] if self._converters else values

    def _data_rows(self, batch: list[Line]) -> Iterator[Row]:
        """The data rows: comments are skipped, as are headers repeated in concatenated files."""
        header = self.layout.header
        names = header and [cell.strip() for cell in header.cells if cell.strip()]
        for row in split_rows(self.source, batch, self.layout.delimiter):
            if names and names == [cell.strip() for cell in row.cells if cell.strip()]:
                continue
            if not is_comment(row) or self._has_row_name(row):
                yield row

    def _has_row_name(self, row: Row) -> bool:
        return 0 in self.layout.labels and len(row.cells) == self.layout.width

    def _learn_mark(self, batch: list[Line]) -> None:
        delimiter = self.layout.delimiter
        marks = '[."]' if delimiter == "," else "[.,]"
        if not any(re.search(marks, text) for _, text in batch):
            return
        doubtful: tuple[int, str] | None = None
        for line, cells in self._data_rows(batch):
            for cell in (tidy(cells[place]) for place in self.layout.numeric if place < len(cells)):
                possible = possible_marks(cell) if "." in cell or "," in cell else ""
                if len(possible) == 1:
                    self.mark = possible
                    return
                if possible:
                    doubtful = doubtful or (line, cell)
        if doubtful:
            line, cell = doubtful
            self.mark = "," if delimiter == ";" else "."
            if self.mark not in cell:
                cause = f"the mark in {cell!r} may start decimals or group thousands"
                raise bad_file(self.source, cause, "Add --decimal point or --decimal comma", line)

    def _parse_row(self, row: Row) -> list[float]:
        layout, cells = self.layout, row.cells
        if len(cells) <= layout.numeric[-1] or any(map(tidy, cells[layout.width :])):
            cause = f"the line has {len(cells):,} cells, but other rows have {layout.width:,}"
            cause += f": {layout.delimiter.join(cells)[:40]!r}"
            remedy = f"Give every row the same cells, and remove notes below the table. {FORMATS}"
            raise bad_file(self.source, cause, remedy, row.line)
        for place in self._empty:
            if place < len(cells) and tidy(cells[place]):
                cause = f"{layout.mention(place)} is filled here, but empty in the first rows"
                raise bad_file(self.source, cause, "Fill that column or remove it", row.line)
        values = []
        for column, place in enumerate(layout.numeric):
            cell = "0" if place in self._unread else tidy(cells[place])
            value = to_number(cell, self.mark or ".")
            if value is None or not math.isfinite(value):
                raise self._bad_cell(row, place, column, value is not None)
            values.append(value)
        self.rows += 1
        return values

    def _bad_cell(self, row: Row, place: int, column: int, is_huge: bool) -> InputError:
        cell = tidy(row.cells[place])
        shown = repr(row.cells[place].strip()[:40])
        if is_huge or is_missing(cell):
            fault = f"is {shown}, not a finite number" if cell else "is empty"
            remedy = "Put a finite number there, or remove the row"
        elif possible_marks(cell):
            fault = f"is {shown}, but the file's decimal mark is {self.mark or '.'!r}"
            remedy = "Use one decimal mark throughout"
        else:
            fault = f"is {shown}, not a number"
            remedy = "Write plain numbers, without units, currency or per cent signs"
        where = f"row {self.rows}, column {column}, counted from 0"
        cause = f"{self.layout.mention(place)} {fault} ({where})"
        return bad_file(self.source, cause, remedy, row.line)
