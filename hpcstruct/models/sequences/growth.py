"""Growing a tagger or a chain: build one from the new data alone, then unite the two."""

from typing import Any, TypeVar

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.dense import DenseSequences
from hpcstruct.formats.text.corpus import Column, quoted
from hpcstruct.models.sequences import partial_labels, tag_scheme
from hpcstruct.models.sequences.base import SequenceModel
from hpcstruct.models.sequences.beam_tagger.model import TRIGRAM_BUDGET, BeamTagger
from hpcstruct.models.sequences.chain.model import Chain
from hpcstruct.models.sequences.features.templates import EDGE, NODE, parse_template
from hpcstruct.models.sequences.features.union import Part, unite
from hpcstruct.models.sequences.features.vocabulary import Vocabulary

Tagger = TypeVar("Tagger", bound=SequenceModel)


def grow_chain(
    old: Chain, weights: Array, data: Any, settings: Settings
) -> tuple[Chain, Examples, Array]:
    new, examples = _build_alike(old, data, settings)
    labels, _ = _joined(old, data, old.labels, new.labels)
    states, moved = _joined(old, data, old.states, new.states)
    count, kept = len(states), np.arange(len(old.states))
    name = old.state["scheme"]["name"]
    name = name if tag_scheme.name_of(labels) == name else "none"
    supervision = {"importance": examples["importance"], "gold": moved[examples["gold"]]}
    if "possible" in examples:
        possible = partial_labels.possible_labels(old.gold(data), settings["unknown_label"], labels)
        supervision |= {"possible": possible, "gold": partial_labels.gold_of(possible)}
        scheme = tag_scheme.fitting(name, labels, possible, data.offsets)
    elif settings["tag_scheme"] in ("auto", "none"):
        gold = Column(supervision["gold"], labels)
        _, scheme, _ = tag_scheme.choose(data, gold, "none" if name == "none" else "auto")
    else:
        scheme = _recoding_scheme(old, new, labels, data)

    nodes, node_places = _unite_nodes(old, new, moved, count, 0, settings)
    edges, edge_places = unite(
        Part(old.edges, (kept[:, None] * count + kept).reshape(-1)),
        Part(new.edges, (moved[:, None] * count + moved).reshape(-1)),
        count**2,
        nodes.end,
        settings["pairs" if settings["transitions"] == "same" else "transitions"] == "observed",
        _atom_counts(old, EDGE),
    )
    grown = Chain(
        new.state | {"labels": labels, "scheme": scheme, "nodes": nodes.state, "edges": edges.state}
    )
    start = np.zeros(grown.weight_count, np.float32)
    start[np.concatenate([node_places, edge_places])] = weights[: old.edges.end]
    return grown, grown.encode(data) | supervision, start


def grow_tagger(
    old: BeamTagger, weights: Array, data: Any, settings: Settings
) -> tuple[BeamTagger, Examples, Array]:
    new, examples = _build_alike(old, data, settings)
    labels, moved = _joined(old, data, old.labels, new.labels)
    count, old_count = len(labels), len(old.labels)
    rows = _trigram_rows(old.state["trigram_rows"], new.state["trigram_rows"], moved, count)
    first = (int(rows.max()) + 1) * count
    nodes, places = _unite_nodes(old, new, moved, count, first, settings)
    grown = BeamTagger(new.state | {"labels": labels, "nodes": nodes.state, "trigram_rows": rows})

    start = np.zeros(grown.weight_count, np.float32)
    start[places] = weights[old.nodes.table.first : old.nodes.end]
    histories = start[:first].reshape(-1, count)[:, :old_count]
    old_histories = weights[: old.nodes.table.first].reshape(-1, old_count)
    end = count + len(old_histories) - old_count
    histories[:old_count], histories[count:end] = np.split(old_histories, [old_count])
    histories[end:] = histories[count + 1]  # these pairs had shared the rare pairs' row
    return grown, grown.encode(data) | {"gold": moved[examples["gold"]]}, start


def _build_alike(old: Tagger, data: Any, settings: Settings) -> tuple[Tagger, Examples]:
    """A model of the new data alone, which reads it as the old one would."""
    old.gold(data)  # refuses data of another kind
    has_text = isinstance(data, DenseSequences) and data.has_text_labels
    if has_text and not old.input.state["has_text_labels"]:
        cause = "y holds text, but the model's labels are numbers"
        raise bad_file(data.path, cause, "Number the labels as in the model's data")
    return old.build(data, {**settings, "inherited_input": old.input})


def _joined(
    model: SequenceModel, data: Any, old: list[str], new: list[str]
) -> tuple[list[str], Array]:
    """The old names and then the others, and each new name's number."""
    joined = Column.of([*old, *new])
    if len(joined.names) > model.max_labels:
        cause = f"it brings the labels to {len(joined.names):,}; the limit is {model.max_labels:,}"
        raise bad_file(data.path, cause, "Give labels in the column that the model predicts")
    return joined.names, joined.ids[len(old) :]


def _recoding_scheme(old: Chain, new: Chain, labels: list[str], data: Any) -> Tree:
    written: dict[str, str] = {}
    for model in (old, new):
        for state, number in zip(model.states, model.state["scheme"]["written_as"], strict=True):
            label = model.labels[number]
            if written.setdefault(state, label) != label:
                cause = f"it has {quoted(label)} where the model has {quoted(written[state])}"
                raise bad_file(data.path, cause, "Write chunks in the scheme of the model's data")
    written_as = [labels.index(label) for label in written.values()]
    return tag_scheme.make(old.state["scheme"]["name"], list(written), written_as)


def _unite_nodes(
    old: SequenceModel, new: SequenceModel, moved: Array, count: int, first: int, settings: Settings
) -> tuple[Vocabulary, Array]:
    parts = Part(old.nodes, np.arange(old.nodes.table.width)), Part(new.nodes, moved)
    return unite(*parts, count, first, settings["pairs"] == "observed", _atom_counts(old, NODE))


def _atom_counts(model: SequenceModel, kind: str) -> list[int]:
    state = model.input.state
    lines = [line for line in state.get("templates", [EDGE]) if line.startswith(kind)]
    return [len(parse_template(line, len(state.get("inputs", ()))).atoms) for line in lines]


def _trigram_rows(old: Array, new: Array, moved: Array, count: int) -> Array:
    """The old rows in their order, then one for each other pair that is common in the new data."""
    rare, old_count = count + 1, len(old) - 1
    rows = np.full((count + 1, count + 1), rare, np.int32)
    kept, moved = np.append(np.arange(old_count), count), np.append(moved, count)
    rows[np.ix_(kept, kept)] = old + count - old_count
    is_added = (new > len(new)) & (rows[np.ix_(moved, moved)] == rare)
    room = max(TRIGRAM_BUDGET // count - (rows.max() - rare), 0)
    earlier, last = np.argwhere(is_added)[np.argsort(new[is_added])[:room]].T
    rows[moved[earlier], moved[last]] = rows.max() + 1 + np.arange(len(last))
    return rows
