import errno
import os
import runpy
import sys

import numba
import pytest

from hpcstruct import api
from hpcstruct.core.lock import Lock
from hpcstruct.jit import cache, sources
from hpcstruct.jit.compiled import watch_compiling
from tests.support import launch, run_command

PROGRAM = """
from hpcstruct.jit.compiled import watch_compiling
from hpcstruct.models.hashing import hash_strings
with watch_compiling(lambda: print("compiling")):
    print(hash_strings(["a"])[0])
"""
KEY_OF_A = "15007120741842907679"  # stored models depend on it


def words(**env):
    return launch(
        ["-c", PROGRAM], env={name: str(value) for name, value in env.items()}
    ).stdout.split()


def test_code_is_compiled_once_and_again_if_the_cache_is_damaged(tmp_path):
    assert words(HPCSTRUCT_CACHE=tmp_path) == ["compiling", KEY_OF_A]
    assert words(HPCSTRUCT_CACHE=tmp_path) == [KEY_OF_A]
    for file in tmp_path.rglob("*.nbc"):
        contents = bytearray(file.read_bytes())
        start = contents.index(b"\x7fELF" if sys.platform == "linux" else b"__text") + 64
        contents[start : start + 1024] = bytes(1024)  # The file can still be unpickled.
        file.write_bytes(contents)
    assert words(HPCSTRUCT_CACHE=tmp_path) == ["compiling", KEY_OF_A]
    assert words(HPCSTRUCT_CACHE=tmp_path) == [KEY_OF_A]


def test_a_cache_that_cannot_be_written_falls_back_to_the_temporary_folder(tmp_path):
    assert words(HPCSTRUCT_CACHE=f"{os.devnull}/cache", TMPDIR=tmp_path) == ["compiling", KEY_OF_A]
    assert list(tmp_path.rglob("*.nbc"))


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Defines a kernel anew, as a new process would, and returns its result and if it compiled."""
    monkeypatch.setattr(cache, "_roots", lambda: [tmp_path / "cache"])
    folder = tmp_path / "sources"
    folder.mkdir()

    def call(argument, body="return 2 * x"):
        source = folder / f"{sources.digest(body)}.py"
        source.write_text(
            f"from hpcstruct.jit.compiled import kernel\n@kernel\ndef f(x):\n    {body}\n"
        )
        monkeypatch.setitem(sys.modules, "probe", type(sys)("probe"))
        with watch_compiling(lambda: None) as watch:
            result = runpy.run_path(str(source), run_name="probe")["f"](argument)
        return result, watch.seconds > 0

    return call


def test_each_signature_has_a_file_that_no_other_can_stand_in_for(call, tmp_path):
    assert [call(3), call(0.25), call(3), call(0.25)] == [
        (6, True),
        (0.5, True),
        (6, False),
        (0.5, False),
    ]
    first, second = (tmp_path / "cache").glob("*-code-*/*")
    contents = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(contents)
    assert [call(3), call(0.25)] == [(6, True), (0.5, True)]


def test_comments_and_docstrings_do_not_make_a_kernel_compile_again(call):
    assert call(3, '"One."\n    return 2 * x') == (6, True)
    assert call(3, '"Two."\n\n    # A comment.\n    return 2 * x') == (6, False)
    assert call(3, '"Two."\n    return 3 * x') == (9, True)


@pytest.mark.parametrize("part", ["_reduce", "_rebuild"])
def test_a_fault_in_storing_or_loading_is_not_hidden(part, call, monkeypatch):
    monkeypatch.delattr(numba.core.compiler.CompileResult, part)
    with pytest.raises(AttributeError, match=part):
        call(3), call(3)


def test_a_full_disk_only_costs_compiling_again(call, monkeypatch, tmp_path):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", fail)
    assert [call(3), call(3)] == [(6, True), (6, True)]
    assert not list((tmp_path / "cache").glob("*-code-*/*"))


def test_a_kernel_that_fails_to_compile_is_left_for_others_to_try(call, tmp_path):
    with pytest.raises(numba.TypingError):
        call(3, "return x.missing")
    (claim,) = (tmp_path / "cache/claims").iterdir()
    with Lock(claim) as lock:
        assert lock.take()


def test_processes_that_start_together_compile_a_kernel_once(tmp_path):
    done = launch(["-c", PROGRAM], ranks=3, env={"HPCSTRUCT_CACHE": str(tmp_path)})
    assert sorted(done.stdout.split()) == [KEY_OF_A] * 3 + ["compiling"]


def test_a_portable_cache_serves_a_model_without_more_compiling(tmp_path):
    model, env = tmp_path / "model.h5", {"HPCSTRUCT_CACHE": str(tmp_path / "cache")}
    train = [[["a"], ["b"]]], [["X", "Y"]]
    api.train(model="beam-tagger", train=train, epochs=2, progress="none").save(model)
    done = run_command("compile", model, "--portable", "generic", env=env)
    assert "compiled in" in done.stdout, done.stderr
    files = sorted((tmp_path / "cache").rglob("*.nbc"))
    (tmp_path / "data").write_text("_\ta\n_\tb\n")
    done = run_command("predict", model, tmp_path / "data", env=env)
    assert (done.stdout, done.stderr) == ("X\ta\nY\tb\n", "")
    assert sorted((tmp_path / "cache").rglob("*.nbc")) == files
