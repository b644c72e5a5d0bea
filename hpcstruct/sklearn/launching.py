"""Training on several ranks from a program that no launcher started."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import hpcstruct
from hpcstruct.api.predictor import Predictor, load
from hpcstruct.command import THREAD_VARIABLES
from hpcstruct.core.errors import EXIT_BAD_INPUT, HpcstructError, InputError
from hpcstruct.formats.text.sentences.corpus import Corpus
from hpcstruct.learners.base import DivergedError
from hpcstruct.mpi.launchers import ALONE
from hpcstruct.sklearn.worker import DIVERGED, ERRORS, HISTORY, SETTINGS, write_sequences
from hpcstruct.training.caller import Caller

_WORKER = "from hpcstruct.sklearn.worker import run; raise SystemExit(run())"
_GRACE_SECONDS = 3.0
_LAUNCHER_VARIABLES = ("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "PALS_", "FLUX_", ALONE)
# A launcher that sees a scheduler's job counts its tasks, not its cores, and may use other nodes.
_SCHEDULER_VARIABLES = ("SLURM_", "PBS_", "LSB_", "PE_HOSTFILE")
# Open MPI 4 and 5 otherwise refuse more ranks than physical cores, and put the ranks of
# simultaneous fits on the same ones.
_OPEN_MPI_DEFAULTS = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}
_NEEDS_MPI = "Install one with `python -m pip install mpich`, load your cluster's, or use one job"


def train_on_ranks(caller: Caller, settings: Mapping[str, Any], ranks: int) -> Predictor:
    """However this ends, no rank or file is left."""
    launcher = _find_launcher()
    with tempfile.TemporaryDirectory(prefix="hpcstruct-") as name, _folder_remover(name):
        folder = Path(name)
        for key, data in caller.data.items():
            assert isinstance(data, Corpus)
            write_sequences(folder, key, data)
        request = caller.wants_last_epoch, dict(settings)
        (folder / SETTINGS).write_text(json.dumps(request))
        _run(
            [launcher, "-n", str(ranks), sys.executable, "-c", _WORKER, name],
            folder,
        )
        predictor = load(folder)
        predictor.history = json.loads((folder / HISTORY).read_text())
        return predictor


def _folder_remover(folder: str) -> subprocess.Popen[bytes]:
    """A shell that removes the folder when its input closes, even if this process is killed."""
    script = 'read -r _; rm -rf -- "$0"'
    return subprocess.Popen(
        ["/bin/sh", "-c", script, folder], stdin=subprocess.PIPE, start_new_session=True
    )


def _find_launcher() -> str:
    """An MPI wheel or conda package puts its launcher beside Python, and mpi4py prefers it too."""
    for path in (str(Path(sys.executable).parent), None):
        for name in ("mpirun", "mpiexec"):
            if found := shutil.which(name, path=path):
                return found
    raise InputError(f"Several jobs need an MPI library, but there is no mpirun. {_NEEDS_MPI}.")


def _run(command: list[str], folder: Path) -> None:
    """The ranks' output goes through `print`, which a notebook shows."""
    with open(folder / ERRORS, "w+", encoding="utf-8", errors="replace") as errors:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,  # its end tells rank 0 that this process has gone
            stdout=subprocess.PIPE,
            stderr=errors,
            cwd=folder,
            env=_environment(),
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        try:
            for line in process.stdout or ():
                print(line, end="", flush=True)
            process.wait()
        finally:
            _end(process)
        errors.seek(0)
        complaint = errors.read().strip()
    if process.returncode == EXIT_BAD_INPUT:
        raise InputError(complaint.removeprefix("error: "))
    if (folder / DIVERGED).exists():
        raise DivergedError((folder / DIVERGED).read_text("utf-8"))
    if process.returncode or not (folder / HISTORY).exists():
        raise HpcstructError(f"{command[0]} exited with status {process.returncode}:\n{complaint}")
    if complaint:
        print(complaint, file=sys.stderr)


def _environment() -> dict[str, str]:
    dropped = (*_LAUNCHER_VARIABLES, *_SCHEDULER_VARIABLES)
    kept = {key: text for key, text in os.environ.items() if not key.startswith(dropped)}
    # The ranks must import this very package, though it be on no installed path.
    paths = [*map(os.path.abspath, sys.path), str(Path(hpcstruct.__file__).parent.parent)]
    own = {"PYTHONPATH": os.pathsep.join(paths), "PYTHONIOENCODING": "utf-8"}
    return _OPEN_MPI_DEFAULTS | kept | dict.fromkeys(THREAD_VARIABLES, "1") | own


def _end(process: subprocess.Popen[str]) -> None:
    try:
        if process.stdin is not None:
            process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.terminate()
            process.wait(_GRACE_SECONDS)
    finally:
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if process.stdout is not None:
            process.stdout.close()
