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
SPECTRA = {"1/sqrt(i)": 0.5, "1/i": 1.0, "flat": 0.0}
"""Singular values fall as i to the minus this power. The first is the headline."""
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def real(folder: Path, scale: float) -> None:
    print(f"\nReal matrices, k = {K} (target: at most 12 passes on the first two)")
    for name in REAL:
        path = harness.corpus(f"matrices/{name}")
        found = json.loads(harness.run("select_features", path, "-k", K, "--json"))
        rows, columns = found["shape"]
        print(
            f"  {path.stem:13}{rows:6,} x {columns:6,}: {found['passes']} passes, "
            f"{found['io_passes']:.2f} IO-passes, {found['flops'] / (K * rows * columns):.3f} kmn flops"
        )


def speed(folder: Path, scale: float) -> None:
    columns, path = int(50_000 * scale), folder / "matrix.npy"
    print(f"\n{ROWS:,} x {columns:,}, k = {K}, one thread a rank; seconds from file to selection")
    print("(targets: 10 times SciPy, 3 times the k-pass baseline, 1.6 times more on two ranks)")
    lapack: dict[str, Any] = {}
    for place, (spectrum, power) in enumerate(SPECTRA.items()):
        write_matrix(path, columns, power)
        print(f"  singular values {spectrum}, stored by columns")
        found = compare(path)
        if place == 0:
            lapack = measure("scipy", path)
            assert lapack["columns"] == found["columns"], "SciPy chose other columns"
            print(f"    SciPy       {lapack['seconds']:.3g}, with the same pivots")
            bare = measure("products", path)["seconds"]
            print(f"    {K} bare matrix-vector products, the least that k passes take: {bare:.3g}")
        # LAPACK's work does not depend on the values, so one run serves for all.
        print(f"    IQRP is {lapack['seconds'] / found['seconds']:.0f} times as fast as SciPy")
        if place == 0:
            np.save(folder / "rows.npy", np.ascontiguousarray(np.load(path)))
            print(f"  singular values {spectrum}, stored by rows (a transposed copy is made first)")
            compare(folder / "rows.npy")
            (folder / "rows.npy").unlink()


def compare(path: Path) -> dict[str, Any]:
    """Print IQRP on one and two ranks beside the baseline; return its median run."""
    runs = [[measure("iqrp", path, ranks) for ranks in (1, 2)] for _ in range(REPEATS)]
    baseline = measure("classical", path)
    for run in (run for pair in runs for run in pair):
        assert run["columns"] == baseline["columns"], "the selections differ"
    one, two = ([pair[place]["seconds"] for pair in runs] for place in (0, 1))
    found = runs[0][0] | {"seconds": statistics.median(one)}
    print(
        f"    IQRP        {harness.spread(one)}, {found['passes']} passes, "
        f"{found['io_passes']:.2f} IO-passes\n"
        f"    two ranks   {harness.spread(two)}: "
        f"{found['seconds'] / statistics.median(two):.2f} times as fast as one\n"
        f"    k passes    {baseline['seconds']:.3g}: "
        f"IQRP is {baseline['seconds'] / found['seconds']:.1f} times as fast"
    )
    return found


def large(folder: Path, scale: float) -> None:
    print(f"\n{ROWS:,} rows, singular values 1/sqrt(i), k = {K}, default memory budget")
    print("(targets: 8 GB in under 1 GB, in linear time; the system may cache the file)")
    path = folder / "large.npy"
    for share in 4, 2, 1:
        columns = int(500_000 * scale / share)
        write_matrix(path, columns, SPECTRA["1/sqrt(i)"], extend=share < 4)
        show_large(path, columns, "by columns")
    write_header(path, columns, by_columns=False)
    show_large(path, columns, "the same bytes taken by rows")
    path.unlink()


def show_large(path: Path, columns: int, layout: str) -> None:
    found = measure("iqrp", path)
    print(
        f"  {path.stat().st_size / 1e9:.1f} GB, {columns:7,} columns, {layout}: "
        f"{found['seconds']:.1f} s, {1e6 * found['seconds'] / columns:.1f} s a million columns, "
        f"{found['passes']} passes, {found['io_passes']:.2f} IO-passes, "
        f"peak resident memory {found['peak'] / 1e6:.0f} MB"
    )


def ocr(folder: Path, scale: float) -> None:
    print("\nocr_letters, chain model, trained on folds 1-9: letter accuracy on fold 0")
    data = dict(np.load(harness.corpus("ocr_letters/ocr.npz")))
    held_out = data["fold"] == 0

    def accuracy(pixels: Any, *flags: object) -> float:
        for name, words in ("train", ~held_out), ("test", held_out):
            letters = np.repeat(words, data["lengths"])
            arrays = {"X": data["X"][letters][:, pixels], "y": data["y"][letters]}
            np.savez(folder / name, lengths=data["lengths"][words], **arrays)
        run = harness.train(
            folder / "ocr", "--model", "chain", "--train", folder / "train.npz", *flags
        )
        return run.score(folder / "test.npz")["accuracy"]

    for count in 32, 64:
        selected = accuracy(slice(None), "--select-features", count)
        draws = (np.random.default_rng(seed).choice(128, count, False) for seed in range(REPEATS))
        random = harness.spread([accuracy(np.sort(pixels)) for pixels in draws])
        print(f"  {count:3} pixels: selected {selected:.1f}, {REPEATS} random draws {random}")
    print(f"  128 pixels: {accuracy(slice(None)):.1f}")


def write_header(path: Path, columns: int, by_columns: bool = True) -> None:
    header = {"descr": "<f8", "fortran_order": by_columns, "shape": (ROWS, columns)}
    with open(path, "r+b") as file:
        np.lib.format.write_array_header_1_0(file, header)  # always 128 bytes


def write_matrix(path: Path, columns: int, power: float, extend: bool = False) -> None:
    """Gaussian rows, row i scaled by i ** -power.

    The singular values follow those scales to within a factor of 1 +- sqrt(rows / columns).
    Columns have no scales of their own, which would let IQRP skip most of them unread.
    """
    if not extend:
        path.write_bytes(b"")
    write_header(path, columns)
    random = np.random.default_rng(columns)
    scales = np.arange(1.0, ROWS + 1) ** -power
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
    sections = {section.__name__: section for section in (real, speed, large, ocr)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"{', '.join(sections)}; default: all")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        return work(*arguments.worker)
    if unknown := set(arguments.sections) - sections.keys():
        parser.error(f"unknown section {unknown.pop()}")
    for name in arguments.sections or sections:
        with tempfile.TemporaryDirectory() as folder:
            sections[name](Path(folder), arguments.scale)


if __name__ == "__main__":
    main()
