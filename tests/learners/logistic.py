"""Sparse logistic regression: the smallest model that the gradient learners can train."""

import copy

import numpy as np
from scipy.special import expit

from hpcstruct.core.records import Records, add_record, record_indices, record_values
from hpcstruct.learners.base import Problem


class Logistic:
    weight_count = 24

    def __init__(self, count=50, seed=0):
        rng = np.random.default_rng(seed)
        shape = count, self.weight_count
        self.inputs = rng.normal(size=shape) * (rng.random(shape) < 0.25)
        self.inputs[:, -2:] = 0
        noisy = self.inputs @ rng.normal(size=self.weight_count) + rng.normal(size=count)
        self.labels = (noisy > 0).astype(float)
        self.count = count

    def problem(self, batch_size):
        return Problem(self.weight_count, self.count, batch_size, site_count=self.count)

    def batches(self, batch_size):
        return np.split(np.arange(self.count), range(batch_size, self.count, batch_size))

    def loss_and_gradient(self, weights, ids=slice(None)):
        inputs, labels = self.inputs[ids], self.labels[ids]
        scores = inputs @ weights
        return np.sum(np.logaddexp(0, scores) - labels * scores), (expit(scores) - labels) @ inputs

    def hessian_product(self, weights, direction, ids):
        inputs = self.inputs[ids]
        chances = expit(inputs @ weights)
        return (chances * (1 - chances) * (inputs @ direction)) @ inputs

    def records(self, weights, direction, ids):
        """Gradient records of width 2. Each index comes twice at half value, to test repeats."""
        records = Records()
        for example in ids:
            loss, gradient = self.loss_and_gradient(weights, [example])
            channels = [gradient]
            if direction is not None:
                channels.append(self.hessian_product(weights, direction, [example]))
            runs = np.tile(np.flatnonzero(self.inputs[example].reshape(-1, 2).any(axis=1)), 2)
            records.buffer, start = add_record(
                records.buffer, example, loss, len(runs), 2, len(channels), 0
            )
            record_indices(records.buffer, start)[:] = 2 * runs
            for channel, values in enumerate(channels):
                halves = values.reshape(-1, 2)[runs].ravel() / 2
                record_values(records.buffer, start, channel)[:] = halves
        return records


def make(learner_class, problem, **changes):
    return learner_class(problem, {o.name: o.default for o in learner_class.options} | changes)


def restored(learner, fresh):
    fresh.restore(copy.deepcopy(learner.state()))
    return fresh
