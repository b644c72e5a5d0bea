"""How a workflow begins: it takes the job's folder, and gives every rank the job's data."""

import contextlib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from hpcstruct.core.errors import InputError, Stopped
from hpcstruct.core.notes import warn
from hpcstruct.core.types import Tree
from hpcstruct.encoder.files import encoder_of, find_encoder
from hpcstruct.encoder.vectors import store_vectors
from hpcstruct.formats.text.sentences.corpus import Column, Corpus, first_text_column
from hpcstruct.models.stored import read_model_tree
from hpcstruct.mpi.team import Team
from hpcstruct.runs.folder import RunFolder
from hpcstruct.runs.stop import StopRequest
from hpcstruct.training.caller import Caller
from hpcstruct.training.coordinator import checkpoint_of
from hpcstruct.training.data.inputs import Inputs
from hpcstruct.training.history import DEV_IS_TRAINING
from hpcstruct.training.job.job import Job, without_encoder
from hpcstruct.training.run import taking_folder
from hpcstruct.workflows.execution import Workplace, workplace

VECTORS = "vectors.partial"
_UNKNOWN_SHARE = 0.25


@dataclass(frozen=True)
class Opened:
    """The folder, checkpoint and fingerprints are rank 0's alone. Methods are collective."""

    job: Job
    place: Workplace
    folder: RunFolder
    vector_home: Path | None
    train: Any = None
    dev: Any = None
    checkpoint: Tree | None = None
    fingerprints: Tree = field(default_factory=dict)
    encoder: Tree | None = None
    """Its identity, once `with_encoder` has found it."""

    @property
    def notes(self) -> Tree:
        """What every run of the workflow adds to its settings."""
        return {DEV_IS_TRAINING: True} if self.job.settings.get(DEV_IS_TRAINING) else {}

    def read(self, job: Job, caller: Caller, resumes: bool = True) -> Self:
        """With this job's data. If it `resumes`, the folder's checkpoint must be the job's."""

        def read() -> Inputs:
            checkpoint = checkpoint_of(job, self.folder) if resumes else None
            inputs = Inputs(job, checkpoint, caller.data, self.place.progress)
            inputs.read({})
            return inputs

        inputs = self.place.team.on_root(read)
        shared: Any = inputs and (inputs.job.settings, inputs.job.given, inputs.train, inputs.dev)
        settings, given, train, dev = self.place.team.broadcast(shared)
        own: Tree = (
            {"checkpoint": inputs.checkpoint, "fingerprints": inputs.fingerprints} if inputs else {}
        )
        return replace(
            self, job=replace(job, settings=settings, given=given), train=train, dev=dev, **own
        )

    def with_encoder(self, wanted: Tree | None) -> Self:
        """With the job's encoder, which must be the one that is `wanted` or that a warm start has.

        An encoder that does not know the training data's script is dropped from the job.
        """
        settings, team = self.job.settings, self.place.team
        if not settings.get("encoder"):
            return self
        if (path := settings["warm_start"]) and wanted is None:
            wanted = team.together(
                lambda: read_model_tree(path, with_arrays=False)["structure"].get("encoder")
            )
            team.raise_together(
                None if wanted else InputError(f"{path} has no encoder. Remove --encoder.")
            )
        words = team.together(lambda: _words(self.train, settings))
        identity = find_encoder(settings["encoder"], team, settings["device"], wanted)
        share = team.together(lambda: encoder_of(identity).unknown_share(words))
        if wanted or share <= _UNKNOWN_SHARE:
            return replace(self, encoder=identity)
        if team.is_root:
            warn(
                f"{settings['encoder']} does not know the script of {share:.0%} of the words in "
                f"{self.train.path}, so the model is trained without it."
            )
        return replace(self, job=team.together(lambda: without_encoder(self.job)))

    def with_vectors(self, corpus: Any) -> Any:
        """The corpus, if there is one, with its vectors in the store, if there is an encoder."""
        if corpus is None or self.encoder is None or self.vector_home is None:
            return corpus
        place, words = self.place, _words(corpus, self.job.settings)
        return store_vectors(
            corpus, words, self.encoder, self.vector_home, place.team, place.stop, place.progress
        )

    def encoded(self) -> Self:
        return replace(self, train=self.with_vectors(self.train), dev=self.with_vectors(self.dev))

    def discard_vectors(self) -> None:
        """On rank 0. Those in --encoded stay, for other jobs."""
        if self.vector_home is not None and self.vector_home.name == VECTORS:
            shutil.rmtree(self.vector_home, ignore_errors=True)


@contextlib.contextmanager
def opened(
    job: Job, team: Team, stop: StopRequest, caller: Caller, work: str, heading: str
) -> Iterator[Opened]:
    """Collective. The runs' files go to the folder `work` within the job's."""
    out, shared = job.settings["out"], job.settings["encoded"]
    with (
        taking_folder(job, team, stop, caller, heading) as (folder, progress, _),
        workplace(team, stop, progress, out and Path(out, work)) as place,
    ):
        home = Path(shared) if shared else Path(out or caller.spare_folder, VECTORS)
        try:
            yield Opened(job, place, folder, home)
        except Stopped as stopped:
            if out is not None:
                progress.say(f"Stopped by {stopped}, with a checkpoint. The same command goes on.")
            raise


def _words(corpus: Any, settings: Tree) -> Column:
    if not isinstance(corpus, Corpus) or not corpus.schema.word_column:
        raise InputError("--encoder reads words. Give CoNLL-U, a column file or JSON Lines.")
    chosen = "" if "form" in corpus.columns else settings.get("input_columns", "").split(",")[0]
    return corpus.columns[
        corpus.column_named(chosen, "Choose from") if chosen else first_text_column(corpus)
    ]
