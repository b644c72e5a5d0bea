"""Growing a tagger or a chain: build one from the new data alone, then unite the two."""

from typing import Any, TypeVar

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array, Settings
from hpcstruct.formats.dense import DenseSequences
from hpcstruct.formats.text.corpus import Column
from hpcstruct.models.blocks import Blocks, Encoder
from hpcstruct.models.sequences.base import SequenceModel
from hpcstruct.models.sequences.features.templates import NODE
from hpcstruct.models.sequences.features.union import Part, unite
from hpcstruct.models.sequences.features.vocabulary import Vocabulary

Tagger = TypeVar("Tagger", bound=SequenceModel)


def survey_alike(old: Tagger, blocks: Blocks, settings: Settings) -> tuple[Tagger, Encoder]:
    """A model of the new data alone, which reads it as the old one would."""
    data = blocks[0]
    reading = old.choose_reading(data, settings, old)
    has_text = isinstance(data, DenseSequences) and data.has_text_labels
    if has_text and not old.input.state["has_text_labels"]:
        cause = "y holds text, but the model's labels are numbers"
        raise bad_file(data.path, cause, "Number the labels as in the model's data")
    return old.survey(blocks, {**settings, **reading})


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
    blocks: Blocks,
    old: SequenceModel,
    new: Part,
    count: int,
    first: int,
    settings: Settings,
) -> tuple[Vocabulary, Array]:
    """The union, and the index in it of each old weight."""
    own, is_observed = (
        Part(old.nodes, np.arange(old.nodes.table.width)),
        settings["pairs"] == "observed",
    )
    union = blocks.once(
        lambda: unite(own, new, count, first, is_observed, old.input.atom_counts(NODE))
    )
    return Vocabulary(union["state"]), union["places"]
