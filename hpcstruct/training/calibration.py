"""What a finished run fits on its dev data: a temperature, and a recogniser's entity bias."""

from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.models.abilities import BalancingModel
from hpcstruct.models.base import Model
from hpcstruct.models.stored import needs_temperature
from hpcstruct.mpi.team import Team
from hpcstruct.training.data.dev import Dev


def calibration_of(dev: Dev, weights: Array, settings: Settings, scores: dict[str, float]) -> Tree:
    """On one rank: entries for the model's `training`. `scores` are the dev scores of `weights`."""
    model, fitted, alone = dev.model, {}, Team()
    if needs_temperature(model, settings):
        fitted["temperature"] = model.fit_temperature(dev.data(0), weights)
    # Without a temperature, a large-margin learner's scores have no known scale.
    temperature = fitted.get("temperature", 1.0)
    is_wanted = "f1" in scores and settings.get("balance_recall")
    if not is_wanted or not isinstance(model, BalancingModel) or temperature is None:
        return fitted
    bias = model.fit_entity_bias(weights, lambda tried: dev.tallies(tried, alone), temperature)
    if not bias:
        return fitted
    return fitted | {"entity_bias": bias, "dev": dev.score(model.with_bias(weights, bias), alone)}


def calibrated_weights(model: Model, weights: Array, calibration: Tree) -> Array:
    if isinstance(model, BalancingModel) and "entity_bias" in calibration:
        return model.with_bias(weights, calibration["entity_bias"])
    return weights
