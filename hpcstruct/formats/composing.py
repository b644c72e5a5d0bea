"""Unicode's composed form (NFC), in linear time."""

import itertools
import re
import unicodedata

_LONG_RUN = re.compile(r"[^\w\s]{32,}")


def nfc(text: str) -> str:
    """Python orders a run of combining marks by insertion sort, so long runs are sorted first."""
    if unicodedata.is_normalized("NFC", text):
        return text
    return unicodedata.normalize("NFC", _LONG_RUN.sub(_ordered, text))


def _ordered(run: re.Match[str]) -> str:
    groups = itertools.groupby(run[0], lambda mark: unicodedata.combining(mark) > 0)
    return "".join("".join(sorted(marks, key=unicodedata.combining)) for _, marks in groups)
