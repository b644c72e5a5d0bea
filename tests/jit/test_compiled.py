import os

from tests.support import launch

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
    for file in tmp_path.rglob("*.nb?"):
        os.truncate(file, 30)
    assert words(HPCSTRUCT_CACHE=tmp_path) == ["compiling", KEY_OF_A]


def test_a_cache_that_cannot_be_written_falls_back_to_the_temporary_folder(tmp_path):
    assert words(HPCSTRUCT_CACHE=f"{os.devnull}/cache", TMPDIR=tmp_path) == ["compiling", KEY_OF_A]
    assert list(tmp_path.rglob("*.nbc"))
