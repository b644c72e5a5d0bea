"""Feature selection: passes on real data, speed, a file larger than its memory, and accuracy.

    python -m benchmarks.selection [real] [speed] [large] [ocr] [--scale 0.1]

`large` needs 16 GB free in TMPDIR. `--scale` shrinks the generated matrices for a trial.
"""

import argparse
import contextlib
import io
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg

from benchmarks import harness

K = 100
ROWS = 2000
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


def real(folder: Path, scale: float) -> None:
    print(f"Selecting k = {K} columns of real matrices.")
    heading("Matrix", "Rows", "Columns", "Passes", "IO-passes", "Flops / kmn")
    for name in REAL:
        path = harness.corpus(f"matrices/{name}")
        found = json.loads(harness.run("select_features", path, "-k", K, "--json"))
        rows, columns = found["shape"]
        share = found["flops"] / (K * rows * columns)
        row(path.stem, f"{rows:,}", f"{columns:,}", *passes(found), f"{share:.2f}")


def speed(folder: Path, scale: float) -> None:
    columns, path = int(50_000 * scale), folder / "matrix.npy"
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
    heading(
        *("Singular value i", "Passes", "IO-passes", "One rank, s", "Times SciPy"),
        *("Times k-pass", "Two ranks, s", "Times one rank"),
    )

    def compare(label: str, file: Path, expected: list[int] | None = None) -> None:
        pairs = [[measure("iqrp", file, ranks) for ranks in (1, 2)] for _ in range(REPEATS)]
        for run in (run for pair in pairs for run in pair):
            assert run["columns"] == (expected or pairs[0][0]["columns"]), "the selections differ"
        one, two = ([pair[place]["seconds"] for pair in pairs] for place in (0, 1))
        median = statistics.median(one)
        gains = (f"{reference['seconds'] / median:.1f}" for reference in (lapack, baseline))
        scaling = f"{median / statistics.median(two):.2f}"
        row(label, *passes(pairs[0][0]), harness.spread(one), *gains, harness.spread(two), scaling)

    compare(HEADLINE, path, lapack["columns"])
    with open(folder / "rows.npy", "wb") as file:
        np.save(file, np.ascontiguousarray(np.load(path)))
        os.fsync(file.fileno())
    compare(f"{HEADLINE}, file in row order", folder / "rows.npy", lapack["columns"])
    for label in list(SPECTRA)[1:]:
        write_matrix(path, columns, SPECTRA[label])
        compare(label, path)


def large(folder: Path, scale: float) -> None:
    print(
        f"Selecting k = {K} columns of npy files of {ROWS:,} rows with singular values {HEADLINE}, "
        "on one rank with the default memory budget; single runs. The system's cache may hold the "
        "file. The last line takes the same bytes in row order: another, easier matrix, which "
        "must first be copied by columns."
    )
    heading(
        *("File, GB", "Columns", "Passes", "IO-passes", "Time, s"),
        *("Per million columns, s", "Peak resident memory, MB"),
    )
    path = folder / "large.npy"
    for share, by_columns in (4, True), (2, True), (1, True), (1, False):
        columns = int(500_000 * scale / share)
        write_matrix(path, columns, SPECTRA[HEADLINE], extend=share < 4)
        write_header(path, columns, by_columns)
        found = measure("iqrp", path)
        size = f"{path.stat().st_size / 1e9:.1f}" + ", in row order" * (not by_columns)
        times = (f"{found['seconds'] * factor:.1f}" for factor in (1, 1e6 / columns))
        row(size, f"{columns:,}", *passes(found), *times, f"{found['peak'] / 1e6:.0f}")


def ocr(folder: Path, scale: float) -> None:
    print(
        "Letter accuracy, in per cent, of a default chain model on fold 0 of ocr_letters, trained "
        f"on the other nine. Random pixels: the median and range of {REPEATS} draws."
    )
    heading("Pixels", "Selected", "Random")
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
        row(count, f"{selected:.1f}", harness.spread([accuracy(np.sort(draw)) for draw in draws]))
    row("all 128", f"{accuracy(slice(None)):.1f}", "")


SECTIONS = {"real": real, "speed": speed, "large": large, "ocr": ocr}


def heading(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def passes(found: dict[str, Any]) -> tuple[int, str]:
    return found["passes"], f"{found['io_passes']:.2f}"


def write_header(path: Path, columns: int, by_columns: bool = True) -> None:
    header = {"descr": "<f8", "fortran_order": by_columns, "shape": (ROWS, columns)}
    with open(path, "r+b") as file:
        np.lib.format.write_array_header_1_0(file, header)  # always 128 bytes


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
        os.fsync(file.fileno())  # or writing back would compete with the timed runs


def measure(method: str, path: Path, ranks: int = 1) -> dict[str, Any]:
    """Time a method in a process of its own, leaving out the start of Python and MPI."""
    launcher = [harness.MPIRUN, "-n", str(ranks)] if ranks > 1 else []
    line = [*launcher, sys.executable, "-m", __spec__.name, "--worker", method, str(path)]
    return json.loads(subprocess.check_output(line, env=os.environ | ONE_THREAD))


def work(method: str, path: str) -> None:
    import hpcstruct.formats.matrices.writing
    import hpcstruct.selection.run  # noqa: F401
    from hpcstruct.parallel.launch import join_team
    from hpcstruct.select_features import main as select_features

    team = join_team()
    matrix: Any = np.load(path) if method in ("scipy", "products") else None
    found: dict[str, Any] = {}
    team.rest()
    started = time.perf_counter()
    if method == "scipy":
        pivots = scipy.linalg.qr(matrix, True, mode="raw", pivoting=True, check_finite=False)[-1]
        found["columns"] = pivots[:K].tolist()
    elif method == "products":
        for column in range(K):
            matrix[:, column] @ matrix
    else:
        flags = [path, "-k", str(K), "--method", method, "--json", "--progress", "none"]
        with contextlib.redirect_stdout(io.StringIO()) as output:
            select_features(flags, team)
        found = json.loads(output.getvalue() or "{}")
    found["seconds"] = time.perf_counter() - started
    found["peak"] = 1024 * int(
        re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    )
    if team.is_root:
        print(json.dumps(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"{', '.join(SECTIONS)}; default: all")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        return work(*arguments.worker)
    if unknown := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"unknown section {unknown.pop()}")
    for name in arguments.sections or SECTIONS:
        with tempfile.TemporaryDirectory() as folder:
            SECTIONS[name](Path(folder), arguments.scale)
        print()


if __name__ == "__main__":
    main()
