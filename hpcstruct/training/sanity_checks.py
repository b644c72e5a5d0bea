"""Warnings about runs that end without an error but with a poor model."""

import numpy as np

from hpcstruct.core import notes
from hpcstruct.core.options import flag_of
from hpcstruct.core.types import Array, Settings
from hpcstruct.formats.text.sentences.corpus import counted, quoted
from hpcstruct.learners.base import OnlineLearner
from hpcstruct.learners.gradient import FEATURE_GAINS
from hpcstruct.models.base import ANCHOR, Model
from hpcstruct.parallel.base import Task

LARGE_SCALE, SMALL_SCALE = 20.0, 0.01
"""One step size copes with features whose values lie between these, beside indicators."""
NO_CHANGE = 1e-6
"""Weights that all moved less than this leave every probability as it was."""
SAMPLED_EXAMPLES = 200
_AT_ONCE = 1 << 16
CONTRASTS = 10
"""A model ignores its input if it tells apart none of this many examples that differ."""


def check_scales(task: Task) -> None:
    """Warn if a learner with one step size for all weights meets values far from 1."""
    has_own_gains = task.settings.get(FEATURE_GAINS) is not None
    if has_own_gains or not issubclass(task.learner_class, OnlineLearner):
        return
    if (scales := task.model.feature_scales(task.examples)) is None:
        return
    is_odd = scales > LARGE_SCALE * max(scales.min(), 1)
    if not is_odd.any() and np.median(scales) < SMALL_SCALE * min(scales.max(), 1):
        is_odd = scales < SMALL_SCALE
    if not is_odd.any():
        return
    odd = _named(task.model, np.where(is_odd, scales, np.float32(0)))
    name = max(odd, key=lambda each: abs(np.log(odd[each])))
    others = f" (as with {counted(len(odd) - 1, 'other')})" if len(odd) > 1 else ""
    remedy = "Scale such values to about 1"
    if type(task.model).preset().get("learner") == "sgd":
        remedy += ", or use --learner lbfgs or the default sgd, which allow for scale"
    notes.warn(
        f"{name} has values of about {odd[name]:.2g}{others}, but {task.learner_class.name} takes "
        f"steps of one size for all features here, so it may learn little. {remedy}."
    )


def _named(model: Model, scales: Array) -> dict[str, float]:
    """The scales that are not 0, by the feature's name, or else by the weight's number."""
    named = {f"feature {quoted(name)}": scale for name, _, scale in model.named_weights(scales)}
    return named or {f"feature {n}": float(scales[n]) for n in np.flatnonzero(scales)}


def check_learnt(task: Task, weights: Array) -> None:
    """Warn if the final weights are the first ones, or predict without regard to the input."""
    first = np.zeros(len(weights), weights.dtype)  # It takes no memory while it stays zero.
    task.model.initial_weights(task.examples, first)
    first = task.examples.get(ANCHOR, first)
    # The perceptron and MIRA predict the same with their weights at any scale.
    least = NO_CHANGE if task.learner_class.needs_gradients else 0
    parts = (slice(start, start + _AT_ONCE) for start in range(0, len(weights), _AT_ONCE))
    if all(np.abs(weights[part] - first[part]).max() <= least for part in parts):
        symptom: str | None = "the weights are as they began"
    else:
        symptom = _ignores_input(task, weights)
    if symptom is not None:
        notes.warn(f"this run learnt nothing: {symptom}. {_remedy(task.model, task.settings)}.")


def _ignores_input(task: Task, weights: Array) -> str | None:
    """How a sample's predictions fail to follow its input, if they do."""
    model, examples = task.model, task.examples
    if model.outputs != 1 or not model.label_names() or "gold" not in examples:
        return None
    offsets = examples["offsets"]
    predicted = np.zeros((offsets[-1], 1), np.int32)  # Only the rows written take memory.
    sample = np.arange(0, task.example_count, -(-task.example_count // SAMPLED_EXAMPLES))
    lengths = offsets[sample + 1] - offsets[sample]
    labels: set[int] = set()
    gold_labels: set[int] = set()
    contrasts = 0
    for length in np.unique(lengths):
        alike, answers, gold_answers = sample[lengths == length].astype(np.int32), set(), set()
        for example in alike if len(alike) > 1 or len(labels) < 2 else ():
            task.pager.check(example.reshape(1))
            model.predict(examples, example.reshape(1), weights, predicted)
            sites = slice(offsets[example], offsets[example + 1])
            answers.add(tuple(predicted[sites, 0].tolist()))
            gold_answers.add(tuple(examples["gold"][sites].tolist()))
            if len(answers) > 1:
                return None
        labels.update(*answers)
        gold_labels.update(*gold_answers)
        contrasts += max(len(gold_answers) - 1, 0)
    if len(labels) == 1 < len(gold_labels):
        label = quoted(model.label_names()[labels.pop()])
        return f"the model labels a sample of its training data {label} throughout"
    return "the model labels all examples of one length alike" if contrasts >= CONTRASTS else None


def _remedy(model: Model, settings: Settings) -> str:
    if len(model.label_names()) == 1:
        return "The data has only one label; check it, and --label"
    usual = {
        "min_count": (1, 1),
        "c1": (0, 1),
        "c2": (0, 10),
        "gain": (0.01, np.inf),
        "site_gain": (0.1, np.inf),
        "max_step": (0.01, np.inf),
    }
    advice = [
        f"{'raise' if value < low else 'lower'} {flag_of(key)} from {value:g}"
        for key, (low, high) in usual.items()
        if (value := settings.get(key)) is not None and not low <= value <= high
    ]
    if not advice and settings["warm_start"] is not None:
        return "The model of --warm-start may fit this data already"
    return ", or ".join(advice).capitalize() or "Check that the features tell the labels apart"
