"""A chain from a CRFsuite model, and the reverse."""

import struct
from pathlib import Path

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.crfsuite_model.file import (
    FEATURE,
    LONGEST_NAME,
    STATE,
    TRANSITION,
    CrfsuiteModel,
    model_bytes,
    read_model,
)
from hpcstruct.formats.text.sentences.corpus import quoted
from hpcstruct.jit.lanes import LANES
from hpcstruct.models.sequences import tag_scheme
from hpcstruct.models.sequences.chain.model import Chain
from hpcstruct.models.sequences.features.templates.templates import EDGE
from hpcstruct.models.sequences.features.vocabulary.names import name_keys, pack_names
from hpcstruct.models.sequences.features.vocabulary.pairs import Seen, lay_out, pairs_of
from hpcstruct.models.sequences.given_features import AttributeInput

_SETTINGS = {"model": "chain", "learner": "lbfgs", "pairs": "observed", "tag_scheme": "none"}
"""What a warm start inherits. The file does not say how it was trained."""


def imported_tree(path: Path) -> Tree:
    """What `model.h5` would hold."""
    labels, attributes, features = read_model(path)
    count = len(labels)
    if count > Chain.max_labels:
        cause = f"it has {count:,} labels, and a chain's limit is {Chain.max_labels:,}"
        raise bad_file(path, cause, "Use it with CRFsuite")
    states, transitions = (features[features["kind"] == kind] for kind in (STATE, TRANSITION))
    nodes, rows, node_weights = _laid_out(states["source"], states["label"], states, count, 0)
    pairs, end = transitions["source"] * count + transitions["label"], len(node_weights)
    edges, edge_rows, edge_weights = _laid_out(0 * pairs, pairs, transitions, count**2, end)
    names, none = [attributes[row] for row in rows.tolist()], np.zeros(0, np.int32)
    edge_origins = {"templates": edge_rows.astype(np.int32), "atoms": none, **pack_names([])}
    structure = {
        "input": {"format": "crfsuite"},
        "labels": labels,
        "scheme": tag_scheme.make("none", labels, list(range(count))),
        "nodes": {"keys": name_keys(names), "table": nodes, "origins": pack_names(names)},
        "edges": {
            "keys": name_keys([EDGE] * len(edge_rows)),
            "table": edges,
            "origins": edge_origins,
        },
        "unknown_label": "",
        "margin": 0.0,
    }
    weights = np.concatenate([node_weights, edge_weights, np.zeros(LANES, np.float32)])
    training = {"settings": dict(_SETTINGS), "epoch": 0, "dev": {}, "release": None}
    return {"model": Chain.name, "structure": structure, "weights": weights, "training": training}


def _laid_out(
    sources: Array, outcomes: Array, features: Array, width: int, first: int
) -> tuple[Tree, Array, Array]:
    """A table of just these pairs, each row's source, and the table's weights."""
    sources, outcomes = sources.astype(np.int64), outcomes.astype(np.int32)
    seen = Seen(np.arange(sources.max(initial=-1) + 1), sources, outcomes, np.ones(len(sources)))
    table, rows = lay_out(seen, width, first, "observed", 1)
    own_rows, own_outcomes = pairs_of(table)
    codes = rows[own_rows] * width + own_outcomes
    order, weights = np.argsort(codes), np.zeros(len(codes), np.float32)
    weights[order[np.searchsorted(codes[order], sources * width + outcomes)]] = features["weight"]
    return table._asdict(), rows, weights


def exported_bytes(chain: Chain, weights: Array) -> bytes:
    """A temperature is folded into the weights, so that the probabilities stay the same."""
    if not isinstance(chain.input, AttributeInput):
        raise InputError(
            "CRFsuite's format cannot hold the templates or arrays that this model's features "
            "come from. "
            "Train on CRFsuite data or on feature dicts, whose features come with their names."
        )
    if (scheme := chain.state["scheme"]["name"]) != "none":
        raise InputError(
            f"CRFsuite's format cannot hold this model's tag scheme, {scheme.split()[0].upper()}, "
            "which forbids some first and last tags. Train with --tag-scheme none."
        )
    parts = []
    for kind, vocabulary in ((STATE, chain.nodes), (TRANSITION, chain.edges)):
        own = weights[vocabulary.table.first : vocabulary.end]
        rows, outcomes = (each[own != 0] for each in pairs_of(vocabulary.table))
        if kind == STATE:
            used, rows = np.unique(rows, return_inverse=True)
        else:
            rows, outcomes = np.divmod(outcomes, len(chain.labels))
        values = own[own != 0].astype(np.float64) / chain.temperature
        parts.append(np.rec.fromarrays([np.full(len(rows), kind), rows, outcomes, values], FEATURE))
    names = chain.input.node_names(chain.nodes.state["origins"])
    attributes = [names[row] for row in used.tolist()]
    for name in (*chain.labels, *attributes):
        if "\0" in name or len(name) >= LONGEST_NAME // 4:
            raise InputError(f"CRFsuite's format cannot hold the name {quoted(name)}. Change it.")
    try:
        return model_bytes(CrfsuiteModel(chain.labels, attributes, np.concatenate(parts)))
    except UnicodeError as error:
        name = quoted(str(error.object))  # type: ignore[attr-defined]
        raise InputError(f"CRFsuite's format cannot hold the name {name}. Change it.") from None
    except struct.error:
        raise InputError(
            "CRFsuite's format cannot hold a model of over 4 GB. Train with --pairs observed."
        ) from None
