"""Joins the origins of features: the data from which their names can be rebuilt.

Origins hold packed names. Those of templates also have each feature's template, and its atoms as
indices of the names. Otherwise name n is simply that of feature n.
"""

import numpy as np

from hpcstruct.core.types import Array, Tree
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.sequences.features.vocabulary.index import number_keys
from hpcstruct.models.sequences.features.vocabulary.names import chosen_names, packed_keys


def join_origins(parts: list[Tree], chosen: Array, atom_counts: list[int]) -> Tree:
    """The origins of the `chosen` features, which index the parts' features end to end.

    None is chosen twice. `atom_counts` is the number of macros in each template.
    """
    joined = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    if "templates" not in joined:
        return chosen_names(joined, chosen)
    names, firsts = number_keys(packed_keys(joined))
    numbers = np.split(names, np.cumsum([len(part["lengths"]) for part in parts]))
    atoms = np.concatenate([own[part["atoms"]] for own, part in zip(numbers, parts, strict=False)])
    sizes = np.array(atom_counts, np.int64)[joined["templates"]]
    atoms, used = _chosen_atoms(atoms, sizes, sizes.cumsum(), chosen.astype(np.int32), len(firsts))
    kept = chosen_names(joined, firsts[used])
    return {"templates": joined["templates"][chosen], "atoms": atoms, **kept}


@kernel
def _chosen_atoms(
    atoms: Array, sizes: Array, ends: Array, chosen: Array, name_count: int
) -> tuple[Array, Array]:
    """The chosen features' atoms, with names numbered as they first appear, and those names."""
    kept, used = np.empty(len(atoms), np.int32), np.empty(name_count, np.int32)
    numbers, kept_count, used_count = np.zeros(name_count, np.int32), 0, 0
    for feature in chosen:
        for place in range(ends[feature] - sizes[feature], ends[feature]):
            name = atoms[place]
            if not numbers[name]:
                used[used_count] = name
                used_count += 1
                numbers[name] = used_count
            kept[kept_count] = numbers[name] - 1
            kept_count += 1
    return kept[:kept_count], used[:used_count]
