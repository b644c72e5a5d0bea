"""The command: its report, the reduced matrix, checkpoints, and any number of ranks."""

import csv
import json
import signal

import h5py
import numpy as np
import pytest
from scipy import sparse

from hpcstruct.core.errors import InputError
from hpcstruct.mpi.team import Team
from hpcstruct.runs.stop import StopRequest
from hpcstruct.select_features import main
from tests.selection.samples import gaussian, lapack_pivots, read_back, report, with_spectrum
from tests.support import TWO_NODES, call_command, run_command

FEW = ("--candidates", 5, "--memory", "1M")


@pytest.fixture
def tied(tmp_path):
    """Every column occurs three times, equal up to rounding error, so rounding breaks the ties."""
    core = with_spectrum(150, 400, 1 / np.arange(1, 151))
    path = tmp_path / "tied.npy"
    np.save(path, np.hstack([core, core * (1 + 5e-13), core * (1 + 1e-12)]))
    return path


def test_the_table(tmp_path, capsys):
    (tmp_path / "x.csv").write_text('a,b,"c\x1b[2J"\n3,0,0\n4,0,0\n0,0,2\n')
    assert call_command("select_features", tmp_path / "x.csv", "-k", 3) == 0
    output, errors = capsys.readouterr()
    rows = [line.split() for line in output.splitlines()]
    assert rows[1:3] == [["1", "0", "5", "a"], ["2", "2", "2", "'c\\x1b[2J'"]]
    assert rows[3][:3] == ["passes:", "1,", "IO-passes:"]
    assert "warning: the matrix has numerical rank 2" in errors


@pytest.mark.parametrize("ending", [".csv", ".tsv", ".npy", ".npz", ".h5"])
def test_the_reduced_matrix_has_the_chosen_columns_in_order(tmp_path, ending):
    matrix, reduced = gaussian(12, 30), tmp_path / f"reduced{ending}"
    np.save(tmp_path / "x.npy", matrix)
    report(tmp_path / "x.npy", 4, "--reduced", reduced)
    pivots = lapack_pivots(matrix, 4)
    np.testing.assert_array_equal(read_back(reduced)[0], matrix[:, pivots])
    if ending == ".h5":
        with h5py.File(reduced) as root:
            assert root["source_columns"][:].tolist() == pivots


def test_a_sparse_matrix_is_reduced_to_a_sparse_one(tmp_path):
    matrix = gaussian(12, 30).clip(0)
    sparse.save_npz(tmp_path / "x.npz", sparse.csr_array(matrix))
    report(tmp_path / "x.npz", 6, "--reduced", tmp_path / "few.npz")
    reduced = sparse.load_npz(tmp_path / "few.npz").toarray()
    np.testing.assert_array_equal(reduced, matrix[:, lapack_pivots(matrix, 6)])


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    active = ["=1+1", "+x", "-x", "@SUM(A1)", "007", "\uff1dA1", "'q"]
    names = [*active, 'é, "so";\nodd', "plain"]
    with h5py.File(tmp_path / "x.h5", "w") as root:
        root["X"], root["column_names"] = np.diag(np.arange(9.0, 0, -1)), names
    report(tmp_path / "x.h5", 9, "--reduced", tmp_path / "x.csv")
    with open(tmp_path / "x.csv", encoding="utf-8-sig", newline="") as file:
        assert next(csv.reader(file)) == [f"'{name}" for name in active] + names[-2:]
    assert read_back(tmp_path / "x.csv")[1] == names


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--reduced", "x.xlsx"], "names no format"),
        (["--reduced", "nowhere/x.csv"], "cannot be written"),
        (["--reduced", "tied.npy"], "tied.npy, which is being read"),
        (["--time-budget", 5], "Add --out"),
        (["--dataset", "X"], "no named arrays"),
        (["--memory", "100"], "at least 1M"),
        (["--memory", "1M", "--candidates", 1000], "Raise the budget"),
    ],
)
def test_bad_flags_are_refused(tied, flags, message, monkeypatch):
    monkeypatch.chdir(tied.parent)
    with pytest.raises(InputError, match=message):
        report(tied, 3, *flags)


@pytest.mark.parametrize("method", ["iqrp", "classical"])
def test_stopping_after_every_pass_changes_nothing(tied, tmp_path, method):
    flags = (*FEW, "--method", method)
    whole = report(tied, 8, *flags)
    stopping = (tied, "-k", 8, *flags, "--out", tmp_path / "run", "--time-budget", 0)
    statuses = [call_command("select_features", *stopping) for _ in range(whole["passes"])]
    assert whole["passes"] > 2
    assert statuses == [75] * (whole["passes"] - 1) + [0]
    assert report(tied, 8, *flags, "--out", tmp_path / "run") == whole


def test_a_signal_stops_with_a_checkpoint_and_a_larger_k_goes_on(tied, tmp_path, capsys):
    flags = (*FEW, "--out", tmp_path / "run")
    with StopRequest() as stop:
        signal.raise_signal(signal.SIGUSR1)
        assert main([*map(str, (tied, "-k", 8, *flags))], Team(), stop) == 75
    assert "Stopped by SIGUSR1" in capsys.readouterr().err
    assert report(tied, 12, *flags)["columns"] == report(tied, 12, *FEW)["columns"]
    assert "Resuming after pass 1" in capsys.readouterr().err


def test_another_selection_is_not_resumed(tied, tmp_path):
    matrix, out = np.load(tied), ("--out", tmp_path / "run")
    report(tied, 8, *out)
    with pytest.raises(InputError, match="already chosen 8"):
        report(tied, 4, *out)
    with pytest.raises(InputError, match="--method was iqrp"):
        report(tied, 8, *out, "--method", "classical")
    edited = matrix.copy()
    edited[3, 1100] += 0.001
    for changed in edited, matrix[::-1], matrix[1:]:
        np.save(tied, changed)
        with pytest.raises(InputError, match=r"another one.*--fresh"):
            report(tied, 8, *out)
    assert report(tied, 8, *out, "--fresh") == report(tied, 8)


def test_a_trained_model_is_never_discarded(tied, tmp_path):
    (tmp_path / "model.h5").write_text("precious")
    with pytest.raises(InputError, match="trained model"):
        report(tied, 2, "--out", tmp_path, "--fresh")
    assert (tmp_path / "model.h5").exists()


@pytest.mark.parametrize(("ranks", "env"), [(2, None), (3, TWO_NODES)])
def test_every_figure_is_the_same_on_any_number_of_ranks(tied, ranks, env):
    done = run_command("select_features", tied, "-k", 40, "--json", *FEW, ranks=ranks, env=env)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == report(tied, 40, *FEW)


def test_ranks_go_on_from_a_lone_checkpoint_of_a_sparse_matrix(tmp_path):
    path = tmp_path / "x.npz"
    sparse.save_npz(path, sparse.csr_array((gaussian(60, 3000) > 1).astype(np.int8)))
    flags = (path, "-k", 20, *FEW, "--json", "--out", tmp_path / "run")
    assert call_command("select_features", *flags, "--time-budget", 0) == 75
    done = run_command("select_features", *flags, ranks=2)
    assert "Resuming after pass 1" in done.stderr
    assert json.loads(done.stdout) == report(path, 20, *FEW)


def test_a_fault_in_the_last_ranks_columns_is_reported_once(tied):
    matrix = np.load(tied)
    matrix[5, 1190] = np.nan
    np.save(tied, matrix)
    done = run_command("select_features", tied, "-k", 3, *FEW, ranks=2)
    assert (done.returncode, done.stderr.count("row 5, column 1190")) == (2, 1)
    assert "Traceback" not in done.stderr


def test_a_table_on_standard_input():
    done = run_command("select_features", "-", "-k", 1, "--json", stdin="a,b\n1,0\n0,2\n")
    assert json.loads(done.stdout)["names"] == ["b"]
