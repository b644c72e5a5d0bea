"""No command or call writes over a run's own file, or over an input with something else."""

import os
import shutil

import numpy as np
import pytest

from hpcstruct import api
from hpcstruct.core.errors import InputError
from tests.formats.text.test_published import PLAIN
from tests.support import call_command, run_command

RUN_FILES = ["model.h5", "checkpoint.h5", "checkpoint.previous.h5", "metrics.jsonl", ".owner"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    home = tmp_path_factory.mktemp("guard")
    (home / "x.txt").write_text(PLAIN)
    (home / "words.txt").write_text("Jon lives in Paris .\n")
    (home / "named.crf").write_text("A\tw=a\tfirst\nB\tw=b\n\n")
    np.save(home / "matrix.npy", np.eye(3))
    for name, data in ("run", "x.txt"), ("other", "named.crf"):
        job = {"model": "chain", "learner": "perceptron", "epochs": 2, "progress": "none"}
        api.train(train=home / data, out=home / name, **job).save(home / f"{name}.h5")
    api.load(home / "other").export(home / "m.crfsuite")
    return home


@pytest.fixture
def home(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "home"))
    return tmp_path / "home"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(home, message, action, *arguments):
    before = contents(home)
    with pytest.raises(InputError, match=message):
        action(*arguments)
    assert contents(home) == before


def spellings(home, name):
    os.symlink(name, "soft")
    os.link(name, "hard")
    os.symlink(home, "../around")
    return [name, home / name, f"run/../{name}", f"../around/{name}", "soft", "hard"]


@pytest.mark.parametrize("name", RUN_FILES)
def test_a_run_s_files_are_refused_to_every_writer(home, name):
    model, target = api.load("other"), f"run/{name}"
    os.symlink(target, "link.csv")
    for output in target, "link.csv":
        for action in (
            lambda path: call_command("report", "other", "-o", path),
            lambda path: call_command("predict", "other", "named.crf", "-o", path),
            lambda path: call_command("export", "other", "-o", path),
            lambda path: model.predict_file("named.crf", path),
            model.export,
            model.save,
        ):
            assert_refused(home, "belongs to a run", action, output)
    selection = "select_features", "matrix.npy", "-k", 1, "--reduced", "link.csv"
    assert_refused(home, "belongs to a run", call_command, *selection)


def test_a_copied_run_is_known_by_its_checkpoint(home):
    os.remove("run/.owner")
    assert_refused(home, "belongs to a run", api.load("other").save, "run/model.h5")
    os.remove("run/checkpoint.h5")
    assert_refused(home, "being read", call_command, "report", "run", "-o", "run/metrics.jsonl")


def test_a_stored_file_gives_way_only_to_its_own_kind(home):
    shutil.copy("run/checkpoint.h5", "kept")
    assert_refused(home, "this checkpoint", api.load("run").save, "kept")
    assert_refused(home, "this model", call_command, "report", "run", "-o", "other.h5")
    api.load("run").save("other.h5")
    assert api.load("other.h5").labels == api.load("run").labels != api.load("other").labels


def test_a_run_s_own_model_may_be_saved_where_it_is(home):
    before = contents(home)
    api.load("run.h5").save("run/model.h5")
    assert contents(home) == before


def test_the_model_being_read_is_spared(home):
    for output in spellings(home, "m.crfsuite"):
        model = api.load("m.crfsuite")
        assert_refused(home, "being read", model.save, output)
        assert_refused(home, "being read", model.export, output)
        assert_refused(home, "being read", model.predict_file, "named.crf", output)
        predict = "predict", "m.crfsuite", "named.crf", "-o", output
        assert_refused(home, "being read", call_command, *predict)


@pytest.mark.parametrize(
    "arguments",
    [["x.txt", "--n-best", 1], ["x.txt", "--marginals"], ["x.txt", "--spans"], ["words.txt"]],
)
def test_an_input_does_not_become_something_else(home, arguments):
    for output in spellings(home, arguments[0]):
        assert_refused(home, "being read", call_command, "predict", "run", *arguments, "-o", output)


def test_an_input_can_be_labelled_in_place(home):
    (home / "x.txt").write_text(PLAIN.replace("B-PER", "O"))
    call_command("predict", "run", "x.txt", "-o", "fresh.txt")
    call_command("predict", "run", "x.txt", "-o", "x.txt")
    assert (home / "x.txt").read_text() == (home / "fresh.txt").read_text()
    assert "B-PER" in (home / "x.txt").read_text()


def test_standard_input_is_known_by_its_file(home):
    kept = os.dup(0)
    try:
        with open("x.txt") as file:
            os.dup2(file.fileno(), 0)
        predict = "predict", "run", "/dev/stdin", "--spans", "-o", "x.txt"
        assert_refused(home, "being read", call_command, *predict)
    finally:
        os.dup2(kept, 0)
        os.close(kept)


def test_a_run_does_not_clear_its_own_data(home):
    os.mkdir("new")
    shutil.copy("matrix.npy", "new/checkpoint.h5")
    selection = "select_features", "new/checkpoint.h5", "-k", 1, "--out", "new", "--fresh"
    assert_refused(home, "being read", call_command, *selection)


def test_ranks_refuse_together_and_once(home):
    predict = "predict", "run", "x.txt", "--n-best", 1, "-o", "x.txt"
    done = run_command(*predict, ranks=2, cwd=home, timeout=100)
    assert done.returncode == 2 and done.stderr.count("being read") == 1
    assert (home / "x.txt").read_text() == PLAIN


def test_a_saved_model_is_on_the_disk_before_it_has_its_name(home, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda d: synced.append((os.fstat(d), os.path.exists("n.h5"))))
    api.load("run").save("n.h5")
    (file, was_named), (folder, is_named) = synced
    assert (file.st_ino, file.st_size) == (os.stat("n.h5").st_ino, os.path.getsize("n.h5"))
    assert not was_named and is_named and os.path.samestat(folder, os.stat(home))
