"""The minibatch structured perceptron (Collins 2002; Zhao & Huang 2013)."""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.learners.averaged import AveragedLearner


class Perceptron(AveragedLearner):
    """Adds the mean of the minibatch's violated feature differences."""

    name = "perceptron"
    reads_entries = False
    solves_anywhere = True

    def coefficients(self, buffer: Array, starts: Array, example_count: int) -> Array:
        shares = np.empty(len(starts))
        shares.fill(1 / max(len(starts), 1))
        return shares
