"""What every command shares: flags, joining the ranks, error messages and exit status."""

import argparse
import difflib
import io
import itertools
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from hpcstruct import __version__
from hpcstruct.core import notes
from hpcstruct.core.errors import EXIT_FAILED, HpcstructError, InputError
from hpcstruct.core.options import Option
from hpcstruct.mpi.launchers import find_launch, limits_standard_input

if TYPE_CHECKING:
    from hpcstruct.mpi.team import Team

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_METAVARS = {int: "N", float: "X", str: "NAME", Path: "PATH"}
_QUESTIONS = {"-h", "--help", "--version"}
_OUTPUT_FLAGS = ("-o", "--output")
_PIPE_NOTE = (
    "MPICH's mpirun ends the job if more than about 64 kB waits on its standard input. "
    "For more, name a file or a named pipe (mkfifo)."
)

Main = Callable[[list[str], "Team"], int]


class Answered(Exception):
    """A flag such as --help is answered by this text, and there is nothing else to do."""


class Parser(argparse.ArgumentParser):
    """Raises instead of printing and exiting, so that only rank 0 speaks."""

    def __init__(self, name: str, description: str, examples: Sequence[str] = ()) -> None:
        super().__init__(
            prog=f"hpcstruct {name}",
            description=description,
            epilog="\n  ".join(["examples:", *examples]) if examples else None,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.add_argument("--version", action="version", version=f"hpcstruct {__version__}")

    def add_options(self, options: Iterable[Option], title: str | None = None) -> None:
        """Add flags that appear among the parsed arguments only when they are given."""
        group = self.add_argument_group(title) if title else self
        for option in options:
            kind: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
            if option.kind is dict:
                kind = {"metavar": "MODEL|KEY=VALUE", "action": "append"}
            elif option.kind is not bool:
                choices = "|".join(map(str, option.choices))
                convert = str if option.kind is Path else option.kind
                kind = {"type": convert, "metavar": choices or _METAVARS[option.kind]}
            if option.takes_list:
                kind |= {"nargs": "+", "action": "append"}
            text = option.help.replace("%", "%%")
            group.add_argument(option.flag, default=argparse.SUPPRESS, help=text, **kind)

    def add_model_and_input(self, many: bool = False) -> None:
        add = self.add_argument
        add("model", metavar="MODEL", help="model.h5, or the folder that holds it")
        what = "files, folders or quoted patterns" if many else "the data"
        text = f"{what} to label; - is standard input"
        add("input", metavar="INPUT", nargs="+" if many else None, help=text)
        formats = (
            "conllu, columns, jsonl, crfsuite, text (a tokenised sentence a line), "
            "or for a pipeline raw (running text) or lines (a raw sentence a line); "
            "default: recognised"
        )
        add("--format", metavar="NAME", help=formats)
        add("--encoding", metavar="NAME", help="of the input; default: UTF-8")

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        arguments, unknown = self.parse_known_args(argv)
        if unknown:
            flag = next((word for word in unknown if word.startswith("-")), unknown[0])
            close = difflib.get_close_matches(flag.split("=")[0], self._option_string_actions, 1)
            self.error(f"unknown argument {flag}" + (f" (is it {close[0]}?)" if close else ""))
        return arguments

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def _print_message(self, message: str, file: Any = None) -> None:
        raise Answered(message)


def at_least(minimum: int) -> Callable[[str], int]:
    """The `type` of a flag that takes a whole number."""

    def convert(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {minimum}")
        return int(text)

    return convert


def printable(text: str) -> str:
    """Escape the characters in a user's text that would steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def run(main: Main, argv: Sequence[str] | None = None) -> int:
    """Run a command on every rank and return its exit status.

    An error that all ranks raise together is printed once. Any other failure ends the whole
    job, because the remaining ranks would wait for this one for ever.
    """
    words = list(sys.argv[1:] if argv is None else argv)
    if _QUESTIONS.intersection(itertools.takewhile("--".__ne__, words)):
        return run_alone(main, words)
    _prepare_process()
    from hpcstruct.mpi.launch import join_team

    try:
        team = join_team()
    except HpcstructError as error:
        launch = find_launch()
        # If the launcher gives no size, rank 0 may be the only one to see nothing wrong.
        if launch.rank == 0 or (launch.rank == 1 and launch.size is None):
            _complain(error)
        return error.exit_status
    return _run_on(team, main, words)


def run_alone(main: Main, argv: Sequence[str] | None = None) -> int:
    """Run a command that has no work to share. It never starts MPI, and only rank 0 acts."""
    if find_launch().rank:
        return 0
    _prepare_process()
    from hpcstruct.mpi.team import Team

    return _run_on(Team(), main, list(sys.argv[1:] if argv is None else argv))


def _run_on(team: "Team", main: Main, argv: list[str]) -> int:
    try:
        if team.is_root and limits_standard_input() and _reads_standard_input(argv):
            notes.note(_PIPE_NOTE)
        status = _answer(main, argv, team)
        sys.stdout.flush()
    except HpcstructError as error:
        if team.is_root or not error.is_shared:
            _complain(error)
        status = error.exit_status
        if not error.is_shared:
            team.abort(status)
    except BaseException as error:
        status = _report_unforeseen(error)
        team.abort(status)
    # Some launchers kill every rank as soon as one exits with a failure.
    team.rest()
    return status


def parse_together(parser: Parser, argv: Sequence[str], team: "Team") -> argparse.Namespace:
    return team.together(lambda: parser.parse(argv))


def _reads_standard_input(argv: list[str]) -> bool:
    words = [part for word in argv for part in word.split("=", 1)]
    pairs = itertools.pairwise(["", *words])
    return any(word in ("-", "/dev/stdin") and flag not in _OUTPUT_FLAGS for flag, word in pairs)


def _answer(main: Main, argv: list[str], team: "Team") -> int:
    try:
        return main(argv, team)
    except Answered as answer:
        if team.is_root:
            print(str(answer).rstrip())
        return 0


def limit_threads() -> None:
    """One BLAS thread per rank, unless the user chose. It must precede NumPy's import."""
    if not any(name in os.environ for name in THREAD_VARIABLES):
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))


def _prepare_process() -> None:
    limit_threads()
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # as after `>&-`
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _complain(message: object) -> None:
    print(f"error: {message}", file=sys.stderr, flush=True)


def _report_unforeseen(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        return 128 + signal.SIGINT
    if isinstance(error, BrokenPipeError):
        from hpcstruct.runs.progress import discard_output

        discard_output(sys.stdout)
        return 128 + signal.SIGPIPE
    if isinstance(error, MemoryError):
        _complain(f"Out of memory ({error}). Ask for more, or use less data or fewer ranks a node.")
    elif isinstance(error, OSError):
        _complain(f"{error}.")
    else:
        traceback.print_exc()
        sys.stderr.flush()
    return EXIT_FAILED
