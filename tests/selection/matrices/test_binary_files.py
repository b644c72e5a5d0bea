"""Every binary format and layout gives the same matrix, within the memory budget."""

import gzip
import os
import tempfile
import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.io
from scipy import sparse

from hpcstruct.api import select_features
from hpcstruct.core.errors import HpcstructError, InputError
from tests.selection.samples import gaussian, lapack_pivots, read_back, report


def save_npy(path, matrix):
    with open(path, "wb") as file:
        np.save(file, matrix)


def save_packed_npy(path, matrix):
    with gzip.open(path, "wb", 1) as file:
        np.save(file, matrix)


def save_npz(path, matrix):
    with open(path, "wb") as file:
        np.savez(file, X=matrix, y=np.ones(len(matrix)))


def save_sparse(layout):
    def save(path, matrix):
        with open(path, "wb") as file:
            sparse.save_npz(file, sparse.coo_array(matrix).asformat(layout), layout == "csc")

    return save


def save_hdf5(chunks=lambda rows, columns: None, **storage):
    def save(path, matrix):
        with h5py.File(path, "w") as root:
            root.create_dataset("group/X", data=matrix, chunks=chunks(*matrix.shape), **storage)
            root["y"] = np.ones((len(matrix), 1))

    return save


def save_matlab(form=np.asarray, **options):
    def save(path, matrix):
        with open(path, "wb") as file:
            scipy.io.savemat(file, {"X": form(matrix), "Y": np.ones((len(matrix), 1))}, **options)

    return save


def save_matlab_73(is_sparse=False, **storage):
    def save(path, matrix):
        with h5py.File(path, "w", userblock_size=512) as root:
            if is_sparse:
                entries = sparse.csc_array(matrix)
                root["X/data"], root["X/ir"] = entries.data, entries.indices.astype(np.uint64)
                root["X/jc"] = entries.indptr.astype(np.uint64)
                root["X"].attrs["MATLAB_sparse"] = np.uint64(len(matrix))
            else:
                root.create_dataset("X", data=matrix.T, **storage)
            root["X"].attrs["MATLAB_class"] = np.bytes_("double")
            root["notes"] = np.ones((5, 2), np.uint16)
            root["notes"].attrs["MATLAB_class"] = np.bytes_("char")
        with open(path, "r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")

    return save


def save_svmlight(path, matrix):
    rows = (" ".join(f"{i}:{x}" for i, x in enumerate(row, 1) if x) for row in matrix.tolist())
    path.write_text("".join(f"1 {row}\n" for row in rows))


STREAMED = {
    "npy by rows": save_npy,
    "npy by columns": lambda path, matrix: save_npy(path, np.asfortranarray(matrix)),
    "npy, big-endian integers": lambda path, matrix: save_npy(path, matrix.astype(">i4")),
    "packed npy": save_packed_npy,
    "npz": save_npz,
    "csr": save_sparse("csr"),
    "csc": save_sparse("csc"),
    "coo": save_sparse("coo"),
    "hdf5": save_hdf5(),
    "hdf5, packed rows": save_hdf5(lambda rows, columns: (1, columns), compression="lzf"),
    "hdf5, packed columns": save_hdf5(lambda rows, columns: (rows, 1), compression=1),
    "hdf5, odd chunks": save_hdf5(lambda rows, columns: (17, 11)),
    "matlab 7.3": save_matlab_73(),
    "matlab 7.3, packed": save_matlab_73(compression=1),
    "matlab 7.3, sparse": save_matlab_73(is_sparse=True),
    "csv": lambda path, matrix: np.savetxt(path, matrix, "%d", ","),
    "svmlight": save_svmlight,
}
LOADED = {
    "bsr": save_sparse("bsr"),
    "matlab": save_matlab(),
    "matlab, packed": save_matlab(do_compression=True),
    "matlab, sparse": save_matlab(sparse.csc_array),
}


def whole_numbers(rows, columns):
    values = gaussian(rows, columns)
    return np.round(values * 1000) * (np.abs(values) > 1)


@pytest.mark.parametrize("name", STREAMED | LOADED)
def test_formats_are_recognised_and_read_exactly(tmp_path, name):
    matrix, path = whole_numbers(40, 23), tmp_path / "no-ending"
    (STREAMED | LOADED)[name](path, matrix)
    np.testing.assert_array_equal(read_back(path)[0], matrix)


@pytest.fixture(scope="module")
def large():
    matrix = whole_numbers(300, 2500)
    return matrix, lapack_pivots(matrix, 20)


@pytest.mark.parametrize("name", STREAMED)
def test_a_matrix_of_three_budgets_stays_within_one(tmp_path, name, large, monkeypatch):
    path = tmp_path / "matrix"
    STREAMED[name](path, np.eye(20))
    select_features(path, 1)  # A first run keeps imports out of the measurement.
    STREAMED[name](path, large[0])
    monkeypatch.setattr(np.memmap, "__new__", None)  # Mapped pages would not be traced.
    tracemalloc.start()
    try:
        found = select_features(path, 20, memory="2M")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.columns == large[1]
    assert peak < 2e6 + 1e6 * (name in ("csv", "svmlight"))  # Text needs extra buffers.


@pytest.mark.parametrize("shape", [(5000, 60), (3, 20_000)])
def test_tall_and_flat_files_are_read_in_few_calls(tmp_path, shape, monkeypatch):
    matrix, calls, read = gaussian(*shape), [], os.preadv
    np.save(tmp_path / "x.npy", matrix)
    monkeypatch.setattr(os, "preadv", lambda *call: calls.append(1) or read(*call))
    found = select_features(tmp_path / "x.npy", 3, memory="3M")
    assert found.columns == lapack_pivots(matrix, 3)
    assert 0 < len(calls) < 300


def test_each_chunk_is_unpacked_once(tmp_path, large, monkeypatch):
    STREAMED["hdf5, packed rows"](tmp_path / "x", large[0])
    tiles, read = [], h5py.Dataset.__getitem__
    monkeypatch.setattr(
        h5py.Dataset, "__getitem__", lambda *call: tiles.append(call[1]) or read(*call)
    )
    select_features(tmp_path / "x", 20, memory="2M")
    assert {across.indices(2500) for _, across in tiles} == {(0, 2500, 1)}
    assert [row for down, _ in tiles for row in range(300)[down]] == list(range(300))


def test_maps_datasets_and_large_arrays_are_taken_as_they_are(tmp_path, large):
    matrix, pivots = large
    np.save(tmp_path / "x.npy", matrix)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    with h5py.File(tmp_path / "x.h5", "w") as root:
        for given in mapped, mapped[::-1], matrix, root.create_dataset("X", data=matrix):
            assert select_features(given, 20, memory="2M").columns == pivots


def test_hdf5_names_and_the_choice_of_dataset(tmp_path):
    path = tmp_path / "x.h5"
    with h5py.File(path, "w") as root:
        root["a"], root["g/b"] = np.diag([1.0, 2.0]), np.diag([3.0, 1.0, 2.0])
        root["a"].attrs["column_names"] = ["x", "größe"]
        root["g/feature_names"] = [b"p", b"q", b"r"]
    assert select_features(path, 2, dataset="a").names == ["größe", "x"]
    assert report(path, 3, "--dataset", "/g/b")["names"] == ["p", "r", "q"]
    with pytest.raises(InputError, match=r"several matrices: a \(2, 2\), g/b \(3, 3\).*`dataset`"):
        select_features(path, 1)
    with pytest.raises(InputError, match="no numeric array called 'c'"):
        select_features(path, 1, dataset="c")


@pytest.mark.parametrize("name", ["npy by rows", "packed npy", "csr", "hdf5", "matlab"])
def test_a_file_cut_short_is_refused(tmp_path, name):
    path = tmp_path / "matrix"
    (STREAMED | LOADED)[name](path, whole_numbers(40, 23))
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(InputError, match="cut short"):
        select_features(path, 2)


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (save_matlab(), "loading X would take 6 MB.*-v7.3"),
        (save_hdf5(lambda *shape: shape), "unpacking one chunk"),
        (lambda path, matrix: save_npy(path, matrix.astype(object)), "type object"),
    ],
)
def test_what_cannot_be_read_in_parts_is_refused(tmp_path, large, save, message):
    save(tmp_path / "matrix", large[0])
    with pytest.raises(InputError, match=message):
        select_features(tmp_path / "matrix", 2, memory="2M")


def test_working_copies_leave_nothing_behind_and_a_full_disk_is_named(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    np.save(tmp_path / "x.npy", np.eye(3))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "pwrite", full)
    with pytest.raises(HpcstructError, match=r"No space left.*TMPDIR"):
        select_features(tmp_path / "x.npy", 2)
    assert os.listdir(tmp_path) == ["x.npy"]
