"""Merges an old vocabulary with a new one for a warm start, and places the old weights."""

from typing import NamedTuple

import numpy as np

from hpcstruct.core.errors import InputError
from hpcstruct.core.types import Array, Tree
from hpcstruct.models.sequences.features.vocabulary.index import number_keys
from hpcstruct.models.sequences.features.vocabulary.origins import join_origins
from hpcstruct.models.sequences.features.vocabulary.pairs import MAX_TABLE_END, PairTable, pairs_of
from hpcstruct.models.sequences.features.vocabulary.vocabulary import Vocabulary


class Part(NamedTuple):
    vocabulary: Vocabulary
    outcomes: Array  # the number that each of its outcomes has in the union


def unite(
    old: Part, new: Part, width: int, first: int, is_observed: bool, atom_counts: list[int]
) -> Tree:
    """The union's `state`, whose weights start at `first`, and the old weights' `places` in it.

    A row that is full in either part is full in the union. If `is_observed`, only the pairs that
    are live in one of the parts are live. `atom_counts` is the number of macros in each template.
    """
    states = old.vocabulary.state, new.vocabulary.state
    keys = np.concatenate([state["keys"] for state in states])
    rows, firsts = number_keys(keys)
    is_full = np.zeros(len(firsts), bool)
    for part, own in zip((old, new), np.split(rows, [len(old.vocabulary)]), strict=True):
        is_full[own[: part.vocabulary.table.full_rows]] = True
    order, full_rows = np.argsort(~is_full, kind="stable"), int(is_full.sum())
    old_rows, new_rows = np.split(np.argsort(order)[rows], [len(old.vocabulary)])

    old_codes = _codes(old, old_rows, width)
    codes = np.concatenate([old_codes, _codes(new, new_rows, width)])
    full_size = full_rows * width
    others = np.unique(codes[codes >= full_size])
    if first + full_size + len(others) > MAX_TABLE_END:
        raise InputError(
            f"With these labels the model of --warm-start would need over {MAX_TABLE_END:,} "
            "weights. Check that the new data has its labels in the same column."
        )
    bounds = np.searchsorted(others, np.arange(full_rows, len(order) + 1) * width)
    is_live = np.zeros((full_rows * is_observed, width), bool)
    if is_observed:
        live = codes[np.concatenate([_is_live(part.vocabulary.table) for part in (old, new)])]
        is_live.flat[live[live < full_size]] = True
    table = PairTable(
        width,
        first,
        full_rows,
        (first + full_size + bounds).astype(np.int32),
        (others % width).astype(np.int32),
        np.packbits(is_live, axis=1, bitorder="little"),
    )
    origins = join_origins([state["origins"] for state in states], firsts[order], atom_counts)
    state = {"keys": keys[firsts[order]], "origins": origins, "table": table._asdict()}
    if "dropped" in states[1]:
        state["dropped"] = states[1]["dropped"]
    is_other = old_codes >= full_size
    old_codes[is_other] = full_size + np.searchsorted(others, old_codes[is_other])
    return {"state": state, "places": first + old_codes}


def _codes(part: Part, new_rows: Array, width: int) -> Array:
    """Row * width + outcome in the union, for each of the part's weights."""
    rows, outcomes = pairs_of(part.vocabulary.table)
    return new_rows[rows] * width + part.outcomes[outcomes]


def _is_live(table: PairTable) -> Array:
    is_live = np.ones(table.starts[-1] - table.first, bool)
    masked = np.unpackbits(table.live, 1, table.width, bitorder="little").reshape(-1)
    is_live[: len(masked)] = masked
    return is_live
