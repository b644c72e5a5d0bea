"""Run on two ranks: many trainings in one program, some of which fail."""

import sys

import numpy as np
import pytest

from hpcstruct import api
from tests.api.samples import column
from tests.api.softmax import DATA, Softmax, train


class Brittle(Softmax):
    def decode(self, x, weights):
        return 1 // (api.rank() != 1) * super().decode(x, weights)


words, tags = column("train", "form"), column("train", "upos")
data = (words, tags) if api.rank() == 0 else None
tagger = api.train(model="chain", train=data, epochs=3, progress="none")
for strategy in ("minibatch", "ipm", "lockfree", "locked", "async"):
    with pytest.raises(api.StructureError, match="ZeroDivisionError"):
        train(Brittle(), parallel=strategy)
    assert train(parallel=strategy, epochs=20).score(DATA)["exact"] > 90, strategy
with pytest.raises(api.InputError, match="not a sentence"):
    api.train(model="chain", train=["words"])
classifier = train(learner="lbfgs")
assert classifier.predict(DATA[0], collective=True) == classifier.predict(DATA[0])
assert tagger.predict(words, collective=True) == tagger.predict(words)
np.save(f"{sys.argv[1]}/{api.rank()}.npy", tagger.weights)
print("done", flush=True)

train(epochs=1)
if api.rank() == 1:
    raise RuntimeError("a bug on one rank")
train()
