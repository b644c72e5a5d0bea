import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hpcstruct import api
from hpcstruct.training.loop import Loop
from tests.api.samples import column, feature_dicts, fields
from tests.support import SAMPLE, call_command, launch, model_weights, read_metrics

TRAIN, DEV = SAMPLE / "train.conllu", SAMPLE / "dev.conllu"
WORDS, TAGS = column("train", "form"), column("train", "upos")


def train(**settings):
    return api.train(**{"model": "chain", "epochs": 3, "progress": "none", **settings})


@pytest.fixture(scope="module")
def tagger():
    return train(train=TRAIN)


def test_a_file_gives_the_command_s_weights_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    predictor = train(train=TRAIN, dev=DEV)
    assert not os.listdir()
    flags = "--model", "chain", "--epochs", 3, "--train", TRAIN, "--dev", DEV, "--out", "run"
    call_command("train", *flags)
    assert np.array_equal(predictor.weights, model_weights("run"))
    assert [line["dev"] for line in predictor.history] == [m["dev"] for m in read_metrics("run")]
    assert predictor.score(DEV)["accuracy"] == max(m["dev"]["accuracy"] for m in predictor.history)


@pytest.mark.parametrize(
    "data",
    [
        fields("train"),
        (WORDS, TAGS),
        (iter([[], *map(iter, WORDS)]), np.array([[], *TAGS], object)),
        [list(zip(*pair, strict=True)) for pair in zip(WORDS, TAGS, strict=True)],
        ([[(word,) for word in words] for words in WORDS], TAGS),
    ],
    ids=["fields", "words", "generators", "rows", "tuples"],
)
def test_lists_train_as_their_file_does(tagger, data):
    assert np.array_equal(train(train=data).weights, tagger.weights)


def test_every_form_of_input_gets_the_command_s_labels(tagger, tmp_path):
    tagger.save(tmp_path / "model.h5")
    call_command("predict", tmp_path / "model.h5", DEV, "-o", tmp_path / "command.conllu")
    tagger.predict_file(DEV, tmp_path / "api.conllu")
    text = (tmp_path / "command.conllu").read_text()
    assert (tmp_path / "api.conllu").read_text() == text
    labels = tagger.predict(column("dev", "form"))
    rows = [line.split("\t") for line in text.split("\n")]
    assert [tag for row in labels for tag in row] == [row[3] for row in rows if row[0].isdigit()]
    assert tagger.predict(fields("dev")) == tagger.predict(DEV) == labels
    assert api.load(tmp_path).predict(DEV) == labels
    assert pickle.loads(pickle.dumps(tagger)).predict(DEV) == labels
    accuracy = api.evaluate(DEV, tmp_path / "api.conllu")["accuracy"]
    assert api.evaluate(column("dev", "upos"), labels) == {"accuracy": accuracy}
    assert tagger.score((column("dev", "form"), column("dev", "upos"))) == {"accuracy": accuracy}


def test_empty_sentences_keep_their_places(tagger):
    (labels,) = tagger.predict(WORDS[:1])
    assert tagger.predict([[], WORDS[0], []]) == [[], labels, []]
    assert tagger.predict([[]]) == [[]]
    assert tagger.predict([]) == []


def test_a_parser_gives_heads_and_relations():
    parser = train(model="beam-parser", train=fields("train"))
    assert np.array_equal(parser.weights, train(model="beam-parser", train=TRAIN).weights)
    gold = [[(int(word["head"]), word["deprel"]) for word in each] for each in fields("dev")]
    scores = api.evaluate(gold, parser.predict(fields("dev")))
    assert scores == parser.score(DEV)
    assert scores["las"] > 60


def test_feature_dicts_and_lists_of_names_agree():
    dicts = [[{"w": word, "bias": True} for word in words] for words in WORDS]
    names = [[[f"w:{word}", "bias"] for word in words] for words in WORDS]
    nested = [[{"w": [word], "bias": 1} for word in words] for words in WORDS]
    first, *others = (train(train=(each, TAGS), c2=0, gain=1) for each in (dicts, names, nested))
    assert all(np.array_equal(first.weights, other.weights) for other in others)
    assert api.evaluate(TAGS, first.predict(names))["accuracy"] > 80


def test_arrays_train_as_their_files_do(tmp_path):
    random = np.random.default_rng(0)
    labels = random.integers(2, size=(6, 5, 5))
    values = labels[..., None] + random.normal(0, 0.1, (6, 5, 5, 2))
    rows, row_labels = values.reshape(30, 5, 2), labels.reshape(30, 5)
    np.savez(tmp_path / "lattice.npz", X=values, y=labels)
    np.savez(tmp_path / "chain.npz", X=values.reshape(-1, 2), y=labels.ravel(), lengths=[5] * 30)
    for model, inputs, gold in ("lattice", values, labels), ("chain", rows, row_labels):
        settings = {"model": model, "learner": "lbfgs", "epochs": 20}
        predictor = train(train=(inputs, gold), **settings)
        path = tmp_path / f"{model}.npz"
        assert np.array_equal(predictor.weights, train(train=path, **settings).weights)
        assert np.array_equal(predictor.predict(inputs), gold)
        assert np.array_equal(predictor.predict(path), gold)
        assert api.evaluate(gold, predictor.predict(inputs))["accuracy"] == 100


def test_a_run_in_a_folder_resumes_and_knows_its_data(tmp_path):
    data = feature_dicts("train"), TAGS
    with pytest.raises(api.Stopped, match="time budget"):
        train(train=data, out=tmp_path, time_budget=0)
    whole = train(train=data).weights
    assert np.array_equal(train(train=data, out=tmp_path).weights, whole)
    assert np.array_equal(train(train=data, out=tmp_path).weights, whole)
    assert np.array_equal(api.load(tmp_path).weights, whole)
    with pytest.raises(api.InputError, match="the data of `train` has changed"):
        train(train=(data[0][1:], TAGS[1:]), out=tmp_path)


@pytest.mark.parametrize("has_folder", [False, True])
def test_ctrl_c_interrupts_the_call_alone(tagger, tmp_path, monkeypatch, has_folder):
    out, end_epoch = tmp_path if has_folder else None, Loop._end_epoch

    def interrupt(loop, epoch):
        signal.raise_signal(signal.SIGINT)
        end_epoch(loop, epoch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_end_epoch", interrupt)
        train(train=TRAIN, out=out)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert (tmp_path / "checkpoint.h5").exists() == has_folder
    assert np.array_equal(train(train=TRAIN, out=out).weights, tagger.weights)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train": ["The", "dog"]}, r"train\[0\]: this is a value of type str, not a sentence"),
        ({"train": [[], [("a", "X"), ("b",)]]}, r"train\[1\]\[1\]: 2 columns expected, 1 found"),
        ({"train": [[("a\nb", "X")]]}, r"train\[0\]\[0\]: .* holds a line end"),
        ({"train": [[("a", 1)]]}, r"train\[0\]\[0\]: a value of type int stands for text"),
        ({"train": [[{"word": "a"}]]}, "'word' is no CoNLL-U field"),
        ({"train": ([["a", "b"]], [["X"]])}, r"train\[0\]: there are 2 items and 1 label"),
        ({"train": ([["a"]], [[3]])}, r"\[0\]\[0\]: the label is a value of type int"),
        ({"train": ([[{}, {"a": None}]], [["X", "Y"]])}, r"\[0\]\[1\]: feature 'a' is None"),
        ({"train": ([np.eye(2), np.eye(3)], [[0, 1], [0, 1, 2]])}, "shapes do not agree"),
        ({"train": []}, "there are no examples"),
        ({"train": 3}, "this is a value of type int"),
        ({"train": TRAIN, "epoch": 3}, "`epoch` is not a setting. Is it epochs?"),
        ({"train": TRAIN, "batch_size": 0}, "`batch_size` is 0, but must be"),
        ({"train": TRAIN, "time_budget": 5}, "needs a folder"),
        ({"train": (WORDS, TAGS), "model": "beam-parser"}, "a parser takes no pair"),
    ],
)
def test_bad_arguments_are_named(settings, message):
    with pytest.raises(api.InputError, match=message):
        train(**settings)


def test_one_process_loads_no_mpi(tagger, tmp_path):
    tagger.save(tmp_path / "model.h5")
    program = f"""
import sys
import hpcstruct
assert "numpy" not in sys.modules
from hpcstruct import api
print(len(api.load({str(tmp_path)!r}).predict([["The", "dog"]])[0]))
api.train(model="chain", epochs=1, progress="none")
assert "mpi4py" not in sys.modules and "sklearn" not in sys.modules
assert sys.platform != "linux" or "libmpi" not in open("/proc/self/maps").read()
"""
    done = launch(["-c", program])
    assert (done.returncode, done.stdout, done.stderr) == (0, "2\n", "")


def test_columns_and_dense_features_as_python_writes_them():
    quick = {"model": "chain", "epochs": 3, "progress": "none"}
    rows = [[("N", "x", "cat"), ("V", "x", "sat")]]
    tagger = api.train(train=rows, label=0, input_columns=[1, 2], **quick)
    assert "column 0 from columns 1, 2" in repr(tagger)
    for count in (None, 2.5, 0):
        with pytest.raises(api.InputError, match="count is"):
            tagger.n_best(rows, count)
    assert len(tagger.n_best(rows, np.int64(3))[0]) == 3
    vectors = [[[1.0, 0.0], [0.0, 1.0]]]
    assert api.train(train=(vectors, [[4, 7]]), **quick).predict(vectors)[0].tolist() == [4, 7]


def test_threads_that_share_a_parser_do_not_disturb_each_other():
    parser, sentences = train(model="beam-parser", train=TRAIN), fields("train") * 5
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(parser.predict, [sentences] * 8))
    assert found == [parser.predict(sentences)] * 8
