"""Train a model, or resume its training. Start it with mpirun or srun to use more cores."""

import dataclasses
import sys
from typing import TYPE_CHECKING, Any

from hpcstruct import command
from hpcstruct.core.errors import EXIT_STOPPED
from hpcstruct.runs.stop import StopRequest

if TYPE_CHECKING:
    from hpcstruct.mpi.team import Team
    from hpcstruct.training.job.job import Job

_EXAMPLES = (
    "mpirun -n 4 python -m hpcstruct.train        (the bundled sample)",
    "hpcstruct train --model beam-parser --train train.conllu --dev dev.conllu --out parser",
    "hpcstruct train jobs/ewt-beam-parser.toml --epochs 20",
)
_NEXT_STEP = (
    "That was the small bundled sample. To train on real data:\n"
    "  mpirun -n {ranks} python -m hpcstruct.train --model {model} "
    "--train train.conllu --dev dev.conllu --out runs/mine"
)


def main(argv: list[str], team: "Team", stop: StopRequest | None = None) -> int:
    """`stop` is passed by a caller that has been noting signals already."""
    # Imported late, so that a signal during these slow imports is not lost.
    from hpcstruct.runs.progress import Progress
    from hpcstruct.workflows.training import train_job

    flags = vars(command.parse_together(_parser(), argv, team))
    job = team.broadcast(team.on_root(lambda: _resolve(flags)))
    assert job is not None
    ending = train_job(job, team, stop or StopRequest())
    if ending.is_finished and job.uses_sample:
        advice = _NEXT_STEP.format(ranks=team.size, model=job.model_class.name)
        Progress(job.settings["progress"], team.is_root).say(advice)
    return 0 if ending.is_finished else EXIT_STOPPED


def _resolve(flags: dict[str, Any]) -> "Job":
    from hpcstruct.runs.folder import was_cleared_before_requeue
    from hpcstruct.training.job.arguments import job_of

    job = job_of(flags)
    if job.settings["fresh"] and was_cleared_before_requeue(job.settings["out"]):
        return dataclasses.replace(job, settings=job.settings | {"fresh": False})
    return job


def _parser() -> command.Parser:
    from hpcstruct.training.job.arguments import add_job_arguments

    parser = command.Parser("train", __doc__, _EXAMPLES)
    add_job_arguments(parser)
    return parser


if __name__ == "__main__":
    # The handlers stay until the process ends: a late signal must not change the exit status.
    request = StopRequest().__enter__()
    sys.exit(command.run(lambda argv, team: main(argv, team, request)))
