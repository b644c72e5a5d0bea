"""The plain spelling in which models see text. Stored models depend on these rules."""

import itertools
import re

from hpcstruct.formats.composing import nfc
from hpcstruct.formats.text.sentences.column import Column

_VARIANTS = {
    "'": "\u2018\u2019\u201a\u201b\u2039\u203a\u02bc\u00b4\u2032\uff07",
    '"': "\u201c\u201d\u201e\u201f\u00ab\u00bb\u2033\uff02",
    "-": "\u2010\u2011\u2012\u2013\u2212",
    "--": "\u2014\u2015",
    "...": "\u2026",
}
PLAIN_OF = {variant: plain for plain, variants in _VARIANTS.items() for variant in variants}
INVISIBLE = "\u00ad\u034f\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
"""The soft hyphen, spaces without width, and marks of direction, as a regular expression's set."""
_JOINS = "\u0590-\u1cff\u2190-\U0010ffff"
"""After these a joiner changes how text looks: Arabic, Indic and later scripts, and emoji."""
RESPELT = re.compile(
    f"[{''.join(PLAIN_OF)}]|[{INVISIBLE}]|[\u200c\u200d](?<![{_JOINS}].)", re.DOTALL
)


def plain(word: str) -> str:
    """With typographic marks as in ASCII, and without what is invisible, unless nothing is left."""
    if word.isascii() or not RESPELT.search(word):
        return word
    respelt = RESPELT.sub(lambda found: PLAIN_OF.get(found[0], ""), word)
    return nfc(respelt) or word


def plain_column(words: Column) -> Column:
    others = itertools.filterfalse(str.isascii, words.names)
    if not (changed := {name: plain(name) for name in filter(RESPELT.search, others)}):
        return words
    respelt = Column.of(list(map(changed.get, words.names, words.names)))
    return Column(respelt.ids[words.ids], respelt.names)
