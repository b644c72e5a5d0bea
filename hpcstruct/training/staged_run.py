"""Rank 0's part of training a model that consists of stages, such as a pipeline."""

import shutil
from pathlib import Path

from hpcstruct.core.types import Tree
from hpcstruct.models.abilities import StagedModel
from hpcstruct.models.stored import StoredModel, model_tree
from hpcstruct.runs.folder import MODEL, RunFolder
from hpcstruct.runs.progress import Progress
from hpcstruct.training.caller import Caller
from hpcstruct.training.data.inputs import Inputs
from hpcstruct.training.history import describe_scores, scored_on
from hpcstruct.training.saving import CHECKPOINT_KIND
from hpcstruct.training.stages import Stages

WORK = "stage.partial"
_OWN_KEYS = {"model", "train", "dev", "dev_share", "out", "format", "encoding", "encoded"}
_OWN_KEYS |= {"fresh", "jackknife"}
"""The job keys that are not passed on to the stages, besides the model's own options."""


class StagedRun:
    """The run's checkpoint holds the finished stages. The one under way has its own, in WORK."""

    def __init__(
        self, model: type[StagedModel], inputs: Inputs, folder: RunFolder, progress: Progress
    ) -> None:
        self._model, self._inputs, self._folder, self._progress = model, inputs, folder, progress
        job = inputs.job
        self._out, blank = job.settings["out"], {"digest": "stage", "done": 0, "metrics": []}
        self._saved: Tree = inputs.checkpoint["stages"] if inputs.checkpoint else blank
        passed = job.given - _OWN_KEYS - {option.name for option in model.options}
        shared = {key: job.settings[key] for key in passed if job.settings[key] is not None}
        lessons = model.lessons(inputs.train, inputs.dev, job.settings, shared, self._saved)
        self._lesson_count = len(lessons)
        work = None if self._out is None else Path(self._out, WORK)
        self.stages = Stages(lessons, self._saved, work, self._save, progress, model.name)
        self._was_finished = self._saved["done"] == len(lessons)
        if inputs.checkpoint is None:
            self.stages.check_files()
            folder.clear()  # This comes late, so that a mistyped command destroys nothing.
            if work is not None:
                shutil.rmtree(work, ignore_errors=True)
            self._save()

    def finish(self, caller: Caller) -> None:
        """Put the stages together, unless an earlier command has."""
        tree = self._folder.load_model() if self._was_finished else None
        if tree is None:
            tree = self._assembled()
            self._folder.save_model(tree)
        if self._was_finished:
            self._progress.say("This run is already finished. --fresh starts it again.")
        scores = describe_scores(tree["training"]["dev"])
        place = "ready" if self._out is None else f"in {Path(self._out, MODEL)}"
        if scores:
            place += f" ({scored_on(self._inputs.job.settings)}, given its words: {scores})"
        self._progress.say(f"The model is {place}.")
        if caller.wants_model:
            caller.model, caller.metrics = tree, self._saved["metrics"]

    def _assembled(self) -> Tree:
        (model, weights), dev = self._model.assembled(self._saved), self._inputs.dev
        scores = (
            {} if dev is None else model.score(dev, StoredModel(model, weights, {}).predict(dev))
        )
        epoch = self._saved["metrics"][-1]["epoch"] if self._saved["metrics"] else 0
        training = {"settings": self._inputs.job.settings, "epoch": epoch, "dev": scores}
        return model_tree(model, weights, training)

    def _save(self) -> None:
        job = self._inputs.job
        checkpoint = {
            "settings": job.settings,
            "given": sorted(job.given),
            "fingerprints": self._inputs.fingerprints,
            "history": {"metrics": [], "converged": self._saved["done"] == self._lesson_count},
            "stages": self._saved,
        }
        self._folder.save_checkpoint(CHECKPOINT_KIND, checkpoint)
        self._folder.write_metrics(self._saved["metrics"])
