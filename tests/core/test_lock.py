import errno
import fcntl
import threading

import pytest

from hpcstruct.core.lock import Lock


def test_a_lock_has_one_holder_and_is_waited_for(tmp_path):
    with Lock(tmp_path / "a") as first, Lock(tmp_path / "a") as second:
        assert first.take() and not second.take() and not second.take(patience=0.1)
        threading.Timer(0.1, first.release).start()
        assert second.take(patience=60)


def test_a_file_system_without_locks_stops_nobody(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with Lock(tmp_path / "a") as first, Lock(tmp_path / "a") as second:
        assert first.take() and second.take()


def test_a_file_that_has_gone_is_not_made_again_unless_asked(tmp_path):
    with pytest.raises(FileNotFoundError):
        Lock(tmp_path / "a", create=False)
