"""Lexicons: gazetteers, and tables that give words or phrases a class."""

import itertools
import re
from collections.abc import Iterator

from hpcstruct.core.errors import bad_file
from hpcstruct.core.notes import note
from hpcstruct.formats.text.scanning.decoding import read_lines
from hpcstruct.formats.text.sentences.corpus import counted, quoted

MEMBER = "yes"
"""The class of a gazetteer's entries."""
MAX_PHRASE_WORDS = 20

_SAMPLE_LINES = 5000
_NUMBERED = re.compile(r"([01]+ )?\S+ [0-9]+")
_BITS = re.compile("[01]+")
_QUOTED = re.compile('"(.+)"')
_OTHER_LAYOUTS = {
    "has a comma or a semicolon": re.compile(".+[,;].+"),
    "starts with a word in capitals": re.compile(r"[A-Z_-]{2,} .+"),
    "ends with a word in capitals": re.compile(r".+ [A-Z_-]{2,}"),
}
"""Lines like these probably hold a class, though they have no tab."""
_LAYOUT = "Write on each line a phrase, or a phrase, a tab and its class"


def read_lexicon(path: str, encoding: str | None) -> Iterator[tuple[str, str]]:
    """Each phrase with its class. A line that starts with `# ` is a comment."""
    lines = read_lines(path, encoding)
    lines = ((n, line.strip()) for n, line in lines if line.strip() and not line.startswith("# "))
    sample = list(itertools.islice(lines, _SAMPLE_LINES))
    if not sample:
        raise bad_file(path, "there are no entries", _LAYOUT)
    separator = " " if all(_NUMBERED.fullmatch(line) for _, line in sample) else "\t"
    rows = [line.split(separator) for _, line in sample]
    width = max(set(widths := list(map(len, rows))), key=widths.count)
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    is_class_first = width > 1 and (
        all(map(_BITS.fullmatch, columns[0])) or 2 * len(set(columns[0])) <= len(set(columns[1]))
    )
    if width > 2 and not (width == 3 and all(map(str.isdigit, columns[2]))):
        raise bad_file(path, f"there are {width} columns", _LAYOUT, sample[0][0])
    if width == 1 and len(sample) > 1 and not all(map(str.isupper, columns[0])):
        for trait, pattern in _OTHER_LAYOUTS.items():
            if all(map(pattern.fullmatch, columns[0])):
                cause = f"every line {trait}, which may or may not mark a class"
                raise bad_file(path, cause, "Write each phrase, a tab and a class", sample[0][0])
    if separator == " " and width == 2:
        note(
            f"{path} is read as words and their classes. "
            "If it lists phrases, add a tab and a class to each."
        )
    elif is_class_first and width == 2:
        note(f"{path} is read with the class in its first column.")
    for number, line in itertools.chain(sample, lines):
        fields = [_unquoted(field.strip()) for field in line.split(separator)]
        if len(fields) != width or not all(fields):
            cause = f"{counted(width, 'column')} expected, {len(list(filter(None, fields)))} found"
            raise bad_file(path, cause, _LAYOUT, number)
        phrase, kind = fields[1::-1] if is_class_first else [*fields, MEMBER][:2]
        if len(phrase.split()) > MAX_PHRASE_WORDS:
            cause = f"{quoted(phrase)} has over {MAX_PHRASE_WORDS} words"
            raise bad_file(path, cause, _LAYOUT, number)
        yield phrase, kind


def _unquoted(field: str) -> str:
    """A spreadsheet may put quotes round a field, and then doubles those inside it."""
    return found[1].replace('""', '"') if (found := _QUOTED.fullmatch(field)) else field
