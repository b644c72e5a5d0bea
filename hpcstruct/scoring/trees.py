"""Attachment scores of dependency trees, as the Universal Dependencies scorer gives them."""

from hpcstruct.core.types import Array
from hpcstruct.formats.text.corpus import Column
from hpcstruct.scoring.labels import Ratios, ratio, total_scores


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
    universal = Column.of([name.partition(":")[0] for name in deprels.names])
    return Column(universal.ids[deprels.ids], universal.names)
