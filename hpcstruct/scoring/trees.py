"""The scores of a treebank's columns and trees, as the Universal Dependencies scorer gives them."""

from collections.abc import Mapping

from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.corpus import Column, Corpus
from hpcstruct.formats.text.sentences.keys import key_of
from hpcstruct.formats.text.sentences.unknown import unknown_cells, whole_sentences
from hpcstruct.scoring.labels import Ratios, per_cent, ratio

_UNIVERSAL_FEATURES = frozenset(
    "Abbr Animacy Aspect Case Definite Degree Evident Foreign Gender Mood NumType Number Person "  # noqa: SIM905
    "Polarity Polite Poss PronType Reflex Tense VerbForm Voice".split()
)
COLUMN_SCORES = {"upos": "upos", "xpos": "xpos", "feats": "ufeats", "lemma": "lemmas"}
"""The name of each column's score."""


def column_scores(gold: Corpus, predicted: Mapping[str, Column]) -> dict[str, float]:
    """For the columns that both have, of the same words. Tags that are unknown do not count."""
    scores = {}
    for name, score in COLUMN_SCORES.items():
        if name in predicted and gold.columns[name].names != ["_"]:
            is_right = right_values(name, gold.columns[name], predicted[name])
            is_known = ~unknown_cells(gold, name) | (name == "lemma")
            scores[score] = per_cent(is_right[is_known])
    return scores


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


def tree_ratios(treebank: Corpus, heads: Array, deprels: Column) -> Ratios:
    """`uas` and `las`. Punctuation counts, and a relation's subtype after a colon does not.

    Sentences without a whole tree do not count, and in `las` neither do words without a relation.
    """
    has_tree = whole_sentences(treebank, ~treebank.is_unknown("head"))
    if has_tree.any() and not has_tree.all():
        treebank = treebank.select(["head", "deprel"]).taken(has_tree[treebank.offsets[:-1]])
        heads, deprels = heads[has_tree], deprels.taken(has_tree)
    gold, found = without_subtypes(treebank.columns["deprel"]), without_subtypes(deprels)
    right_head, is_known = treebank.heads() == heads, ~treebank.is_unknown("deprel")
    is_right = right_head & (found.ids_in(gold.names) == gold.ids)
    return {
        "uas": ratio(right_head),
        "las": ratio(is_right[is_known] if is_known.any() else is_right),
    }


def without_subtypes(deprels: Column) -> Column:
    return deprels.mapped(lambda name: name.partition(":")[0])
