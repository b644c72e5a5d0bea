"""Both sequence models through train, predict and evaluate, on each kind of data."""

import json

import numpy as np
import pytest

from hpcstruct.core.errors import InputError
from hpcstruct.formats.arrays import read_arrays, write_arrays
from hpcstruct.models.sequences.beam_tagger.model import BeamTagger
from hpcstruct.models.sequences.chain.model import Chain
from tests.models.sequences.samples import built, random_weights, settings_of, write
from tests.support import SAMPLE, call_command

COLUMNS = "The DT B-NP\nfare NN I-NP\nrose VBD B-VP\n\nThanks NNS B-NP\n\n"
ATTRIBUTES = "B-NP\tw=The\nI-NP\tw=fare\tlen:0.4\nB-VP\tw=rose\n\nB-NP\tw=Thanks\n\n"
both_models = pytest.mark.parametrize("model", ["chain", "beam-tagger"])


def train(folder, model, path, *flags):
    out = folder / "run"
    arguments = ["--model", model, "--train", path, "--out", out, "--epochs", 15]
    call_command("train", *arguments, "--batch-size", 1, *flags)
    return out


def predicted(out, path, name="predicted"):
    call_command("predict", out, path, "-o", out / name)
    return out / name


def scores(capsys, gold, found):
    capsys.readouterr()
    call_command("evaluate", gold, found, "--json")
    return json.loads(capsys.readouterr().out)


@both_models
def test_the_label_column_is_replaced_or_appended(tmp_path, model):
    out = train(tmp_path, model, write(tmp_path, "train", COLUMNS))
    for label in (" O", ""):
        text = "\n".join(line and line.rsplit(" ", 1)[0] + label for line in COLUMNS.split("\n"))
        assert predicted(out, write(tmp_path, "new", text)).read_text() == COLUMNS
    with pytest.raises(InputError, match="line 1: 4 columns found, but the model takes 3, or 2"):
        predicted(out, write(tmp_path, "wide", "a b c d\ne f g h\n"), "other")


def test_a_label_in_the_first_column(tmp_path):
    out = train(tmp_path, "chain", write(tmp_path, "train", "N cat\nV sat\n"), "--label", 0)
    assert predicted(out, write(tmp_path, "new", "cat\nsat\n")).read_text() == "cat\tN\nsat\tV\n"


@both_models
def test_crfsuite_data(tmp_path, capsys, model):
    gold = write(tmp_path, "train", ATTRIBUTES)
    out = train(tmp_path, model, gold)
    blank = ATTRIBUTES.replace("B-NP", "").replace("I-NP", "?")
    assert predicted(out, write(tmp_path, "new", blank)).read_text() == ATTRIBUTES
    wrong = write(tmp_path, "wrong", ATTRIBUTES.replace("B-VP", "O"))
    assert scores(capsys, gold, wrong) == {"accuracy": 75, "f1": 80}
    with pytest.raises(InputError, match="line 1: from here on, sequences end in other places"):
        scores(capsys, gold, write(tmp_path, "split", ATTRIBUTES.replace("The\n", "The\n\n")))


@pytest.mark.parametrize(("name", "labels"), [("a.npz", [4, 9, -1]), ("a.h5", ["a", "é", "cc"])])
def test_dense_arrays(tmp_path, capsys, name, labels):
    rng = np.random.default_rng(0)
    classes = rng.integers(0, 3, 60)
    arrays = {"X": np.eye(3)[classes] * 2 + rng.random((60, 3)), "lengths": np.full(12, 5)}
    gold, bare = str(tmp_path / name), str(tmp_path / f"bare-{name}")
    write_arrays(gold, arrays | {"y": np.array(labels)[classes]})
    write_arrays(bare, arrays)
    out = train(tmp_path, "chain", gold, "--learner", "lbfgs")
    found = predicted(out, bare)
    np.testing.assert_equal(read_arrays(str(found)), read_arrays(gold))
    assert scores(capsys, gold, found) == {"accuracy": 100}
    write_arrays(bare, arrays | {"X": np.ones((60, 4))})
    with pytest.raises(InputError, match="X has 4 columns, but the model takes 3"):
        predicted(out, bare)

    model, _ = Chain.build(Chain.read(gold, {}), settings_of(Chain, kept_features=[2]))
    names = {feature for feature, _, _ in model.named_weights(random_weights(model))}
    assert names == {"X[2]", "bias", "B"}


def test_a_treebank_gives_upos_from_form_alone():
    data = Chain.read(str(SAMPLE / "dev.conllu"), {})
    assert Chain.build(data, settings_of(Chain))[0].describe().startswith("upos from form, with")


@pytest.mark.parametrize(
    ("text", "changes", "cause"),
    [
        (COLUMNS, {"label": "7"}, "there is no column '7'. Choose --label from 0, 1, 2"),
        (COLUMNS, {"input_columns": "0,2"}, "Column 2 is both the label and an input"),
        ("one\ntwo\n", {}, "line 1: there is only one column"),
        ("one _\ntwo _\n", {}, "there are no labels in column 1"),
        (ATTRIBUTES, {"label": "1"}, "--label is for files of columns"),
        (ATTRIBUTES + "\tw=x\n", {}, "line 7: the label is empty"),
        ("".join(f"N w{n}\n\n" for n in range(4001)), {}, "4,001 different labels .* --label"),
    ],
    ids=range(7),
)
@pytest.mark.parametrize("model_class", [Chain, BeamTagger])
def test_unusable_training_data_is_refused(tmp_path, model_class, text, changes, cause):
    with pytest.raises(InputError, match=cause):
        built(model_class, tmp_path, text, **changes)


@pytest.fixture(scope="module")
def dense_run(tmp_path_factory):
    """A chain whose label is the largest of three features, and its training arrays."""
    folder, labels = tmp_path_factory.mktemp("dense"), np.arange(12) % 3
    arrays = {"X": np.eye(3)[labels], "lengths": np.full(12, 1), "y": labels}
    write_arrays(str(folder / "train.npz"), arrays)
    return train(folder, "chain", folder / "train.npz"), arrays


def test_labels_fixed_in_arrays_are_kept(tmp_path, monkeypatch, dense_run):
    monkeypatch.setattr("hpcstruct.formats.dense._VALUES_IN_A_BLOCK", 9)
    (out, arrays), path = dense_run, str(tmp_path / "new.npz")
    write_arrays(path, arrays | {"y": np.array([-1] * 10 + [0, -1])})
    call_command("predict", out, path, "--keep-labels", "-o", path)
    assert read_arrays(path)["y"].tolist() == [0, 1, 2] * 3 + [0, 0, 2]
    write_arrays(path, arrays | {"y": np.array([-1] * 11 + [7])})
    with pytest.raises(InputError, match="row 11: the model has no label '7'"):
        call_command("predict", out, path, "--keep-labels", "-o", path)


def test_arrays_keep_off_the_model_pipes_and_terminals(monkeypatch, dense_run):
    out = dense_run[0]
    path, model = out.parent / "train.npz", (out / "model.h5").read_bytes()
    with pytest.raises(InputError, match="which is being read"):
        call_command("predict", out, path, "-o", out / "model.h5")
    assert (out / "model.h5").read_bytes() == model
    with pytest.raises(InputError, match="standard input: arrays cannot be read from a pipe"):
        call_command("predict", out, "-")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    with pytest.raises(InputError, match="The output is not text"):
        call_command("predict", out, path)
