"""Growing a chain: the union of an old model's labels, tag scheme and features with new ones."""

from typing import Any

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.text.sentences.corpus import Column, quoted
from hpcstruct.models.blocks import Blocks, Encoder
from hpcstruct.models.sequences import partial_labels, tag_scheme
from hpcstruct.models.sequences.chain.linear import LinearChain
from hpcstruct.models.sequences.features.templates.templates import EDGE
from hpcstruct.models.sequences.features.vocabulary.union import Part, unite
from hpcstruct.models.sequences.growth import (
    grown_pruning,
    joined_labels,
    survey_alike,
    unite_nodes,
)


def edge_pairs(settings: Settings) -> str:
    """The choice of `--pairs` that applies to the features of label pairs."""
    return settings["pairs" if settings["transitions"] == "same" else "transitions"]


def grow_chain(
    old: LinearChain, weights: Array, blocks: Blocks, settings: Settings
) -> tuple[Any, Encoder, Array]:
    is_refined = old.state["scheme"]["name"] == tag_scheme.REFINED_IO
    new, encode_new = survey_alike(old, blocks, {**settings, "refine_io": is_refined})
    if is_refined and new.state["scheme"]["name"] != tag_scheme.REFINED_IO:
        cause = "the model of --warm-start learnt only I- and O tags, and this data has others"
        raise bad_file(
            blocks.path, cause, "Give such tags, or train that model with --no-refine-io"
        )
    labels, _ = joined_labels(old, blocks, old.labels, new.labels)
    states, moved = joined_labels(old, blocks, old.states, new.states)
    count, kept = len(states), np.arange(len(old.states))
    name = old.state["scheme"]["name"]
    name = name if tag_scheme.name_of(labels) == name else "none"
    is_partial = "possible" in encode_new(blocks[0])

    def column(block: Any) -> Column:
        return block.columns[old.input.label_column(block)]

    def answers(block: Any) -> Examples:
        if is_partial:
            return partial_labels.answers_of(column(block), settings["unknown_label"], labels)
        return {"gold": moved[encode_new(block)["gold"]]}

    if is_partial:
        scheme = tag_scheme.fitting(name, labels, blocks, lambda block: answers(block)["possible"])
    elif settings["tag_scheme"] in ("auto", "none") and not is_refined:
        wanted = "none" if name == "none" else "auto"
        _, scheme, _ = tag_scheme.choose(
            blocks, lambda block: Column(column(block).ids_in(labels), labels), labels, wanted
        )
    else:
        scheme = _recoding_scheme(old, new, labels, blocks)

    nodes, node_places = unite_nodes(blocks, old, Part(new.nodes, moved), count, 0, settings)
    edges = blocks.once(
        lambda: unite(
            Part(old.edges, (kept[:, None] * count + kept).reshape(-1)),
            Part(new.edges, (moved[:, None] * count + moved).reshape(-1)),
            count**2,
            nodes.end,
            edge_pairs(settings) == "observed",
            old.input.atom_counts(EDGE),
        )
    )
    features = {"nodes": nodes.state, "edges": edges["state"]} | grown_pruning(old, blocks, labels)
    grown = type(old)(new.state | {"labels": labels, "scheme": scheme} | features)
    grown.share_indexes(blocks)
    start = np.zeros(grown.weight_count, np.float32)
    start[np.concatenate([node_places, edges["places"]])] = weights[: old.edges.end]

    def encode(block: Any) -> Examples:
        return grown.encode(block) | answers(block) | {"importance": old.input.importance(block)}

    return grown, encode, start


def _recoding_scheme(old: LinearChain, new: LinearChain, labels: list[str], data: Any) -> Tree:
    written: dict[str, str] = {}
    for model in (old, new):
        for state, number in zip(model.states, model.state["scheme"]["written_as"], strict=True):
            label = model.labels[number]
            if written.setdefault(state, label) != label:
                cause = f"it has {quoted(label)} where the model has {quoted(written[state])}"
                raise bad_file(data.path, cause, "Write chunks in the scheme of the model's data")
    written_as = [labels.index(label) for label in written.values()]
    return tag_scheme.make(old.state["scheme"]["name"], list(written), written_as)
