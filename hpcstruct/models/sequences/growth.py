"""Growing a tagger or a chain: build one from the new data alone, then unite the two."""

from typing import TypeVar

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.formats.text.sentences.corpus import Column
from hpcstruct.models.blocks import Blocks, Encoder
from hpcstruct.models.sequences.features.scoring.pruning import pruning_state
from hpcstruct.models.sequences.features.templates.templates import NODE
from hpcstruct.models.sequences.features.vocabulary.union import Part, unite
from hpcstruct.models.sequences.features.vocabulary.vocabulary import Vocabulary
from hpcstruct.models.sequences.inputs import TemplateInput
from hpcstruct.models.sequences.linear import LinearTagger

Tagger = TypeVar("Tagger", bound=LinearTagger)


def survey_alike(old: Tagger, blocks: Blocks, settings: Settings) -> tuple[Tagger, Encoder]:
    """A model of the new data alone, which reads it as the old one would."""
    data = blocks[0]
    reading = old.choose_reading(data, settings, old)
    if data.schema.has_text_labels and not old.input.state["has_text_labels"]:
        cause = "y holds text, but the model's labels are numbers"
        raise bad_file(data.path, cause, "Number the labels as in the model's data")
    return old.survey(blocks, {**settings, **reading, "pruning": old.state.get("pruning", {})})


def joined_labels(
    model: LinearTagger, data: Blocks, old: list[str], new: list[str]
) -> tuple[list[str], Array]:
    """The old names and then the others, and each new name's number."""
    joined = Column.of([*old, *new])
    if len(joined.names) > model.max_labels:
        cause = f"it brings the labels to {len(joined.names):,}; the limit is {model.max_labels:,}"
        raise bad_file(data.path, cause, "Give labels in the column that the model predicts")
    return joined.names, joined.ids[len(old) :]


def grown_pruning(old: LinearTagger, blocks: Blocks, labels: list[str]) -> Tree:
    """The grown state's entry `pruning`, if the old model has one."""
    reader = old.input
    if old.dictionary is None or not isinstance(reader, TemplateInput):
        return {}
    dictionary = old.dictionary.grown(
        blocks, reader.words, lambda block: block.columns[reader.label_column(block)].ids_in(labels)
    )
    return {"pruning": pruning_state(labels, old.parts, dictionary.state)}


def unite_nodes(
    blocks: Blocks,
    old: LinearTagger,
    new: Part,
    count: int,
    first: int,
    settings: Settings,
) -> tuple[Vocabulary, Array]:
    """The union for `count` states and the old model's parts, and each old weight's index in it."""
    parts = count + np.arange(len(old.parts))
    own = Part(old.nodes, np.append(np.arange(old.nodes.table.width - len(parts)), parts))
    new, width = Part(new.vocabulary, np.append(new.outcomes, parts)), count + len(parts)
    is_observed = settings["pairs"] == "observed"
    union = blocks.once(
        lambda: unite(own, new, width, first, is_observed, old.input.atom_counts(NODE))
    )
    return Vocabulary(union["state"]), union["places"]
