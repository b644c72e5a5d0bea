"""What running a command again does, with and without changes."""

import os
import shutil
import sys

import h5py
import pytest

from benchmarks.kills import assert_same_run
from hpcstruct.core.errors import HpcstructError, InputError
from hpcstruct.runs.folder import RunFolder
from tests.support import SAMPLE, call_command, read_metrics
from tests.training.resume.runs import DATA, assert_as_if_uninterrupted, checkpoint, files, train

ONE_STEP = ("--time-budget", 0)


@pytest.mark.parametrize(
    ("model", "learner"),
    [
        ("beam-tagger", "perceptron"),
        ("beam-parser", "mira"),
        ("graph-parser", "mira"),
        ("chain", "sgd"),
        ("chain", "smd"),
        ("chain", "lbfgs"),
    ],
)
def test_a_run_stopped_at_every_step_ends_the_same(tmp_path, model, learner):
    job = ["--model", model, "--learner", learner, *DATA, "--batch-size", 75]
    job += ["--epochs", 2, *(["--gain", 0.001] if learner in ("sgd", "smd") else [])]
    assert call_command("train", *job, "--out", tmp_path / "whole") == 0
    stopped = ("--out", tmp_path / "stopped", *ONE_STEP)
    stops = next(count for count in range(20) if call_command("train", *job, *stopped) != 75)
    assert stops >= 2
    assert_same_run(tmp_path / "stopped", tmp_path / "whole")


def test_a_finished_run_says_so_and_more_epochs_continue_it(out, capsys):
    train(out, "--epochs", 2)
    finished = files(out)
    assert train(out, "--epochs", 2, "--checkpoint-every", 5) == 0
    assert "already finished" in capsys.readouterr().out
    assert files(out) == finished
    assert train(out, "--epochs", 4) == 0
    assert files(out)["metrics.jsonl"].startswith(finished["metrics.jsonl"])
    assert [line["epoch"] for line in read_metrics(out)] == [1, 2, 3, 4]
    assert_as_if_uninterrupted(out)


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 100)])
def test_a_finished_run_restores_its_model_and_metrics(out, harm):
    train(out, "--epochs", 2)
    finished = files(out)
    harm(out / "model.h5")
    harm(out / "metrics.jsonl")
    assert train(out, "--epochs", 2) == 0
    assert files(out)["metrics.jsonl"] == finished["metrics.jsonl"]
    assert_as_if_uninterrupted(out)


def test_a_disk_too_full_is_refused_before_training_but_a_finished_run_is_not(out, monkeypatch):
    train(out, "--epochs", 1)
    before = files(out)
    usage = shutil.disk_usage(out)._replace(free=len(before["checkpoint.h5"]) * 3 // 2)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert train(out, "--epochs", 1) == 0
    with pytest.raises(HpcstructError, match="too full"):
        train(out, "--epochs", 2)
    assert files(out) == before


def test_the_data_and_the_folder_may_move(out, tmp_path):
    train(tmp_path / "before", *ONE_STEP)
    shutil.move(tmp_path / "before", out)
    moved = tmp_path / "moved.conllu"
    moved.write_bytes((SAMPLE / "train.conllu").read_bytes().replace(b"\n", b"\r\n"))
    assert train(out, "--train", moved, *ONE_STEP) == 75
    assert checkpoint(out)["strategy"]["position"] == 2


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (("--seed", 1), "--seed was 0 and is now 1"),
        (("--batch-size", 5), "--batch-size was 4 and is now 5"),
        (("--learner", "mira"), "--learner was perceptron and is now mira"),
        (("--model", "graph-parser"), "--model was beam-tagger and is now graph-parser"),
        (("--label", "xpos"), "--label was .* and is now xpos"),
        (("--dev", SAMPLE / "train.conllu"), "data of --dev has changed"),
    ],
)
def test_other_settings_are_refused_by_name(out, change, named):
    train(out, "--epochs", 1)
    before = files(out)
    with pytest.raises(InputError, match=f"{named}.*--fresh"):
        train(out, *change)
    assert files(out) == before


def test_one_changed_label_is_refused_until_the_run_starts_afresh(out, tmp_path):
    changed = tmp_path / "changed.conllu"
    changed.write_bytes((SAMPLE / "train.conllu").read_bytes().replace(b"\tNOUN", b"\tVERB", 1))
    train(out, "--epochs", 3)
    with pytest.raises(InputError, match="data of --train has changed"):
        train(out, "--train", changed)
    assert train(out, "--train", changed, "--epochs", 1, "--fresh") == 0
    assert "checkpoint.previous.h5" not in files(out)
    assert_as_if_uninterrupted(out, "--train", changed)


def test_a_damaged_checkpoint_costs_only_the_work_since_the_previous(out, capsys):
    train(out, "--epochs", 1)
    train(out, "--epochs", 3)
    newest = bytearray((out / "checkpoint.h5").read_bytes())
    newest[len(newest) // 2] ^= 1
    (out / "checkpoint.h5").write_bytes(newest)
    assert train(out, "--epochs", 3) == 0
    said = capsys.readouterr()
    assert "damaged" in said.err and "checkpoint.previous.h5" in said.err
    assert_as_if_uninterrupted(out)


def test_another_programs_checkpoint_is_left_alone(out):
    out.mkdir()
    with h5py.File(out / "checkpoint.h5", "w") as file:
        file["layers"] = [1, 2]
    before = files(out)
    with pytest.raises(InputError, match=r"another program's.*--fresh"):
        train(out)
    assert files(out) == before


def test_a_model_without_its_checkpoints_is_replaced_only_afresh(out):
    train(out, "--epochs", 1)
    for path in out.glob("checkpoint*"):
        path.unlink()
    before = files(out)
    with pytest.raises(InputError, match=r"model.h5 but no checkpoint.*--fresh"):
        train(out, "--epochs", 2)
    assert files(out) == before
    assert train(out, "--epochs", 2, "--fresh") == 0


@pytest.mark.parametrize("write", ["save_checkpoint", "save_model"])
def test_a_run_that_dies_in_its_first_writes_goes_on(out, monkeypatch, write):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(RunFolder, write, lambda *_: sys.exit())
        train(out, "--epochs", 1)
    assert train(out, "--epochs", 1) == 0
    assert_as_if_uninterrupted(out)
