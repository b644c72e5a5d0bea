import bz2
import gzip
import lzma
import os
import signal

import pytest

from hpcstruct.core.errors import HpcstructError, InputError
from hpcstruct.formats.output import text_writer
from tests.support import launch


def write_to(path, text="café\r\n"):
    with text_writer(path and str(path)) as write:
        write(text)


@pytest.mark.parametrize("path", [None, "-", "/dev/stdout"])
def test_standard_output_gets_utf8_with_its_line_ends(capsysbinary, path):
    write_to(path)
    assert capsysbinary.readouterr().out == "café\r\n".encode()


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), text_writer(str(path)) as write:
        write("new")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert os.listdir(tmp_path) == ["out"]


def test_replacing_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    write_to(link, "new")
    assert link.is_symlink()
    assert target.read_text() == "new"
    assert target.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_the_suffix_chooses_packing(tmp_path, suffix, module):
    write_to(tmp_path / f"out.{suffix}")
    assert module.decompress((tmp_path / f"out.{suffix}").read_bytes()) == "café\r\n".encode()


def test_a_named_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_to(tmp_path / "pipe", "through")
    assert os.read(reader, 100) == b"through"
    assert (tmp_path / "pipe").is_fifo()
    os.close(reader)


@pytest.mark.parametrize(
    ("name", "cause"), [("", "is a folder"), ("new/", "is a folder"), ("a/b", "cannot be written")]
)
def test_an_unusable_path_is_refused(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        write_to(f"{tmp_path}/{name}")
    assert not os.listdir(tmp_path)


def test_a_full_disk_gets_one_message(tmp_path, monkeypatch):
    def no_space(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", no_space)
    with pytest.raises(HpcstructError, match=r"out: writing failed \(No space"):
        write_to(tmp_path / "out")
    assert not os.listdir(tmp_path)


def test_a_terminated_writer_leaves_only_the_old_file(tmp_path):
    (tmp_path / "out").write_text("old")
    program = (
        "import signal; from hpcstruct.formats.output import text_writer\n"
        "with text_writer('out') as write: write('new'); signal.raise_signal(signal.SIGTERM)"
    )
    assert launch(["-c", program], cwd=tmp_path).returncode == -signal.SIGTERM
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "old"}


def test_a_rerun_removes_a_killed_writer_s_file_but_no_other(tmp_path):
    name, sibling = (f"{'long name ' * 5}{ending}" for ending in "ab")
    program = (
        "import os, sys; from hpcstruct.formats.output import text_writer\n"
        "with text_writer(sys.argv[1]), text_writer(sys.argv[2]): os.kill(os.getpid(), 9)"
    )
    launch(["-c", program, name, sibling], cwd=tmp_path)
    killed = set(os.listdir(tmp_path))
    assert len(killed) == 2
    with text_writer(str(tmp_path / name)) as write:
        write("still running")
        launch(["-c", program, name, "/dev/null"], cwd=tmp_path)
    assert (tmp_path / name).read_text() == "still running"
    assert len(killed & set(os.listdir(tmp_path))) == 1
