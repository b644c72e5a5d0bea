"""Write a chain that was trained on named features as a CRFsuite model."""

import sys
from typing import TYPE_CHECKING

from hpcstruct import command

if TYPE_CHECKING:
    from hpcstruct.mpi.team import Team

_EXAMPLES = ("hpcstruct export runs/addresses -o addresses.crfsuite",)


def main(argv: list[str], team: "Team") -> int:
    parser = command.Parser("export", __doc__, _EXAMPLES)
    parser.add_argument("model", metavar="MODEL", help="model.h5, or the folder that holds it")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write")
    arguments = parser.parse(argv)

    from hpcstruct.api.predictor import load
    from hpcstruct.formats.output import refuse_terminal

    refuse_terminal(arguments.output, ".crfsuite")
    load(arguments.model).export(arguments.output)
    return 0


if __name__ == "__main__":
    sys.exit(command.run_alone(main))
