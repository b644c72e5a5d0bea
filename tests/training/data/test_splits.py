"""Dev and test files do not slip into the training data, and training scores are called so."""

import re
import shlex
import shutil

import numpy as np
import pytest

from hpcstruct import api
from hpcstruct.core.errors import InputError
from hpcstruct.formats.paths import expand
from hpcstruct.runs.progress import Progress
from hpcstruct.training.data.splits import files_apart
from tests.support import SAMPLE, call_command, model_weights

JOB = "--model", "beam-tagger", "--epochs", 1


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bank").mkdir()
    for name in ("train", "dev"):
        shutil.copy(SAMPLE / f"{name}.conllu", "bank")


def make(tmp_path, files):
    for name in files.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()


def apart(**names):
    lists = {key: each.split() for key, each in names.items()}
    return [
        " ".join(files) for files in files_apart(lists, lambda _: False, Progress("none")).values()
    ]


@pytest.mark.parametrize(
    ("train", "dev", "expected"),
    [
        ("c", "c/b", ["c/a c/d/e", "c/b"]),
        ("c/*", "./c/../c/d", ["c/a c/b", "./c/../c/d/e"]),
        ("c", "link", ["c/a c/d/e", "link"]),
        ("c/a", "c", ["c/a", "c/b c/d/e"]),
        ("c/d", "c", ["c/d/e", "c/a c/b"]),
        ("c/a c/b", "c/b", ["c/a c/b", "c/b"]),
        ("c/d", "c/d", ["c/d/e", "c/d/e"]),
    ],
)
def test_a_folder_or_a_pattern_leaves_out_the_other_keys_files(tmp_path, train, dev, expected):
    make(tmp_path, "c/a c/b c/d/e")
    (tmp_path / "link").symlink_to("c/b")
    assert apart(train=train, dev=dev) == expected


@pytest.mark.parametrize(
    ("wanted", "others"),
    [
        ("c/en_ewt-ud-train.conllu", "c/en_ewt-ud-test.conllu c/en_ewt-ud-dev.conllu"),
        ("c/train/1.gz c/train/2.gz", "c/test.txt"),
        ("c/eng.train", "c/eng.testa c/eng.testb"),
        ("c/x/newsTrain1 c/y/newsTrain2", "c/x/newsTest"),
    ],
)
def test_a_folder_of_splits_is_refused_with_a_pattern_that_works(tmp_path, wanted, others):
    make(tmp_path, f"{wanted} {others}")
    with pytest.raises(InputError, match=r"^c: it holds both") as refusal:
        apart(train="c")
    pattern = shlex.split(re.search("--train (.*?),", str(refusal.value))[1])
    assert expand(pattern) == wanted.split()


def test_other_names_and_a_pattern_are_not_refused(tmp_path, capsys, caplog):
    make(tmp_path, "test/constraints test/latest c/train c/test")
    assert apart(train="test") == ["test/constraints test/latest"]
    assert apart(train="c", dev="c/test") == ["c/train", "c/test"]
    assert not capsys.readouterr().err + caplog.text
    assert apart(train="c/*") == ["c/test c/train"]
    assert "it holds both train and test" in capsys.readouterr().err + caplog.text


def test_a_folder_that_holds_the_dev_file_trains_the_model_of_its_other_files():
    for out, data in (("a", "bank"), ("b", "bank/train.conllu")):
        call_command("train", *JOB, "--train", data, "--dev", "bank/dev.conllu", "--out", out)
    api.train(model="beam-tagger", epochs=1, train="bank", dev="bank/dev.conllu", out="c")
    np.testing.assert_array_equal(model_weights("a"), model_weights("b"))
    np.testing.assert_array_equal(model_weights("c"), model_weights("b"))


def test_a_pipeline_refuses_a_folder_of_splits():
    shutil.copy("bank/dev.conllu", "bank/test.conllu")
    with pytest.raises(InputError, match=r"train.conllu and test.conllu.*'bank/\*train\*'"):
        api.train(model="pipeline", train="bank", dev="bank/dev.conllu")


@pytest.mark.parametrize("train", [["bank/train.conllu", "bank/dev.conllu"], ["copy"]])
def test_scores_on_training_data_are_called_so(capsys, train):
    shutil.copy("bank/dev.conllu", "copy")
    call_command("train", *JOB, "--train", *train, "--dev", "bank/dev.conllu", "--out", "a")
    said = capsys.readouterr().out
    assert said.count(", training accuracy") == 2 and "dev accuracy" not in said
    call_command("info", "a")
    assert "(training scores" in capsys.readouterr().out


def test_so_are_those_on_a_programs_own_lists(capsys):
    data = [["a", "b"], ["b"]], [["X", "Y"], ["Y"]]
    api.train(model="beam-tagger", epochs=1, train=data, dev=data, progress="lines")
    assert ", training accuracy" in capsys.readouterr().out
    api.train(model="beam-tagger", epochs=1, train=data, dev=(data[1], data[1]), progress="lines")
    assert ", dev accuracy" in capsys.readouterr().out
