"""The chosen columns, checked against LAPACK and against the definition of pivoted QR."""

import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse

from hpcstruct.api import select_features
from hpcstruct.core.errors import InputError
from hpcstruct.mpi.team import Team
from hpcstruct.runs.progress import Progress
from hpcstruct.selection.matrices.base import DenseArray
from hpcstruct.selection.plan import Goal, make_plan
from hpcstruct.selection.run import run_passes, select
from tests.selection.samples import assert_greedy, gaussian, lapack_pivots, with_spectrum
from tests.support import corpus_path

TIE_FREE = {
    "tall": (gaussian(400, 60), 60),
    "wide": (gaussian(40, 900), 40),
    "low-rank": (with_spectrum(80, 500, np.linspace(2, 1, 12)), 12),
    "ill-conditioned": (with_spectrum(60, 400, np.logspace(0, -13, 60)), 52),
    "far from the origin": (gaussian(50, 300) + 1e8, 30),
    "graded columns": (gaussian(50, 200) * np.logspace(-5, 5, 200), 50),
}
WAYS = [("iqrp", None), ("iqrp", 1), ("iqrp", 7), ("classical", None)]


def choose(matrix, k, method="iqrp", candidates=None):
    return select(matrix, Goal(k, method, candidates), Team(), Progress("none"))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", TIE_FREE)
def test_pivots_are_lapacks(name, way, form):
    matrix, k = TIE_FREE[name]
    found = choose(form(matrix), k, *way)
    assert found.columns == lapack_pivots(matrix, k)
    assert_greedy(matrix, found.columns, found.residual_norms)
    assert not found.stopped_at_rank


@pytest.mark.parametrize("way", WAYS)
def test_the_identity_ends_and_low_columns_win_ties(way):
    assert choose(np.eye(300), 120, *way).columns == list(range(120))


def test_ties_do_not_cost_a_pass_each():
    assert choose(np.eye(300), 120, candidates=40).passes == 3


@given(
    arrays(np.int8, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=st.integers(-2, 2)),
    st.sampled_from(WAYS),
    st.sampled_from([np.asarray, sparse.csc_array]),
)
def test_small_matrices_full_of_ties_are_taken_greedily_up_to_their_rank(matrix, way, form):
    found = choose(form(matrix), 13, *way)
    assert len(found.columns) == np.linalg.matrix_rank(matrix)
    assert found.stopped_at_rank
    if found.columns:
        assert_greedy(matrix, found.columns, found.residual_norms)


def test_zero_and_repeated_columns_are_passed_over():
    core = gaussian(30, 10)
    matrix = np.hstack([np.zeros((30, 3)), core, core, -core])
    with pytest.warns(UserWarning, match="numerical rank 10, so only 10 of the 25"):
        found = select_features(matrix, 25)
    assert found.columns == [3 + column for column in lapack_pivots(core, 10)]


def test_a_low_rank_matrix_stops_at_its_rank():
    found = choose(TIE_FREE["low-rank"][0], 50)
    assert (len(found.columns), found.stopped_at_rank) == (12, True)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("factor", [2.0**-1000, 1e-170, 1e170, 2.0**1000])
def test_squares_neither_overflow_nor_vanish(factor, form):
    matrix = gaussian(20, 200)
    plain, scaled = choose(matrix, 15), choose(form(matrix * factor), 15)
    assert scaled.columns == plain.columns
    np.testing.assert_allclose(np.divide(scaled.residual_norms, factor), plain.residual_norms)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.coo_array])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int64, np.float32])
def test_values_become_float64_before_they_are_multiplied(dtype, form):
    top = np.iinfo(dtype).max if dtype != np.float32 else 1e30
    matrix = (np.random.default_rng(0).random((30, 200)) * top).astype(dtype)
    assert choose(form(matrix), 20).columns == lapack_pivots(matrix, 20)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinite")])
def test_a_value_that_is_not_finite_is_located(value, word, form):
    matrix = gaussian(20, 50)
    matrix[7, 31], matrix[2, 5] = value, 1e200
    with pytest.raises(InputError, match=f"row 7, column 31, counted from 0, is {word}"):
        choose(form(matrix), 3)


def test_the_costs_are_what_was_read_and_most_columns_are_read_once():
    class Counting(DenseArray):
        count = 0

        def read(self, columns):
            self.count += len(columns)
            return super().read(columns)

    values = np.asfortranarray(gaussian(100, 5000) * np.random.default_rng(1).lognormal(size=5000))
    found = {}
    for method in "iqrp", "classical":
        matrix, goal = Counting("", values), Goal(40, method, 10)
        plan = make_plan("", values.shape, False, goal)
        found[method] = run_passes(matrix, plan, goal, Team(), Progress("none"))
        assert found[method].io_passes == matrix.count / 5000
    assert found["iqrp"].io_passes < 1.2
    assert found["classical"].passes == 40
    assert found["classical"].flops == pytest.approx(2 * 40 * values.size, rel=0.02)
    assert 2 * values.size < found["iqrp"].flops < found["classical"].flops / 5


def test_a_sparse_matrix_too_large_to_be_dense():
    random = np.random.default_rng(0)
    rows, columns = random.integers(0, 200, (2, 3000)) * 1000
    matrix = sparse.coo_array((random.random(3000), (rows, columns)), shape=(200_000, 200_000))
    core = matrix.tocsr()[::1000, ::1000].toarray()
    found = select_features(matrix, 4, memory="64M")
    assert found.columns == [1000 * column for column in lapack_pivots(core, 4)]


def test_the_function_takes_lists_views_and_frames_and_changes_none():
    class Frame:
        columns = tuple(f"f{column}" for column in range(40))

        def __array__(self, dtype=None, copy=None):
            return matrix

    matrix = gaussian(40, 80)[::-2, ::2]
    matrix.flags.writeable = False
    pivots = lapack_pivots(matrix, 5)
    assert select_features(matrix, np.int64(5)).columns == pivots
    assert select_features(matrix.tolist(), 5).columns == pivots
    assert select_features(Frame(), 5).names == [f"f{column}" for column in pivots]


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        (np.ones(3), {}, "not two dimensions"),
        (np.ones((0, 3)), {}, "empty"),
        (np.eye(3) * 1j, {}, "complex128"),
        ([[1, 2], [3]], {}, "not a table of numbers"),
        (np.ma.masked_equal(np.eye(2), 0), {}, "row 1, column 0"),
        (np.eye(3), {"k": 0}, "at least 1"),
        (np.eye(3), {"k": 1.5}, "whole number"),
        (np.eye(3), {"method": "svd"}, "one of iqrp, classical"),
        (np.eye(3), {"memory": "lots"}, "such as 500M"),
        (np.ones((50_000, 3)), {"memory": "1M"}, "needs at least 3 MB"),
    ],
)
def test_bad_arguments_are_refused(matrix, options, message):
    with pytest.raises(InputError, match=message):
        select_features(matrix, **{"k": 2, **options})


@pytest.mark.parametrize("name", ["arcene/arcene.mat", "isolet/Isolet.mat"])
def test_real_matrices_take_few_passes(name):
    path = corpus_path(f"matrices/{name}")
    found = select_features(path, 100)
    assert_greedy(scipy.io.loadmat(path)["X"], found.columns, found.residual_norms)
    assert len(found.columns) == 100
    assert found.passes <= 12
