"""Times one selection for benchmarks/selection.py: METHOD FILE K in, one line of JSON out."""

import contextlib
import io
import json
import re
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg

# The command imports these only when it runs. Importing them here keeps that out of the timing.
import hpcstruct.selection.matrices.writing
import hpcstruct.selection.run  # noqa: F401
from hpcstruct.mpi.launch import join_team
from hpcstruct.select_features import main as select_features


def time_selection(method: str, path: str, k: int) -> None:
    team = join_team()
    matrix: Any = np.load(path) if method in ("scipy", "products") else None
    found: dict[str, Any] = {}
    team.rest()
    started = time.perf_counter()
    if method == "scipy":
        pivots = scipy.linalg.qr(matrix, True, mode="raw", pivoting=True, check_finite=False)[-1]
        found["columns"] = pivots[:k].tolist()
    elif method == "products":
        for column in range(k):
            matrix[:, column] @ matrix
    else:
        flags = [path, "-k", str(k), "--method", method, "--json", "--progress", "none"]
        with contextlib.redirect_stdout(io.StringIO()) as output:
            select_features(flags, team)
        found = json.loads(output.getvalue() or "{}")
    found["seconds"] = time.perf_counter() - started
    found["peak"] = 1024 * int(
        re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    )
    if team.is_root:
        print(json.dumps(found))


if __name__ == "__main__":
    time_selection(sys.argv[1], sys.argv[2], int(sys.argv[3]))
