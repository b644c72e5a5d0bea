"""The graph parser's feature templates. A model stores those that it was trained with.

They follow McDonald, Crammer and Pereira (2005) and McDonald and Pereira (2006). `h` is the
head, `d` the dependent and `s` its sibling; `keys.py` explains the rest of the notation.
"""

from hpcstruct.models.trees.graph_parser.keys import COMPARED, TERM
from hpcstruct.models.trees.words import ATTRIBUTES

READ = [*COMPARED, "lower", "prefix", "suffix", "lemma", "upos", "xpos", "feats"]
"""The attributes that templates may name."""

_STAND_INS = {
    "word": ("lower", "lemma"),
    "stem": ("lemma", "prefix"),
    "tag": ("upos", "xpos", "feats", "suffix", "lemma"),
    "fine": ("xpos", "upos", "suffix"),
}
"""In a template, each key stands for the first of its attributes that the corpus has."""

_TEMPLATES = {
    "arc": """
        h.word h.fine, h.stem h.tag, h.suffix h.tag, h.fine, h.feats h.tag
        h-1.word h.tag, h-1.fine h.fine h+1.fine, h-2.fine h-1.fine h.fine
        d.word d.fine, d.stem d.tag, d.suffix d.tag, d.fine, d.feats d.tag
        d-1.word d.word, d.word d+1.word, d-1.fine d.fine d+1.fine
        h.stem d.stem, h.stem d-1.stem d.tag, h.stem d-2.stem d.tag
        h.word h.fine d.fine, h.fine d.word d.fine, h.stem h.tag d.tag, h.tag d.stem d.tag
        h.fine d.fine, h.tag d.tag, h.tag h.feats d.tag, h.tag d.tag d.feats
        h.tag h.feats d.tag d.feats, h.tag h.case d.tag d.case
        h.tag d.tag between, h.fine d.fine between
        h.tag d.tag rivals, h.fine d.fine rivals, h.tag d.stem rivals
        h.tag d.tag d.case, h.tag h.case d.tag, h.tag d.tag d.case rivals
        agree, h.tag agree, d.tag agree, h.tag d.tag agree, h.tag d.tag d.case agree
        h.tag h+1.tag d-1.tag d.tag, h-1.tag h.tag d-1.tag d.tag
        h.tag h+1.tag d.tag d+1.tag, h-1.tag h.tag d.tag d+1.tag
        h-1.fine h.fine d.fine, h.fine h+1.fine d.fine
        h.fine d-1.fine d.fine, h.fine d.fine d+1.fine
        h-1.tag h.tag d.tag, h.tag h+1.tag d.tag, h.tag d-1.tag d.tag, h.tag d.tag d+1.tag
        h-2.tag h-1.tag h.tag d.tag, h.tag h+1.tag h+2.tag d.tag
        h.tag d-2.tag d-1.tag d.tag, h.tag d.tag d+1.tag d+2.tag
        h-1.word h.tag d.tag, h.tag h+1.word d.tag
        h.tag d-2.word d.tag, h.tag d-1.word d.tag, h.tag d.tag d+1.word
    """,
    "nearest": """
        d.word, d.fine, h.tag d.tag, h.fine d.fine, h.stem d.tag, h.tag d.stem
    """,
    "pair": """
        s.word, s-1.fine s.fine, s.fine s+1.fine, d.word, d-1.fine d.fine
        s.tag d.tag, s.fine d.fine, s.word d.word, s.word d.tag, s.tag d.word
        s.tag s.case d.tag d.case, agree
    """,
    "label": """
        d.fine, d.word d.tag, d.suffix d.tag, d.tag d.feats, h.tag d.tag, h.fine d.fine
        h.stem d.tag, h.tag d.stem, h.stem d.stem, h.tag h.feats d.tag, h.tag d.tag d.case
        h.tag d-1.fine d.tag, h.tag d.tag d+1.fine, h-1.tag h.tag h+1.tag d.tag
        d-1.word d.tag, d.tag d+1.word
        d.case, h.tag h.case d.case, h.stem d.case, h.agreement d.agreement d.case
        g.tag h.tag d.tag, d.case c.tag, d.case o.tag o.case
        h.tag d.tag c.fine, h.tag d.tag c.stem, h.stem c.stem
        h.tag d.tag o.fine, h.tag d.tag o.stem
    """,
}


def available(name: str, columns: list[str]) -> str | None:
    """The attribute that `name` means in a corpus with these columns, if any."""
    return next((a for a in _STAND_INS.get(name, (name,)) if ATTRIBUTES[a][0] in columns), None)


def choose_templates(columns: list[str], order: int) -> dict[str, list[str]]:
    """Each part's templates, without repeats and without those that need a missing column."""
    chosen: dict[str, list[str]] = {part: [] for part in _TEMPLATES}
    for part in _TEMPLATES if order == 2 else ("arc", "label"):
        for line in _TEMPLATES[part].strip().replace("\n", ",").split(","):
            text = TERM.sub(
                lambda term: f"{term[1]}{term[2] or ''}.{available(term[3], columns)}", line.strip()
            )
            is_lacking = ".None" in text or ("agree" in text.split() and "feats" not in columns)
            if not is_lacking and text not in chosen[part]:
                chosen[part].append(text)
    return chosen
