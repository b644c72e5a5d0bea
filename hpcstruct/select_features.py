"""Choose the k columns of a matrix that pivoted QR would, in a few passes over the data.

The matrix has a row per example and a column per feature, and may be larger than memory. It is
read from HDF5, npy, npz (dense or SciPy sparse), MATLAB, svmlight, CSV or TSV.
"""

import contextlib
import numbers
import os
import re
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcstruct import command
from hpcstruct.core.errors import EXIT_STOPPED, InputError, Stopped
from hpcstruct.core.options import Option
from hpcstruct.runs.options import FRESH, TIME_BUDGET
from hpcstruct.runs.progress import PROGRESS, Progress
from hpcstruct.runs.stop import StopRequest

# NumPy and all that needs it are imported late, once the command has limited BLAS's threads.
if TYPE_CHECKING:
    from hpcstruct.parallel.team import Team
    from hpcstruct.selection.result import Selection

_K = Option("k", int, None, "how many columns to choose", minimum=1)
_METHOD = Option("method", str, "iqrp", "classical makes k passes", choices=("iqrp", "classical"))
_OPTIONS = {
    "the matrix": (
        Option("dataset", str, None, "its name in an HDF5, npz or MATLAB file that holds several"),
        Option("encoding", str, None, "the encoding of a text file; default: UTF-8"),
        Option("decimal", str, None, "a table's decimal mark", choices=("point", "comma")),
        Option("header", bool, None, "whether a table has a line of column names"),
    ),
    "the selection": (
        _METHOD,
        Option("candidates", int, None, "columns kept per pass; default: 2k, or 100", minimum=1),
        Option("memory", str, None, "the budget of each rank's data, such as 500M or 2G"),
        Option("reduced", Path, None, "write the chosen columns as .csv, .tsv, .npy, .npz or .h5"),
    ),
    "long runs": (
        Option("out", Path, None, "folder for a checkpoint after each pass, and to resume from"),
        TIME_BUDGET,
        FRESH,
        PROGRESS,
    ),
}
_EXAMPLES = (
    "hpcstruct select_features spectra.csv -k 20 --reduced few.csv",
    "mpirun -n 8 hpcstruct select_features huge.h5 -k 100 --memory 2G --out runs/huge --json",
)
_LEAST_MEMORY = 10**6


def select_features(
    matrix_or_path: Any,
    k: int,
    *,
    dataset: str | None = None,
    memory: int | str | None = None,
    method: str = "iqrp",
) -> "Selection":
    """Choose the first `k` pivot columns of a matrix's pivoted QR, best first.

    The matrix is a file's path, a NumPy array or memory map, a SciPy sparse array or a data
    frame; it is never changed. `dataset` names it in a file that holds several. `memory` is the
    budget, in bytes or such as "2G". Under mpirun every rank must make the same call.

    Bad input raises `InputError`. If `k` exceeds the numerical rank, the selection stops there
    with a warning.
    """
    from hpcstruct.formats.matrices.stored import Request
    from hpcstruct.parallel.launch import join_team
    from hpcstruct.selection.plan import Goal
    from hpcstruct.selection.result import describe_shortfall
    from hpcstruct.selection.run import select

    k = _K.check(int(k) if isinstance(k, numbers.Integral) else k, "k")
    goal = Goal(k, _METHOD.check(method, "method"), memory=_bytes_of(memory, "memory"))
    given = matrix_or_path
    if isinstance(given, str | os.PathLike):
        given = Request(os.fspath(given), dataset)
    elif dataset is not None:
        raise InputError("dataset names a matrix in a file, but no path is given. Leave it out.")
    team = join_team()
    selection = select(given, goal, team, Progress("none", team.is_root))
    if selection.stopped_at_rank:
        warnings.warn(describe_shortfall(selection, k), stacklevel=2)
    return selection


def main(argv: list[str], team: "Team", stop: StopRequest | None = None) -> int:
    """`stop` is passed by a caller that has been noting signals already."""
    from hpcstruct.selection.result import as_json, as_table, describe_shortfall

    flags = vars(command.parse_together(_parser(), argv, team))
    settings = team.together(lambda: _checked(flags))
    progress = Progress(settings["progress"], team.is_root, sys.stderr)
    try:
        selection = _carry_out(settings, team, progress, stop or StopRequest())
    except Stopped as stopped:
        progress.say(str(stopped))
        return EXIT_STOPPED
    if selection.stopped_at_rank:
        progress.warn(describe_shortfall(selection, settings["k"]))
    if team.is_root:
        print(as_json(selection) if settings["json"] else as_table(selection))
    return 0


def _carry_out(
    settings: dict[str, Any], team: "Team", progress: Progress, stop: StopRequest
) -> "Selection":
    from hpcstruct.formats.matrices.stored import Request
    from hpcstruct.formats.matrices.writing import check_target, write_columns
    from hpcstruct.runs.folder import RunFolder
    from hpcstruct.selection.opening import Opener
    from hpcstruct.selection.plan import Goal
    from hpcstruct.selection.run import Keeping, run_passes

    reading = {option.name: settings[option.name] for option in _OPTIONS["the matrix"]}
    request = Request(settings["matrix"], **reading)
    goal = Goal(*(settings[key] for key in ("k", "method", "candidates", "memory")))
    reduced, keeping = settings["reduced"], None
    with contextlib.ExitStack() as cleanup:
        if settings["out"] is not None:
            folder = RunFolder(settings["out"], progress.warn)
            team.on_root(lambda: cleanup.enter_context(folder))
            stop.set_budget(settings["time_budget"])
            keeping = Keeping(folder, settings["fresh"], stop)
        if reduced is not None:
            team.on_root(lambda: check_target(reduced, request.path))
        matrix, plan = Opener(goal, team, progress, cleanup).open_file(request)
        selection = run_passes(matrix, plan, goal, team, progress, keeping)
        if reduced is not None:
            team.on_root(lambda: write_columns(reduced, matrix, selection.columns))
    return selection


def _parser() -> command.Parser:
    parser = command.Parser("select_features", __doc__, _EXAMPLES)
    parser.add_argument("matrix", metavar="MATRIX", help="a file, or - for text on standard input")
    parser.add_argument("-k", type=int, required=True, help=_K.help)
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    for title, options in _OPTIONS.items():
        parser.add_options(options, title)
    return parser


def _checked(flags: dict[str, Any]) -> dict[str, Any]:
    settings = flags | {"k": _K.check(flags["k"], "-k")}
    for option in (option for options in _OPTIONS.values() for option in options):
        is_given = option.name in flags
        value = option.check(flags[option.name], option.flag) if is_given else option.default
        settings[option.name] = value
    if settings["out"] == "":
        raise InputError("--out is empty, but must be a path.")
    for option in TIME_BUDGET, FRESH:
        if option.name in flags and settings["out"] is None:
            raise InputError(f"{option.flag} needs a folder for checkpoints. Add --out DIR.")
    return settings | {"memory": _bytes_of(settings["memory"], "--memory")}


def _bytes_of(size: int | str | None, origin: str) -> int | None:
    if size is None:
        return None
    if found := re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([KMGT])(I)?)?B?", str(size).upper()):
        unit = (1024 if found[3] else 1000) ** " KMGT".index(found[2] or " ")
        if (total := round(float(found[1]) * unit)) >= _LEAST_MEMORY:
            return total
    raise InputError(
        f"{origin} is {size!r}, but must be a size of at least 1M, such as 500M or 2G."
    )


if __name__ == "__main__":
    # With nowhere to keep a checkpoint, a signal should simply end the run.
    request = StopRequest()
    if any(word.partition("=")[0] == "--out" for word in sys.argv):
        request.__enter__()
    sys.exit(command.run(lambda argv, team: main(argv, team, request)))
