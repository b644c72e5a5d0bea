"""Temperature scaling (Guo et al. 2017): one divisor that turns scores into log probabilities."""

import copy
import functools
import math

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.formats.text.sentences.corpus import Column, Corpus
from hpcstruct.models.abilities import MarginalModel

SAMPLED_SITES = 10_000
FEWEST_ERRORS = 5
"""With fewer wrong labels than this, the fit is unreliable: with none it would claim certainty."""
_FINEST, _COARSEST, _WIDEST = 0.125, 2.0, 200
"""The search's smallest and largest step and its range, all in powers of two."""


def fit_temperature(
    chain: MarginalModel, data: Corpus, gold: Column, weights: Array
) -> float | None:
    """The temperature under which the right labels of a sample of `data` are likeliest.

    Each word counts by its marginal, so those whose label is unknown or only partly known can be
    left out. Returns None if the sample has too few errors to tell.
    """
    chain, examples = copy.copy(chain), chain.encode(data)
    offsets, numbers = examples["offsets"], {name: n for n, name in enumerate(chain.label_names())}
    sample = range(0, len(offsets) - 1, math.ceil(offsets[-1] / SAMPLED_SITES))
    ids = np.concatenate([gold.ids[offsets[each] : offsets[each + 1]] for each in sample])
    right = np.array([numbers.get(name, -1) for name in gold.names])[ids]
    is_known = right >= 0
    right = right[is_known]

    @functools.cache
    def loss_and_errors(power: float) -> tuple[float, int]:
        chain.temperature = 2.0**power
        rows = np.concatenate([chain.label_probabilities(examples, n, weights) for n in sample])
        rows = rows[is_known]
        chances = np.maximum(rows[np.arange(len(right)), right], 1e-300)
        return -np.log(chances).sum(), int((rows.argmax(axis=1) != right).sum())

    power, step = 0.0, _COARSEST
    if loss_and_errors(power)[1] < FEWEST_ERRORS:
        return None
    # Far below the best temperature the loss is flat, as every error has the least probability.
    while power < _WIDEST and loss_and_errors(power + step)[0] <= loss_and_errors(power)[0]:
        power += step
    while power > -_WIDEST and loss_and_errors(power - step)[0] < loss_and_errors(power)[0]:
        power -= step
    while (step := step / 2) >= _FINEST:
        power = min(power, power - step, power + step, key=lambda each: loss_and_errors(each)[0])
    return 2.0**power
