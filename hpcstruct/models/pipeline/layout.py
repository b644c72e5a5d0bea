"""What the line ends inside a paragraph mean: the end of a sentence, a space, or nothing."""

import re
from itertools import pairwise

BLANK_LINE = re.compile(r"(?>\r*+\n|\r)[^\S\r\n]*+[\r\n]|\u2029")
UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u2e80-\u312f\u3190-\ua4cf\uf900-\ufaff\ufe30-\ufe4f"
    "\uff00-\uff9f\U00020000-\U0003ffff"
)
"""The characters of scripts that put no space between words, as a regular expression's set."""
MARKER = re.compile(
    r"(?:[-*+\u2013\u2014\u2022\u25e6\u25aa\u2023]|#+|\(?(?:\d{1,2}|[a-z])\)|(?:\d{1,2}\.)+\d?) +"
)
"""What opens a list's item or a heading."""

_LINE = re.compile(r"\S(?:[^\r\n]*\S)?")
_UNSPACED = re.compile(f"[{UNSPACED}]")
_FIRST_WORD = re.compile(f"[{UNSPACED}]|[^\\s{UNSPACED}]+")
_UP_TO_SPACE = re.compile(r"\S+")
_BROKEN_WORD = re.compile(r"[^\W_](?:[-\u2010\u2014]|--)\Z|\u00ad\Z")
_NARROWEST = 20
_FULL = 0.75
"""A wrapped line and the next word take more than this share of the paragraph's width."""

Span = tuple[int, int]


def read_layout(text: str) -> tuple[list[int], list[Span]]:
    """The places where a line opens a sentence, and the gaps between lines that are nothing."""
    paragraphs: list[list[re.Match[str]]] = []
    for line in _LINE.finditer(text):
        if not paragraphs or BLANK_LINE.search(text, paragraphs[-1][-1].end(), line.start()):
            paragraphs.append([])
        paragraphs[-1].append(line)
    starts, joins = [], []
    for lines in paragraphs:
        breaks = _breaks([line[0] for line in lines]) if len(lines) > 1 else []
        for (line, following), is_break in zip(pairwise(lines), breaks, strict=True):
            if is_break:
                starts.append(following.start())
            elif _runs_on(line[0], following[0]):
                joins.append((line.end(), following.start()))
    return starts, joins


def _breaks(lines: list[str]) -> list[bool]:
    """For each line but the last, whether its writer ended it, as opposed to its being full."""
    width = max((len(line) for line in lines if " " in line or _UNSPACED.search(line)), default=0)
    breaks, items = [], int(bool(MARKER.match(lines[0])))
    for line, following in pairwise(lines):
        # A line that was wrapped at a space lacked room for all that precedes the next space.
        is_unspaced = _UNSPACED.match(line[-1]) or _UNSPACED.match(following)
        word = (_FIRST_WORD if is_unspaced else _UP_TO_SPACE).match(following)
        needed = len(line) + 1 + len(word[0] if word else "")
        is_short = width >= _NARROWEST and needed <= _FULL * width
        if is_item := bool(MARKER.match(following)):
            is_break = is_short or items > 0 or line.endswith(":")
        else:
            is_break = not following[0].islower() and (is_short or items > 1 or line[0] == "#")
        breaks.append(is_break)
        items = items + 1 if is_item and is_break else 0
    return breaks


def _runs_on(line: str, following: str) -> bool:
    """A wrap may fall after a hyphen, and anywhere at all in a script without spaces."""
    if _BROKEN_WORD.search(line[-3:]):
        return following[0].isalnum()
    return bool(_UNSPACED.match(following) or _UNSPACED.search(line[-8:].rpartition(" ")[2]))
