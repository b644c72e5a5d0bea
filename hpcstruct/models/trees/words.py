"""The word attributes that parsers read. Stored models name them: never change their meaning."""

from collections.abc import Callable


def _morphology(*keys: str) -> Callable[[str], str]:
    starts = tuple(f"{key}=" for key in keys)
    return lambda feats: "|".join(pair for pair in feats.split("|") if pair.startswith(starts))


ATTRIBUTES: dict[str, tuple[str, Callable[[str], str]]] = {
    "form": ("form", str),
    "lower": ("form", str.lower),
    "prefix": ("form", lambda form: form.lower()[:5]),
    "suffix": ("form", lambda form: form.lower()[-3:]),
    "lemma": ("lemma", str),
    "upos": ("upos", str),
    "xpos": ("xpos", str),
    "feats": ("feats", str),
    "case": ("feats", _morphology("Case")),
    "agreement": ("feats", _morphology("Gender", "Number")),
}
"""Each attribute's column, and how it is derived from that column's text."""

INPUT_COLUMNS = ("form", "lemma", "upos", "xpos", "feats")
