"""What to tell a user whose file is in a layout that no reader takes."""

import re

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.formats.text.scanning.decoding import split_lines
from hpcstruct.formats.text.sentences.corpus import quoted

_LAYOUTS = (
    "The layouts that can be read are columns (a word a line, a blank line after each sentence), "
    "CoNLL-U, CoNLL-U Plus, CoNLL-X, CRFsuite data and JSON Lines with a list of tokens"
)
_AS_TABS = "Save the file with tabs between the columns and no added quotation marks"
_FOREIGN_ROWS = {
    r"[^\t ,]*,\S*": ("the columns are separated by commas", _AS_TABS),
    r"[^\t ;]*;\S*": ("the columns are separated by semicolons", _AS_TABS),
    r'"[^\t]*"(\t"[^\t]*")+': ("every column is in quotation marks", _AS_TABS),
    r"[-+\d.,]*( (\d+|qid):[-+\d.eE]+){2,} *(#.*)?|\d+ \d+ \d+(?#its header)": (
        "the lines are svmlight vectors",
        "Convert them to CRFsuite data, which has tabs between the fields",
    ),
    r"([^\s|]+(\|[^\s|=]+)+ +)+[^\s|]+(\|[^\s|=]+)+ *": (
        "each line is a sentence of words with their tags",
        "Give each word a line of its own",
    ),
}
_SAMPLE_LINES = 200


def wrong_layout(path: str, line: int, text: str, cause: str, remedy: str) -> InputError:
    """A refusal that quotes the line's `text` and lists what can be read."""
    return bad_file(path, f"{cause}: {quoted(text)}", f"{remedy}. {_LAYOUTS}", line)


def foreign_layout(sample: str) -> tuple[int, str, str, str] | None:
    """The arguments of `wrong_layout`, if the rows would fit a table but be misread as words."""
    lines = enumerate(split_lines(sample[:1_000_000])[:_SAMPLE_LINES], 1)
    rows = [(number, line) for number, line in lines if line.strip()]
    for pattern, fault in _FOREIGN_ROWS.items():
        fits = re.compile(pattern).fullmatch
        if not any(fits(line) for _, line in rows[: len(rows) // 10 + 1]):
            continue
        matches = [row for row in rows if fits(row[1])]
        # Three numbers on a line are svmlight's header, but on every line they are columns.
        is_numbers = all(line.replace(" ", "").isdigit() for _, line in matches)
        if len(rows) > 2 and len(matches) >= 0.9 * len(rows) and not is_numbers:
            return *matches[0], *fault
    return None
