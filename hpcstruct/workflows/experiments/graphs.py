"""From an experiment's design to its runs, reading and surveying each kind of data once."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hpcstruct.core.errors import InputError
from hpcstruct.formats.text.sentences.column import Column
from hpcstruct.models import stored
from hpcstruct.models.pipeline.model import TOKENISERS, Pipeline
from hpcstruct.models.stored import StoredModel
from hpcstruct.training import identity
from hpcstruct.training.caller import Caller
from hpcstruct.training.job.job import Job, sized_for, without_encoder
from hpcstruct.workflows import jackknife
from hpcstruct.workflows.experiments.folds import folds_of
from hpcstruct.workflows.experiments.runs import Run, digest_of, scores_on
from hpcstruct.workflows.experiments.trials import Design, Trial
from hpcstruct.workflows.opening import Opened
from hpcstruct.workflows.pipeline import Treebank
from hpcstruct.workflows.settings import stage_keys
from hpcstruct.workflows.stages import Found, Material, Stage, whole_job_stage

_READING = ("model", "input_columns", "skip_unknown", "unknown_label", "normalise", "warm_start")
_SCORED_APART = (*TOKENISERS, "recogniser")
"""A pipeline's scores are taken on given words, so these stages do not change them."""

_Graph = tuple[list[Stage], Callable[[Found], dict[str, float]]]


class Runs:
    """Making it is collective. `jobs` are the trials' as they will be trained."""

    def __init__(self, design: Design, work: Opened, caller: Caller) -> None:
        self._design, self._work, self._caller = design, work, caller
        self._read: dict[str, list[tuple[Opened, Any, str]]] = {}
        self._treebanks: dict[str, Treebank] = {}
        self.all = [run for trial in design.trials for run in self._of(trial)]

    def _of(self, trial: Trial) -> list[Run]:
        team, job, runs = self._work.place.team, trial.job, []
        if job.model_class is not Pipeline and job.settings["jackknife"]:
            columns = {"input_columns": team.together(lambda: jackknife.tagged_columns(job))}
            job = replace(job, settings=job.settings | columns, given=job.given | set(columns))
        files = team.broadcast(team.on_root(lambda: identity.file_fingerprints(job)))
        for fold, (work, held_out, name) in enumerate(self._folds(job), 1):
            job = job if work.encoder or not job.settings.get("encoder") else without_encoder(job)
            data = [name, job.settings["jackknife"]]
            for seed in range(job.settings["seed"], job.settings["seed"] + self._design.seeds):
                own = replace(
                    job, settings=job.settings | {"seed": seed}, given=job.given | {"seed"}
                )
                graph = self._pipeline if job.model_class is Pipeline else self._single
                stages, score = graph(replace(work, job=own), held_out, name)
                last = team.together(stages[-1].job)
                epochs = sized_for(last, len(work.train)).settings["epochs"]
                runs.append(
                    Run(
                        trial,
                        self._design.folds and fold,
                        seed,
                        stages,
                        [*data, files],
                        score,
                        epochs,
                    )
                )
        return runs

    def _folds(self, job: Job) -> list[tuple[Opened, Any, str]]:
        """Each fold's data, what it holds out, and its name. Without folds there is one."""
        key, team = digest_of([job.settings.get(name) for name in _READING]), self._work.place.team
        if key in self._read:
            return self._read[key]
        plain = replace(job, settings=job.settings | {"select_features": None})
        work = self._work.read(plain, self._caller, resumes=False)
        team.together(lambda: self._check(work))
        work = work.with_encoder(None).encoded()
        prints = [
            work.fingerprints.get(each, {}).get("digest") for each in ("train", "dev", "warm_start")
        ]
        name = digest_of(
            key,
            team.broadcast(prints),
            job.settings["dev_share"],
            work.encoder,
            job.settings.get("entities"),
        )
        self._read[key] = [(work, None, name)]
        if count := self._design.folds:
            folds, how = team.together(
                lambda: folds_of(work.train, count, job.settings["encoding"])
            )
            work.place.progress.say(f"folds: {how}")
            self._read[key] = [
                (
                    replace(work, train=work.train.taken(folds != n)),
                    work.train.taken(folds == n),
                    f"{name} {n}/{count}",
                )
                for n in range(count)
            ]
        return self._read[key]

    def _check(self, work: Opened) -> None:
        if work.notes and not self._design.folds:
            raise InputError("The dev data is trained on, so it cannot rank trials. Use --folds.")
        if work.dev is None and not self._design.folds:
            raise InputError("Nothing would score the trials. Add --dev, --dev-share or --folds.")

    def _single(self, work: Opened, held_out: Any, _: str) -> _Graph:
        job, taggers = work.job, []
        if job.settings["jackknife"]:
            taggers = work.place.team.together(
                lambda: jackknife.tagger_stages(job.settings, work.train, work.dev)
            )

        def prepare(found: Found) -> Material:
            return (
                jackknife.retagged(taggers, dict(found), work.train, work.dev)
                if found
                else Material(work.train, work.dev)
            )

        def score(found: Found) -> dict[str, float]:
            tree = found["model"]["model"]
            if held_out is None:
                return tree["training"]["dev"]
            model = stored.from_tree(tree)
            untagged = (
                {taggers[0].keys["label"]: Column.blank(held_out.offsets[-1])} if taggers else {}
            )
            return scores_on(model, held_out.with_columns(untagged) if untagged else held_out)

        return [*taggers, whole_job_stage(job, prepare, taggers)], score

    def _pipeline(self, work: Opened, held_out: Any, name: str) -> _Graph:
        if name not in self._treebanks:
            self._treebanks[name] = Treebank(work, {})
        treebank, team = self._treebanks[name], work.place.team
        stages = team.together(
            lambda: treebank.stages(stage_keys(work.job), work.job.settings["jackknife"])
        )
        varied = {key.partition(".")[0] if "." in key else "" for key in self._design.vary}
        if apart := varied.intersection(_SCORED_APART):
            return team.together(lambda: self._one_stage(stages, min(apart), varied))
        stages = [stage for stage in stages if stage.name not in _SCORED_APART]
        team.raise_together(
            None
            if stages
            else InputError("This treebank gives nothing to score. Give tags or trees.")
        )
        needs = {*stages[-1].needs, *(stage.name for stage in stages[:-1] if not stage.whole)}

        def score(found: Found) -> dict[str, float]:
            return scores_on(StoredModel(*treebank.assembled(found), {}), held_out or work.dev)

        return [*stages[:-1], replace(stages[-1], needs=tuple(sorted(needs)))], score

    def _one_stage(self, stages: list[Stage], name: str, varied: set[str]) -> _Graph:
        stage = next((each for each in stages if each.name == name), None)
        if varied != {name} or self._design.folds or stage is None or stage.prepare({}).dev is None:
            raise InputError(
                f"The {name} does not change a pipeline's scores, so it is ranked by its own. Vary "
                "it alone, without --folds, and with dev data that it can be scored on."
            )
        needed = [each for each in stages if each.name in stage.needs]
        return [*needed, stage], lambda found: found[name]["model"]["training"]["dev"]
