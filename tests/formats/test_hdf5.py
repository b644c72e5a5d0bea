import io
import json
import shutil
import subprocess
import tracemalloc
import zlib

import h5py
import numpy as np
import pytest

from hpcstruct.core.errors import InputError
from hpcstruct.formats.hdf5 import KINDS, UnreadableFile, read_tree, write_tree


def sparse_weights(length, share):
    random = np.random.default_rng(0)
    weights = np.zeros(length, np.float32)
    used = random.random(length) < share
    weights[used] = random.standard_normal(used.sum())
    return weights


def varied_tree():
    return {
        "weights": sparse_weights(300_001, 0.1),
        "nested": {
            "table": np.arange(210_000, dtype=np.uint64).reshape(-1, 7),
            "strided": np.arange(20.0)[::3],
            "columns": np.asfortranarray(np.arange(6, dtype=np.int8).reshape(2, 3)),
            "empty": np.zeros((0, 3), np.int32),
            "scalar": np.array(2.5),
            "flags": np.array([True, False]),
            "nothing": {},
        },
        "by_label": {"a/b": 1, "": None},
        "words": ["naïve", "語", "\0", "\udc80", *map(str, range(30_000))],
        "history": [{"epoch": 1, "dev": {"uas": 0.1 + 0.2}}],
        "random": 2**127 + 1,
        "best": -np.inf,
    }


def assert_same(found, expected):
    assert list(found) == list(expected)
    for key, value in expected.items():
        if isinstance(value, dict):
            assert_same(found[key], value)
        elif isinstance(value, np.ndarray):
            np.testing.assert_array_equal(found[key], value, strict=True)
        else:
            assert found[key] == value


@pytest.fixture
def save(tmp_path):
    def save(tree, kind="model"):
        with open(tmp_path / "file.h5", "w+b") as file:
            write_tree(file, kind, tree)
        return tmp_path / "file.h5"

    return save


@pytest.mark.parametrize("kind", KINDS)
def test_a_tree_comes_back_as_it_was(save, kind):
    tree = read_tree(save(varied_tree(), kind), kind)
    assert_same(tree, varied_tree())
    assert tree["weights"].flags.writeable and tree["weights"].ctypes.data % 64 == 0


def test_numpy_scalars_become_plain_numbers(save):
    tree = read_tree(save({"step": np.int64(3), "sizes": (np.float32(0.5),)}), "model")
    assert tree == {"step": 3, "sizes": [0.5]}


@pytest.mark.parametrize(
    "tree",
    [{1: 2}, {"a/b": np.zeros(1)}, {"a": [np.zeros(1)]}, {"a": np.array(["x"])}, {"a": {1}}],
)
def test_what_would_not_come_back_is_not_written(tree):
    with pytest.raises(TypeError, match="cannot store"):
        write_tree(io.BytesIO(), "model", tree)


def test_h5py_alone_reads_a_model(save):
    tree = varied_tree()
    with h5py.File(save(tree)) as file:
        assert dict(file.attrs) == {"format": b"hpcstruct model", "version": 3}
        np.testing.assert_array_equal(file["weights"][:], tree["weights"], strict=True)
        assert file["weights"].attrs["crc32"] == zlib.crc32(tree["weights"])
        assert json.loads(file["tree.json"][()])["values"]["history"] == tree["history"]


@pytest.mark.skipif(not shutil.which("h5dump"), reason="needs h5dump")
def test_h5dump_alone_reads_a_model(save):
    path = save({"weights": np.arange(5000, dtype=np.float32), "label": "upos"})
    dump = subprocess.run(["h5dump", path], capture_output=True, text=True, check=True).stdout
    assert "4999" in dump and "upos" in dump and "hpcstruct model" in dump


def test_zero_weights_take_almost_no_room_in_a_model(save):
    weights = sparse_weights(1 << 22, 0.05)
    assert save({"weights": weights}).stat().st_size < 8 * np.count_nonzero(weights)


def test_a_checkpoint_is_written_without_copies(save):
    weights = np.ones(1 << 22)
    tracemalloc.start()
    save({"weights": weights}, "checkpoint")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < weights.nbytes / 20


@pytest.mark.parametrize("kind", ["model", "checkpoint"])
def test_no_flipped_bit_changes_what_is_read(save, kind):
    tree = {"weights": sparse_weights(1024, 0.02), "learner": {"sum": np.ones(3), "step": 7}}
    path = save(tree, kind)
    whole = path.read_bytes()
    caught = 0
    for place in range(0, len(whole), 7):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 8
        path.write_bytes(damaged)
        try:
            assert_same(read_tree(path, kind), tree)  # The flipped bit was padding.
        except UnreadableFile:
            caught += 1
    assert caught > 200


def test_a_truncated_file_is_named(save):
    path = save(varied_tree())
    whole = path.read_bytes()
    for size in (0, 5, 8, 47, 48, 100, 3000, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(UnreadableFile, match="is truncated"):
            read_tree(path, "model")


def test_foreign_files_are_named(tmp_path):
    path = tmp_path / "model.h5"
    path.write_text("1\tThe\n")
    with pytest.raises(UnreadableFile, match="not an HDF5 file"):
        read_tree(path, "model")
    with h5py.File(path, "w") as file:
        file["weights"] = np.zeros(3)
    with pytest.raises(UnreadableFile, match="another program's"):
        read_tree(path, "model")
    for unreadable in (tmp_path, tmp_path / "absent.h5"):
        with pytest.raises(InputError, match="cannot be read"):
            read_tree(unreadable, "model")


def test_another_kind_and_a_newer_version_are_not_damage(save):
    path = save({}, "checkpoint")
    with pytest.raises(InputError, match="a checkpoint, not a model") as wrong_kind:
        read_tree(path, "model")
    with h5py.File(path, "r+") as file:
        file.attrs["version"] = 4
    with pytest.raises(InputError, match=r"newer hpcstruct.*version 4") as newer:
        read_tree(path, "checkpoint")
    assert wrong_kind.type is newer.type is InputError


@pytest.mark.parametrize("fault", ["missing", "a link", "stored in another file", "larger than"])
def test_an_array_must_be_in_the_file(save, tmp_path, fault):
    path = save({"weights": np.ones(4)})
    other = shutil.copy(path, tmp_path / "other.h5")
    with h5py.File(path, "r+") as file:
        del file["weights"]
        if fault == "a link":
            file["weights"] = h5py.ExternalLink(other, "weights")
        elif fault == "stored in another file":
            file.create_dataset("weights", (4,), "f8", external=[(other, 0, 32)])
        elif fault == "larger than":
            file.create_dataset("weights", (1 << 40,), "f8", chunks=(1 << 20,))
    with pytest.raises(UnreadableFile, match=f"/weights is {fault}"):
        read_tree(path, "model")


@pytest.mark.parametrize("kind", ["model", "checkpoint"])
def test_a_full_disk_is_a_plain_error_wherever_it_strikes(save, kind):
    class SmallDisk(io.BytesIO):
        def write(self, data):
            if self.tell() + len(data) > room:
                raise OSError(28, "No space left on device")
            return super().write(data)

    tree = varied_tree()
    size = save(tree, kind).stat().st_size
    open_before = h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)
    for room in (0, 100, 5000, size // 2, size - 1):  # noqa: B007
        with pytest.raises(OSError, match="No space"):
            write_tree(SmallDisk(), kind, tree)
    assert h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE) == open_before
