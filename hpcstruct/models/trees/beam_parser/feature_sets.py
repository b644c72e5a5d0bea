"""The beam parser's feature sets, in the notation of `templates.py`, with two shorthands.

One letter stands for an attribute: w lower, m lemma, p upos, f feats, c case, g agreement, and
t the finest tag that the corpus has. In label templates, h and d are the head and dependent.
"""

import re

from hpcstruct.models.trees.words import ATTRIBUTES

# Huang & Sagae (2010), table 1.
_PAPER_MOVES = """
s0.w s0.t s0.w+s0.t s1.w s1.t s1.w+s1.t q0.w q0.t q0.w+q0.t
s0.w+s1.w s0.t+s1.t s0.t+q0.t s0.w+s0.t+s1.t s0.t+s1.w+s1.t s0.w+s1.w+s1.t
s0.w+s0.t+s1.w s0.w+s0.t+s1.w+s1.t
s0.t+q0.t+q1.t s1.t+s0.t+q0.t s0.w+q0.t+q1.t s1.t+s0.w+q0.t
s1.t+s1l.t+s0.t s1.t+s1r.t+s0.t s1.t+s0.t+s0r.t
s1.t+s1l.t+s0.w s1.t+s1r.t+s0.w s1.t+s0.w+s0l.t s2.t+s1.t+s0.t
"""
# The paper's parser is unlabelled. These label templates use only atoms that it reads already.
_PAPER_LABELS = "d.t d.w h.w+d.t h.t+d.t h.t+d.w h.t+d.t+dl.t h.t+d.t+dr.t"

# Zhang & Nivre (2011). Their arc-eager parser joins the top of the stack with the front of the
# queue; here those two words are s1 and s0.
_RICH_MOVES = """
s0.w s0.t s0.w+s0.t s1.w s1.t s1.w+s1.t q0.w q0.t q0.w+q0.t q1.w q1.t q0.t+q1.t+q2.t
s0.w+s1.w s0.t+s1.t s0.p+s1.p s0.w+s0.t+s1.t s0.t+s1.w+s1.t s0.m+s1.m s0.m+s1.p s0.p+s1.m
s0.t+q0.t s0.w+q0.w s0.t+q0.w s0.w+q0.t s0.t+q0.t+q1.t s0.w+q0.t+q1.t s0.p+q0.w+q1.p
s0.p+q0.p+q1.p+q2.p
s1.t+s0.t+q0.t s1.t+s0.w+q0.t s1.p+s0.p+q0.w s1.m+s0.p+q0.p s1.p+s0.p+q0.p+q1.p
s2.t+s1.t+s0.t s2.p+s1.p+s0.p s2.m+s1.p+s0.p s2.p+s1.w+s0.p s2.p+s1.p+s0.m
distance+s0.w distance+s0.t distance+s1.w distance+s1.t distance+s0.t+s1.t
s1.p+s1.after+s0.before+s0.p s1.before+s1.p+s0.before+s0.p s1.p+s1.after+s0.p+s0.after
s1.before+s1.p+s0.p+s0.after
s0.w+s0l.valency s0.t+s0l.valency s0.t+s0r.valency
s1.w+s1r.valency s1.t+s1l.valency s1.t+s1r.valency
s0l.w s0l.t s0l.label s0r.w s0r.t s0r.label s1l.w s1l.t s1l.label s1r.w s1r.t s1r.label
s0l2.w s1l2.w
s0.t+s0l.t+s0l2.t s0.t+s0r.t+s0r2.t s1.t+s1l.t+s1l2.t s1.t+s1r.t+s1r2.t
s0.p+s0l.label+s0l2.label s0.p+s0r.label+s0r2.label s1.p+s1r.label+s1r2.label
s0.m+s0l.labels s0.t+s0l.labels s0.m+s0r.labels s0.t+s0r.labels
s1.m+s1l.labels s1.t+s1l.labels s1.m+s1r.labels s1.t+s1r.labels
s1.t+s0.t+s0l.t s1.t+s0.p+s0l.w s1.m+s0.p+s0l.w s1.p+s0.m+s0l.w s1.p+s0.p+s0l.labels
s1.m+s0.p+s0l.label s1.p+s0.p+s0l2.w s1.m+s0.m+s0l.w
s1.t+s0.t+s0r.t s1.p+s0.p+s0r.labels
s1.t+s1l.t+s0.t s1.p+s1l.w+s0.p s1.p+s1l.labels+s0.p s1.p+s1l.w+s0.m
s1.t+s1r.t+s0.t s1.p+s1r.labels+s0.p s1.p+s1r.label+s0.w
s1.p+s1l.labels+s0.p+s0l.labels s1.p+s1l.w+s0.p+s0l.w s1.p+s1r.label+s0.p+s0l.label
s0.p+s0l.labels+q0.t s0.p+s0l.w+q0.w
s0.p+s0.f s1.p+s1.f q0.p+q0.f s0.f+s1.p s0.p+s1.f s0.f+s1.f
s0.p+s0.c+s1.p+s1.c s0.c+s0.g+s1.c+s1.g s0.p+s0.c+q0.p+q0.c s0.c+s0.g+q0.c+q0.g
"""
_RICH_LABELS = """
d.w d.t+h.t d.p+d.f+h.p d.m+h.p h.m+d.p d.p+d.c+h.p+h.c
h.p+d.p+dl.w h.m+dl.w h.p+d.p+dl.labels h.t+d.p+hl.labels h.p+d.p+hr.labels
"""

FEATURE_SETS = {"rich": (_RICH_MOVES, _RICH_LABELS), "paper": (_PAPER_MOVES, _PAPER_LABELS)}

# Each letter means the first of these that the corpus has.
_LETTERS = {
    "w": ("lower", "lemma"),
    "m": ("lemma", "lower"),
    "t": ("xpos", "upos", "suffix", "feats", "lemma"),
    "p": ("upos", "xpos", "suffix", "feats", "lemma"),
    "f": ("feats",),
    "c": ("case",),
    "g": ("agreement",),
}


def spell_out(feature_set: str, columns: list[str]) -> list[list[str]]:
    """Expand the shorthands into templates for moves, for left labels and for right labels.

    Templates that need a column missing from `columns` are dropped.
    """
    moves, labels = FEATURE_SETS[feature_set]
    left, right = (
        re.sub(r"\b[hd](?=[lr]?2?\.)", lambda node, roles=roles: roles[node[0]], labels)  # type: ignore[misc]
        for roles in ({"h": "s0", "d": "s1"}, {"h": "s1", "d": "s0"})
    )
    for letter, choices in _LETTERS.items():
        usable = [name for name in choices if ATTRIBUTES[name][0] in columns]
        pattern, meaning = rf"\.{letter}\b", f".{usable[0]}" if usable else "?"
        moves, left, right = (re.sub(pattern, meaning, text) for text in (moves, left, right))
    return [_distinct(text) for text in (moves, left, right)]


def _distinct(text: str) -> list[str]:
    usable = (name.split("+") for name in text.split() if "?" not in name)
    return list(dict.fromkeys("+".join(sorted(set(atoms))) for atoms in usable))
