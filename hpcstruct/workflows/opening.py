"""How a workflow begins: it takes the job's folder, and gives every rank the job's data."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hpcstruct.core.errors import Stopped
from hpcstruct.core.types import Tree
from hpcstruct.formats.text.sentences.corpus import Corpus
from hpcstruct.mpi.team import Team
from hpcstruct.runs.folder import RunFolder
from hpcstruct.runs.stop import StopRequest
from hpcstruct.training.caller import Caller
from hpcstruct.training.coordinator import checkpoint_of
from hpcstruct.training.data.inputs import Inputs
from hpcstruct.training.history import DEV_IS_TRAINING
from hpcstruct.training.job.job import Job
from hpcstruct.training.run import taking_folder
from hpcstruct.workflows.execution import Workplace, workplace


@dataclass(frozen=True)
class Opened:
    """The folder, the checkpoint and the fingerprints are rank 0's alone."""

    job: Job
    place: Workplace
    train: Corpus
    dev: Corpus | None
    folder: RunFolder
    checkpoint: Tree | None
    fingerprints: Tree

    @property
    def notes(self) -> Tree:
        """What every run of the workflow adds to its settings."""
        return {DEV_IS_TRAINING: True} if self.job.settings.get(DEV_IS_TRAINING) else {}


@contextlib.contextmanager
def opened(job: Job, team: Team, stop: StopRequest, caller: Caller, work: str) -> Iterator[Opened]:
    """Collective. The runs' files go to the folder `work` within the job's."""
    out, heading = job.settings["out"], f"Training the stages of {job.model_class.name}"
    with taking_folder(job, team, stop, caller, heading) as (folder, progress, _):

        def read() -> Inputs:
            inputs = Inputs(job, checkpoint_of(job, folder), caller.data, progress)
            inputs.read({})
            return inputs

        inputs = team.on_root(read)
        shared: Any = team.broadcast(
            (inputs.job.settings, inputs.job.given, inputs.train, inputs.dev) if inputs else ()
        )
        settings, given, train, dev = shared
        job = replace(job, settings=settings, given=given)
        checkpoint, fingerprints = (
            (inputs.checkpoint, inputs.fingerprints) if inputs else (None, {})
        )
        with workplace(team, stop, progress, out and Path(out, work)) as place:
            try:
                yield Opened(job, place, train, dev, folder, checkpoint, fingerprints)
            except Stopped as stopped:
                if out is not None:
                    text = f"Stopped by {stopped}, with a checkpoint. The same command goes on."
                    progress.say(text)
                raise
