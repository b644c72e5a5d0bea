"""Joins the origins of features: the data from which their names can be rebuilt.

Origins hold packed names. Those of templates also have each feature's template, and its atoms as
indices of the names. Otherwise name n is simply that of feature n.
"""

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.models.sequences.features.vocabulary.index import number_keys
from hpcstruct.models.sequences.features.vocabulary.names import chosen_names, packed_keys, spans_of


def join_origins(parts: list[Tree], chosen: Array, atom_counts: list[int]) -> Tree:
    """The origins of the `chosen` features, which index the parts' features end to end.

    `atom_counts` is the number of macros in each template.
    """
    joined = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    if "templates" not in joined:
        return chosen_names(joined, chosen)
    name_starts = np.cumsum([0, *(len(part["lengths"]) for part in parts[:-1])], dtype=np.int32)
    atoms = joined["atoms"] + np.repeat(name_starts, [len(part["atoms"]) for part in parts])
    sizes = np.array(atom_counts, np.int32)[joined["templates"]]
    atoms = spans_of(atoms, sizes, chosen)
    numbers, firsts = number_keys(packed_keys(joined)[atoms])
    names = chosen_names(joined, atoms[firsts])
    return {"templates": joined["templates"][chosen], "atoms": numbers, **names}
