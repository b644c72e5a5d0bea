"""`evaluate GOLD PREDICTED`: score a file of predictions."""

import argparse
import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hpcstruct import command

if TYPE_CHECKING:
    from hpcstruct.mpi.team import Team
    from hpcstruct.scoring.evaluation import Evaluation

_EXAMPLES = (
    "hpcstruct evaluate test.conllu parsed.conllu",
    "hpcstruct evaluate test.conllu tagged.conllu --label xpos --json",
    "hpcstruct evaluate test.txt chunked.txt --details --strict",
    "hpcstruct evaluate test.conllu new.conllu --against old.conllu",
    "hpcstruct predict run/model.h5 test.txt | hpcstruct evaluate test.txt -",
)


def main(argv: list[str], team: "Team") -> int:
    arguments = command.parse_together(_parser(), argv, team)
    team.on_root(lambda: _report(arguments))
    return 0


def _parser() -> command.Parser:
    parser = command.Parser(
        "evaluate",
        "Score predictions in per cent: accuracy, F1 for chunk tags, and a treebank's columns.",
        _EXAMPLES,
    )
    add = parser.add_argument
    add("gold", metavar="GOLD", help="the file with the right answers")
    add("predicted", metavar="PREDICTED", help="the file with the predictions; - is standard input")
    add(
        "--against",
        metavar="OTHER",
        help="another system's predictions: add each score's difference, 95%% interval and p-value",
    )
    add("--json", action="store_true", help="print the scores as one JSON object")
    add(
        "--details",
        action="store_true",
        help="add each label's scores and the commonest confusions",
    )
    add("--errors", action="store_true", help="list the wrong chunks or words, with their lines")
    add(
        "--strict",
        action="store_true",
        help="add strict_f1, an F1 that ignores ill-formed chunks, such as a stray I-NP",
    )
    add(
        "--label",
        metavar="COLUMN",
        help="the column to score: a name such as xpos or misc:name, or a number from 0 "
        "(default: upos or the last, unless the files differ in just one other)",
    )
    add("--format", metavar="NAME", help="the files' format (default: recognised from them)")
    add("--encoding", metavar="NAME", help="the encoding of files that are not Unicode")
    return parser


def _report(arguments: argparse.Namespace) -> None:
    from hpcstruct.scoring import details, errors
    from hpcstruct.scoring.files import score_files

    reading = arguments.label, arguments.format, arguments.encoding
    found = score_files(
        arguments.gold, arguments.predicted, *reading, arguments.against, arguments.strict
    )
    tables = {}
    if arguments.details:
        tables = details.break_down(found.labels, found.relations, arguments.strict)
    listed = {"errors": errors.list_errors(found)} if arguments.errors else {}
    if arguments.json:
        extras = {"identical": found.identical} if found.identical else {}
        against = {} if found.against is None else {"against": found.against}
        print(json.dumps(found.scores | extras | against | tables | listed))
    else:
        print(found.subject, *_score_lines(found), sep="\n")
    for note in found.notes:
        print(note, file=sys.stderr if arguments.json else sys.stdout)
    if not arguments.json:
        for text in (*details.as_text(tables), *errors.as_text(listed.get("errors", []))):
            print(f"\n{text}")


def _score_lines(found: "Evaluation") -> Iterator[str]:
    against = found.against or {}
    if against:
        yield f"{'score':>16}{'other':>8}{'difference':>12}{'95% interval':>20}{'p':>8}"
    for name, score in found.scores.items():
        if name in found.identical:
            yield f"{name:10}identical to gold"
        elif name in against:
            difference, low, high, p = against[name].values()
            other, interval = abs(score - difference), f"{low:+.2f} to {high:+.2f}"
            yield f"{name:10}{score:6.2f}{other:8.2f}{difference:+12.2f}{interval:>20}{p:8.4f}"
        else:
            yield f"{name:10}{score:6.2f}"


if __name__ == "__main__":
    sys.exit(command.run_alone(main))
