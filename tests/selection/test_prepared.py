"""Leaving columns out and standardising, against SciPy; rows of totals and of units."""

import json

import numpy as np
import pytest
from scipy import linalg, sparse, stats

from hpcstruct.api import select_features
from hpcstruct.core.errors import InputError
from tests.formats.text.test_published import PUBLISHED, text_of
from tests.support import call_command

UNITS, TOTALS = text_of("units-row.csv"), text_of("total-row.csv")


@pytest.mark.parametrize("method", ["iqrp", "classical"])
@pytest.mark.parametrize("kind", [np.array, sparse.csr_array])
@pytest.mark.parametrize("standardise", [False, True])
def test_pivots_equal_those_of_the_matrix_prepared_beforehand(standardise, kind, method):
    rng = np.random.default_rng(0)
    matrix = (rng.standard_normal((30, 400)) + 5) * 10.0 ** rng.integers(-2, 3, 400)
    matrix[:, 1], matrix[3, 7] = 0.1, np.nan
    kept = np.delete(np.arange(400), [0, 1, 7])
    prepared = stats.zscore(matrix[:, kept]) if standardise else matrix[:, kept]
    prepared[:, 0] *= 1 + 1e-11  # The first of equal columns wins.
    r, pivots = linalg.qr(prepared, mode="r", pivoting=True)
    how = {"exclude": [0, 7], "standardise": standardise, "method": method}
    found = select_features(kind(matrix), 12, **how)
    assert found.columns == kept[pivots[:12]].tolist()
    assert found.residual_norms == pytest.approx(abs(np.diag(r)[:12]))


def test_named_columns_may_hold_anything_and_reduced_values_are_the_originals(tmp_path, capsys):
    path, reduced = tmp_path / "table.csv", tmp_path / "few.npy"
    path.write_text('id,"y, raw",a,b\nx,900,1,5\ny,,2,3\nz,-800,4,9\nw,7,3,1\n')
    flags = "-k", 3, "--json", "--exclude", 'id, "y, raw"', "--standardise", "--reduced", reduced
    call_command("select_features", path, *flags)
    found = json.loads(capsys.readouterr().out)
    assert (found["columns"], found["names"]) == ([1, 2], ["a", "b"])
    assert np.load(reduced)[:, 0].tolist() == [1, 2, 4, 3]
    with pytest.raises(InputError, match=r"no column 'prize'.*'height'"):
        select_features(PUBLISHED / "units-row.csv", 1, exclude="prize")


def test_a_resume_notices_a_change_that_standardising_hides_from_the_norms(tmp_path):
    matrix = np.random.default_rng(0).standard_normal((20, 6))
    arguments = "select_features", tmp_path / "m.npy", "-k", 1, "--out", tmp_path / "run"
    np.save(tmp_path / "m.npy", matrix)
    assert call_command(*arguments, "--standardise") == call_command(*arguments, "--standardise")
    with pytest.raises(InputError, match="--standardise was on"):
        call_command(*arguments)
    matrix[4, 5] += 1
    np.save(tmp_path / "m.npy", matrix)
    with pytest.raises(InputError, match="the matrix has changed"):
        call_command(*arguments, "--standardise")


@pytest.mark.parametrize("units", [",-,-,-,$", "unit,cm,kg,m/s,EUR", ",[m],(st),-,-", "id,-,-,-,%"])
def test_a_row_of_units_does_not_replace_the_names(tmp_path, capsys, units):
    (tmp_path / "table").write_text(UNITS.replace(",-,-,-,$", units))
    found = select_features(tmp_path / "table", 2)
    assert (found.names, found.shape) == (["price", "weight"], (8, 4))
    assert "totals" not in capsys.readouterr().err


@pytest.mark.parametrize("text", [TOTALS, TOTALS.replace("Total", ""), TOTALS + "s8,1,2,3,4\n"])
def test_a_row_of_totals_is_named(tmp_path, capsys, text):
    (tmp_path / "table").write_text(text)
    select_features(tmp_path / "table", 2)
    assert "line 10: this looks like a row of totals" in capsys.readouterr().err


def test_a_header_of_counts_is_quoted():
    with pytest.raises(InputError, match=r"line 1: '3 4 2' .* formats that can be read"):
        select_features(PUBLISHED / "xmc-header.svm", 1)
