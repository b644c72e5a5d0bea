"""Running inside someone else's program: joining its ranks, and failing without hanging them."""

import contextlib
import functools
import re
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from hpcstruct.core.errors import EXIT_FAILED, HpcstructError
from hpcstruct.mpi.launch import join_team, launched_rank
from hpcstruct.mpi.team import Team

_FLAG = re.compile(r"(?<![^ (])--([a-z][a-z0-9-]*)(?![\w=/-])")


def rank() -> int:
    """This process's number among those that a launcher started; 0 without one."""
    return launched_rank()


@contextlib.contextmanager
def keyword_errors() -> Iterator[None]:
    """Messages name flags, but a program has keywords: `--batch-size` becomes `batch_size`."""
    try:
        yield
    except HpcstructError as error:
        text = str(error).replace("`hpcstruct train --help`", "docs/api.md")
        error.args = (_FLAG.sub(_as_keyword, text),)
        raise


def _as_keyword(flag: re.Match[str]) -> str:
    name = flag[1].replace("-", "_")
    return f"`{name[3:]}=False`" if name.startswith("no_") else f"`{name}`"


@contextlib.contextmanager
def collectively(with_others: bool = True) -> Iterator[Team]:
    """The job's ranks, or this process alone. A failure that the ranks do not share ends all."""
    with keyword_errors():
        team = _join() if with_others else Team()
        try:
            yield team
        except BaseException as error:
            if team.size > 1 and not getattr(error, "is_shared", False):
                traceback.print_exc()
                _abort(team)
            if team.size > 1:
                _forget_locals(error)
            raise


def _forget_locals(error: BaseException | None) -> None:
    """A debugger would crash on showing views of shared memory that has been freed."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or error.__context__


@functools.cache
def _join() -> Team:
    """From now on, a rank that died alone would wait in MPI's exit while the others wait for it."""
    team = join_team()
    if team.size > 1:
        report = sys.excepthook

        def report_and_abort(*failure: Any) -> None:
            report(*failure)
            _abort(team, getattr(failure[1], "exit_status", EXIT_FAILED))

        sys.excepthook = report_and_abort
    return team


def _abort(team: Team, status: int = EXIT_FAILED) -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    team.abort(status)
