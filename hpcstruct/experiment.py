"""Search settings, cross-validate and repeat with seeds, as one job on all ranks."""

import sys
from typing import TYPE_CHECKING, Any

from hpcstruct import command
from hpcstruct.core.errors import EXIT_STOPPED, Stopped
from hpcstruct.runs.stop import StopRequest

if TYPE_CHECKING:
    from hpcstruct.mpi.team import Team
    from hpcstruct.workflows.experiments.trials import Design

_EXAMPLES = (
    "mpirun -n 48 hpcstruct experiment JOB.toml --vary c2=0.01..10 --vary learner=sgd,lbfgs "
    "--trials 40 --folds 5 --out search",
    "hpcstruct experiment jobs/ewt-pipeline.toml --vary parser.order=1,2 --seeds 3 --out orders",
)


def main(argv: list[str], team: "Team", stop: StopRequest | None = None) -> int:
    # Imported late, so that a signal during these slow imports is not lost.
    from hpcstruct.training.caller import Caller
    from hpcstruct.workflows.experiments.search import run_experiment

    flags = vars(command.parse_together(_parser(), argv, team))
    design = team.broadcast(team.on_root(lambda: _design(flags)))
    assert design is not None
    try:
        run_experiment(design, team, stop or StopRequest(), Caller())
    except Stopped:
        return EXIT_STOPPED
    return 0


def _design(flags: dict[str, Any]) -> "Design":
    from hpcstruct.runs.folder import was_cleared_before_requeue
    from hpcstruct.training.job.arguments import job_flags
    from hpcstruct.workflows.experiments.trials import design_of

    job_file, flags = job_flags(flags)
    design = design_of(job_file, flags)
    if flags.get("fresh") and was_cleared_before_requeue(design.out):
        del flags["fresh"]
        return design_of(job_file, flags)
    return design


def _parser() -> command.Parser:
    from hpcstruct.training.job.arguments import add_job_arguments
    from hpcstruct.workflows.experiments.trials import OPTIONS

    parser = command.Parser("experiment", __doc__, _EXAMPLES)
    text = "try these values of a job key, or of a stage's as in parser.order; repeatable"
    parser.add_argument("--vary", action="append", metavar="KEY=A,B,C|KEY=LOW..HIGH", help=text)
    parser.add_options(OPTIONS, "the experiment")
    add_job_arguments(parser)
    return parser


if __name__ == "__main__":
    # The handlers stay until the process ends: a late signal must not change the exit status.
    request = StopRequest().__enter__()
    sys.exit(command.run(lambda argv, team: main(argv, team, request)))
