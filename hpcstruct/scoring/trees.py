"""Attachment scores of dependency trees, as the Universal Dependencies scorer gives them."""

from hpcstruct.core.types import Array
from hpcstruct.formats.text.corpus import Column
from hpcstruct.scoring.labels import per_cent


def attachment_scores(
    gold_heads: Array, gold_deprels: Column, heads: Array, deprels: Column
) -> dict[str, float]:
    """`uas` and `las`. Punctuation counts, and a relation's subtype after a colon does not."""
    gold, found = without_subtypes(gold_deprels), without_subtypes(deprels)
    right_head = gold_heads == heads
    right_relation = found.ids_in(gold.names) == gold.ids
    return {"uas": per_cent(right_head), "las": per_cent(right_head & right_relation)}


def without_subtypes(deprels: Column) -> Column:
    universal = Column.of([name.partition(":")[0] for name in deprels.names])
    return Column(universal.ids[deprels.ids], universal.names)
