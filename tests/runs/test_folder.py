import errno
import fcntl
import os
import shutil
import threading

import h5py
import numpy as np
import pytest

from hpcstruct.core.errors import HpcstructError, InputError
from hpcstruct.runs import ownership
from hpcstruct.runs.folder import RunFolder

KIND = "checkpoint"


def save_steps(path, *steps):
    with RunFolder(path) as folder:
        for step in steps:
            folder.save_checkpoint(KIND, {"step": step, "weights": np.ones(1000)})


def saved_step(path):
    with RunFolder(path) as folder:
        return folder.load_checkpoint(KIND)["step"]


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(ownership, "PATIENCE_SECONDS", 0.1)


def test_a_new_folder_is_made_and_holds_nothing(tmp_path):
    with RunFolder(tmp_path / "a [b]" / "c") as folder:
        assert folder.load_checkpoint(KIND) is None
        assert folder.load_model() is None


def test_the_previous_checkpoint_stands_in_and_outlives_the_damaged_one(tmp_path, caplog):
    save_steps(tmp_path, 1, 2, 3)
    assert saved_step(tmp_path) == 3
    os.truncate(tmp_path / "checkpoint.h5", 500)
    with RunFolder(tmp_path) as folder:
        assert folder.load_checkpoint(KIND)["step"] == 2
        folder.save_checkpoint(KIND, {"step": 4})
    assert len(caplog.messages) == 1 and "truncated" in caplog.messages[0]
    (tmp_path / "checkpoint.h5").unlink()
    assert saved_step(tmp_path) == 2


def test_two_damaged_checkpoints_are_an_error(tmp_path):
    save_steps(tmp_path, 1, 2)
    os.truncate(tmp_path / "checkpoint.h5", 500)
    (tmp_path / "checkpoint.previous.h5").write_text("text")
    with pytest.raises(InputError, match=r"truncated.*not an HDF5 file.*--fresh"):
        saved_step(tmp_path)


def test_a_newer_checkpoint_is_not_passed_over(tmp_path):
    save_steps(tmp_path, 1, 2)
    with h5py.File(tmp_path / "checkpoint.h5", "r+") as file:
        file.attrs["version"] = 4
    with pytest.raises(InputError, match="newer hpcstruct"):
        saved_step(tmp_path)


def test_a_damaged_model_counts_as_absent(tmp_path, caplog):
    with RunFolder(tmp_path) as folder:
        folder.save_model({"weights": np.ones(5)})
        assert folder.load_model()["weights"].sum() == 5
        os.truncate(tmp_path / "model.h5", 500)
        assert folder.load_model() is None
    assert "truncated" in caplog.messages[0]


def test_clearing_and_entering_remove_only_the_runs_files(tmp_path):
    save_steps(tmp_path, 1, 2)
    for name in ("notes.partial", ".hpcstruct-0a.partial"):
        (tmp_path / name).touch()
    with RunFolder(tmp_path) as folder:
        folder.save_model({})
        folder.write_metrics([{"epoch": 1}, {"epoch": 2}])
        assert (tmp_path / "metrics.jsonl").read_text() == '{"epoch": 1}\n{"epoch": 2}\n'
        folder.clear()
    assert sorted(os.listdir(tmp_path)) == [".owner", "notes.partial"]


def test_a_folder_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path / "file", tmp_path / "file" / "below"):
        with pytest.raises(InputError, match="cannot write in this folder"), RunFolder(path):
            pass


def test_space_is_checked_and_the_runs_own_files_count(tmp_path, monkeypatch):
    save_steps(tmp_path, 1)
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with RunFolder(tmp_path) as folder:
        folder.require_space(9000)
        with pytest.raises(HpcstructError, match="too full"):
            folder.require_space(90_000)


def test_a_quota_that_shows_only_on_syncing_leaves_the_checkpoints(tmp_path, monkeypatch):
    save_steps(tmp_path, 1, 2)
    before = sorted(os.listdir(tmp_path))
    with RunFolder(tmp_path) as folder, monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing(errno.EDQUOT))
        with pytest.raises(HpcstructError, match=r"quota.*Make room"):
            folder.save_checkpoint(KIND, {"step": 3})
    assert sorted(os.listdir(tmp_path)) == before
    assert saved_step(tmp_path) == 2


def test_a_second_job_is_turned_away(tmp_path, impatient):
    with RunFolder(tmp_path) as first:
        with pytest.raises(InputError, match=f"process {os.getpid()} on"), RunFolder(tmp_path):
            pass
        first.save_checkpoint(KIND, {"step": 1})
    assert saved_step(tmp_path) == 1


def test_a_dying_job_is_waited_for(tmp_path):
    save_steps(tmp_path, 1)
    dying = RunFolder(tmp_path).__enter__()
    threading.Timer(0.2, dying.__exit__).start()
    assert saved_step(tmp_path) == 1


def test_a_requeued_job_takes_over_from_its_own_predecessor_only(tmp_path, monkeypatch, impatient):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "0")
    with RunFolder(tmp_path) as predecessor:
        for job_id, restarts in (("7", "0"), ("8", "1")):
            monkeypatch.setenv("SLURM_JOB_ID", job_id)
            monkeypatch.setenv("SLURM_RESTART_COUNT", restarts)
            with pytest.raises(InputError, match="SLURM job 7"), RunFolder(tmp_path):
                pass
        monkeypatch.setenv("SLURM_JOB_ID", "7")
        save_steps(tmp_path, 5)
        with pytest.raises(HpcstructError, match="taken over"):
            predecessor.save_checkpoint(KIND, {"step": 1})
    assert saved_step(tmp_path) == 5


@pytest.mark.parametrize("flock", [failing(errno.ENOSYS), lambda *_: None], ids=["none", "local"])
def test_without_locks_the_newer_job_wins(tmp_path, monkeypatch, flock):
    monkeypatch.setattr(fcntl, "flock", flock)
    with RunFolder(tmp_path) as older:
        save_steps(tmp_path, 5)
        before = sorted(os.listdir(tmp_path))
        for write in (
            lambda: older.save_checkpoint(KIND, {"step": 1}),
            lambda: older.save_model({}),
            lambda: older.write_metrics([]),
            older.clear,
        ):
            with pytest.raises(HpcstructError, match="taken over"):
                write()
        assert sorted(os.listdir(tmp_path)) == before
    assert saved_step(tmp_path) == 5


def test_a_takeover_between_the_check_and_the_rename_still_wins(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOLCK))
    replace = os.replace

    def take_over_then_replace(source, target):
        monkeypatch.setattr(os, "replace", replace)
        save_steps(tmp_path, 5)
        replace(source, target)

    with RunFolder(tmp_path) as older:
        monkeypatch.setattr(os, "replace", take_over_then_replace)
        with pytest.raises(HpcstructError, match="taken over"):
            older.save_checkpoint(KIND, {"step": 1})
    assert saved_step(tmp_path) == 5
