"""Choosing each feature's first step size from the training data."""

import numpy as np

from hpcstruct.core.types import Array, Examples, Settings
from hpcstruct.learners.gradient import wants_feature_gains
from hpcstruct.models.base import FeatureUse, Model, ProbabilisticModel

SITES_PER_FEATURE, FEWEST_FEATURES = 10, 6
"""--site-gain is divided by this many times the number of features at a site, counted as at
least this many."""
HALVING_COUNT = 20
"""A feature that occurs this often in a minibatch gets half the gain of a rare one."""
CALM_SITES, CALM_SHARE = 700, 0.01
"""A minibatch counts as at least this many sites, or this share of a small corpus if that is
less. Otherwise small minibatches would make the common features' weights jump about."""


def first_gains(
    model: Model, examples: Examples, settings: Settings, use: FeatureUse | None = None
) -> Array | None:
    """Float32 [weights], if the learner wants a gain for each feature and the model counts them.

        gain = top / (max(mean square value, 1) + sum of squares in a minibatch / HALVING_COUNT)

    The loss's curvature along a weight grows with that sum, and with the number of features that
    share a site, by which `top` is divided. Their product bounds the Hessian, so one setting suits
    features of any number, frequency and scale.
    """
    if not isinstance(model, ProbabilisticModel) or not wants_feature_gains(settings):
        return None
    if (use := use or model.feature_use(examples)) is None:
        return None
    count, sites = len(examples["offsets"]) - 1, int(examples["offsets"][-1])
    in_flight = settings["batch_size"] * (1 + settings.get("delay", 0))
    share = max(min(in_flight / count, 1), min(CALM_SITES / sites, CALM_SHARE))
    # Rounding keeps the gains the same on processors that sum in another order.
    crowd = round(np.minimum(use.counts, use.squares).sum() / sites)
    mean_squares = np.maximum(use.squares / np.maximum(use.counts, 1), 1)
    gains = _top_gain(settings, crowd) / (mean_squares + use.squares * share / HALVING_COUNT)
    return np.repeat(gains.astype(np.float32), use.widths)


def _top_gain(settings: Settings, features_per_site: int) -> float:
    gain = settings["gain"]
    if gain is None:
        gain = settings["site_gain"] / (SITES_PER_FEATURE * max(features_per_site, FEWEST_FEATURES))
    # The penalty's curvature makes any gain above 1 / (4 c2) needlessly noisy.
    return gain / max(1, 4 * settings["c2"] * gain)
