"""Growing a parser. Its features are hashed, so new words need no room, and labels little."""

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.text.corpus import Column, Corpus
from hpcstruct.models.trees.base import ParserModel
from hpcstruct.models.trees.beam_parser.model import BeamParser
from hpcstruct.models.trees.graph_parser.model import GraphParser, longest_arcs
from hpcstruct.models.trees.lifting import NOT_LIFTED
from hpcstruct.models.trees.relations import MAX_RELATIONS, NO_LABEL, Relations


def grow_beam_parser(
    old: BeamParser, weights: Array, data: Corpus, settings: Settings
) -> tuple[BeamParser, Examples, Array]:
    state, examples = _grow(old, data, settings, ("beam", "label_limit", "update"))
    grown = BeamParser(state)
    return grown, examples, np.pad(weights, (0, grown.weight_count - len(weights)))


def grow_graph_parser(
    old: GraphParser, weights: Array, data: Corpus, settings: Settings
) -> tuple[GraphParser, Examples, Array]:
    """Keys hold the numbers of the tags' classes, so new tags join the class of rare ones."""
    state, examples = _grow(old, data, settings, ("cost_augmented",))
    added, classes = len(state["relations"]["own"]) - len(old.relations), state["reach"].shape[1]
    state["reach"] = np.maximum(state["reach"], longest_arcs(examples, classes)).astype(np.int32)
    state["weight_count"] += added
    first_triple = len(weights) - 2 * classes**3
    return GraphParser(state), examples, np.insert(weights, first_triple, np.zeros(added))


def _grow(
    old: ParserModel, data: Corpus, settings: Settings, renewed: tuple[str, ...]
) -> tuple[Tree, Examples]:
    new, examples = old.build(data, settings)
    relations, moved = _unite(old.relations, new.relations)
    if len(relations["names"]) > MAX_RELATIONS:
        cause = f"it brings the relations to over {MAX_RELATIONS}"
        raise bad_file(data.path, cause, "Use the relations that the model has")
    labels = np.where(examples["labels"] == NO_LABEL, NO_LABEL, moved[examples["labels"]])
    state = old.state | {key: new.state[key] for key in renewed} | {"relations": relations}
    return state, old.encode(data) | {"heads": examples["heads"], "labels": labels}


def _unite(old: Relations, new: Relations) -> tuple[Tree, Array]:
    """The old labels and then the others, and each new label's number."""
    names = Column.of([*old.names, *new.names])
    renamed = names.ids[len(old.names) :]
    sought = np.where(new.sought == NOT_LIFTED, NOT_LIFTED, renamed[new.sought])
    pairs = zip(old.own.tolist(), old.sought.tolist(), strict=True)
    numbers = {pair: label for label, pair in enumerate(pairs)}
    pairs = zip(renamed[new.own].tolist(), sought.tolist(), strict=True)
    moved = np.array([numbers.setdefault(pair, len(numbers)) for pair in pairs], np.int32)
    state = {"names": names.names, "root": int(renamed[new.root])}
    state |= {"own": [pair[0] for pair in numbers], "sought": [pair[1] for pair in numbers]}
    return state, moved
