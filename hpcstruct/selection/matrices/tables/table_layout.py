"""Inferring a table's delimiter, title, header and numeric columns from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hpcstruct.core.errors import bad_file
from hpcstruct.selection.matrices.lines import Line
from hpcstruct.selection.matrices.tables.cells import (
    is_missing,
    is_number_like,
    is_unit,
    tidy,
    unprotect,
)

# Commas and spaces come last, since they also occur inside numbers.
DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_DECIMAL_COMMA = r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?"


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass
class TableLayout:
    delimiter: str
    first_line: int
    width: int
    """The number of cells in a row."""
    numeric: list[int]
    """The positions in a row of the cells that become the matrix's columns."""
    labels: list[int]
    """The positions of text and of row numbers. Cells in neither list are empty."""
    header: Row | None

    def name(self, cell: int) -> str:
        return unprotect(self.header.cells[cell].strip()) if self.header else ""

    def mention(self, cell: int) -> str:
        return f"cell {cell + 1}" + (f" ({self.name(cell)[:40]!r})" if self.name(cell) else "")


def split_rows(source: str, lines: list[Line], delimiter: str) -> Iterator[Row]:
    """The rows that are not blank."""
    texts = (text if delimiter != " " else text.replace("\t", " ").strip() for _, text in lines)
    reader = csv.reader((f"{text}\n" for text in texts), delimiter=delimiter, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            if any(map(tidy, cells)):
                yield Row(lines[start][0], cells)
            start = reader.line_num
    except csv.Error:
        cause = "a quote is never closed, or a cell is far too long"
        raise bad_file(source, cause, "Check the quotes", lines[start][0]) from None


def is_comment(row: Row) -> bool:
    first = tidy(row.cells[0])
    return first.startswith("#") and not is_missing(first)


def find_layout(source: str, head: list[Line], has_header: bool | None) -> TableLayout:
    delimiter = _find_delimiter(source, head)
    rows = list(split_rows(source, head, delimiter))
    kinds = [_kinds(row) for row in rows]
    numeric_rows = [kind for kind in kinds if "n" in kind]
    if not numeric_rows:
        cause = "its first lines hold no numbers" if rows else "the file is empty"
        raise bad_file(
            source, cause, "Give a table with a row per example and a column per feature"
        )
    width = Counter(map(len, reversed(numeric_rows))).most_common(1)[0][0]
    votes = [
        "".join(cells) for cells in zip(*(r for r in numeric_rows if len(r) == width), strict=True)
    ]
    numeric = [cell for cell, vote in enumerate(votes) if vote.count("n") >= (vote.count("t") or 1)]

    first = next(place for place, kind in enumerate(kinds) if _is_data(kind, numeric))
    used = sum(bool(vote.strip()) for vote in votes)
    header = None if has_header is False else _find_header(rows[:first], width, used)
    if has_header is None:
        is_header = _is_numeric_header(rows[first:], kinds[first:], numeric)
    else:
        is_header = has_header and header is None
    # A row of dashes below the names gives units, and must not replace the names.
    if is_header and (header is None or "n" in kinds[first]):
        header = rows[first]
    first += is_header
    if first == len(rows):
        raise bad_file(source, "the table has a header but no rows", "Give at least one row")
    if header is None and has_header is None and first and delimiter == ",":
        _refuse_split_decimals(source, rows[first - 1], width)

    if header is not None:
        header = _align(source, header, width, "t" in votes[0])
        if not header.cells[0].strip() and _counts_up([r.cells[0] for r in rows[first:]]):
            numeric = [cell for cell in numeric if cell > 0] or numeric  # Drop pandas's index.
    named = [cell for cell in range(width) if header and header.cells[cell].strip()]
    # A column of missing values must be refused, not dropped.
    missing = {cell for cell in named if set(votes[cell]) <= {" ", "?"}}
    missing |= {cell for cell, vote in enumerate(votes) if set(vote) - {" "} == {"?"}}
    numeric = sorted(missing.union(numeric))
    labels = sorted({cell for cell in range(width) if votes[cell].strip()}.difference(numeric))
    return TableLayout(delimiter, rows[first].line, width, numeric, labels, header)


def _find_delimiter(source: str, head: list[Line]) -> str:
    tail = [line for line in head if re.search(r"\d", line[1])][-20:]
    spaced = [text.split() for _, text in tail if "\t" not in text][-1:]
    if spaced and len(spaced[0]) > 1 and all(re.fullmatch(_DECIMAL_COMMA, c) for c in spaced[0]):
        return " "
    for delimiter in DELIMITERS:
        split = [line for line in tail if delimiter in line[1].strip(" \t")]
        if 2 * len(split) >= len(tail):
            rows = split_rows(source, split, delimiter)
            fitting = sum(
                len(cells) > 1 and any(is_number_like(tidy(cell)) for cell in cells)
                for _, cells in rows
            )
            if fitting and 2 * fitting >= len(tail):
                return delimiter
    return ","


def _kinds(row: Row) -> str:
    """A letter per cell: n for a number, t for text, ? for a missing value, a space for none."""
    if is_comment(row) or _gives_units(row):
        return "t" * len(row.cells)
    return "".join(
        "n" if is_number_like(cell) else " " if not cell else "?" if is_missing(cell) else "t"
        for cell in map(tidy, row.cells)
    )


def _gives_units(row: Row) -> bool:
    """Whether a row has no number, and is mostly units. Its first cell may be a caption."""
    if any(is_number_like(tidy(cell)) for cell in row.cells):
        return False
    first, *others = map(tidy, row.cells)
    words = [first] * is_unit(first) + [cell for cell in others if not is_missing(cell)]
    return bool(words) and 2 * sum(map(is_unit, words)) >= len(words)


def _is_data(kinds: str, numeric: list[int]) -> bool:
    """Whether a row is data. A faulty row counts, so that it is refused and not skipped."""
    found = Counter(kinds[cell] for cell in numeric if cell < len(kinds))
    return (
        "t" not in kinds
        or 2 * (found["n"] + found["?"]) > len(numeric)
        or (found["n"] > 0 and 2 * found["n"] == len(numeric) and len(kinds.rstrip()) > numeric[-1])
    )


def _is_numeric_header(rows: list[Row], kinds: list[str], numeric: list[int]) -> bool:
    """Whether the first row of numbers names the columns, as in `,400,410` or `0,1,2`."""
    if len(rows) < 2 or not numeric:
        return False
    if kinds[0][0] == " " and all(kind[0] != " " for kind in kinds[1:]):
        return "t" in kinds[1][0] or _counts_up([row.cells[0] for row in rows[1:]])
    cells = [rows[0].cells[cell] for cell in numeric if cell < len(kinds[0])]
    has_fractions = any(re.search(r"\d[.,]\d", cell) for cell in rows[1].cells)
    return len(cells) > 3 and _counts_up(cells) and has_fractions


def _counts_up(cells: list[str]) -> bool:
    if not all(re.fullmatch(r"\s*\d{1,18}\s*", cell) for cell in cells):
        return False
    numbers = list(map(int, cells))
    return numbers == sorted(set(numbers))


def _find_header(above: list[Row], width: int, used: int) -> Row | None:
    """The line above the data that has the most names, unless it has so few that it is a title.

    A row of units is chosen only if there is no other.
    Rows have `width` cells, of which `used` are filled.
    """
    fitting = []
    for row in above:
        cells = row.cells
        if is_comment(row):  # np.savetxt writes its header as a comment.
            cells = cells[1:] if cells[0] == "#" else [cells[0].removeprefix("# "), *cells[1:]]
            if len(cells) != width:
                continue
        names = [cell.strip() for cell in cells if cell.strip()]
        if len(cells) >= width - 1 and len(names) >= max(min(2, used), used / 2):
            is_plain = not is_comment(row), not _gives_units(row)
            fit = *is_plain, len(cells) == width, len(set(names)), row.line
            fitting.append((fit, Row(row.line, cells)))
    return max(fitting)[1] if fitting else None


def _refuse_split_decimals(source: str, above: Row, width: int) -> None:
    if len(above.cells) > 1 and 2 * len(above.cells) == width and not is_comment(above):
        cause = "the rows have twice this line's cells, as if commas also marked decimals"
        remedy = "Separate the cells by semicolons; if the line is a title, add --no-header"
        raise bad_file(source, cause, remedy, above.line)


def _align(source: str, header: Row, width: int, has_row_names: bool) -> Row:
    """The header with one cell per cell of a row."""
    cells = list(header.cells)
    if any(cell.strip() for cell in cells[width:]):
        cause = f"the header has {len(cells):,} cells, but the rows have {width:,}"
        raise bad_file(source, cause, "Give each column one name, or use --no-header", header.line)
    if len(cells) < width and has_row_names:  # R writes no header cell above row names.
        cells.insert(0, "")
    return Row(header.line, (cells + [""] * width)[:width])
