"""Joining the other ranks, if a launcher started any."""

import functools
import os
import re
import sys
import warnings

from hpcstruct.core.errors import InputError
from hpcstruct.mpi import launchers
from hpcstruct.mpi.team import Team

_HOW_TO_RUN_ALONE = f"To run this process alone, set {launchers.ALONE}=1."


def launched_rank() -> int:
    """This process's number according to its launcher, known even when MPI cannot start."""
    return launchers.find_launch().rank


@functools.cache
def join_team() -> Team:
    """Return the team of all the job's ranks. A lone process never loads an MPI library."""
    launch = launchers.find_launch()
    if launchers.is_told_to_run_alone() or (launch.size == 1 and "mpi4py.MPI" not in sys.modules):
        return Team()
    if launch.size != 1 and launchers.is_typed_in_srun_shell():
        raise InputError(
            "This shell is one task of an interactive srun, and the other tasks will not run the "
            f"command. To use them all, start it with `srun --overlap`. {_HOW_TO_RUN_ALONE}"
        )
    if _start_mpi() > 1:
        from hpcstruct.mpi.mpi_team import MpiTeam

        return MpiTeam()
    if launch.rank or (launch.size or 1) > 1:
        raise InputError(
            f"The launcher started {launch.size or 'several'} processes, but each is rank 0 of 1: "
            "the launcher and the MPI library do not match. Use the mpirun that came with the "
            "library, or `srun --mpi=pmi2` for MPICH and `srun --mpi=pmix` for Open MPI. "
            f"Under srun, Intel MPI also needs I_MPI_PMI_LIBRARY. {_HOW_TO_RUN_ALONE}"
        )
    return Team()


def _start_mpi() -> int:
    """Initialise MPI unless the program has, and return the number of ranks that it sees."""
    try:
        import mpi4py

        # The settings depend on the library, which can be asked its name before it starts.
        mpi4py.rc(initialize=False, finalize=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # `join_team` reports a mismatch
            from mpi4py import MPI

            if not MPI.Is_initialized():
                os.environ.update(library_settings(MPI.Get_library_version()))
                MPI.Init_thread(MPI.THREAD_FUNNELED)
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"No MPI library could be loaded ({str(error).splitlines()[0]}). On a cluster, load "
            f"its MPI module; elsewhere run `python -m pip install mpich`. {_HOW_TO_RUN_ALONE}"
        ) from None
    return MPI.COMM_WORLD.size


def library_settings(library: str) -> dict[str, str]:
    """The environment variables to set for the MPI library that describes itself so."""
    if library.startswith("Open MPI"):
        # Only the component `sm` makes shared windows, and a site's `osc=ucx` leaves it out.
        chosen = os.environ.get("OMPI_MCA_osc", "^")  # noqa: SIM112
        has_sm = not chosen or chosen.startswith("^") or "sm" in chosen.split(",")
        return {} if has_sm else {"OMPI_MCA_osc": f"sm,{chosen}"}
    # Otherwise waiting ranks spin on the cores that the working ranks need.
    wanted = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"} if ranks_outnumber_cores() else {}
    # MPICH's device collectives spin despite that setting, and in 5.0 their first broadcast may
    # never arrive. Turning them off crashes 3.3 at exit, and would slow down a vendor's MPICH.
    if found := re.match(r"MPICH Version:\s*(\d+)", library):
        major = int(found[1])
        if major >= 5 or (major == 4 and wanted):
            wanted["MPIR_CVAR_DEVICE_COLLECTIVES"] = "none"
    return {name: value for name, value in wanted.items() if name not in os.environ}


def ranks_outnumber_cores() -> bool:
    try:
        # Count the launcher's cores, since this rank may be bound to a single one.
        cores = len(os.sched_getaffinity(os.getppid()))
    except (AttributeError, OSError):
        cores = os.cpu_count() or 1
    return launchers.ranks_on_node() > cores
