"""Labels that are unknown, or known to be one of a few (Tsuboi et al. 2008)."""

import functools
from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.text.sentences.corpus import Column, quoted
from hpcstruct.models.blocks import Encoder
from hpcstruct.models.sequences import tag_scheme
from hpcstruct.models.sequences.features.templates.templates import EDGE, NODE
from hpcstruct.models.sequences.features.vocabulary.keyed import Keyed
from hpcstruct.models.sequences.features.vocabulary.vocabulary import FeatureSource, Vocabulary
from hpcstruct.models.sequences.labelled import Labelled
from hpcstruct.scoring.labels import ratio

OR = "|"
OPEN = -1
"""The gold state of a site with several possible labels."""


def is_partial(names: list[str], unknown: str) -> bool:
    return bool(unknown) and any(name == unknown or OR in name for name in names)


def possible_labels(column: Column, unknown: str, labels: list[str]) -> Array:
    """Which labels each site may take, bool [sites, labels]."""
    by_name = [np.isin(labels, name.split(OR)) | (name == unknown) for name in column.names]
    return np.array(by_name)[column.ids]


def answers_of(column: Column, unknown: str, labels: list[str]) -> Examples:
    possible = possible_labels(column, unknown, labels)
    gold = np.where(possible.sum(axis=1) == 1, possible.argmax(axis=1), OPEN).astype(np.int32)
    return {"gold": gold, "possible": possible}


def accuracy(data: Any, column: Column, unknown: str, predicted: Column) -> tuple[int, int]:
    """Accuracy over the sites whose label is not unknown. Any label of a set counts as right."""
    _check_sets(data, column, unknown)
    possible = possible_labels(column, unknown, predicted.names)
    is_right = possible[np.arange(len(possible)), predicted.ids]
    return ratio(is_right[column.ids_in([unknown]) < 0])


def choose_scheme(data: Labelled, settings: Settings) -> tuple[list[str], Tree, Encoder]:
    """The labels, the tag scheme, and the encoder of `answers_of`."""
    unknown, wanted = settings["unknown_label"], settings["tag_scheme"]
    if wanted not in ("auto", "none"):
        raise InputError(
            f"--tag-scheme {wanted} retags whole chunks, which --unknown-label leaves open. "
            "Label every word, or train a new model with --tag-scheme auto."
        )
    data.blocks.map(lambda block: _check_sets(block, data.gold(block), unknown), "checking labels")
    labels = _known_labels(data.blocks.path, data.names, unknown)
    answers = functools.lru_cache(1)(lambda block: answers_of(data.gold(block), unknown, labels))
    name = tag_scheme.name_of(labels) if wanted == "auto" else "none"
    scheme = tag_scheme.fitting(name, labels, data.blocks, lambda block: answers(block)["possible"])
    return labels, scheme, answers


def build_features(
    data: Labelled, answers: Encoder, count: int, unknown: str, edge_pairs: str
) -> tuple[Vocabulary, Vocabulary]:
    """The vocabularies of node and edge features. Only given labels count as observed.

    There may be few adjacent sites that are both labelled, so if the edge features are the same at
    every site, every pair of labels gets a weight.
    """
    edge_pairs = edge_pairs if data.reader.edges_vary else "all"

    def nodes_seen(block: Any) -> tuple[Keyed, Array]:
        is_given = data.gold(block).ids_in([unknown]) < 0
        sites, outcomes = np.nonzero(answers(block)["possible"] & is_given[:, None])
        return _at_sites(data.nodes(block), sites), outcomes

    def edges_seen(block: Any) -> tuple[Keyed, Array]:
        gold = answers(block)["gold"]
        before = np.roll(gold, 1)
        sites = np.flatnonzero((gold != OPEN) & (before != OPEN) | (edge_pairs == "all"))
        return _at_sites(data.edges(block), sites), (before * count + gold)[sites].clip(0)

    def build(name: str, seen: Any, kind: str, width: int, first: int, pairs: str) -> Vocabulary:
        def origins(block: Any, entries: Array) -> Tree:
            return seen(block)[0].origins(entries)

        source = FeatureSource(name, seen, origins, data.reader.atom_counts(kind))
        wanted = data.selection._replace(pairs=pairs)
        return Vocabulary.build(data.blocks, source, width, first, wanted)

    nodes = build("nodes", nodes_seen, NODE, count, 0, data.selection.pairs)
    return nodes, build("edges", edges_seen, EDGE, count**2, nodes.end, edge_pairs)


def _check_sets(data: Any, column: Column, unknown: str) -> None:
    wrong = [name for name in column.names if name != unknown and {"", unknown} & {*name.split(OR)}]
    for site in np.flatnonzero(column.ids_in(wrong) >= 0)[:1]:
        cause = f"{quoted(column.names[column.ids[site]])} is not a set of labels"
        remedy = f"Write a set like B-NP{OR}I-NP, or {unknown} alone for any label"
        raise data.refusal(int(site), cause, remedy)


def _known_labels(path: str, names: list[str], unknown: str) -> list[str]:
    labels = [label for name in names if name != unknown for label in name.split(OR)]
    if not labels:
        raise bad_file(path, f"every label is {quoted(unknown)}", "Label some of the data")
    return list(dict.fromkeys(labels))


def _at_sites(keyed: Keyed, sites: Array) -> Keyed:
    sizes = np.diff(keyed.starts)[sites]
    starts = np.concatenate([[0], np.cumsum(sizes)])
    cells = np.repeat(keyed.starts[sites] - starts[:-1], sizes) + np.arange(starts[-1])
    return keyed.of_cells(starts, cells)
