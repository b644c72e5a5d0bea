"""Convert grids to the lattice model's examples, and refuse grids that do not fit the model."""

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.memory import format_bytes, node_memory
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.grids.base import Grids, size_in_words
from hpcstruct.formats.text.sentences.corpus import counted
from hpcstruct.models.lattice import features

MAX_LABELS = 64


def choose_recipe(data: Grids, settings: Settings) -> Tree:
    """Decide how to compute features (see `features.py`). The first grid sets the cell size."""
    pixels, labels = data.pixels(), data.labels()
    cell = max(1, round(len(pixels[0]) / len(labels[0])))
    kind = settings["site_features"]
    if kind == "auto":
        is_photo = pixels[0].dtype == np.uint8 and pixels[0].shape[2] == 3
        kind = "photo" if is_photo or data.format == "images" else "raw"
    kept = settings.get("kept_features")
    return features.plain_recipe(pixels, kind, cell, kept, settings["edges"])


def label_values(data: Grids) -> Array:
    """The training labels, sorted, in the narrowest integer type that holds them."""
    values = np.zeros(0, np.int64)
    for picture, labels in zip(data.pictures, data.labels(), strict=True):
        values = np.union1d(values, labels)
        if len(values) > MAX_LABELS:
            raise picture.refusal(
                f"this grid brings the labels to {len(values):,}, and the limit is {MAX_LABELS}",
                "If the masks were smoothed, resize them again by nearest neighbour",
            )
    if len(values) < 2:
        cause = f"every site has the label {values[0]}"
        raise bad_file(data.path, cause, "Give data with two labels or more")
    fitting = (np.uint8, np.int32, np.int64)
    return next(values.astype(kind) for kind in fitting if (values.astype(kind) == values).all())


def gold_sites(data: Grids, recipe: Tree) -> Array:
    """Return the labels of all grids as one flat array, after checking their shapes."""
    for picture, pixels, labels in zip(data.pictures, data.pixels(), data.labels(), strict=True):
        if labels.shape != features.grid_shape(pixels, recipe):
            raise picture.refusal(
                f"the labels are {size_in_words(labels.shape)}, but the features are "
                f"{size_in_words(pixels.shape[:2])} (rows x columns)",
                "Give a label to each pixel, or to square cells of one size in all grids",
            )
    return np.concatenate([labels.ravel() for labels in data.labels()])


def unscaled_examples(data: Grids, recipe: Tree) -> Examples:
    sites = 0
    for picture, pixels in zip(data.pictures, data.pixels(), strict=True):
        if pixels.shape[2] != recipe["channels"]:
            raise picture.refusal(
                f"this grid has {counted(pixels.shape[2], 'value')} a pixel, but the first "
                f"training grid has {recipe['channels']}",
                "Give every grid the same features, on the last axis",
            )
        sites += int(np.prod(features.grid_shape(pixels, recipe)))
    per_site, per_edge = features.feature_counts(recipe)
    size = 4 * sites * (per_site + 2 * per_edge)
    if 2 * size > node_memory():  # Sharing the features between ranks makes a copy.
        cause = f"the features of {sites:,} sites take {format_bytes(size)}, too much for this job"
        raise bad_file(data.path, cause, "Scale the grids down, or give the job more memory")
    with np.errstate(all="ignore"):
        return _finite(data, features.extract(data.pixels(), recipe))


def scale_examples(data: Grids, examples: Examples, recipe: Tree) -> None:
    with np.errstate(all="ignore"):
        features.scale(examples, recipe)
    _finite(data, examples)


def _finite(data: Grids, examples: Examples) -> Examples:
    offsets = examples["offsets"]
    for picture, first, last in zip(data.pictures, offsets, offsets[1:], strict=False):
        if not all(np.isfinite(examples[name][first:last]).all() for name in ("sites", "edges")):
            raise picture.refusal("this grid's values are so large that they overflow", "Clip them")
    return examples
