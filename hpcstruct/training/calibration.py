"""What a finished run fits on its dev data: a temperature, an entity bias, and spans' odds."""

import copy
import functools

from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.models.abilities import BalancingModel, ChunkingModel, MarginalModel
from hpcstruct.models.base import Model
from hpcstruct.models.stored import needs_temperature
from hpcstruct.mpi.team import Team
from hpcstruct.training.data.dev import Dev

_SAMPLED_WORDS = 20_000


def calibration_of(
    dev: Dev, weights: Array, settings: Settings, scores: dict[str, float], with_spans: bool
) -> Tree:
    """On one rank: entries for the model's `training`. `scores` are the dev scores of `weights`."""
    model, alone = copy.copy(dev.model), Team()
    sample = functools.cache(lambda: dev.sample(_SAMPLED_WORDS))
    fitted: Tree = {}
    if needs_temperature(model, settings):
        fitted["temperature"] = model.fit_temperature(sample(), weights)
    # Without a temperature, a large-margin learner's scores have no known scale.
    temperature = fitted.get("temperature", 1.0)
    if "f1" not in scores or temperature is None or not isinstance(model, MarginalModel):
        return fitted
    model.temperature = temperature
    if isinstance(model, BalancingModel) and settings["balance_recall"]:
        bias = model.fit_entity_bias(weights, lambda tried: dev.tallies(tried, alone), temperature)
        if bias:
            weights = model.with_bias(weights, bias)
            fitted |= {"entity_bias": bias, "dev": dev.score(weights, alone)}
    if isinstance(model, ChunkingModel) and with_spans:
        fitted["span_calibration"] = model.fit_span_calibration(sample(), weights)
    return fitted


def calibrated_weights(model: Model, weights: Array, calibration: Tree) -> Array:
    if isinstance(model, BalancingModel) and "entity_bias" in calibration:
        return model.with_bias(weights, calibration["entity_bias"])
    return weights
