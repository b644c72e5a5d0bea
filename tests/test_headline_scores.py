"""The headline scores on real corpora, each with a floor close under what its job reaches."""

import pytest

from hpcstruct import api
from tests.support import corpus_path

EWT = "en_ewt/train.conllu", "en_ewt/dev.conllu"


@pytest.mark.parametrize(
    ("model", "files", "epochs", "floors"),
    [
        ("beam-parser", EWT, 1, {"las": 81.3}),
        ("graph-parser", EWT, 2, {"las": 87.1}),
        ("beam-tagger", EWT, 4, {"accuracy": 94.9}),
        ("chain", EWT, 4, {"accuracy": 94.8}),
        ("chain", ("conll2000/train.txt", "conll2000/test.txt"), 4, {"f1": 93.9}),
        ("chain", ("wikigold/train.txt", "wikigold/dev.txt"), 20, {"f1": 55.3}),
    ],
)
def test_a_model_s_first_epochs_reach_their_score(model, files, epochs, floors):
    train, held_out = map(corpus_path, files)
    scores = api.train(model=model, train=train, epochs=epochs, progress="none").score(held_out)
    assert {key: scores[key] for key in floors if scores[key] < floors[key]} == {}
