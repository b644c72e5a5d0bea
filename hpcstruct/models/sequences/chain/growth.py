"""Growing a chain: the union of an old model's labels, tag scheme and features with new ones."""

from typing import TYPE_CHECKING, Any

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.text.corpus import Column, quoted
from hpcstruct.models.sequences import partial_labels, tag_scheme
from hpcstruct.models.sequences.features.templates import EDGE
from hpcstruct.models.sequences.features.union import Part, unite
from hpcstruct.models.sequences.growth import atom_counts, build_alike, joined_labels, unite_nodes

if TYPE_CHECKING:
    from hpcstruct.models.sequences.chain.model import Chain


def grow_chain(
    old: "Chain", weights: Array, data: Any, settings: Settings
) -> tuple[Any, Examples, Array]:
    new, examples = build_alike(old, data, settings)
    labels, _ = joined_labels(old, data, old.labels, new.labels)
    states, moved = joined_labels(old, data, old.states, new.states)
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

    nodes, node_places = unite_nodes(old, new, moved, count, 0, settings)
    edges, edge_places = unite(
        Part(old.edges, (kept[:, None] * count + kept).reshape(-1)),
        Part(new.edges, (moved[:, None] * count + moved).reshape(-1)),
        count**2,
        nodes.end,
        settings["pairs" if settings["transitions"] == "same" else "transitions"] == "observed",
        atom_counts(old, EDGE),
    )
    grown = type(old)(
        new.state | {"labels": labels, "scheme": scheme, "nodes": nodes.state, "edges": edges.state}
    )
    start = np.zeros(grown.weight_count, np.float32)
    start[np.concatenate([node_places, edge_places])] = weights[: old.edges.end]
    return grown, grown.encode(data) | supervision, start


def _recoding_scheme(old: "Chain", new: "Chain", labels: list[str], data: Any) -> Tree:
    written: dict[str, str] = {}
    for model in (old, new):
        for state, number in zip(model.states, model.state["scheme"]["written_as"], strict=True):
            label = model.labels[number]
            if written.setdefault(state, label) != label:
                cause = f"it has {quoted(label)} where the model has {quoted(written[state])}"
                raise bad_file(data.path, cause, "Write chunks in the scheme of the model's data")
    written_as = [labels.index(label) for label in written.values()]
    return tag_scheme.make(old.state["scheme"]["name"], list(written), written_as)
