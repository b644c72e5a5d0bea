"""Growing a lattice. Its features and their scaling stay; labels may be added."""

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array, Examples, Settings
from hpcstruct.formats.grids.base import Grids
from hpcstruct.models.lattice.encoding import MAX_LABELS, gold_sites, label_values
from hpcstruct.models.lattice.features import feature_counts
from hpcstruct.models.lattice.model import Lattice


def grow_lattice(
    old: Lattice, weights: Array, data: Grids, settings: Settings
) -> tuple[Lattice, Examples, Array]:
    recipe, examples = old.state["recipe"], old.encode(data)
    gold, labels = gold_sites(data, recipe), np.union1d(old.state["labels"], label_values(data))
    if len(labels) > MAX_LABELS:
        cause = f"it brings the labels to {len(labels)}, and the limit is {MAX_LABELS}"
        raise bad_file(data.path, cause, "Number the labels as in the model's data")
    examples["gold"] = np.searchsorted(labels, gold).astype(np.int32)
    renewed = {key: settings[key] for key in ("objective", "decode")}
    grown = Lattice(old.state | renewed | {"labels": labels})

    start = np.zeros(grown.weight_count, np.float32)
    kept, features = np.flatnonzero(np.isin(labels, old.state["labels"])), feature_counts(recipe)
    rows, pairs = np.split(start.reshape(-1, len(labels)), [sum(features)])
    old_rows, old_pairs = np.split(weights.reshape(-1, len(kept)), [sum(features)])
    rows[:, kept] = old_rows
    pairs[np.concatenate([kept, len(labels) + kept])[:, None], kept] = old_pairs
    return grown, examples, start
