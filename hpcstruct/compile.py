"""Fill the cache of compiled kernels ahead of time, for a container or a job's prologue."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcstruct import command
from hpcstruct.core.errors import InputError
from hpcstruct.core.options import either
from hpcstruct.jit import PORTABLE
from hpcstruct.models import MODELS

if TYPE_CHECKING:
    from hpcstruct.mpi.team import Team

_EXAMPLES = (
    "hpcstruct compile runs/entities                (what predicting with this model needs)",
    "hpcstruct compile chain --learner lbfgs        (training and predicting)",
    "HPCSTRUCT_CACHE=/opt/kernels hpcstruct compile --portable x86-64-v3",
)
_TINY_FILES = {"conllu": "1\ta" + "\t_" * 8, "columns": "a b", "crfsuite": "a\tb:0.5"}


def main(argv: list[str], team: "Team") -> int:
    _choose_processor(argv)
    flags = vars(command.parse_together(_parser(), argv, team))
    level = flags.pop("portable")

    from hpcstruct import api
    from hpcstruct.jit.cache import cache_folder, can_run
    from hpcstruct.jit.compiled import watch_compiling
    from hpcstruct.runs.progress import Progress

    names, say = flags.pop("models") or list(MODELS), Progress("lines", team.is_root).say
    if level is not None and not can_run(level):
        raise InputError(f"This processor cannot run {level} code. Choose a lower --portable.")
    folder = team.together(cache_folder)
    if folder is None:
        raise InputError("The cache cannot be written. Set HPCSTRUCT_CACHE to a writable folder.")
    for name in names:
        if name not in MODELS and not os.path.exists(name):
            raise InputError(f"{name} is no model file. Give one, or {either(list(MODELS))}.")
    for name in names:
        with watch_compiling(lambda: None) as watch:
            predictor = _trained(name, flags) if name in MODELS else api.load(name)
            if name not in MODELS and predictor.settings["model"] == "lattice":
                predictor = _trained("lattice", {"objective": predictor.settings["objective"]})
            _predict_with(predictor)
        say(f"{name}: compiled in {watch.seconds:.0f} s" if watch.seconds else f"{name}: ready")
    say(f"The kernels are in {folder}.")
    return 0


def _parser() -> command.Parser:
    from hpcstruct.training.job.arguments import add_part_arguments
    from hpcstruct.training.job.catalogue import JOB_OPTIONS

    parser = command.Parser("compile", __doc__, _EXAMPLES)
    text = f"a trained model, or {either(list(MODELS))}; default: all those"
    parser.add_argument("models", nargs="*", metavar="MODEL", help=text)
    _add_portable(parser)
    parser.add_options(each for each in JOB_OPTIONS if each.name in ("learner", "parallel"))
    add_part_arguments(parser)
    return parser


def _add_portable(parser: command.Parser) -> None:
    text = "compile for every processor of this level, and not for this one alone"
    parser.add_argument("--portable", choices=PORTABLE, help=text)


def _choose_processor(argv: list[str]) -> None:
    """Numba reads these variables when it is imported, which the full parser does."""
    _add_portable(parser := command.Parser("compile", ""))
    with contextlib.suppress(command.Answered, InputError):  # The full parser answers those.
        if level := parser.parse_known_args(argv)[0].portable:
            os.environ |= {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": ""}


def _trained(name: str, flags: dict[str, Any]) -> Any:
    """A throw-away model, of the bundled sample or of generated grids."""
    from hpcstruct import api
    from hpcstruct.core.table import load

    data = {"train": "shapes:dev", "dev": "shapes:dev"} if load(MODELS[name]).takes else {}
    flags = {key: value[-1] if key == "lexicon" else value for key, value in flags.items()}
    return api.train(model=name, epochs=1, progress="none", **data, **flags)


def _predict_with(predictor: Any) -> None:
    from hpcstruct.core.notes import withheld
    from hpcstruct.formats.text.reading import read_corpus

    with withheld(), tempfile.TemporaryDirectory() as folder:
        predictor.warm_up()
        for format, line in _TINY_FILES.items():
            (path := Path(folder, format)).write_text(line + "\n")
            dict(read_corpus(str(path), format).columns)


if __name__ == "__main__":
    sys.exit(command.run(main))
