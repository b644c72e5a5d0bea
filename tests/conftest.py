import logging
import os
import sys

import pytest
from hypothesis import settings

# Both must precede the first import of NumPy and Numba; launched commands inherit them.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Keeps MPICH's ranks off the network interfaces.
os.environ.setdefault("UCX_TLS", "self,sm")
# Waiting ranks must leave the cores to the tests that run beside them.
os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
# Hundreds of launched commands would each compile the package's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Warnings reach standard error as they do for a user, although pytest has log handlers.
logging.getLogger("hpcstruct").addHandler(logging.lastResort)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    """A test that fails on one rank would leave the others waiting for it."""
    mpi = sys.modules.get("mpi4py.MPI")
    if report.failed and mpi and mpi.COMM_WORLD.size > 1:
        print(report.longreprtext, file=sys.__stderr__, flush=True)
        mpi.COMM_WORLD.Abort(1)
