"""CRFsuite's model files, both ways, against python-crfsuite."""

import numpy as np
import pycrfsuite
import pytest
import usaddress

import hpcstruct.pycrfsuite
from benchmarks.api import feature_dicts as chunking_features
from benchmarks.crfsuite_peer import read_sentences
from hpcstruct import api
from hpcstruct.core.errors import InputError
from tests.api.samples import column, feature_dicts
from tests.support import call_command, corpus_path

X, Y, X_DEV = feature_dicts("train"), column("train", "upos"), feature_dicts("dev")
QUIET = {"progress": "none", "epochs": 2}


def assert_same_answers(path, predictor, sequences):
    tagger = pycrfsuite.Tagger()
    tagger.open(str(path))
    assert tagger.labels() == predictor.labels
    found = zip(
        sequences, predictor.predict(sequences), predictor.marginals(sequences), strict=True
    )
    for items, labels, marginals in found:
        assert tagger.tag(items) == labels == predictor.predict([items])[0]
        wanted = [[tagger.marginal(label, n) for label in row] for n, row in enumerate(marginals)]
        np.testing.assert_allclose([list(row.values()) for row in marginals], wanted, atol=1e-5)


def trained(module, path, sequences=X, labels=Y, **how):
    trainer = module.Trainer(verbose=False, **how)
    for pair in zip(sequences, labels, strict=True):
        trainer.append(*pair)
    trainer.set_params({"c2": 0.1, "max_iterations": 15, "feature.possible_transitions": True})
    trainer.train(str(path))
    return path


@pytest.mark.parametrize("module", [pycrfsuite, hpcstruct.pycrfsuite], ids=["theirs", "ours"])
def test_both_trainers_models_serve_alike_on_conll2000(module, tmp_path):
    train, test = (read_sentences(corpus_path(f"conll2000/{n}.txt")) for n in ("train", "test"))
    data = list(map(chunking_features, train[:500])), [[r[-1] for r in s] for s in train[:500]]
    path = trained(module, tmp_path / "model", *data)
    assert_same_answers(path, api.load(path), list(map(chunking_features, test[:200])))


def test_the_model_of_usaddress_is_read_and_written_back(tmp_path):
    addresses = ["123 Main St. Suite 100 Chicago, IL 60601", "PO Box 7 Élan", "corner of A & 5th"]
    sequences = [usaddress.tokens2features(usaddress.tokenize(each)) for each in addresses]
    assert_same_answers(usaddress.MODEL_PATH, api.load(usaddress.MODEL_PATH), sequences)
    call_command("export", usaddress.MODEL_PATH, "-o", tmp_path / "again")
    assert_same_answers(tmp_path / "again", api.load(usaddress.MODEL_PATH), sequences)


@pytest.mark.parametrize(
    "keys", [{}, {"learner": "perceptron", "dev": (X_DEV, column("dev", "upos"))}]
)
def test_an_exported_chain_keeps_its_labels_and_probabilities(tmp_path, keys):
    chain = api.train(model="chain", train=(X, Y), out=tmp_path, **QUIET, **keys)
    call_command("export", tmp_path, "-o", tmp_path / "model.crfsuite")
    assert_same_answers(tmp_path / "model.crfsuite", chain, X_DEV)


def test_the_trainer_learns_crfsuite_s_weights_on_two_ranks(tmp_path):
    models = []
    for module, how in ((pycrfsuite, {}), (hpcstruct.pycrfsuite, {"n_jobs": 2})):
        trainer = module.Trainer("lbfgs", {"c2": "0.5", "delta": 1e-6}, False, **how)
        for number, pair in enumerate(zip(X, Y, strict=True)):
            trainer.append(*pair, group=number % 3)
        trainer.train(str(tmp_path / "model"), holdout=1)
        assert trainer.logparser.last_iteration["num"] > 10
        weights = {each[:2]: each[2] for each in api.load(tmp_path / "model").named_weights()}
        models.append((trainer.get_params(), weights, trainer.logparser.last_iteration))
    wanted, found = (last for _, _, last in models)
    assert {k: v[:3] for k, v in found["scores"].items()} == {
        k: v[:3] for k, v in wanted["scores"].items()
    }
    for key in ("avg_f1", "avg_precision", "avg_recall", "item_accuracy", "instance_accuracy"):
        assert found[key] == pytest.approx(wanted[key], abs=1e-4)
    assert models[1][0] == models[0][0]
    assert models[1][1] == pytest.approx(models[0][1], abs=0.01)


def test_the_trainer_copies_deeply_and_needs_no_init_and_no_limit(tmp_path):
    tags = []
    for module in (pycrfsuite, hpcstruct.pycrfsuite):

        class Own(module.Trainer):
            def __init__(self):
                self.verbose = False

        trainer, reused = Own(), []
        trainer.select("lbfgs")
        trainer.set("max_iterations", 0)
        for word, label in [("a", "A"), ("b", "B")] * 3:
            reused[:] = [word]
            trainer.append([{"w": reused}], [label])
        trainer.train(str(tmp_path / "model"))
        tags.append(api.load(tmp_path / "model").predict([[{"w": ["a"]}], [{"w": ["b"]}]]))
    assert tags == [[["A"], ["B"]]] * 2


def test_the_commands_read_it_and_a_warm_start_keeps_it(tmp_path, capsys):
    path = trained(pycrfsuite, tmp_path / "model.crfsuite")
    (tmp_path / "data").write_text("_\tword\\:the\tbias\n_\tword\\:dog\tbias\n")
    call_command("predict", path, tmp_path / "data", "-o", tmp_path / "out")
    assert (tmp_path / "out").read_text().startswith("DET\t")
    call_command("info", path)
    assert "CRFsuite's format" in capsys.readouterr().out
    new = [[{"word": "wow"}]], [["NEW"]]
    unmoved = api.train(warm_start=path, train=new, learner="sgd", gain=1e-9, **QUIET)
    assert unmoved.predict(X_DEV) == api.load(path).predict(X_DEV)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"train": (column("train", "form"), Y)}, "templates"),
        ({"train": ([[["a"], ["b"]]], [["B-X", "I-X"]])}, "tag scheme, BIO"),
        ({"train": ([[["a\0"], ["b"]]], [["X", "Y"]])}, r"the name 'a\\x00'"),
        ({"train": (X, Y), "model": "beam-tagger"}, "beam-tagger cannot"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        api.train(**{"model": "chain"} | QUIET | keys).export(tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_damaged_file_is_refused_or_differs_only_in_its_numbers(tmp_path):
    whole = trained(pycrfsuite, tmp_path / "whole", X[:2], Y[:2]).read_bytes()
    labels, rng, refused = api.load(tmp_path / "whole").labels, np.random.default_rng(0), 0
    places = [*range(4, 48), *rng.choice(np.flatnonzero(np.frombuffer(whole, np.uint8))[4:], 700)]
    for trial, place in enumerate(places):
        change = [rng.bytes(1), b"\xff" * 4, bytes(4), None][trial % 4]
        rest = b"" if change is None else change + whole[place + len(change) :]
        (tmp_path / "damaged").write_bytes(whole[:place] + rest)
        try:
            predictor = api.load(tmp_path / "damaged")
        except InputError:
            refused += 1
            continue
        assert predictor.labels == labels
        assert len(predictor.predict(X[:1])[0]) == len(X[0])
    assert len(places) / 2 < refused < len(places)


def test_one_sentence_a_call_reads_entries_as_a_batch_does():
    chain = api.train(model="chain", train=(X, Y), **QUIET)
    odd = [[{"word": "the", "length": 2}, {"end": b"og", "title": {"a": 1}}], [{}], [{"bias": 0}]]
    for text in ("", "\0", "\1", "a\0b", "\U0001f600"):
        odd += [[{"word": text, "length": 3, "end": "og"}], [{text: 2.5, "word": "the"}]]
    alone = [chain.marginals([each])[0] for each in odd + X_DEV]
    assert alone == chain.marginals(odd + X_DEV)
    with pytest.raises(InputError, match=r"data\[0\]\[1\]: feature 'length' is nan"):
        chain.predict([[{"bias": 1}, {"length": float("nan")}]])
