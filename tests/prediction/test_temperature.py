"""The probabilities of chains that were trained by the perceptron or MIRA."""

import copy
import itertools
import warnings

import numpy as np
import pytest

from hpcstruct import api
from hpcstruct.models import stored
from tests.api.samples import column
from tests.support import ROOT, SAMPLE, call_command

DEV = SAMPLE / "dev.conllu"
JOB = {"model": "chain", "train": SAMPLE / "train.conllu", "epochs": 4, "progress": "none"}
WARNING = "probabilities are not calibrated"


def log_loss(predictor):
    rows = itertools.chain(*predictor.marginals(DEV))
    gold = itertools.chain(*column("dev", "upos"))
    chances = [row[label] for row, label in zip(rows, gold, strict=True) if label in row]
    return -np.log(np.maximum(chances, 1e-300)).mean()


@pytest.mark.parametrize("learner", ["perceptron", "mira"])
def test_the_stored_temperature_is_the_best_for_the_dev_data(learner, tmp_path):
    api.train(**JOB, learner=learner, dev=DEV, out=tmp_path)
    tree = stored.read_model_tree(str(tmp_path))

    def at(factor):
        changed = copy.deepcopy(tree)
        changed["training"]["temperature"] *= factor
        return api.Predictor(changed)

    with warnings.catch_warnings(action="error"):
        assert log_loss(at(1)) < min(log_loss(at(factor)) for factor in (0.1, 0.8, 1.25, 10))
        assert at(1).predict(DEV) == at(10).predict(DEV)
        (answers,), (marginals,) = at(1).n_best([["a", "b"]], 1000), at(1).marginals([["a", "b"]])
    for label, probability in marginals[0].items():
        having = [each["probability"] for each in answers if each["labels"][0] == label]
        assert sum(having) == pytest.approx(probability)


def test_a_best_epoch_that_was_saved_before_the_end_gets_its_temperature(tmp_path):
    job = JOB | {"learner": "perceptron", "dev": DEV, "epochs": 50, "patience": 1}
    trained = api.train(**job, checkpoint_every=0, out=tmp_path)
    training = stored.read_model_tree(str(tmp_path))["training"]
    assert training["epoch"] < len(trained.history)
    assert (temperature := training["temperature"]) > 1
    (tmp_path / "model.h5").unlink()
    api.train(**job, out=tmp_path)
    assert stored.read_model_tree(str(tmp_path))["training"]["temperature"] == temperature


@pytest.mark.parametrize("dev", [None, JOB["train"]], ids=["no dev", "no errors"])
def test_without_a_temperature_every_probability_comes_with_a_warning(dev, tmp_path, capsys):
    chain = api.train(**JOB | {"epochs": 10}, learner="perceptron", dev=dev, out=tmp_path)
    with pytest.warns(match=WARNING):
        chain.marginals([["a"]])
    with pytest.warns(match=WARNING):
        chain.n_best([["a"]], 2)
    for command, *flags in (["predict", "--marginals"], ["predict", "--n-best=2"], ["explain"]):
        call_command(command, tmp_path, DEV, *flags)
        assert capsys.readouterr().err.count(WARNING) == 1
    call_command("predict", tmp_path, DEV)
    assert WARNING not in capsys.readouterr().err


def test_released_models_warn_unless_their_learner_trains_probabilities():
    paths = sorted((ROOT / "tests/stored/version-1").glob("*.model.h5"))
    loaded = {path.name: stored.from_tree(stored.read_model_tree(str(path))) for path in paths}
    warned = {name.removesuffix(".model.h5") for name in loaded if loaded[name].probability_warning}
    assert warned == {"chain-perceptron"}
