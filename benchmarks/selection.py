"""Feature selection: passes on real data, speed, files larger than the memory budget, and accuracy.

`large` needs 16 GB free in TMPDIR.
"""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness

K = 100
ROWS = 2000
SPEED_COLUMNS = 50_000
LARGE_COLUMNS = 500_000
REPEATS = 3
REAL = ("arcene/arcene.mat", "isolet/Isolet.mat", "dexter/dexter_train.txt")
_PLACES = np.arange(1.0, ROWS + 1)
HEADLINE = "1 / sqrt(i)"
SPECTRA = {
    HEADLINE: _PLACES**-0.5,
    "flat": np.ones(ROWS),
    "0.95^i, down to 1e-9": np.maximum(0.95**_PLACES, 1e-9),
}
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def real(folder: Path) -> None:
    print(f"Selecting k = {K} columns of real matrices.")
    header = ["Matrix", "Rows", "Columns", "Passes", "IO-passes", "Flops / kmn"]
    lines: list[list[object]] = []
    for name in REAL:
        path = harness.corpus(f"matrices/{name}")
        found = json.loads(harness.run("select_features", path, "-k", K, "--json"))
        rows, columns = found["shape"]
        share = found["flops"] / (K * rows * columns)
        lines.append([path.stem, f"{rows:,}", f"{columns:,}", *passes(found), f"{share:.2f}"])
    harness.table(header, lines)


def speed(folder: Path) -> None:
    columns, path = SPEED_COLUMNS, folder / "matrix.npy"
    write_matrix(path, columns, SPECTRA[HEADLINE])
    lapack, baseline, bare = (measure(name, path) for name in ("scipy", "classical", "products"))
    assert lapack["columns"] == baseline["columns"], "SciPy chose other columns"
    print(
        f"Selecting k = {K} columns of a generated {ROWS:,} x {columns:,} matrix, with one thread "
        "a rank. Times run from opening the npy file, without the start of Python and MPI, and "
        f"are the median and range of {REPEATS}. The work of the two references does not depend "
        "on the values, so each ran once, on the first matrix, and chose the same columns as IQRP: "
        f"SciPy's pivoted QR took {lapack['seconds']:.3g} s in memory, and the k-pass baseline "
        f"{baseline['seconds']:.3g} s ({K} bare matrix-vector products: {bare['seconds']:.3g} s)."
    )
    header = [
        "Singular value i",
        "Passes",
        "IO-passes",
        "One rank, s",
        "Times SciPy",
        "Times k-pass",
        "Two ranks, s",
        "Times one rank",
    ]
    lines: list[list[object]] = []

    def compare(label: str, file: Path, expected: list[int] | None = None) -> None:
        pairs = [[measure("iqrp", file, ranks) for ranks in (1, 2)] for _ in range(REPEATS)]
        for run in (run for pair in pairs for run in pair):
            assert run["columns"] == (expected or pairs[0][0]["columns"]), "the selections differ"
        one, two = ([pair[place]["seconds"] for pair in pairs] for place in (0, 1))
        median = statistics.median(one)
        gains = (f"{reference['seconds'] / median:.1f}" for reference in (lapack, baseline))
        scaling = f"{median / statistics.median(two):.2f}"
        lines.append(
            [
                label,
                *passes(pairs[0][0]),
                harness.median_and_range(one),
                *gains,
                harness.median_and_range(two),
                scaling,
            ]
        )

    compare(HEADLINE, path, lapack["columns"])
    with open(folder / "rows.npy", "wb") as file:
        np.save(file, np.ascontiguousarray(np.load(path)))
        os.fsync(file.fileno())
    compare(f"{HEADLINE}, file in row order", folder / "rows.npy", lapack["columns"])
    for label in list(SPECTRA)[1:]:
        write_matrix(path, columns, SPECTRA[label])
        compare(label, path)
    harness.table(header, lines)


def large(folder: Path) -> None:
    print(
        f"Selecting k = {K} columns of npy files of {ROWS:,} rows with singular values {HEADLINE}, "
        "on one rank with the default memory budget; single runs. The system's cache may hold the "
        "file. The last line takes the same bytes in row order: another, easier matrix, which "
        "must first be copied by columns."
    )
    header = [
        "File, GB",
        "Columns",
        "Passes",
        "IO-passes",
        "Time, s",
        "Per million columns, s",
        "Peak resident memory, MB",
    ]
    lines: list[list[object]] = []
    path = folder / "large.npy"
    for share, by_columns in (4, True), (2, True), (1, True), (1, False):
        columns = LARGE_COLUMNS // share
        write_matrix(path, columns, SPECTRA[HEADLINE], extend=share < 4)
        write_header(path, columns, by_columns)
        found = measure("iqrp", path)
        size = f"{path.stat().st_size / 1e9:.1f}" + ", in row order" * (not by_columns)
        times = (f"{found['seconds'] * factor:.1f}" for factor in (1, 1e6 / columns))
        lines.append([size, f"{columns:,}", *passes(found), *times, f"{found['peak'] / 1e6:.0f}"])
    harness.table(header, lines)


def ocr(folder: Path) -> None:
    print(
        "Letter accuracy, in per cent, of a default chain model on fold 0 of ocr_letters, trained "
        f"on the other nine. Random pixels: the median and range of {REPEATS} draws."
    )
    header = ["Pixels", "Selected", "Random"]
    lines: list[list[object]] = []
    data = dict(np.load(harness.corpus("ocr_letters/ocr.npz")))
    held_out = data["fold"] == 0

    def accuracy(pixels: Any, *flags: object) -> float:
        for name, words in ("train", ~held_out), ("test", held_out):
            letters = np.repeat(words, data["lengths"])
            arrays = {"X": data["X"][letters][:, pixels], "y": data["y"][letters]}
            np.savez(folder / name, lengths=data["lengths"][words], **arrays)
        job = "--model", "chain", "--train", folder / "train.npz", *flags
        return harness.train(folder / "ocr", *job).score(folder / "test.npz")["accuracy"]

    for count in 32, 64:
        selected = accuracy(slice(None), "--select-features", count)
        draws = (np.random.default_rng(seed).choice(128, count, False) for seed in range(REPEATS))
        lines.append(
            [
                count,
                f"{selected:.1f}",
                harness.median_and_range([accuracy(np.sort(draw)) for draw in draws]),
            ]
        )
    lines.append(["all 128", f"{accuracy(slice(None)):.1f}", ""])
    harness.table(header, lines)


SECTIONS = {"real": real, "speed": speed, "large": large, "ocr": ocr}


def passes(found: dict[str, Any]) -> tuple[int, str]:
    return found["passes"], f"{found['io_passes']:.2f}"


def write_header(path: Path, columns: int, by_columns: bool = True) -> None:
    header = {"descr": "<f8", "fortran_order": by_columns, "shape": (ROWS, columns)}
    with open(path, "r+b") as file:
        np.lib.format.write_array_header_1_0(file, header)  # The header is always 128 bytes.


def write_matrix(path: Path, columns: int, scales: np.ndarray, extend: bool = False) -> None:
    """Gaussian rows, row i multiplied by `scales[i]`.

    The singular values follow those scales to within a factor of 1 +- sqrt(rows / columns).
    Columns have no scales of their own, which would let IQRP skip most of them unread.
    """
    if not extend:
        path.write_bytes(b"")
    write_header(path, columns)
    random = np.random.default_rng(columns)
    with open(path, "ab") as file:
        for first in range(path.stat().st_size // (8 * ROWS), columns, 500):
            file.write(random.standard_normal((min(500, columns - first), ROWS)) * scales)
        file.flush()
        os.fsync(file.fileno())  # Otherwise the write-back would slow the timed runs.


def measure(method: str, path: Path, ranks: int = 1) -> dict[str, Any]:
    """Time a method in a process of its own, leaving out the start of Python and MPI."""
    launcher = [harness.MPIRUN, "-n", str(ranks)] if ranks > 1 else []
    line = [
        *launcher,
        sys.executable,
        "-m",
        "benchmarks.selection_worker",
        method,
        str(path),
        str(K),
    ]
    return json.loads(subprocess.check_output(line, env=os.environ | ONE_THREAD))
