"""Download public corpora into the data folder: HPCSTRUCT_DATA if it is set, or else data/."""

import argparse
import sys
from typing import TYPE_CHECKING

from hpcstruct import command
from hpcstruct.core.errors import InputError
from hpcstruct.corpora.pinned import pinned_corpora

if TYPE_CHECKING:
    from hpcstruct.mpi.team import Team

_GITHUB = "https://github.com"
_EXAMPLES = (
    "hpcstruct fetch en_ewt conll2000",
    "HPCSTRUCT_DATA=/scratch/corpora hpcstruct fetch UD_German-GSD",
)
_UNPINNED = "No checksum is pinned for this treebank: it is the latest release, unverified."


def main(argv: list[str], team: "Team") -> int:
    arguments = command.parse_together(_parser(), argv, team)
    team.on_root(lambda: _fetch_all(arguments))
    return 0


def _parser() -> command.Parser:
    listing = "".join(f"\n  {name:17}{each.title}" for name, each in pinned_corpora().items())
    parser = command.Parser("fetch", f"{__doc__}\n\ncorpora:{listing}", _EXAMPLES)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="one of the corpora above, or the repository of any Universal Dependencies treebank",
    )
    parser.add_argument(
        "--mirror",
        metavar="URL",
        default=_GITHUB,
        help=f"download from this server, which must have the same paths as {_GITHUB}",
    )
    text = "put this encoder into Hugging Face's cache, for nodes that have no internet"
    parser.add_argument("--encoder", metavar="NAME", help=text)
    return parser


def _fetch_all(arguments: argparse.Namespace) -> None:
    from hpcstruct.corpora.fetching import fetch, resolve
    from hpcstruct.corpora.transfer import Server
    from hpcstruct.runs.progress import Progress
    from hpcstruct.training.job.locations import data_folders

    if not arguments.mirror.startswith(("https://", "http://")):
        raise InputError(f"--mirror is {arguments.mirror!r}, but must be an http(s):// address.")
    progress = Progress("bar" if sys.stdout.isatty() else "lines")
    if arguments.encoder is not None:
        from hpcstruct.encoder.files import find_encoder
        from hpcstruct.mpi.team import Team

        found = find_encoder(arguments.encoder, Team(), "cpu")
        progress.say(f"{found['name']} is ready, at revision {found['revision'] or 'unknown'}.")
    elif not arguments.names:
        raise InputError("Nothing is named. Give a corpus, or --encoder NAME.")
    server = Server(arguments.mirror, progress)
    for corpus in [resolve(name) for name in arguments.names]:
        done = fetch(corpus, data_folders()[0], server)
        progress.say(f"{done.title} is in {done.folder}.")
        progress.say(f"  Licence: {done.licence}\n  Credit: {done.credit}")
        if not done.is_pinned:
            progress.say(f"  {_UNPINNED}")


if __name__ == "__main__":
    sys.exit(command.run_alone(main))
