"""Rank 0's part of a run: its folder, its input data, its checkpoints and its messages."""

import copy
from pathlib import Path

from hpcstruct.core import notes
from hpcstruct.core.errors import bad_file
from hpcstruct.core.options import flag_of
from hpcstruct.core.types import Tree
from hpcstruct.parallel.base import Strategy, Task
from hpcstruct.runs.folder import MODEL, RunFolder
from hpcstruct.runs.progress import Progress
from hpcstruct.store.corpus import Recipe
from hpcstruct.training.caller import Caller
from hpcstruct.training.data.dev import Dev
from hpcstruct.training.data.inputs import Inputs
from hpcstruct.training.history import History, describe_scores, scored_on
from hpcstruct.training.job.job import Job
from hpcstruct.training.loop import Ending
from hpcstruct.training.saving import CHECKPOINT_KIND, Saver


def checkpoint_of(job: Job, folder: RunFolder) -> Tree | None:
    """What the job resumes from, or None for a new run."""
    if job.settings["fresh"]:
        return None
    checkpoint = folder.load_checkpoint(CHECKPOINT_KIND)
    if checkpoint is None and folder.holds(MODEL):
        raise bad_file(
            folder.path,
            f"this folder has a {MODEL} but no checkpoint, so training would replace it",
            "Choose another --out, or discard that model with --fresh",
        )
    return checkpoint


class Coordinator:
    """Only rank 0 has one, and no method is collective. Making it reads the checkpoint."""

    saver: Saver
    """Made by `prepare_to_save`, or by `earlier_ending` for a finished run."""

    def __init__(self, job: Job, folder: RunFolder, progress: Progress, caller: Caller) -> None:
        self._folder, self._progress, self._caller = folder, progress, caller
        self._out, self._is_fresh = job.settings["out"], job.settings["fresh"]
        checkpoint = checkpoint_of(job, folder)
        self.inputs = Inputs(job, checkpoint, caller.data, progress, caller.fingerprints)
        self.inputs.encodings = caller.encodings

    def earlier_ending(self) -> Ending | None:
        """The ending of a run that had finished before this command began."""
        job, checkpoint = self.inputs.job, self.inputs.checkpoint
        if checkpoint is None:
            return None
        history = History(**checkpoint["history"])
        reason = history.reason_to_finish(job.settings)
        if reason is None:
            return None
        self.saver = Saver(self._folder, self.inputs, job.model_class(checkpoint["structure"]), 0)
        self.saver.extras = self._caller.extras
        self.saver.mend_model()
        limits = " and ".join(map(flag_of, history.limits_reached(job.settings)))
        advice = "" if history.converged else f"Raising {limits} continues it, and "
        self._progress.say(
            f"This run is already finished: {reason}. {advice}--fresh starts it again."
        )
        self._say_best()
        self._hand_over()
        return Ending(True, reason)

    def stop_loading(self, ending: Ending) -> None:
        if self._is_fresh:
            self._folder.clear()  # Otherwise the next command would resume the older run.
        self._progress.say(f"Stopped by {ending.reason} while loading. The same command goes on.")

    def tidy_up(self, recipe: Recipe, is_complete: bool) -> None:
        """A finished run keeps its encoded corpus only if that took long to make."""
        is_kept = is_complete and not recipe.is_temporary
        self.inputs.remove_stores(but=recipe.folder if is_kept else None)
        if is_kept:
            self._progress.say(
                f"Only further epochs need {recipe.folder.parent}; it can be deleted."
            )

    def prepare_to_save(self, task: Task, dev: Dev | None) -> None:
        model = task.model
        if dev is not None:
            dev.refuse_if_unusable()
            dev.find_facts = self._caller.dev_facts
        if self._is_fresh:
            self._folder.clear()  # This comes late, so that a mistyped command destroys nothing.
        size = model.weight_count * (task.learner_class.bytes_per_weight(task.settings) + 4)
        size *= self._out is not None
        keeps_last = self._caller.wants_last_epoch
        self.saver = Saver(self._folder, self.inputs, model, size, keeps_last, dev)
        self.saver.calibrates_spans = self._caller.calibrates_spans
        self.saver.saves_at_end = not self._caller.stores_model
        self.saver.extras = self._caller.extras

    def take_strategy_state(self) -> Tree | None:
        """The checkpoint's state to resume from. The rest of the checkpoint is freed."""
        checkpoint, self.inputs.checkpoint = self.inputs.checkpoint, None
        if checkpoint is None:
            return None
        epoch = len(checkpoint["history"]["metrics"]) + 1
        self._progress.say(f"Resuming in epoch {epoch} from the checkpoint in {self._out}.")
        return checkpoint["strategy"]

    def sum_up(self, ending: Ending, strategy: Strategy, seconds: float, compiling: float) -> None:
        say, saver = self._progress.say, self.saver
        if ending.is_finished:
            say(f"Finished: {ending.reason}.")
        elif self._out is None:
            return
        else:
            say(f"Stopped by {ending.reason}, with a checkpoint. The same command goes on.")
        compiled = f", compiling {compiling:.1f} s" if compiling else ""
        say(
            f"time: {seconds:.1f} s{compiled}, checkpoints {saver.seconds:.2f} s "
            f"({100 * saver.seconds / seconds:.1f}%)"
        )
        self._say_best()
        if ending.is_finished:
            if saver.history.stalled:
                notes.warn(
                    "The objective stopped falling short of its optimum, so the model may be poor. "
                    "Features of very different sizes can cause this, and so can an inexact "
                    "gradient, such as a lattice's."
                )
            if advice := strategy.advice(saver.history.phase_totals(strategy.team.size)):
                say(advice)
            self._hand_over()

    def _say_best(self) -> None:
        history = self.saver.history
        if history.best_epoch:
            name, best = (
                scored_on(self.inputs.job.settings),
                self.saver.best_model()["training"]["dev"],
            )
            scores = f", {name} {describe_scores(best)}" if best else ""
            place = "ready" if self._out is None else f"in {Path(self._out, MODEL)}"
            self._progress.say(f"The model is {place} (epoch {history.best_epoch}{scores}).")

    def _hand_over(self) -> None:
        if self._caller.wants_model:
            tree = self.saver.best_model()  # Its weights are private, but its structure is shared.
            self._caller.model = copy.deepcopy(tree | {"weights": None}) | {
                "weights": tree["weights"]
            }
            self._caller.metrics = self.saver.history.metrics
