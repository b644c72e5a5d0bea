"""The scores of a treebank's columns and trees, as the Universal Dependencies scorer gives them."""

from collections.abc import Mapping

from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.corpus import Column
from hpcstruct.formats.text.sentences.keys import key_of
from hpcstruct.scoring.labels import Ratios, per_cent, ratio, total_scores

_UNIVERSAL_FEATURES = frozenset(
    "Abbr Animacy Aspect Case Definite Degree Evident Foreign Gender Mood NumType Number Person "  # noqa: SIM905
    "Polarity Polite Poss PronType Reflex Tense VerbForm Voice".split()
)
COLUMN_SCORES = {"upos": "upos", "xpos": "xpos", "feats": "ufeats", "lemma": "lemmas"}
"""The name of each column's score."""


def column_scores(gold: Mapping[str, Column], predicted: Mapping[str, Column]) -> dict[str, float]:
    """For the columns that both have, of the same words."""
    return {
        score: per_cent(right_values(name, gold[name], predicted[name]))
        for name, score in COLUMN_SCORES.items()
        if name in predicted and gold[name].names != ["_"]
    }


def right_values(name: str, gold: Column, found: Column, partners: Array | None = None) -> Array:
    """Bool [gold words]. Only universal features count, and a gold lemma `_` matches any.

    `partners` has each gold word's predicted word or -1, if the words differ.
    """
    if name == "feats":
        gold, found = _universal(gold), _universal(found)
    is_open = (gold.ids_in(["_"]) == 0) & (name == "lemma")
    if partners is None:
        return is_open | (found.ids_in(gold.names) == gold.ids)
    return (partners >= 0) & (is_open | (found.ids_in(gold.names)[partners] == gold.ids))


def _universal(feats: Column) -> Column:
    def kept(name: str) -> str:
        return "|".join(sorted(f for f in name.split("|") if key_of(f) in _UNIVERSAL_FEATURES))

    return feats.mapped(kept)


def attachment_scores(
    gold_heads: Array, gold_deprels: Column, heads: Array, deprels: Column
) -> dict[str, float]:
    return total_scores([attachment_ratios(gold_heads, gold_deprels, heads, deprels)])


def attachment_ratios(
    gold_heads: Array, gold_deprels: Column, heads: Array, deprels: Column
) -> Ratios:
    """`uas` and `las`. Punctuation counts, and a relation's subtype after a colon does not."""
    gold, found = without_subtypes(gold_deprels), without_subtypes(deprels)
    right_head = gold_heads == heads
    right_relation = found.ids_in(gold.names) == gold.ids
    return {"uas": ratio(right_head), "las": ratio(right_head & right_relation)}


def without_subtypes(deprels: Column) -> Column:
    return deprels.mapped(lambda name: name.partition(":")[0])
