"""A filter bank for photographs: colour, gradient orientations and position, at several scales."""

import numpy as np
import scipy  # Its submodules load on first use, and every command imports this file.

from hpcstruct.core.types import Array, Tree
from hpcstruct.jit.compiled import kernel

BANK = {"scales": [0.0, 1.5, 4.0], "orientations": 8, "positions": 5, "floor": 0.02}
"""`scales` are the widths of Gaussian smoothing, in cells. `orientations` is the number of bins
of a gradient histogram, and `positions` the number of position features along each axis. `floor`
is added to divisors, so that a gradient much weaker than it counts as none."""

_OPPONENTS = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]], np.float32).T
"""From red, green and blue to brightness, red against green, and yellow against blue."""


def photo_features(pixels: Array, cell: int, bank: Tree) -> tuple[Array, Array]:
    """Site features, and the appearance that edges compare; each float32 [rows, columns, n].

    `pixels` are float32 [height, width, channels], scaled to a standard deviation of about 1.
    """
    colours = cell_means(pixels, cell)
    rows, columns, channels = colours.shape
    if channels == 3:
        colours = colours @ _OPPONENTS
    brightness = pixels @ np.full(channels, 1 / channels, np.float32)
    floor = np.float32(bank["floor"])
    histograms = _orientation_histograms(brightness, cell, bank["orientations"])
    border = np.concatenate([colours[0], colours[-1], colours[:, 0], colours[:, -1]])
    centre = colours[rows // 3 : rows - rows // 3, columns // 3 : columns - columns // 3]
    distances = [_log_distances(colours, area, floor) for area in (border, centre)]
    planes = np.concatenate([colours, *distances, histograms], axis=2)

    features = [colours**2, _bumps(rows, columns, bank["positions"])]
    strengths = []
    for scale in bank["scales"]:
        smooth = scipy.ndimage.gaussian_filter(planes, scale, truncate=2.5, axes=(0, 1))
        histogram = smooth[..., channels + 2 :]
        strength = histogram.sum(axis=2, keepdims=True) + floor
        shares = histogram / strength
        strengths.append(np.log(strength))
        right_angles = shares * np.roll(shares, shares.shape[2] // 2, axis=2)
        features += [smooth[..., : channels + 2], shares, strengths[-1]]
        features += [terms.sum(axis=2, keepdims=True) for terms in (shares**2, right_angles)]
    appearance = np.concatenate([colours, strengths[0]], axis=2)
    return np.concatenate(features, axis=2, dtype=np.float32), appearance


def cell_means(pixels: Array, cell: int) -> Array:
    """Means over squares of `cell` pixels. Edge pixels are repeated to fill partial cells."""
    if cell == 1:
        return pixels
    height, width, channels = pixels.shape
    padded = np.pad(pixels, ((0, -height % cell), (0, -width % cell), (0, 0)), "edge")
    bands = padded.reshape(-1, cell, *padded.shape[1:]).mean(axis=1)
    return bands.reshape(len(bands), -1, cell, channels).mean(axis=2)


def _log_distances(colours: Array, area: Array, floor: np.float32) -> Array:
    """Return log(1 + d^2) for each cell, as [rows, columns, 1].

    d is the distance from the area's mean colour, in standard deviations of the area's colours.
    """
    samples = area.reshape(-1, colours.shape[2])
    deviations = (colours - samples.mean(axis=0)) / (samples.std(axis=0) + floor)
    return np.log1p((deviations**2).sum(axis=2, keepdims=True))


def _bumps(rows: int, columns: int, count: int) -> Array:
    """Return position features [rows, columns, count^2]: bilinear weights on a coarse grid."""
    down, across = (
        np.maximum(0, 1 - abs(np.linspace(0, count - 1, size)[:, None] - np.arange(count)))
        for size in (rows, columns)
    )
    return (down[:, None, :, None] * across[None, :, None, :]).reshape(rows, columns, -1)


def _orientation_histograms(brightness: Array, cell: int, bins: int) -> Array:
    """[rows, columns, bins]: each cell's mean gradient magnitude, split by orientation."""
    down, across = (scipy.ndimage.sobel(brightness, axis) / 8 for axis in (0, 1))
    places = np.arctan2(down, across) * np.float32(bins / np.pi) + bins
    rows, columns = (-(-size // cell) for size in brightness.shape)
    histograms = np.zeros((rows, columns, bins), np.float32)
    _add_to_bins(np.hypot(down, across) / cell**2, np.nan_to_num(places), cell, histograms)
    return histograms


@kernel
def _add_to_bins(amounts: Array, places: Array, cell: int, histograms: Array) -> None:
    """Add each pixel's amount to its cell's histogram, split between the two nearest bins.

    `places` holds fractional bin numbers, which wrap around because they stand for angles.
    """
    bins = histograms.shape[2]
    for row in range(amounts.shape[0]):
        for column in range(amounts.shape[1]):
            lower = int(places[row, column])
            upper_share = amounts[row, column] * (places[row, column] - lower)
            histogram = histograms[row // cell, column // cell]
            histogram[lower % bins] += amounts[row, column] - upper_share
            histogram[(lower + 1) % bins] += upper_share
