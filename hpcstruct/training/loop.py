"""The one training loop. It owns epochs, dev scoring, progress, stopping and checkpoints."""

import math
import time
from dataclasses import dataclass

from tqdm import tqdm

from hpcstruct.core.types import Array, Tree
from hpcstruct.jit.compiled import CompileWatch
from hpcstruct.learners.base import DivergedError
from hpcstruct.models.base import ANCHOR
from hpcstruct.parallel.base import Strategy
from hpcstruct.parallel.online import OnlineStrategy
from hpcstruct.runs.progress import Progress
from hpcstruct.runs.stop import StopRequest
from hpcstruct.training.data.dev import Dev
from hpcstruct.training.history import describe_scores, scored_on
from hpcstruct.training.saving import Saver


@dataclass(frozen=True)
class Ending:
    """Why the loop returned. A run that is not finished goes on from its checkpoint."""

    is_finished: bool
    reason: str


@dataclass
class Loop:
    """Every rank runs it. Rank 0 alone has `saver`, and takes the decisions."""

    strategy: Strategy
    weights: Array
    """What the latest epoch predicts with, in memory that a node shares."""
    dev: Dev | None
    saver: Saver | None
    stop: StopRequest
    progress: Progress
    compiling: CompileWatch

    def __post_init__(self) -> None:
        self.task = self.strategy.task
        self.team = self.task.team
        self._reads_ahead = isinstance(self.strategy, OnlineStrategy)

    def run(self) -> Ending:
        try:
            while (ending := self._work_and_save()) is None:
                pass
        except DivergedError as error:
            if error.is_shared:
                self.team.on_root(lambda: self._root_saver.save_model())
            raise
        return ending

    @property
    def _root_saver(self) -> Saver:
        assert self.saver is not None
        return self.saver

    def _work_and_save(self) -> Ending | None:
        """Advance to the next point where a checkpoint is safe, and write one if it is time."""
        team = self.team
        epoch = team.broadcast(self.saver.history.epochs_done + 1 if self.saver else 0)
        ended = self._advance(epoch)
        if ended:
            self._end_epoch(epoch)
        stop_reasons = team.gather(self.stop.reason)
        ending, saves = team.broadcast(self._decide(ended, stop_reasons))
        if saves:
            state = self.strategy.state()
            team.on_root(lambda: self._root_saver.save(state))
        return ending

    def _advance(self, epoch: int) -> bool:
        label = f"epoch {epoch}/{self.task.settings['epochs']}"
        self.progress.begin(label, self.task.example_count, "examples")
        self.task.pager.begin_epoch(self.task.settings["seed"], epoch)
        self.strategy.phases.restart()
        started = time.perf_counter() - self.compiling.seconds
        ended = self.strategy.advance(epoch, self._should_pause)
        seconds = time.perf_counter() - self.compiling.seconds - started
        phases = self.team.gather(self.strategy.phases.seconds)
        if self.saver:
            self.saver.history.add_time(seconds, phases)
        return ended

    def _should_pause(self, examples_done: int) -> bool:
        if self._reads_ahead:
            self.task.pager.follow(examples_done)
        if self.saver is None:
            return self.stop.reason is not None
        self.progress.update(examples_done)
        return self.stop.reason is not None or self.saver.is_due()

    def _end_epoch(self, epoch: int) -> None:
        self.strategy.write_weights(self.weights)
        if ANCHOR in self.task.examples and self.team.is_root:
            self.weights += self.task.examples[ANCHOR]
        self.team.on_root(self._check_weights)
        scores = {}
        if self.dev is not None:
            self.team.broadcast_to_nodes(self.weights)
            scores = self.dev.score(self.weights, self.team)
        facts = {"ranks": self.team.size, **self.strategy.epoch_facts()} if self.saver else {}
        facts |= self.dev.facts if self.dev else {}
        self.team.on_root(lambda: self._record_epoch(epoch, scores, facts))

    def _check_weights(self) -> None:
        if not math.isfinite(float(self.weights.min(initial=0)) + self.weights.max(initial=0)):
            raise DivergedError(
                "Training diverged: the weights are no longer finite. Scale large feature "
                "values down, or take smaller steps."
            )

    def _record_epoch(self, epoch: int, scores: dict[str, float], facts: Tree) -> None:
        saver, settings = self._root_saver, self.task.settings
        seconds = saver.history.train_seconds
        saver.history.converged = self.strategy.converged
        is_best = saver.end_epoch(self.weights, scores, facts)
        rate = self.task.example_count / max(seconds, 1e-9)
        parts = [f"{seconds:.2f} s", f"{rate:,.0f} examples/s"]
        parts += [f"objective {facts['objective']:,.3f}"] if "objective" in facts else []
        if scores:
            mark = " (best)" if is_best else ""
            parts.append(f"{scored_on(settings)} {describe_scores(scores)}{mark}")
        if epoch < settings["epochs"]:
            left = tqdm.format_interval(seconds * (settings["epochs"] - epoch))
            parts.append(f"about {left} left")
        self.progress.say(f"epoch {epoch}/{settings['epochs']}: {', '.join(parts)}")

    def _decide(self, ended: bool, stop_reasons: list[str | None]) -> tuple[Ending | None, bool]:
        """Whether to end, and whether to write a checkpoint. Rank 0's answer counts."""
        if self.saver is None:
            return None, False
        if ended and (reason := self.saver.history.reason_to_finish(self.task.settings)):
            return Ending(True, reason), self.saver.saves_at_end
        if reason := next(filter(None, stop_reasons), None):
            return Ending(False, reason), True
        return None, self.saver.is_due() or (ended and self.saver.is_cheap())
