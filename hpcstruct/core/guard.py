"""Refusing an output that would destroy a run's own file, a stored model or an input."""

import contextlib
import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from hpcstruct.core.errors import bad_file

FilePath = str | os.PathLike[str]

MODEL = "model.h5"
CHECKPOINT = "checkpoint.h5"
PREVIOUS_CHECKPOINT = "checkpoint.previous.h5"
METRICS = "metrics.jsonl"
RESULTS, BEST_JOB, REPORT = "results.jsonl", "best.toml", "report.html"
"""An experiment's files."""
OWNER_FILE = ".owner"
# A run is cleared in this order, so the newest checkpoint survives if that is interrupted.
RUN_FILES = (MODEL, METRICS, PREVIOUS_CHECKPOINT, CHECKPOINT)

_OWN_NAMES = {*RUN_FILES, OWNER_FILE, "tagger.h5", "jackknife.h5", RESULTS, BEST_JOB}
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_ELSEWHERE = "Write elsewhere"


def refuse_losses(
    outputs: Sequence[FilePath], inputs: Iterable[FilePath] = (), kind: str | None = None
) -> None:
    """Raise if an output is one of the `inputs`, a run's own file, or a stored file.

    A stored file outside a run may give way to another of its `kind`, such as a model.
    """
    refuse_inputs(outputs, inputs)
    for output in outputs:
        if is_run_file(output):
            raise bad_file(output, "this file belongs to a run", "Choose another name")
        if (found := _stored_kind(output)) not in (None, kind):
            cause = f"the output would replace this {found}"
            raise bad_file(output, cause, f"{_ELSEWHERE}, or remove it first")


def refuse_inputs(outputs: Iterable[FilePath], inputs: Iterable[FilePath]) -> None:
    """Links and other spellings of a path make no difference, and `-` is a standard stream."""
    read = {_identity(name, 0): name for name in inputs}
    for output in outputs:
        if (identity := _identity(output, 1)) is not None and identity in read:
            name = "the standard input" if read[identity] == "-" else read[identity]
            cause = f"the output would replace {name}, which is being read"
            raise bad_file(output, cause, _ELSEWHERE)


def is_run_file(path: FilePath) -> bool:
    """A copy of a run may lack the hidden file that marks its folder, but not the checkpoint."""
    return any(
        each.name.lower() in _OWN_NAMES
        and (
            os.path.exists(each.with_name(OWNER_FILE))
            or _stored_kind(each.with_name(CHECKPOINT)) == "checkpoint"
        )
        for each in (Path(path), Path(os.path.realpath(path)))
    )


def _identity(path: FilePath, descriptor: int) -> tuple[int, int] | None:
    """None for a missing file, and for a pipe or a terminal, which holds nothing to lose."""
    try:
        status = os.stat(descriptor if path == "-" else path)
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _stored_kind(path: FilePath) -> str | None:
    """What `formats.hdf5.write_tree` says that the file is, such as a model or a checkpoint."""
    if not os.path.isfile(path):
        return None
    with contextlib.suppress(OSError, KeyError, RuntimeError), open(path, "rb") as file:
        if file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
            import h5py  # The import takes a tenth of a second, which writing text should not pay.

            with h5py.File(file, "r") as root:
                mark = root.attrs["format"]
            if isinstance(mark, bytes) and mark.startswith(b"hpcstruct "):
                return mark.decode("ascii", "replace").removeprefix("hpcstruct ")
    return None
