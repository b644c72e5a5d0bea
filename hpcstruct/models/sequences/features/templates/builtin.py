"""The default templates. A model stores its templates, so changing these breaks no model."""

import re

_WORD = """
    x0 lower0 lower-1 lower1 lower-2 lower2 lower-1/lower0 lower0/lower1 lower-1/lower1
    prefix1:0 prefix2:0 prefix3:0 prefix4:0 prefix5:0
    suffix1:0 suffix2:0 suffix3:0 suffix4:0 suffix5:0 suffix6:0
    shape0 hyphen0 kind-1 kind0 kind1 kind-1/kind0 kind0/kind1 kind-1/x0 x0/kind1
    suffix2:-1 suffix3:-1 suffix2:1 suffix3:1 lower-1/suffix3:0 suffix3:0/lower1
"""
_TAG = """
    x-3 x-2 x-1 x0 x1 x2 x3 x-2/x-1 x-1/x0 x0/x1 x1/x2 x-1/x1 x-2/x-1/x0 x-1/x0/x1 x0/x1/x2
    x0/word0 x-1/word0 x1/word0 x0/word-1 x0/word1 x-1/word-1 x1/word1 x-1/x0/word0 x0/x1/word0
"""
# The lists above abbreviate a macro to its name and row: `lower-1` is %lower[-1,column], and
# `suffix3:0` is %suffix3[0,column]. `word` is the first column in lower case. `x0@2` is %x[0,2].
_SHORTHAND = re.compile(r"([a-z]+(?:\d(?=:))?):?(-?\d)(?:@(\d))?")


def builtin_templates(column_count: int) -> list[str]:
    """Spelling and context features of the first column, and n-grams of each other column.

    The first column is taken to hold words, and the others tags.
    """
    lines = spelt_out(["bias", *_WORD.split()])
    return lines + [line for n in range(1, column_count) for line in spelt_out(_TAG.split(), n)]


def spelt_out(names: list[str], column: int = 0) -> list[str]:
    """Templates, from their abbreviations. `usual` stands for all the built-in ones of a word."""
    lines = []
    for name in names:
        if name == "usual":
            lines += builtin_templates(1)
            continue
        macros = "/".join(
            f"%lower[{row},0]" if transform == "word" else f"%{transform}[{row},{own or column}]"
            for transform, row, own in _SHORTHAND.findall(name)
        )
        lines.append(f"U{macros.replace('%', '')}={macros}" if macros else f"U{name}")
    return lines
