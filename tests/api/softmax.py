"""Multiclass logistic regression as a `Structure`, whose optimum is easy to find otherwise."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from hpcstruct import api
from tests.toy import separable_points

POINTS = separable_points()
DATA = list(POINTS.features), POINTS.labels.tolist()


@dataclass
class Softmax(api.Structure):
    classes: int = 4
    width: int = 8

    @property
    def weight_count(self):
        return self.classes * self.width

    def features(self, x, y):
        return y * self.width + np.arange(self.width), x

    def decode(self, x, weights):
        return int(np.argmax(weights.reshape(self.classes, -1) @ x))

    def loss(self, gold, y):
        return gold != y

    def gradient(self, x, y, weights):
        logs = log_softmax(weights.reshape(self.classes, -1) @ x)
        slopes = np.exp(logs) - (np.arange(self.classes) == y)
        return -logs[y], np.arange(self.weight_count), np.outer(slopes, x).ravel()


def train(model=None, **settings):
    defaults = {"train": DATA, "progress": "none", "batch_size": 4}
    return api.train(model=model or Softmax(), **defaults | settings)
