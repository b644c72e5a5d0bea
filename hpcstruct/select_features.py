"""Choose the k columns of a matrix that pivoted QR would, in a few passes over the data.

The matrix has a row per example and a column per feature, and may be larger than memory. It is
read from HDF5, npy, npz (dense or SciPy sparse), MATLAB, svmlight, CSV or TSV.
"""

import contextlib
import csv
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcstruct import command
from hpcstruct.core import notes
from hpcstruct.core.errors import EXIT_STOPPED, InputError, Stopped
from hpcstruct.core.options import Option
from hpcstruct.runs.options import FRESH, TIME_BUDGET
from hpcstruct.runs.progress import PROGRESS, Progress
from hpcstruct.runs.stop import StopRequest
from hpcstruct.selection.options import DECIMAL, HEADER, METHOD, STANDARDISE, K, bytes_of

# NumPy and all that needs it are imported late, once the command has limited BLAS's threads.
if TYPE_CHECKING:
    from hpcstruct.mpi.team import Team
    from hpcstruct.selection.result import Selection

_OPTIONS = {
    "the matrix": (
        Option(
            "dataset", str, None, "the array to read, if an HDF5, npz or MATLAB file has several"
        ),
        Option("encoding", str, None, "the encoding of a text file; default: UTF-8"),
        DECIMAL,
        HEADER,
    ),
    "the selection": (
        METHOD,
        Option("exclude", str, "", "columns to leave out: names or numbers from 0, with commas"),
        STANDARDISE,
        Option(
            "candidates",
            int,
            None,
            "columns held in memory per pass; default: 2k, and at least 100",
            minimum=1,
        ),
        Option("memory", str, None, "memory for each rank's data, such as 500M or 2G"),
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


def main(argv: list[str], team: "Team", stop: StopRequest | None = None) -> int:
    """A caller that has already installed the signal handlers passes them as `stop`."""
    from hpcstruct.selection.result import as_json, as_table, describe_shortfall

    flags = vars(command.parse_together(_parser(), argv, team))
    settings = team.together(lambda: _checked(flags))
    progress = Progress(settings["progress"], team.is_root, sys.stderr)
    try:
        selection = _carry_out(settings, team, progress, stop or StopRequest())
    except Stopped as stopped:
        progress.say(str(stopped))
        return EXIT_STOPPED
    if selection.stopped_at_rank and team.is_root:
        notes.warn(describe_shortfall(selection, settings["k"]))
    if team.is_root:
        print(as_json(selection) if settings["json"] else as_table(selection))
    return 0


def _carry_out(
    settings: dict[str, Any], team: "Team", progress: Progress, stop: StopRequest
) -> "Selection":
    from hpcstruct.runs.folder import RunFolder
    from hpcstruct.runs.silence import giving_up_on_silence
    from hpcstruct.selection.matrices.stored import Request
    from hpcstruct.selection.matrices.writing import check_target, write_columns
    from hpcstruct.selection.opening import Opener
    from hpcstruct.selection.plan import Goal
    from hpcstruct.selection.run import Checkpointing, run_passes

    reading = {option.name: settings[option.name] for option in _OPTIONS["the matrix"]}
    names = csv.reader(settings["exclude"].splitlines(), skipinitialspace=True)
    exclude = tuple(name.strip() for row in names for name in row)
    request = Request(settings["matrix"], **reading, exclude=exclude)
    search = (settings[key] for key in ("k", "method", "candidates", "memory"))
    goal = replace(Goal(*search), exclude=exclude, standardise=settings["standardise"])
    reduced, checkpointing = settings["reduced"], None
    with contextlib.ExitStack() as cleanup:
        if settings["out"] is not None:
            folder = RunFolder(settings["out"])
            team.on_root(lambda: folder.spare([request.path]))
            team.on_root(lambda: cleanup.enter_context(folder))
            cleanup.enter_context(giving_up_on_silence(stop, team, settings["out"]))
            stop.set_budget(settings["time_budget"])
            checkpointing = Checkpointing(folder, settings["fresh"], stop)
        if reduced is not None:
            team.on_root(lambda: check_target(reduced, request.path))
        matrix, plan = Opener(goal, team, progress, cleanup).open_file(request)
        selection = run_passes(matrix, plan, goal, team, progress, checkpointing)
        if reduced is not None:
            team.on_root(lambda: write_columns(reduced, matrix, selection.columns))
    return selection


def _parser() -> command.Parser:
    parser = command.Parser("select_features", __doc__, _EXAMPLES)
    parser.add_argument("matrix", metavar="MATRIX", help="a file, or - for text on standard input")
    parser.add_argument("-k", type=int, required=True, help=K.help)
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    for title, options in _OPTIONS.items():
        parser.add_options(options, title)
    return parser


def _checked(flags: dict[str, Any]) -> dict[str, Any]:
    settings = flags | {"k": K.check(flags["k"], "-k")}
    for option in (option for options in _OPTIONS.values() for option in options):
        is_given = option.name in flags
        value = option.check(flags[option.name], option.flag) if is_given else option.default
        settings[option.name] = value
    if settings["out"] == "":
        raise InputError("--out is empty, but must be a path.")
    for option in TIME_BUDGET, FRESH:
        if option.name in flags and settings["out"] is None:
            raise InputError(f"{option.flag} needs a folder for checkpoints. Add --out DIR.")
    return settings | {"memory": bytes_of(settings["memory"], "--memory")}


if __name__ == "__main__":
    # With nowhere to keep a checkpoint, a signal should simply end the run.
    request = StopRequest()
    if any(word.partition("=")[0] == "--out" for word in sys.argv):
        request.__enter__()
    sys.exit(command.run(lambda argv, team: main(argv, team, request)))
