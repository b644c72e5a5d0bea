"""Finding out whether a launcher started this process, and joining the other ranks if so."""

import functools
import os
import sys
import warnings

from hpcstruct.core.errors import InputError
from hpcstruct.mpi.team import Team

# The first variable that is set wins, so mpirun's come before those of a SLURM job around it.
# SLURM_NTASKS is left out, because a lone process in a batch script has it too.
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID")
_LOCAL_SIZES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")


def launched_rank() -> int:
    """This process's number according to its launcher, known even when MPI cannot start."""
    return _first_set(_RANKS) or 0


@functools.cache
def join_team() -> Team:
    """Return the team of all the job's ranks. A lone process never loads an MPI library."""
    launched = _first_set(_SIZES)
    if launched is None and not launched_rank() and "PMIX_RANK" not in os.environ:
        launched = 1
    if launched == 1 and "mpi4py.MPI" not in sys.modules:
        return Team()
    if ranks_outnumber_cores():
        # Otherwise waiting MPICH ranks spin on the cores that the working ranks need.
        os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
    # MPICH's device collectives spin despite that setting, and in MPICH 5.0 their first
    # broadcast may never arrive.
    os.environ.setdefault("MPIR_CVAR_DEVICE_COLLECTIVES", "none")
    world = _start_mpi()
    if world > 1:
        from hpcstruct.mpi.mpi_team import MpiTeam

        return MpiTeam()
    if (launched or 1) > 1:
        raise InputError(
            f"The launcher started {launched} processes, but each is rank 0 of 1: the launcher "
            "and the MPI library do not match. Use the mpirun that came with the library, or "
            "`srun --mpi=pmi2` for MPICH and `srun --mpi=pmix` for Open MPI."
        )
    return Team()


def _start_mpi() -> int:
    """Initialise MPI, and return the number of ranks that the library sees."""
    try:
        import mpi4py

        # Open MPI 4 has no one-sided communication over TCP at mpi4py's default thread level.
        mpi4py.rc.thread_level = "funneled"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # `join_team` reports a mismatch
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"No MPI library could be loaded ({str(error).splitlines()[0]}). On a cluster, load "
            "its MPI module; elsewhere run `python -m pip install mpich`."
        ) from None
    return MPI.COMM_WORLD.size


def ranks_outnumber_cores() -> bool:
    try:
        # Count the launcher's cores, since this rank may be bound to a single one.
        cores = len(os.sched_getaffinity(os.getppid()))
    except (AttributeError, OSError):
        cores = os.cpu_count() or 1
    return (_first_set(_LOCAL_SIZES) or 1) > cores


def _first_set(names: tuple[str, ...]) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdigit()), None)
