"""One selection from start to end: its passes, progress, checkpoints and stopping."""

import contextlib
from dataclasses import dataclass
from functools import partial
from typing import Any

from hpcstruct.core.errors import Stopped
from hpcstruct.mpi.team import Team
from hpcstruct.runs.folder import RunFolder
from hpcstruct.runs.progress import Progress
from hpcstruct.runs.stop import StopRequest
from hpcstruct.selection.checkpoints import Checkpoints
from hpcstruct.selection.matrices.base import Matrix
from hpcstruct.selection.matrices.prepared import PreparedMatrix
from hpcstruct.selection.matrices.stored import Request
from hpcstruct.selection.methods import METHODS
from hpcstruct.selection.opening import Opener
from hpcstruct.selection.plan import Goal, Plan
from hpcstruct.selection.result import Selection
from hpcstruct.selection.scan import Scanner
from hpcstruct.selection.state import State


@dataclass(frozen=True)
class Checkpointing:
    """Where a run saves checkpoints, and what may stop it. Rank 0 must have opened `folder`."""

    folder: RunFolder
    fresh: bool
    stop: StopRequest


def select(given: Any, goal: Goal, team: Team, progress: Progress) -> Selection:
    """Select from a `Request` or an array, without checkpoints. All ranks call this together."""
    with contextlib.ExitStack() as files:
        opener = Opener(goal, team, progress, files)
        opened = opener.open_file(given) if isinstance(given, Request) else opener.open_array(given)
        return run_passes(*opened, goal, team, progress)


def run_passes(
    matrix: Matrix,
    plan: Plan,
    goal: Goal,
    team: Team,
    progress: Progress,
    checkpointing: Checkpointing | None = None,
) -> Selection:
    """All ranks call this together. It stops only after a pass, so every restart advances."""
    if goal.exclude or goal.standardise:
        matrix = team.together(partial(PreparedMatrix, matrix, goal.exclude, goal.standardise))
    state = State.start(matrix.rows, matrix.columns, plan.k)
    scanner = Scanner(matrix, state, team, plan.block_bytes)
    scanner.on_block = progress.update
    if checkpointing:
        checkpoints = Checkpoints(checkpointing.folder, scanner, goal.method)
        progress.begin("checking the matrix", 0, "columns")
        checkpoints.begin(checkpointing.fresh)
        if state.passes:
            progress.say(f"Resuming after pass {state.passes:,} from {checkpointing.folder.path}.")
    while not state.is_finished:
        progress.begin(f"pass {state.passes + 1:,}", 0, "columns")
        METHODS[goal.method](scanner, plan.candidates)
        progress.say(
            f"pass {state.passes:,}: {state.count:,} of {plan.k:,} columns chosen, "
            f"{state.columns_read / matrix.columns:.2f} IO-passes"
        )
        if checkpointing:
            checkpoints.save()
            reason = next(filter(None, team.gather_to_all(checkpointing.stop.reason)), None)
            if reason and not state.is_finished:
                raise Stopped(f"Stopped by {reason}, with a checkpoint. The same command goes on.")
    return Selection.of(state, matrix, goal.k)
