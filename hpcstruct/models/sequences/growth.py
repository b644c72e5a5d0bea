"""Growing a tagger or a chain: build one from the new data alone, then unite the two."""

from typing import Any, TypeVar

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array, Examples, Settings
from hpcstruct.formats.dense import DenseSequences
from hpcstruct.formats.text.corpus import Column
from hpcstruct.models.sequences.base import SequenceModel
from hpcstruct.models.sequences.features.templates import NODE
from hpcstruct.models.sequences.features.union import Part, unite
from hpcstruct.models.sequences.features.vocabulary import Vocabulary

Tagger = TypeVar("Tagger", bound=SequenceModel)


def build_alike(old: Tagger, data: Any, settings: Settings) -> tuple[Tagger, Examples]:
    """A model of the new data alone, which reads it as the old one would."""
    old.gold(data)  # This refuses data of another kind.
    has_text = isinstance(data, DenseSequences) and data.has_text_labels
    if has_text and not old.input.state["has_text_labels"]:
        cause = "y holds text, but the model's labels are numbers"
        raise bad_file(data.path, cause, "Number the labels as in the model's data")
    return old.build(data, {**settings, "inherited_input": old.input})


def joined_labels(
    model: SequenceModel, data: Any, old: list[str], new: list[str]
) -> tuple[list[str], Array]:
    """The old names and then the others, and each new name's number."""
    joined = Column.of([*old, *new])
    if len(joined.names) > model.max_labels:
        cause = f"it brings the labels to {len(joined.names):,}; the limit is {model.max_labels:,}"
        raise bad_file(data.path, cause, "Give labels in the column that the model predicts")
    return joined.names, joined.ids[len(old) :]


def unite_nodes(
    old: SequenceModel, new: SequenceModel, moved: Array, count: int, first: int, settings: Settings
) -> tuple[Vocabulary, Array]:
    parts = Part(old.nodes, np.arange(old.nodes.table.width)), Part(new.nodes, moved)
    return unite(*parts, count, first, settings["pairs"] == "observed", atom_counts(old, NODE))


def atom_counts(model: SequenceModel, kind: str) -> list[int]:
    return model.input.atom_counts(kind)
