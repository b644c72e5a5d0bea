"""The features of a grid's sites and edges, scaled as on the training data.

A recipe says how to compute them from pixels. It is stored with the model, and has these keys:

    kind, cell, channels   "raw" or "photo"; pixels along a site's side; numbers per pixel
    kept                   the site features to use, or None for all
    has_edges              whether sites are joined at all
    bank, pixel_spread     for photos: the filters, and what the pixels are divided by
    sites, edges           each matrix's scaling: `mean`, `factors` and, to whiten, `mixing`
"""

from collections.abc import Sequence

import numpy as np

from hpcstruct.core.types import Array, Examples, Tree
from hpcstruct.models.lattice.photos import BANK, cell_means, photo_features

_ROWS_AT_ONCE = 1 << 14
_RIDGE = 0.01
"""Whitening adds this to each variance, so that directions that barely vary are not amplified."""


def plain_recipe(
    pictures: Sequence[Array], kind: str, cell: int, kept: list[int] | None, has_edges: bool
) -> Tree:
    """Return a recipe without its scaling, which `with_scaling` adds."""
    recipe = {"kind": kind, "cell": cell, "channels": pictures[0].shape[2], "kept": kept}
    if kind == "photo":
        deviation = np.mean([pixels[::cell, ::cell].std(dtype=float) for pixels in pictures])
        recipe |= {"bank": BANK, "pixel_spread": float(deviation) or 1.0}
    return {**recipe, "has_edges": has_edges}


def grid_shape(pixels: Array, recipe: Tree) -> tuple[int, int]:
    return -(-pixels.shape[0] // recipe["cell"]), -(-pixels.shape[1] // recipe["cell"])


def feature_counts(recipe: Tree) -> tuple[int, int]:
    """Return the number of features per site, counting the constant 1, and the number per edge."""
    sites, edges = _features(np.zeros((1, 1, recipe["channels"])), recipe)
    return sites.shape[2] + 1, edges.shape[3]


def extract(pictures: Sequence[Array], recipe: Tree) -> Examples:
    """Unscaled examples: `offsets`, `shapes` [grids, 2], and two float32 matrices.

    `sites` is [sites, features], the last always 1. `edges` is [sites, 2, features], for the
    edges to the right and down; where a site has no such edge, its row is never scored.
    """
    shapes = np.array([grid_shape(pixels, recipe) for pixels in pictures], np.int64)
    offsets = np.concatenate([[0], np.cumsum(shapes.prod(axis=1))])
    site_count, edge_count = feature_counts(recipe)
    sites = np.ones((offsets[-1], site_count), np.float32)
    edges = np.empty((offsets[-1], 2, edge_count), np.float32)
    for pixels, first, last in zip(pictures, offsets, offsets[1:], strict=False):
        of_sites, of_edges = _features(pixels, recipe)
        sites[first:last, :-1] = of_sites.reshape(last - first, -1)
        edges[first:last] = of_edges.reshape(last - first, 2, edge_count)
    return {"offsets": offsets, "shapes": shapes, "sites": sites, "edges": edges}


def with_scaling(recipe: Tree, examples: Examples) -> Tree:
    """Return the recipe with a scaling that gives these examples' features mean 0 and variance 1.

    Photo features are strongly correlated, so they are also whitened.
    """
    whitens = recipe["kind"] == "photo"
    return recipe | {name: _fit(matrix, whitens) for name, matrix in _matrices(examples).items()}


def scale(examples: Examples, recipe: Tree) -> None:
    for name, matrix in _matrices(examples).items():
        scaling = recipe[name]
        for rows in _in_pieces(matrix):
            scaled = (rows - scaling["mean"]) * scaling["factors"]
            rows[:] = scaled @ scaling["mixing"] if "mixing" in scaling else scaled


def _features(pixels: Array, recipe: Tree) -> tuple[Array, Array]:
    """Return site features [rows, columns, n] and edge features [rows, columns, 2, m].

    An edge's features are the absolute differences in appearance between its two sites.
    """
    kept = slice(None) if recipe["kept"] is None else recipe["kept"]
    if recipe["kind"] == "photo":
        scaled = pixels.astype(np.float32) / np.float32(recipe["pixel_spread"])
        sites, appearance = photo_features(scaled, recipe["cell"], recipe["bank"])
        sites = sites[..., kept]
    else:
        sites = appearance = cell_means(pixels[..., kept].astype(np.float32), recipe["cell"])
    if not recipe["has_edges"]:
        appearance = appearance[..., :0]
    edges = np.zeros((*sites.shape[:2], 2, appearance.shape[2]), np.float32)
    edges[:, :-1, 0] = abs(np.diff(appearance, axis=1))
    edges[:-1, :, 1] = abs(np.diff(appearance, axis=0))
    # A photo's differences have long tails. The square root keeps the sharpest from dominating.
    return sites, np.sqrt(edges) if recipe["kind"] == "photo" else edges


def _matrices(examples: Examples) -> dict[str, Array]:
    sites, edges = examples["sites"], examples["edges"]
    return {"sites": sites[:, :-1], "edges": edges.reshape(2 * len(edges), edges.shape[2])}


def _in_pieces(matrix: Array) -> list[Array]:
    return np.split(matrix, range(_ROWS_AT_ONCE, len(matrix), _ROWS_AT_ONCE))


def _fit(matrix: Array, whitens: bool) -> Tree:
    mean = matrix.mean(axis=0, dtype=float)
    centred = (rows - mean for rows in _in_pieces(matrix))
    moments = sum(rows.T @ rows if whitens else (rows**2).sum(axis=0) for rows in centred)
    moments = np.asarray(moments) / len(matrix)
    deviations = np.sqrt(moments.diagonal() if whitens else moments)
    varies = deviations > 1e-6 * abs(mean) + 1e-30  # Less than this is rounding error.
    factors = varies / np.where(varies, deviations, 1)
    scaling = {"mean": mean, "factors": factors}
    if whitens:
        variances, axes = np.linalg.eigh(moments * np.outer(factors, factors))
        scaling["mixing"] = axes / np.sqrt(variances + _RIDGE) @ axes.T
    return {name: array.astype(np.float32) for name, array in scaling.items()}
