"""One run of a job: take its folder, prepare or resume, warm up, loop and sum up."""

import contextlib
import copy
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.memory import format_bytes
from hpcstruct.core.options import flag_of
from hpcstruct.core.types import Examples, Tree
from hpcstruct.formats.base import Dataset
from hpcstruct.jit.compiled import CompileWatch, watch_compiling
from hpcstruct.mpi.team import Team
from hpcstruct.parallel.base import Strategy, Task
from hpcstruct.runs.folder import MODEL, RunFolder
from hpcstruct.runs.progress import Progress
from hpcstruct.runs.stop import StopRequest
from hpcstruct.training import preparation
from hpcstruct.training.history import History, describe_scores
from hpcstruct.training.jackknife import Jackknife
from hpcstruct.training.job import Job, with_learner
from hpcstruct.training.loop import Ending, Loop
from hpcstruct.training.preparation import Inputs
from hpcstruct.training.saving import CHECKPOINT_KIND, Saver
from hpcstruct.training.unsaved import Keeper, NoFolder

COMPILING = "Compiling on one rank per node; later runs reuse the result."
_STOPPED = "Stopped by {}, with a checkpoint. The same command goes on."


@dataclass
class Caller:
    """What a program that trains from Python gives and gets, on rank 0."""

    data: dict[str, Dataset] = field(default_factory=dict)
    """`train` and `dev`, where they come from no file."""
    wants_last_epoch: bool = False
    """Whether dev scores are only reported. It holds for a run without a folder."""
    model: Tree | None = None
    """A private copy of what `model.h5` holds, once the run is finished."""
    metrics: list[Tree] = field(default_factory=list)


def run_job(job: Job, team: Team, stop: StopRequest, caller: Caller | None = None) -> Ending:
    """Collective. Foreseen errors are raised on every rank. If `out` is None, no file is made."""
    progress = Progress(job.settings["progress"], team.is_root)
    stop.set_budget(job.settings["time_budget"])
    names = job.model_class.name, job.learner_class.name, job.strategy_class.name
    progress.say("Training {} with {} under {}: ".format(*names) + team.describe())
    with (
        team.memory_scope(),
        watch_compiling(lambda: progress.say(COMPILING)) as compiling,
        contextlib.ExitStack() as cleanup,
    ):
        out = job.settings["out"]
        folder = NoFolder() if out is None else RunFolder(out, progress.warn)
        team.on_root(lambda: cleanup.enter_context(folder))
        return _Run(job, team, stop, progress, folder, compiling, caller).carry_out()


@dataclass
class _Run:
    job: Job
    team: Team
    stop: StopRequest
    progress: Progress
    folder: RunFolder
    compiling: CompileWatch
    caller: Caller | None

    def carry_out(self) -> Ending:
        team, started = self.team, time.monotonic()
        inputs = team.on_root(self._read)
        ending = team.broadcast(team.on_root(lambda: self._earlier_ending(inputs)))
        if ending is not None:
            return ending
        settings = team.broadcast(inputs.job.settings if inputs else {})
        self.job = replace(with_learner(self.job, settings["learner"]), settings=settings)
        jackknife = None
        if settings["jackknife"] is not None:
            jackknife = team.on_root(lambda: self._open_jackknife(inputs))
            if (ending := self._jackknife(jackknife, inputs)) is not None:
                return ending
        encoded = team.on_root(lambda: preparation.encode(inputs) if inputs else None)
        task, dev = preparation.share_task(self.job, encoded, team)
        del encoded
        memory = team.together(lambda: preparation.estimate_memory(self.job, task, dev))
        self.progress.say(f"model: {task.model.describe()}")
        self.progress.say(f"memory: about {format_bytes(memory)} a node")

        strategy = team.together(lambda: self.job.strategy_class(task))
        team.together(lambda: _warm_up(strategy, dev) if team.is_node_leader else None)
        team.together(lambda: None if team.is_node_leader else strategy.warm_up())
        saver = team.on_root(lambda: self._make_saver(inputs, task, dev) if inputs else None)
        team.on_root(lambda: jackknife.save_tagger() if jackknife else None)
        strategy.start(self._take_strategy_state(inputs))
        dev_data = inputs.dev if inputs else None
        ending = Loop(
            strategy, dev, dev_data, saver, self.stop, self.progress, self.compiling
        ).run()
        if saver is not None:
            self._sum_up(ending, saver, time.monotonic() - started)
            if ending.is_finished:
                if advice := strategy.advice(saver.history.phase_totals(team.size)):
                    self.progress.say(advice)
                self._hand_over(saver)
        return ending

    def _read(self) -> Inputs:
        resumes = not self.job.settings["fresh"]
        checkpoint = self.folder.load_checkpoint(CHECKPOINT_KIND) if resumes else None
        if resumes and checkpoint is None and self.folder.holds(MODEL):
            raise bad_file(
                self.folder.path,
                f"this folder has a {MODEL} but no checkpoint, so training would replace it",
                "Choose another --out, or discard that model with --fresh",
            )
        in_memory = self.caller.data if self.caller else {}
        return preparation.read_inputs(self.job, in_memory, checkpoint, self.progress)

    def _open_jackknife(self, inputs: Inputs | None) -> Jackknife:
        assert inputs is not None
        return Jackknife(self.job, inputs.train, inputs.dev, self.folder, self.progress)

    def _jackknife(self, jackknife: Jackknife | None, inputs: Inputs | None) -> Ending | None:
        """Train the taggers, each as a run of its own, and retag the data, unless stopped."""
        team, caller = self.team, Caller()

        def next_job() -> Job | None:
            assert jackknife is not None and inputs is not None
            if caller.model is not None:
                jackknife.finish_lesson(caller.model)
            if (lesson := jackknife.next_lesson()) is None:
                inputs.train, inputs.dev = jackknife.retagged(inputs.dev)
                return None
            caller.data["train"] = lesson.data
            return lesson.job

        while (job := team.broadcast(team.on_root(next_job))) is not None:
            ending = run_job(job, team, self.stop, caller)
            if ending.is_finished:
                continue
            if not isinstance(self.folder, NoFolder):
                if self.job.settings["fresh"]:  # or the next command would find the older run
                    team.on_root(self.folder.clear)
                self.progress.say(_STOPPED.format(ending.reason))
            return ending
        return None

    def _hand_over(self, saver: Saver) -> None:
        if self.caller is not None:
            self.caller.model = copy.deepcopy(saver.best_model())
            self.caller.metrics = saver.history.metrics

    def _earlier_ending(self, inputs: Inputs | None) -> Ending | None:
        """The ending of a run that had finished before this command began."""
        if inputs is None or inputs.checkpoint is None:
            return None
        checkpoint = inputs.checkpoint
        history = History(**checkpoint["history"])
        reason = history.reason_to_finish(inputs.job.settings)
        if reason is None:
            return None
        saver = Saver(self.folder, inputs, self.job.model_class(checkpoint["structure"]), 0)
        saver.mend_model()
        limits = " and ".join(map(flag_of, history.limits_reached(inputs.job.settings)))
        advice = "" if history.converged else f"Raising {limits} continues it, and "
        self.progress.say(
            f"This run is already finished: {reason}. {advice}--fresh starts it again."
        )
        self._say_best(history)
        self._hand_over(saver)
        return Ending(True, reason)

    def _make_saver(self, inputs: Inputs, task: Task, dev: Examples | None) -> Saver:
        model = task.model
        if dev is not None:
            model.score(inputs.dev, np.zeros((dev["offsets"][-1], model.outputs), np.int32))
        if isinstance(self.folder, NoFolder):
            return Keeper(inputs, model, self.caller is not None and self.caller.wants_last_epoch)
        if self.job.settings["fresh"]:
            self.folder.clear()  # only now, so that a mistyped command costs nothing
        size = model.weight_count * (task.learner_class.bytes_per_weight(task.settings) + 4)
        return Saver(self.folder, inputs, model, size)

    def _take_strategy_state(self, inputs: Inputs | None) -> Tree | None:
        if inputs is None or inputs.checkpoint is None:
            return None
        checkpoint, inputs.checkpoint = inputs.checkpoint, None
        epoch = len(checkpoint["history"]["metrics"]) + 1
        self.progress.say(f"Resuming in epoch {epoch} from the checkpoint in {self.folder.path}.")
        return checkpoint["strategy"]

    def _sum_up(self, ending: Ending, saver: Saver, seconds: float) -> None:
        say = self.progress.say
        if ending.is_finished:
            say(f"Finished: {ending.reason}.")
        elif isinstance(self.folder, NoFolder):
            return
        else:
            say(_STOPPED.format(ending.reason))
        compiling = f", compiling {self.compiling.seconds:.1f} s" * (self.compiling.seconds > 0)
        say(
            f"time: {seconds:.1f} s{compiling}, checkpoints {saver.seconds:.2f} s "
            f"({100 * saver.seconds / seconds:.1f}%)"
        )
        self._say_best(saver.history)

    def _say_best(self, history: History) -> None:
        if history.best_epoch:
            scores = f", dev {describe_scores(history.best_scores)}" * bool(history.best_scores)
            is_saved = not isinstance(self.folder, NoFolder)
            place = f"in {Path(self.folder.path, MODEL)}" if is_saved else "ready"
            self.progress.say(f"The model is {place} (epoch {history.best_epoch}{scores}).")


def _warm_up(strategy: Strategy, dev: Examples | None) -> None:
    """Compile what the node's other ranks will need, so that they load it from the cache."""
    strategy.warm_up()
    if dev is not None:
        model = strategy.task.model
        cheapest = np.array([np.argmin(model.costs(dev))], np.int32)
        predicted = np.zeros((dev["offsets"][-1], model.outputs), np.int32)
        model.predict(dev, cheapest, np.zeros(model.weight_count, np.float32), predicted)
