"""A stage: one run of a workflow, which learns from a table that earlier runs help to make."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcstruct.core.errors import InputError, Stopped
from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.sentences.corpus import Column, Corpus
from hpcstruct.models import stored
from hpcstruct.mpi.team import Team
from hpcstruct.runs.progress import Progress
from hpcstruct.runs.stop import StopRequest
from hpcstruct.training.caller import IN_MEMORY, Caller
from hpcstruct.training.history import describe_scores, scored_on
from hpcstruct.training.job.job import Job, resolve_job, sized_for
from hpcstruct.training.run import run_job
from hpcstruct.workflows.execution import Step
from hpcstruct.workflows.results import Results
from hpcstruct.workflows.schedule import Cost, Vertex

Found = Mapping[str, Tree]
"""The results of the stages that a stage needs, by name."""

_DATA_KEYS = {"train", "dev", "dev_share", "jackknife", "out", "fresh", "time_budget", "progress"}
_UNITS = {
    "segmenter": "units",
    "caseless": "units",
    "splitter": "letters",
    "lemmatiser": "distinct words",
}


def _as_result(model: Tree) -> Tree:
    return {"model": model}


class Material(NamedTuple):
    """What a stage learns from."""

    train: Corpus
    dev: Corpus | None = None
    keep: Callable[[Tree], Tree] = _as_result
    """From what `model.h5` would hold to the stage's result."""


@dataclass(frozen=True)
class Stage:
    """Every rank has the same stages. Rank 0 of the group that trains one calls `prepare`."""

    name: str
    title: str
    keys: Tree
    """Its job keys."""
    prepare: Callable[[Found], Material]
    """If no results are given, gold columns stand in for those that they would predict."""
    needs: tuple[str, ...] = ()
    whole: "Stage | None" = None
    """For a fold, the stage that learns from all the data."""
    share: float = 1.0
    """Its work, as a share of that stage's."""

    @property
    def kind(self) -> str:
        return (self.whole or self).name

    def job(self) -> Job:
        try:
            return _resolved(self.keys)
        except InputError as error:
            raise self.refusal(error) from None

    def refusal(self, error: InputError) -> InputError:
        return InputError(f"In the stage {self.kind}: {error}")

    def vertex(self, cost: Cost) -> Vertex:
        """`cost` is that of the whole stage."""
        own = replace(cost, work=cost.work * self.share)
        return Vertex(self.name, self.kind, self.needs, own, self.title)

    def step(self, cost: Cost, results: Results, notes: Tree) -> Step:
        """`notes` are added to the settings."""
        return Step(self.vertex(cost), functools.partial(self._train, results, notes))

    def train(
        self,
        found: Found,
        folder: Path | None,
        notes: Tree,
        team: Team,
        stop: StopRequest,
        caller: Caller,
    ) -> Material | None:
        """Collective. Rank 0 has what was `found`, and gets the data and the `caller`'s model."""
        data, caller.fingerprints = team.on_root(lambda: self.prepare(found)), {}
        if data is not None:
            caller.data = {"train": data.train} | ({} if data.dev is None else {"dev": data.dev})
        job, own = self.job(), notes | {"out": folder and str(folder), "dev": IN_MEMORY}
        if not team.broadcast("dev" in caller.data):
            own |= {"dev": None, "patience": 0}
        ending = run_job(replace(job, settings=job.settings | own), team, stop, caller)
        if not ending.is_finished:
            raise Stopped(ending.reason)
        return data

    def _train(
        self, results: Results, notes: Tree, team: Team, stop: StopRequest, screen: Progress
    ) -> str:
        found = team.on_root(lambda: {name: results.get(name) for name in self.needs}) or {}
        caller = Caller(stores_model=True, progress=screen)
        data = self.train(found, results.folder(self.name), notes, team, stop, caller)

        def store() -> str:
            assert caller.model is not None and data is not None
            results.put(self.name, data.keep(caller.model) | {"metrics": caller.metrics})
            unknown = data.train.unknown.get("label", np.zeros(0, bool)).sum()
            used = (
                f"learnt from {data.train.offsets[-1] - unknown:,} {_UNITS.get(self.kind, 'words')}"
            )
            scores = describe_scores(caller.model["training"]["dev"])
            return f"{used}, {scored_on(notes)} {scores}" if scores else used

        return team.on_root(store) or ""


def whole_job_stage(
    job: Job, prepare: Callable[[Found], Material], needs: Sequence[Stage]
) -> Stage:
    """A job of one model, as a stage whose data a workflow has read."""
    keys = {
        key: job.settings[key] for key in job.given - _DATA_KEYS if job.settings[key] is not None
    }
    names = tuple(stage.name for stage in needs)
    return Stage("model", "the model", keys | {"model": job.settings["model"]}, prepare, names)


def is_held_out(sentences: int, fold: int, folds: int) -> Array:
    """Dealing sentences to the folds in turn gives better parsers than cutting the file up."""
    return np.arange(sentences) % folds == fold


def fold_stages(
    whole: Stage, folds: int, sentences: int, gold: Column, haste: int = 1
) -> list[Stage]:
    """Jackknifing: taggers like `whole`, each of which tags the sentences that it never saw.

    They get `haste` times fewer epochs.
    """
    keys, epochs = _without_defaults(whole, sentences), whole.job().settings["epochs"]
    keys |= {"epochs": math.ceil(epochs / haste)} if haste > 1 else {}

    def stage(fold: int) -> Stage:
        def prepare(found: Found) -> Material:
            train, is_own = whole.prepare(found).train, is_held_out(sentences, fold, folds)

            def keep(tagger: Tree) -> Tree:
                tags = stored.from_tree(tagger).labels(train.taken(is_own))
                return {"tags": tags.ids_in(gold.names)}

            return Material(train.taken(~is_own), None, keep)

        name, title = f"{whole.name}-{fold + 1}", f"the {whole.name} of fold {fold + 1}"
        return Stage(name, title, keys, prepare, whole.needs, whole, (1 - 1 / folds) / haste)

    return list(map(stage, range(folds)))


def jackknifed(folds: Sequence[Stage], found: Found, offsets: Array, gold: Column) -> Column:
    """Each word's tag from the fold that held its sentence out."""
    ids, lengths = gold.ids.copy(), np.diff(offsets)
    for fold, stage in enumerate(folds):
        if stage.name in found:
            is_own = is_held_out(len(lengths), fold, len(folds))
            ids[np.repeat(is_own, lengths)] = found[stage.name]["tags"]
    return Column(ids, gold.names)


def _resolved(keys: Tree) -> Job:
    return resolve_job(None, keys | {"train": IN_MEMORY})


def _without_defaults(whole: Stage, sentences: int) -> Tree:
    """The keys that change the stage's settings.

    Defaults follow the corpus's size, so a fold has its own. It must get them also where the keys
    spell out the whole stage's defaults, as a trained model's `settings` do.
    """
    keys, wanted = dict(whole.keys), sized_for(whole.job(), sentences).settings
    for key in sorted(keys.keys() - {"model", "learner", "parallel", "warm_start"}):
        fewer = {name: value for name, value in keys.items() if name != key}
        if sized_for(_resolved(fewer), sentences).settings == wanted:
            keys = fewer
    return keys
