"""Compare training runs on one self-contained HTML page."""

import argparse
import sys
from typing import TYPE_CHECKING

from hpcstruct import command

if TYPE_CHECKING:
    from hpcstruct.mpi.team import Team

_EXAMPLES = (
    "hpcstruct report runs/*",
    "hpcstruct report runs/one-rank runs/12-ranks -o ranks.html",
)


def main(argv: list[str], team: "Team") -> int:
    arguments = command.parse_together(_parser(), argv, team)
    team.on_root(lambda: _write_report(arguments))
    return 0


def _parser() -> command.Parser:
    parser = command.Parser("report", __doc__, _EXAMPLES)
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a folder that train wrote, or its metrics.jsonl")
    add(
        "-o",
        "--output",
        metavar="FILE",
        default="report.html",
        help="default: report.html; - is standard output",
    )
    return parser


def _write_report(arguments: argparse.Namespace) -> None:
    from hpcstruct.formats.output import check_output, text_writer
    from hpcstruct.formats.text.sentences.corpus import counted
    from hpcstruct.reporting.page import render_page
    from hpcstruct.reporting.runs import metrics_file, read_runs

    # `runs/*` may name an earlier report too, which is not read.
    read = [file for file in map(metrics_file, arguments.runs) if ".jsonl" in file.suffixes]
    check_output(arguments.output, read)
    runs = read_runs(arguments.runs)
    with text_writer(arguments.output) as write:
        write(render_page(runs))
    if arguments.output != "-":
        print(
            f"The report on {counted(len(runs), 'run')} is in {arguments.output}.", file=sys.stderr
        )


if __name__ == "__main__":
    sys.exit(command.run_alone(main))
