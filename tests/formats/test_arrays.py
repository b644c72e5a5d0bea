"""Files of named arrays, and the sequences in them."""

import h5py
import numpy as np
import pytest

from hpcstruct.core.errors import InputError
from hpcstruct.formats.arrays import array_format, read_arrays, write_arrays
from hpcstruct.formats.dense import read_sequences

GOOD = {"X": np.arange(12.0).reshape(3, 4), "y": np.array([5, 7, 5]), "lengths": np.array([2, 1])}


@pytest.mark.parametrize(("name", "format"), [("a.npz", "npz"), ("a.h5", "hdf5"), ("a", "npz")])
def test_arrays_come_back_and_damage_is_named(tmp_path, name, format):
    path, arrays = str(tmp_path / name), {**GOOD, "file": np.array(["é", "bb"])}
    write_arrays(path, arrays)
    assert array_format(path) == format
    np.testing.assert_equal(read_arrays(path), arrays)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:300])
    with pytest.raises(InputError, match="damaged or cut short"):
        read_arrays(path)


def test_pickles_and_other_files_are_not_read(tmp_path):
    np.savez(tmp_path / "a.npz", X=np.array([[1], [1, 2]], object))
    with pytest.raises(InputError, match="X holds Python objects"):
        read_arrays(str(tmp_path / "a.npz"))
    write_arrays(str(tmp_path / "other.h5"), GOOD)
    with h5py.File(tmp_path / "a.h5", "w") as root:
        root["X"], root["own"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "X"), [1]
    assert list(read_arrays(str(tmp_path / "a.h5"))) == ["own"]


def test_equal_sequences_are_equal_however_they_were_saved(tmp_path):
    np.savez(tmp_path / "a.npz", **GOOD)
    other = {"X": GOOD["X"].astype(">u2").reshape(3, 2, 2), "y": GOOD["y"][:, None] * 1.0}
    write_arrays(str(tmp_path / "b.h5"), GOOD | other)
    first, second = (read_sequences(str(tmp_path / name)) for name in ("a.npz", "b.h5"))
    assert first.fingerprint() == second.fingerprint()
    assert second.offsets.tolist() == [0, 2, 3]
    assert second.columns["y"].values() == ["5", "7", "5"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"X": np.where(GOOD["X"] == 6, np.nan, 1)}, r"X\[1, 2\] is nan"),
        ({"X": GOOD["X"] * 1e300}, r"X\[0, 1\] is 1e\+300"),
        ({"X": np.ones(3)}, r"X has the shape \(3,\)"),
        ({"X": np.full((3, 2), "a")}, "X holds text"),
        ({"lengths": None}, "there is no array 'lengths' .found: 'X', 'y'."),
        ({"lengths": [2, 2]}, "the lengths add up to 4, but X has 3 rows"),
        ({"lengths": [3, 0]}, r"lengths\[1\] is 0"),
        ({"y": [1, 2]}, "y has 2 labels, but X has 3 rows"),
        ({"y": [1, 2.5, 1]}, r"y\[1\] is 2.5"),
        ({"y": np.eye(3)}, r"y has the shape \(3, 3\)"),
    ],
)
def test_a_bad_array_is_named(tmp_path, change, cause):
    np.savez(tmp_path / "a.npz", **{k: v for k, v in (GOOD | change).items() if v is not None})
    with pytest.raises(InputError, match=f"a.npz: {cause}"):
        read_sequences(str(tmp_path / "a.npz"))
