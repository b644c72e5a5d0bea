"""A structure of your own: pair each item on the left with one on the right.

    mpirun -n 4 python examples/matching.py [FOLDER]

With a FOLDER the run keeps checkpoints there, and the same command resumes it.
"""

import sys
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from hpcstruct import api


@dataclass
class Matching(api.Structure):
    """An input is (left, right), each [items, width]. An answer is each left item's partner.

    A pair scores left . W . right, and the Hungarian method finds the best matching.
    """

    width: int

    @property
    def weight_count(self):
        return self.width**2

    def features(self, x, y):
        left, right = x
        return np.arange(self.weight_count), (left.T @ right[y]).ravel()

    def decode(self, x, weights):
        left, right = x
        scores = left @ weights.reshape(self.width, self.width) @ right.T
        return linear_sum_assignment(scores, maximize=True)[1]

    def loss(self, gold, y):
        return np.count_nonzero(gold != y)


def make_data(count, seed, width=8):
    """The right items are the left ones: rotated in a way to be learnt, blurred and shuffled."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0]
    random = np.random.default_rng(seed)
    inputs, answers = [], []
    for _ in range(count):
        left = random.normal(size=(random.integers(4, 12), width))
        partners = random.permutation(len(left))
        right = np.empty_like(left)
        right[partners] = left @ rotation + random.normal(0, 0.5, left.shape)
        inputs.append((left, right))
        answers.append(partners)
    return inputs, answers


def main(folder=None):
    predictor = api.train(
        model=Matching(width=8),
        train=make_data(600, seed=1),
        dev=make_data(100, seed=2),
        learner="mira",
        epochs=4,
        out=folder,
    )
    if api.rank() == 0:
        if folder:
            predictor = api.load(folder, Matching)
        inputs, answers = make_data(100, seed=3)
        scores = api.evaluate(answers, predictor.predict(inputs))
        print(f"{scores['accuracy']:.1f}% of new items get the right partner")


if __name__ == "__main__":
    main(*sys.argv[1:])
