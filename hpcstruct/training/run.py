"""One run of a job: take its folder, prepare or resume, warm up, loop and sum up."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from hpcstruct.core import notes
from hpcstruct.core.errors import Stopped
from hpcstruct.core.memory import format_bytes, release_free_memory
from hpcstruct.core.types import Tree
from hpcstruct.jit.compiled import CompileWatch, watch_compiling
from hpcstruct.mpi.team import Team
from hpcstruct.parallel.base import Strategy
from hpcstruct.runs.folder import RunFolder
from hpcstruct.runs.progress import Progress
from hpcstruct.runs.silence import giving_up_on_silence
from hpcstruct.runs.stop import StopRequest
from hpcstruct.store.corpus import CorpusStore
from hpcstruct.training import sanity_checks
from hpcstruct.training.caller import Caller
from hpcstruct.training.coordinator import Coordinator
from hpcstruct.training.data import preparation
from hpcstruct.training.data.dev import Dev
from hpcstruct.training.job.job import Job, with_learner
from hpcstruct.training.loop import Ending, Loop
from hpcstruct.training.sizing.estimate import Loading, Needs
from hpcstruct.training.unsaved import NoFolder

COMPILING = "Compiling; later runs reuse the result."
T = TypeVar("T")


def run_job(job: Job, team: Team, stop: StopRequest, caller: Caller) -> Ending:
    """Collective. Foreseen errors are raised on every rank. If `out` is None, no file is made."""
    names = job.model_class.name, job.learner_class.name, job.strategy_class.name
    heading = "Training {} with {} under {}".format(*names)
    with taking_folder(job, team, stop, caller, heading) as (folder, progress, compiling):
        started = time.monotonic()
        coordinator = team.on_root(lambda: Coordinator(job, folder, progress, caller))
        return _Run(team, stop, progress, compiling, coordinator, started).carry_out(job)


@contextlib.contextmanager
def taking_folder(
    job: Job, team: Team, stop: StopRequest, caller: Caller, heading: str
) -> Iterator[tuple[RunFolder, Progress, CompileWatch]]:
    """Collective. Rank 0 owns the job's folder inside, and a request to stop cannot hang."""
    progress = caller.progress or Progress(job.settings["progress"], team.is_root)
    stop.set_budget(job.settings["time_budget"])
    progress.say(f"{heading}: {team.describe()}")
    with (
        team.memory_scope(),
        watch_compiling(lambda: progress.say(COMPILING)) as compiling,
        contextlib.ExitStack() as cleanup,
    ):
        out = job.settings["out"]
        folder = NoFolder() if out is None else RunFolder(out)
        team.on_root(lambda: cleanup.enter_context(folder))
        cleanup.enter_context(giving_up_on_silence(stop, team, out))
        yield folder, progress, compiling


@dataclass
class _Run:
    """The steps that all ranks take together."""

    team: Team
    stop: StopRequest
    progress: Progress
    compiling: CompileWatch
    coordinator: Coordinator | None
    started: float

    def carry_out(self, job: Job) -> Ending:
        with contextlib.ExitStack() as cleanup:
            if (store := self._find_store()) is not None:
                cleanup.callback(store.release)
            try:
                ending = self._load_and_train(job, store)
            except Stopped as stopped:
                ending = Ending(False, str(stopped))
                self._on_root(lambda root: root.stop_loading(ending))
        if store is not None and store.recipe.is_private and ending.is_finished:
            self._on_root(lambda root: root.tidy_up(store.recipe, store.is_complete))
        return ending

    def _find_store(self) -> CorpusStore | None:
        recipe = self.team.broadcast(self._on_root(lambda root: root.inputs.recipe()))
        if recipe is None:
            return None
        store = CorpusStore(recipe, self.team, self.stop, self.progress)
        if store.is_reachable():
            return store
        if self.team.is_root:
            notes.warn(
                f"some nodes cannot see {recipe.folder.parent} or the data, so rank 0 reads the "
                "corpus into memory. For a large one, put both on a shared file system."
            )
        return None

    def _load_and_train(self, job: Job, store: CorpusStore | None) -> Ending:
        team, root = self.team, self.coordinator
        recipe = None if store is None else store.recipe
        loading = team.broadcast(self._on_root(lambda root: root.inputs.loading(recipe)))
        needs = Needs(job, team, loading or Loading())
        team.together(needs.require_memory)
        if store is not None:
            team.on_root(lambda: _check_disk(needs, store))
        stored = {} if store is None else store.read()
        self._on_root(lambda root: root.inputs.read(stored))
        if (ending := team.broadcast(self._on_root(Coordinator.earlier_ending))) is not None:
            return ending
        settings = team.broadcast(root.inputs.job.settings if root else {})
        job = replace(with_learner(job, settings["learner"]), settings=settings)
        needs = replace(needs, job=job)
        encoded = self._encode(store, needs)
        with team.totalling_room():
            task, dev, sizes = preparation.share_task(
                job, encoded, root and root.inputs.dev, store, team
            )
            del encoded
            release_free_memory()
            memory = team.together(lambda: needs.require_memory(sizes))
            self.progress.say(f"model: {task.model.describe()}")
            self.progress.say(f"memory: about {format_bytes(memory)} a node")
            is_new = root is not None and root.inputs.checkpoint is None
            team.together(lambda: sanity_checks.check_scales(task) if is_new else None)
            strategy = team.together(lambda: job.strategy_class(task))
            weights = team.node_array(task.model.weight_count, np.float32)
        team.together(lambda: _warm_up(strategy, dev))
        self._on_root(lambda root: root.prepare_to_save(task, dev))
        strategy.start(self._on_root(Coordinator.take_strategy_state))
        saver = root.saver if root else None
        ending = Loop(strategy, weights, dev, saver, self.stop, self.progress, self.compiling).run()
        if root:
            root.sum_up(ending, strategy, time.monotonic() - self.started, self.compiling.seconds)
        if ending.is_finished:
            self._on_root(
                lambda root: sanity_checks.check_learnt(task, root.saver.best_model()["weights"])
            )
        return ending

    def _encode(self, store: CorpusStore | None, needs: Needs) -> Tree | None:
        if store is None:
            return self._on_root(lambda root: preparation.encode(root.inputs))
        was_complete = store.is_complete
        if store.recipe.is_private:
            self._on_root(lambda root: root.inputs.remove_stores(but=store.recipe.folder))
        old = self.coordinator and self.coordinator.inputs.old_model
        tree = old and {"structure": old.model.state, "weights": old.weights}
        store.encode(
            tree or None,
            functools.partial(needs.require_memory, None),
            functools.partial(preparation.check_surveyed, needs),
        )
        del old, tree
        if was_complete:
            self.progress.say(f"encoded: reusing {store.recipe.folder}")
        else:
            seconds = time.monotonic() - self.started
            self.progress.say(f"encoded: {store.recipe.folder}, loaded in {seconds:.1f} s")
        return self._on_root(lambda root: preparation.open_store(root.inputs, store))

    def _on_root(self, action: Callable[[Coordinator], T]) -> T | None:
        return self.team.together(lambda: action(self.coordinator) if self.coordinator else None)


def _check_disk(needs: Needs, store: CorpusStore) -> None:
    if not store.has_index():
        words = sum(each.total_words for each in store.recipe.divisions.values())
        needs.require_disk(words, str(store.recipe.folder.parent), store.held_bytes())


def _warm_up(strategy: Strategy, dev: Dev | None) -> None:
    """Compile the kernels. Ranks start on different ones, and take the rest from the cache."""

    def predict() -> None:
        if dev is not None:
            model, examples = strategy.task.model, dev.examples(0)
            cheapest = np.array([np.argmin(model.costs(examples))], np.int32)
            predicted = np.zeros((examples["offsets"][-1], model.outputs), np.int32)
            model.predict(examples, cheapest, np.zeros(model.weight_count, np.float32), predicted)

    steps = [strategy.warm_up, predict, strategy.warm_up_sharing]
    for step in steps[:: -1 if strategy.team.node_rank % 2 else 1]:
        step()
