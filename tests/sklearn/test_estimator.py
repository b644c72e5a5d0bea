import os
import pickle
import signal
import subprocess
import sys
import time

import numpy as np
import pycrfsuite
import pytest
import sklearn_crfsuite
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn_crfsuite import metrics as peer_metrics

from hpcstruct import api
from hpcstruct.sklearn import CRF, metrics, scorers
from tests.api.samples import column, feature_dicts
from tests.support import ROOT

X, Y = feature_dicts("train"), column("train", "upos")
X_DEV, Y_DEV = feature_dicts("dev"), column("dev", "upos")


@pytest.fixture(scope="module")
def fitted():
    return CRF(max_iterations=20).fit(X, Y)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"c2": 0.1, "all_possible_transitions": True},
        {"all_possible_states": True},
        {"min_freq": 2, "all_possible_states": True},
        {"c1": 0.1, "c2": 0.1, "num_memories": 10},
    ],
    ids=str,
)
def test_lbfgs_reaches_the_real_package_s_optimum(parameters):
    # With a cut-off, CRFsuite sums real values where we count them.
    unwanted = "length" if "min_freq" in parameters else None
    data = [[{k: v for k, v in item.items() if k != unwanted} for item in items] for items in X]
    ours = CRF(delta=1e-9, **parameters).fit(data, Y)
    peer = sklearn_crfsuite.CRF(delta=1e-9, **parameters).fit(data, Y)
    losses = [each.training_log_.last_iteration["loss"] for each in (ours, peer)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    assert ours.classes_ == peer.classes_
    for name in ("state_features_", "transition_features_"):
        found, wanted = getattr(ours, name), getattr(peer, name)
        assert "c1" in parameters or found.keys() == wanted.keys()
        assert max(abs(found.get(key, 0) - wanted.get(key, 0)) for key in found | wanted) < 0.02
    assert "c1" in parameters or sorted(ours.attributes_) == sorted(peer.attributes_)
    assert ours.predict(X_DEV).tolist() == peer.predict(X_DEV).tolist()
    for found, wanted in zip(
        *(each.predict_marginals(X_DEV) for each in (ours, peer)), strict=True
    ):
        assert found == [pytest.approx(item, abs=2e-3) for item in wanted]


@pytest.mark.parametrize("scale", [1, 10, 30])
@pytest.mark.parametrize("algorithm", ["l2sgd", "ap", "pa"])
def test_online_algorithms_are_as_accurate(algorithm, scale):
    train, dev = (
        [[item | {"length": item["length"] * scale} for item in items] for items in part]
        for part in (X, X_DEV)
    )
    ours, peer = (
        kind(algorithm=algorithm, max_iterations=20).fit(train, Y).score(dev, Y_DEV)
        for kind in (CRF, sklearn_crfsuite.CRF)
    )
    assert ours > peer - 0.02


def test_labels_may_be_the_letters_of_a_string():
    items = [[{"letter": letter} for letter in "abc"]]
    assert CRF().fit(items, ["BES"]).predict_single(items[0]) == ["B", "E", "S"]


def test_item_sequences_and_labels_as_bytes_give_the_same_model(fitted):
    wrapped = list(map(pycrfsuite.ItemSequence, X))
    encoded = [[label.encode() for label in labels] for labels in Y]
    other = CRF(max_iterations=20).fit(wrapped, encoded, wrapped[:3], encoded[:3])
    assert other.classes_ == fitted.classes_
    assert other.state_features_ == pytest.approx(fitted.state_features_, abs=1e-4)
    assert other.score(wrapped, encoded) == fitted.score(X, Y)
    assert fitted.predict_single(wrapped[0]) == fitted.predict_single(X[0])
    found, wanted = fitted.predict_marginals(wrapped[:1])[0], fitted.predict_marginals_single(X[0])
    assert list(found) == fitted.predict_marginals_single(wrapped[0])
    assert list(found) == [pytest.approx(item) for item in wanted]


@pytest.mark.parametrize(
    ("algorithm", "parameters"),
    [
        ("lbfgs", {"epsilon": 1e-3, "period": 5, "max_linesearch": 50, "keep_tempfiles": True}),
        ("l2sgd", {"delta": 1e-4, "period": 5, "calibration_samples": 100}),
        ("ap", {"epsilon": 1e-5}),
        ("pa", {"epsilon": 1e-5}),
    ],
)
def test_crfsuite_s_stopping_rules_are_accepted(algorithm, parameters):
    plain = CRF(algorithm, max_iterations=2).fit(X, Y)
    assert clone(plain).set_params(**parameters).fit(X, Y).state_features_ == plain.state_features_


def test_parameters_and_unfitted_attributes_are_the_real_package_s():
    ours, peer = CRF(), sklearn_crfsuite.CRF()
    assert ours.get_params() == peer.get_params() | {"n_jobs": None, "batch_size": None}
    for name in ("classes_", "state_features_", "transition_features_", "attributes_", "size_"):
        assert getattr(ours, name) is getattr(peer, name) is None
    with pytest.raises(NotFittedError):
        ours.predict(X)


def test_generators_empty_sequences_and_dev_data_change_nothing(fitted):
    shuffled = [labels[::-1] for labels in Y_DEV]
    other = CRF(max_iterations=20).fit(map(iter, [[], *X]), iter([[], *Y]), X_DEV, shuffled)
    assert other.state_features_ == fitted.state_features_
    assert other.training_log_.last_iteration["item_accuracy_float"] == other.score(X_DEV, shuffled)
    assert fitted.predict(iter([X[0], []])).tolist() == [fitted.predict_single(X[0]), []]
    assert fitted.predict_marginals([[], X[0]])[1] == fitted.predict_marginals_single(X[0])


def test_pickles_and_model_files_hold_hdf5(fitted, tmp_path):
    data = pickle.dumps(fitted)
    assert b"\x89HDF" in data
    assert pickle.loads(data).state_features_ == fitted.state_features_
    path = tmp_path / "model.h5"
    clone(fitted).set_params(model_filename=path).fit(X, Y)
    assert CRF(model_filename=path).state_features_ == fitted.state_features_
    assert api.load(path).predict(X_DEV) == fitted.predict(X_DEV).tolist()


def test_grid_search_prefers_the_sensible_penalty(fitted):
    assert clone(fitted).classes_ is None
    grid = {"c2": np.array([1000, 0.1])}
    search = GridSearchCV(fitted, grid, cv=2, scoring=scorers.flat_accuracy, error_score="raise")
    assert search.fit(X, Y).best_params_ == {"c2": 0.1}
    assert search.score(X_DEV, Y_DEV) > 0.9


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize("name", metrics.__all__)
def test_metrics_are_the_real_package_s(fitted, name):
    how = {} if "accuracy" in name or "report" in name else {"average": "macro"}
    arguments = Y_DEV, fitted.predict(X_DEV), *[2] * ("fbeta" in name)
    found, wanted = (getattr(each, name)(*arguments, **how) for each in (metrics, peer_metrics))
    assert found == wanted


@pytest.mark.parametrize(
    "parameters",
    [
        {"algorithm": "arow"},
        {"linesearch": "StrongBacktracking"},
        {"epsilon": -1},
        {"variance": 1},
        {"trainer_cls": object},
        {"c2": -1},
        {"n_jobs": 0},
        {"algorithm": "ap", "c1": 1},
        {"algorithm": "pa", "pa_type": 2},
        {"algorithm": "pa", "averaging": False},
    ],
    ids=str,
)
def test_what_we_lack_is_refused_by_name(parameters):
    with pytest.raises(ValueError, match=list(parameters)[-1]):
        CRF(**parameters).fit(X, Y)


def test_two_jobs_give_the_model_of_one(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    one = CRF("pa", max_iterations=3, batch_size=4).fit(X, Y)
    two = clone(one).set_params(n_jobs=2, verbose=True).fit(X, Y, X_DEV, Y_DEV)
    assert "2 ranks" in capsys.readouterr().out
    assert two.state_features_ == one.state_features_
    assert len(two.training_log_.iterations) == 3
    assert not os.listdir(tmp_path)


def test_several_jobs_without_mpi_say_so(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name, path: None)
    with pytest.raises(api.InputError, match="pip install mpich"):
        CRF(n_jobs=2).fit(X, Y)
    with pytest.raises(api.InputError), pytest.warns(match="Give batch_size=16"):
        CRF("ap", n_jobs=2).fit(X, Y)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_ranks_and_files_go_with_the_program(tmp_path, ending):
    def ranks():
        found = subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True)
        return [line for line in found.stdout.splitlines() if str(tmp_path) in line]

    program = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
from hpcstruct.sklearn import CRF
crf = CRF("ap", max_iterations=20_000, n_jobs=2, batch_size=8, verbose=True)
crf.fit([[["a"], ["b"]]] * 99, [["x", "y"]] * 99)
"""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], env=environment, **pipes) as process:
        assert any(line.startswith("epoch") for line in process.stdout), process.stderr.read()
        assert ranks()
        process.send_signal(ending)
        errors = process.communicate(timeout=20)[1]
    assert ending == signal.SIGKILL or errors.endswith("KeyboardInterrupt\n")
    deadline = time.monotonic() + 20
    while ranks() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not ranks()
    assert not list(tmp_path.glob("hpcstruct-*"))


def test_only_a_gain_that_is_given_can_diverge():
    data = [[item | {"length": item["length"] * 1e6} for item in items] for items in X]
    for jobs in (1, 2):
        with pytest.raises(api.DivergedError, match="Leave calibration_eta out"):
            CRF("l2sgd", c2=0, calibration_eta=1e4, batch_size=2, n_jobs=jobs).fit(data, Y)
    assert CRF("l2sgd", max_iterations=5).fit(data, Y).score(data, Y) > 0.9
