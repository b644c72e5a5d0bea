"""What a launcher such as mpirun or srun tells a process through its environment."""

import contextlib
import os
import socket
import time
from dataclasses import dataclass
from typing import NoReturn

ALONE = "HPCSTRUCT_ALONE"
"""Set to 1, it makes a process ignore its launcher and work as a team of one."""

_STEP_SIZE = "SLURM_STEP_NUM_TASKS"  # SLURM_NTASKS would also count a batch script's lone process.
# The variables for the rank and the size. The first launcher that is found wins, so mpirun comes
# before a SLURM job around it.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_ID", ""),  # MPICH's mpirun with -pmi-port
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    ("PALS_RANKID", ""),
    ("ALPS_APP_PE", ""),
    ("PMIX_RANK", _STEP_SIZE),
)
_LOCAL_SIZES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE")


@dataclass(frozen=True)
class Launch:
    rank: int
    size: int | None
    """None if the launcher does not say, so that only MPI can."""


def find_launch() -> Launch:
    """This process's place according to its launcher; rank 0 of 1 without one."""
    if is_told_to_run_alone():
        return Launch(0, 1)
    for rank_name, size_name in _VARIABLES:
        if (rank := _number(rank_name)) is not None:
            return Launch(rank, _number(size_name))
    rank = _number("SLURM_PROCID") or 0
    return Launch(rank, _number(_STEP_SIZE) or (None if rank else 1))


def is_told_to_run_alone() -> bool:
    return os.environ.get(ALONE, "") not in ("", "0")


def is_typed_in_srun_shell() -> bool:
    """Whether this is a command of `srun --pty bash`, which the step's other tasks do not run.

    A task that srun itself starts has no terminal, or is in the process group that leads it.
    """
    if "SLURM_PTY_PORT" not in os.environ or any(map(_number, _LOCAL_SIZES)):
        return False
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return os.getpgrp() != os.getsid(0)


def limits_standard_input() -> bool:
    """MPICH's mpirun ends the job if its input arrives faster than rank 0 reads it."""
    return "MPI_LOCALNRANKS" in os.environ


def ranks_on_node() -> int:
    return next(filter(None, map(_number, _LOCAL_SIZES)), 1)


def end_job(status: int) -> NoReturn:
    """Exit so that the launcher ends the other ranks. Unlike MPI_Abort, it suits any thread."""
    time.sleep(0.5)  # A launcher may drop output that it has not yet passed on.
    # Unless it is told through PMI, MPICH's mpirun may report the status of a rank that it kills.
    if (descriptor := _number("PMI_FD")) is not None:
        with contextlib.suppress(OSError):
            launcher = socket.socket(fileno=descriptor)
            launcher.sendall(f"cmd=abort exitcode={status}\n".encode())
            time.sleep(2)
    os._exit(status)


def _number(name: str) -> int | None:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else None
