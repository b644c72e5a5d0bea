import types

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from hpcstruct import api
from hpcstruct.core.records import Records, record_indices, record_values
from hpcstruct.models.custom.digests import digest_of
from hpcstruct.models.custom.model import Pairs, model_class_of
from tests.api.softmax import DATA, POINTS, Softmax, train
from tests.support import call_command


@pytest.mark.parametrize("learner", ["perceptron", "mira", "sgd", "smd", "lbfgs"])
def test_every_learner_fits_it_and_resumes(learner, tmp_path):
    whole = train(learner=learner, epochs=12)
    assert np.mean(np.equal(whole.predict(DATA[0]), DATA[1])) > 0.95
    train(learner=learner, epochs=5, out=tmp_path)
    assert np.array_equal(train(learner=learner, epochs=12, out=tmp_path).weights, whole.weights)


def test_lbfgs_finds_scikit_learn_s_optimum():
    truth = LogisticRegression(C=0.5, fit_intercept=False, tol=1e-9, max_iter=1000)
    truth.fit(POINTS.features.astype(float), POINTS.labels)
    found = train(learner="lbfgs", c2=1, epochs=200, tolerance=0).weights
    np.testing.assert_allclose(found, truth.coef_.ravel(), atol=2e-3)


def test_hessian_products_match_the_formula():
    model, examples = model_class_of(Softmax()).build(Pairs("data", *DATA), {})
    weights, direction = np.random.default_rng(0).normal(0, 0.2, (2, 32)).astype(np.float32)
    records, found = Records(), np.zeros(32)
    model.gradients(examples, np.array([3], np.int32), weights, 1.0, direction, records)
    for start in records.starts():
        found[record_indices(records.buffer, start)] += record_values(records.buffer, start, 1)
    x = POINTS.features[3]
    chances = np.exp(weights.reshape(4, 8) @ x)
    chances /= chances.sum()
    hessian = np.kron(np.diag(chances) - np.outer(chances, chances), np.outer(x, x))
    np.testing.assert_allclose(found, hessian @ direction, atol=1e-5)


def test_loading_needs_the_class(tmp_path):
    predictor = train(Softmax(classes=5), dev=DATA, out=tmp_path)
    for given in (Softmax, Softmax(classes=5)):
        assert api.load(tmp_path, given).predict(DATA[0]) == predictor.predict(DATA[0])
    wrong = np.not_equal(predictor.predict(DATA[0]), DATA[1]).mean()
    assert predictor.score(DATA) == pytest.approx(
        {"exact": 100 - 100 * wrong, "negative_loss": -wrong}
    )
    with pytest.raises(api.InputError, match="40 weights, but the structure has 32"):
        api.load(tmp_path, Softmax())
    with pytest.raises(api.InputError, match="not of Other"):
        api.load(tmp_path, type("Other", (Softmax,), {}))
    with pytest.raises(api.InputError, match="own structure, 'Softmax'"):
        call_command("predict", tmp_path, "-")


def test_other_data_or_arguments_are_another_run(tmp_path):
    train(epochs=1, out=tmp_path)
    with pytest.raises(api.InputError, match="has changed"):
        train(train=(DATA[0], DATA[1][::-1]), out=tmp_path)
    with pytest.raises(api.InputError, match="features of the run in this folder differ"):
        train(Softmax(classes=5), out=tmp_path)


@pytest.mark.parametrize(
    ("method", "body", "message"),
    [
        ("features", lambda self, x, y: ([32], [1.0]), "index 32 is not one of 32 weights"),
        ("features", lambda self, x, y: ([-1], [1.0]), "index -1"),
        ("features", lambda self, x, y: ([0, 1], [1.0]), "shape"),
        ("features", lambda self, x, y: ([0], [np.nan]), "not finite"),
        ("loss", lambda self, gold, y: -1, "not negative"),
        ("decode", lambda self, x, weights: weights.fill(0), "read-only"),
    ],
)
def test_a_faulty_structure_cannot_corrupt_the_weights(method, body, message):
    with pytest.raises(api.StructureError, match=message):
        train(type("Faulty", (Softmax,), {method: body})())


def test_gradient_learners_need_a_gradient():
    plain = type("Plain", (Softmax,), {"gradient": api.Structure.gradient})
    with pytest.raises(api.InputError, match=r"sgd cannot train own:Plain.*perceptron or mira"):
        train(plain(), learner="sgd")


def test_digests_follow_content_alone():
    def values(number):
        matrix = sparse.csr_array([[0, number]])
        box = types.SimpleNamespace(field=number)
        return [
            number,
            str(number),
            [[number]],
            {"a": number},
            {number},
            np.eye(number),
            matrix,
            box,
        ]

    digests = [digest_of(value) for number in (1, 2) for value in values(number)]
    assert len(set(digests)) == len(digests)
    assert digests[:8] == list(map(digest_of, values(1)))
    assert digest_of({"a": 1, "b": {8, 0}}) == digest_of({"b": {0, 8}, "a": np.int64(1)})
    assert digest_of(["ab", "c"]) != digest_of(["a", "bc"])
