"""Matrices to select from, and reference results to check a selection against."""

import contextlib
import io
import json

import numpy as np
import scipy.linalg

from tests.support import call_command


def with_spectrum(rows, columns, spectrum, seed=0):
    random = np.random.default_rng(seed)
    left, _ = np.linalg.qr(random.standard_normal((rows, len(spectrum))))
    right, _ = np.linalg.qr(random.standard_normal((columns, len(spectrum))))
    return (left * spectrum) @ right.T


def gaussian(rows, columns, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, columns))


def lapack_pivots(matrix, k):
    return scipy.linalg.qr(np.asarray(matrix, float), mode="r", pivoting=True)[1][:k].tolist()


def assert_greedy(matrix, columns, norms):
    """Check by Householder QR that each column had the largest residual when it was chosen."""
    matrix = np.asarray(matrix, float)
    assert len(set(columns)) == len(columns)
    order = [*columns, *(column for column in range(matrix.shape[1]) if column not in columns)]
    triangle = scipy.linalg.qr(matrix[:, order], mode="r")[0]
    residuals = np.sqrt(np.cumsum(triangle[::-1] ** 2, axis=0)[::-1])[: len(columns)]
    slack = 1e-13 * residuals.max()
    np.testing.assert_allclose(np.diag(residuals), norms, rtol=1e-9, atol=slack)
    np.testing.assert_allclose(residuals.max(axis=1), norms, rtol=1e-9, atol=slack)


def report(path, k, *flags):
    """Run the command in this process, and return its JSON report."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert call_command("select_features", path, "-k", k, "--json", *flags) == 0
    return json.loads(output.getvalue())


def read_back(path, *flags):
    """The matrix in a file as the command sees it, and its names; it must have full rank."""
    reduced = path.with_name("read-back.npy")
    found = report(path, 10**6, "--reduced", reduced, *flags)
    order = np.argsort(found["columns"])
    matrix = np.zeros(found["shape"])
    matrix[:, found["columns"]] = np.load(reduced)
    return matrix, found["names"] and [found["names"][place] for place in order]
