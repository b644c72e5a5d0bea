"""Numbers as people and spreadsheets write them in a table's cells."""

import re

MARKS = {"point": ".", "comma": ","}

_SPELLINGS = str.maketrans(
    {"\u2212": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'", "\u200b": ""}
    | {chr(0xFF01 + place): chr(0x21 + place) for place in range(94)}  # full-width ASCII
)
_TRUTHS = {"true": "1", "false": "0"}
_MISSING = re.compile(r"|[-+]?(nan|inf|infinity)|#?n/?a|null|none|[-?.]|#[\w/]+[!?]", re.I)
_ACCOUNTING = re.compile(r"\((\d[\d.,]*)\)|(\d[\d.,]*)-")
_DATE = re.compile(r"\d{1,2}\.\d{1,2}\.\d{2,4}")
_NUMBER_LIKE = re.compile(r"[-+($€£¥' ]*[.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?[-%)$€£¥ ]*")
_UNIT = (
    r"(?:[kMGcmµμn]?(?:m|g|s|l|L|W|Wh|V|A|Hz|Pa|J|N|mol|bar|B)|°[CF]?|K|%|[$€£¥]|USD|EUR|GBP|h|min"
    r"|sec|ft|in|lbs?|mph|ppm|rpm|deg|dB|px|(?:year|yr|month|day|hour|second|unit)s?)\^?-?[23²³]?"
)
_UNITS = re.compile(rf"[(\[].*[)\]]|(?:1/)?{_UNIT}(?:[/·* ]{_UNIT})*")
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+)(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


def tidy(cell: str) -> str:
    """Strip a cell, and rewrite Unicode signs, accounting negatives and TRUE/FALSE plainly."""
    cell = (cell if cell.isascii() else cell.translate(_SPELLINGS)).strip()
    if cell.endswith((")", "-")) and (negative := _ACCOUNTING.fullmatch(cell)):
        return f"-{negative[1] or negative[2]}"
    return _TRUTHS.get(cell.lower(), cell)


def is_missing(cell: str) -> bool:
    """Whether a tidy cell is empty, or a word that stands for no finite number."""
    return bool(_MISSING.fullmatch(cell))


def is_unit(cell: str) -> bool:
    """Whether a tidy cell is a common unit of measurement, or anything in brackets."""
    return bool(_UNITS.fullmatch(cell))


def is_number_like(cell: str) -> bool:
    """Whether a tidy cell is meant as a number, even if it is not one that can be read."""
    return bool(_NUMBER_LIKE.fullmatch(cell)) and not _DATE.fullmatch(cell)


def to_number(cell: str, mark: str) -> float | None:
    """A tidy cell's value where `mark` is the decimal mark. Thousands may be grouped."""
    if not _NUMBERS[mark].fullmatch(cell):
        return None
    for separator in ".,' ".replace(mark, ""):
        cell = cell.replace(separator, "")
    return float(cell.replace(",", "."))


def possible_marks(cell: str) -> str:
    """The decimal marks under which a tidy cell is a number."""
    return "".join(mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell))


def protect(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would take for a formula or a number."""
    is_active = name[:1].isspace() or re.match(r"[-=+@'\d.]", tidy(name))
    return f"'{name}" if is_active else name


def unprotect(cell: str) -> str:
    """Remove the apostrophe that `protect` adds."""
    return cell[1:] if protect(cell[1:]) == cell else cell
