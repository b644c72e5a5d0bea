"""Failures that get one message and no traceback."""

from os import PathLike

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_STOPPED = 75  # EX_TEMPFAIL: the same command will resume from the checkpoint


class HpcstructError(Exception):
    """A foreseen failure. The message gives the cause and the remedy."""

    exit_status = EXIT_FAILED
    is_shared = False
    """True once every rank is raising this error, so that all can exit without aborting MPI."""


class InputError(HpcstructError):
    """A file, flag or job key that the user must change."""

    exit_status = EXIT_BAD_INPUT


class Stopped(HpcstructError):
    """Raised on every rank when a run stops early, with a checkpoint."""

    exit_status = EXIT_STOPPED
    is_shared = True


def bad_file(
    path: str | PathLike[str], cause: str, remedy: str, line: int | None = None
) -> InputError:
    """An error that reads `FILE, line N: CAUSE. REMEDY.`

    Pass the cause and the remedy without their full stops.
    """
    place = f"{path}, line {line}" if line is not None else f"{path}"
    return InputError(f"{place}: {cause}. {remedy}.")
