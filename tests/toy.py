"""A multiclass classifier in plain NumPy: a model whose truth is easy to work out."""

from dataclasses import dataclass

import numpy as np

from hpcstruct.core.records import add_constraint
from hpcstruct.learners.perceptron import Perceptron
from hpcstruct.models.base import MarginModel
from hpcstruct.mpi.team import Team
from hpcstruct.parallel.base import Task


@dataclass
class Points:
    features: np.ndarray
    labels: np.ndarray
    separator: np.ndarray


def separable_points(count=90, width=8, classes=4, gap=0.3, seed=0):
    """Whole-numbered points that the unit `separator` splits with a margin of at least `gap`."""
    random = np.random.default_rng(seed)
    separator = random.normal(size=(classes, width))
    separator /= np.linalg.norm(separator)
    features = random.integers(-3, 4, (50 * count, width)).astype(np.float32)
    ranked = np.sort(features @ separator.T)
    features = features[ranked[:, -1] - ranked[:, -2] >= gap][:count]
    assert len(features) == count
    return Points(features, np.argmax(features @ separator.T, axis=1), separator)


def mistake_bound(points):
    """R^2 / delta^2 of the perceptron's convergence theorem."""
    ranked = np.sort(points.features @ points.separator.T)
    return 2 * (points.features**2).sum(1).max() / (ranked[:, -1] - ranked[:, -2]).min() ** 2


class Classifier(MarginModel):
    name = "classifier"

    def __init__(self, state):
        super().__init__(state)
        self.classes, self.width = state["classes"], state["width"]
        self.weight_count = self.classes * self.width
        self.mistakes = 0
        self.decoded = []

    @classmethod
    def build(cls, data, settings):
        model = cls(dict(zip(("classes", "width"), data.separator.shape, strict=True)))
        return model, model.encode(data)

    def encode(self, data):
        offsets = np.arange(len(data.labels) + 1)
        return {"offsets": offsets, "features": data.features, "labels": data.labels}

    def costs(self, examples):
        return 1.0 + np.abs(examples["features"]).sum(1, np.float64)

    def scores(self, point, weights):
        return (weights.reshape(self.classes, -1).astype(np.float64) * point).sum(1)

    def constraints(self, examples, ids, weights, k_best, records):
        for example in ids:
            self.decoded.append(int(example))
            point, gold = examples["features"][example], examples["labels"][example]
            ranked = np.argsort(-self.scores(point, weights), kind="stable")
            self.mistakes += ranked[0] != gold
            for guess in ranked[:k_best]:
                indices = np.array([gold, guess])[:, None] * self.width + np.arange(self.width)
                values = np.concatenate([point, -point])
                records.buffer = add_constraint(
                    records.buffer, example, 1.0, np.int32(indices.ravel()), values, weights, False
                )

    def predict(self, examples, ids, weights, out):
        for example in ids:
            out[example] = np.argmax(self.scores(examples["features"][example], weights))

    def describe(self):
        return "a class from a point"

    read = score = open_input = render = None


def make_strategy(strategy_class, points, learner=Perceptron, team=None, state=None, **settings):
    model, examples = Classifier.build(points, {})
    defaults = {option.name: option.default for option in strategy_class.options + learner.options}
    settings = {"batch_size": 1, "seed": 0, **defaults, **settings}
    strategy = strategy_class(Task(team or Team(), model, examples, learner, settings))
    strategy.start(state)
    return strategy


def run_epochs(strategy, epochs, first=1):
    """The weights to predict with, on rank 0."""
    for epoch in range(first, epochs + 1):
        assert strategy.advance(epoch, lambda done: False)
    weights = strategy.team.node_array(strategy.task.model.weight_count, np.float32)
    strategy.write_weights(weights)
    return weights.copy()
