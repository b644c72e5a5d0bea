"""Labels that are unknown, or known to be one of a few (Tsuboi et al. 2008)."""

from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.formats.text.corpus import Column, quoted
from hpcstruct.models.sequences import tag_scheme
from hpcstruct.models.sequences.features.vocabulary import Keyed, Vocabulary
from hpcstruct.models.sequences.inputs import SequenceInput
from hpcstruct.scoring.labels import per_cent

OR = "|"
OPEN = -1
"""The gold state of a site with several possible labels."""


def is_partial(column: Column, unknown: str) -> bool:
    return bool(unknown) and any(name == unknown or OR in name for name in column.names)


def possible_labels(column: Column, unknown: str, labels: list[str]) -> Array:
    """Which labels each site may take, bool [sites, labels]."""
    by_name = [np.isin(labels, name.split(OR)) | (name == unknown) for name in column.names]
    return np.array(by_name)[column.ids]


def gold_of(possible: Array) -> Array:
    return np.where(possible.sum(axis=1) == 1, possible.argmax(axis=1), OPEN).astype(np.int32)


def accuracy(data: Any, column: Column, unknown: str, predicted: Column) -> float:
    """Accuracy over the sites whose label is not unknown. Any label of a set counts as right."""
    _known_labels(data, column, unknown)  # refuses what cannot be scored
    possible = possible_labels(column, unknown, predicted.names)
    is_right = possible[np.arange(len(possible)), predicted.ids]
    return per_cent(is_right[column.ids_in([unknown]) < 0])


def choose_scheme(data: Any, column: Column, settings: Settings) -> tuple[list[str], Tree, Array]:
    """The labels, the tag scheme, and the labels possible at each site."""
    unknown, wanted = settings["unknown_label"], settings["tag_scheme"]
    if wanted not in ("auto", "none"):
        raise InputError(
            f"--tag-scheme {wanted} retags whole chunks, which --unknown-label leaves open. "
            "Label every word, or train a new model with --tag-scheme auto."
        )
    labels = _known_labels(data, column, unknown)
    possible = possible_labels(column, unknown, labels)
    name = tag_scheme.name_of(labels) if wanted == "auto" else "none"
    return labels, tag_scheme.fitting(name, labels, possible, data.offsets), possible


def build_features(
    reader: SequenceInput, data: Any, column: Column, possible: Array, settings: Settings
) -> tuple[Vocabulary, Vocabulary]:
    """The vocabularies of node and edge features. Only given labels count as observed.

    There may be few adjacent sites that are both labelled, so if the edge features are the same at
    every site, every pair of labels gets a weight.
    """
    count, pairs, min_count = possible.shape[1], settings["pairs"], settings["min_count"]
    is_given = column.ids_in([settings["unknown_label"]]) < 0
    sites, outcomes = np.nonzero(possible & is_given[:, None])
    nodes, _ = Vocabulary.build(
        _at_sites(reader.nodes(data), sites), outcomes, count, 0, pairs, min_count
    )
    gold = gold_of(possible)
    before = np.roll(gold, 1)
    pairs = pairs if settings["transitions"] == "same" else settings["transitions"]
    sites = np.flatnonzero((gold != OPEN) & (before != OPEN))
    if not reader.edges_vary or pairs == "all":
        sites, pairs = np.arange(len(gold)), "all"
    outcomes = (before * count + gold)[sites]
    edges, _ = Vocabulary.build(
        _at_sites(reader.edges(data), sites), outcomes, count**2, nodes.end, pairs, min_count
    )
    return nodes, edges


def _known_labels(data: Any, column: Column, unknown: str) -> list[str]:
    labels: dict[str, None] = {}
    for number, name in enumerate(column.names):
        members = [] if name == unknown else name.split(OR)
        if "" in members or unknown in members:
            remedy = f"Write a set like B-NP{OR}I-NP, or {unknown} alone for any label"
            cause = f"{quoted(name)} is not a set of labels"
            raise data.refusal(int(np.argmax(column.ids == number)), cause, remedy)
        labels |= dict.fromkeys(members)
    if not labels:
        raise bad_file(data.path, f"every label is {quoted(unknown)}", "Label some of the data")
    return list(labels)


def _at_sites(keyed: Keyed, sites: Array) -> Keyed:
    sizes = np.diff(keyed.starts)[sites]
    starts = np.concatenate([[0], np.cumsum(sizes)])
    entries = np.repeat(keyed.starts[sites] - starts[:-1], sizes) + np.arange(starts[-1])
    values = keyed.values[entries] if len(keyed.values) else keyed.values
    return Keyed(starts, keyed.keys[entries], values, lambda some: keyed.origins(entries[some]))
