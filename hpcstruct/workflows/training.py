"""Training what a job names: a model, perhaps on an encoder or on predicted tags, or a pipeline."""

import contextlib
import functools
import math
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from hpcstruct.core.errors import InputError, Stopped
from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.sentences.corpus import Corpus
from hpcstruct.formats.text.sentences.unknown import whole_sentences
from hpcstruct.models.pipeline import confidence
from hpcstruct.models.pipeline.model import Pipeline
from hpcstruct.models.stored import model_tree
from hpcstruct.mpi.team import Team
from hpcstruct.prediction.examples import predict_examples
from hpcstruct.runs.folder import MODEL
from hpcstruct.runs.stop import StopRequest
from hpcstruct.training import identity
from hpcstruct.training.caller import Caller
from hpcstruct.training.coordinator import checkpoint_of
from hpcstruct.training.history import History, describe_scores, scored_on
from hpcstruct.training.job.job import Job
from hpcstruct.training.loop import Ending
from hpcstruct.training.run import run_job
from hpcstruct.training.saving import CHECKPOINT_KIND
from hpcstruct.workflows.jackknife import jackknife
from hpcstruct.workflows.opening import Opened, opened
from hpcstruct.workflows.pipeline import Treebank
from hpcstruct.workflows.settings import stage_keys
from hpcstruct.workflows.staged_run import Record, keep_results, metrics_of, train_stages
from hpcstruct.workflows.stages import Stage

WORK = "stage.partial"
_CALIBRATING_WORDS, _CALIBRATING_PARTS = 5000, 8


def train_job(job: Job, team: Team, stop: StopRequest, caller: Caller | None = None) -> Ending:
    """Collective. Foreseen errors are raised on every rank. If `out` is None, no file is kept."""
    caller = caller or Caller(wants_model=False)
    with contextlib.ExitStack() as cleanup:
        if job.settings["out"] is None and (
            job.settings.get("encoder") or job.settings["warm_start"]
        ):
            spare = team.on_root(lambda: cleanup.enter_context(tempfile.TemporaryDirectory()))
            caller.spare_folder = team.broadcast(spare) or ""
        try:
            if job.model_class is Pipeline:
                with opened(
                    job, team, stop, caller, WORK, "Training the stages of pipeline"
                ) as work:
                    return _train_pipeline(work.read(job, caller), caller)
            if "encoder" in job.options:
                return _train_on_encoder(job, team, stop, caller)
            if job.settings["jackknife"] is not None:
                job = jackknife(job, team, stop, caller)
        except Stopped as stopped:
            return Ending(False, str(stopped))
        return run_job(job, team, stop, caller)


def _train_on_encoder(job: Job, team: Team, stop: StopRequest, caller: Caller) -> Ending:
    """All ranks encode the data, which the run then takes as a program's."""
    if job.settings["jackknife"] is not None:
        team.raise_together(InputError("A parser on an encoder needs no tags. Remove --jackknife."))
    with opened(job, team, stop, caller, WORK, "Encoding the data") as work:
        whole = replace(job, settings=job.settings | {"dev_share": 0.0})
        work = work.read(whole, caller, resumes=False)
        checkpoint = team.on_root(lambda: checkpoint_of(job, work.folder))
        work = work.with_encoder(
            team.broadcast(checkpoint and checkpoint["structure"].get("encoder"))
        )
        job = replace(
            work.job, settings=work.job.settings | {"dev_share": job.settings["dev_share"]}
        )

        def is_finished() -> bool:
            if checkpoint is None:
                return False
            settings = identity.continued(job, checkpoint).settings
            return History(**checkpoint["history"]).reason_to_finish(settings) is not None

        try:
            work = work if team.broadcast(team.on_root(is_finished)) else work.encoded()
        except Stopped:  # Otherwise the next command would resume the older run.
            team.on_root(work.folder.clear if job.settings["fresh"] else lambda: None)
            raise
    caller.data = {"train": work.train} | ({} if work.dev is None else {"dev": work.dev})
    if (ending := run_job(job, team, stop, caller)).is_finished:
        team.on_root(work.discard_vectors)
    return ending


def _train_pipeline(work: Opened, caller: Caller) -> Ending:
    """`checkpoint.h5` holds the dictionaries and the finished stages."""
    job, place, team = work.job, work.place, work.place.team
    was_finished = team.broadcast(bool(work.checkpoint and work.checkpoint["history"]["converged"]))
    if was_finished:
        place.progress.say("This run is already finished. --fresh starts it again.")
    tree = team.on_root(work.folder.load_model) if was_finished else None
    saved: Tree = work.checkpoint["stages"] if work.checkpoint else {"state": {}}
    if team.broadcast(tree is None):
        state, record = team.broadcast(saved["state"]), _record(work, saved)
        team.together(lambda: stage_keys(job))
        try:
            work = work.with_encoder(state.get("encoder")).encoded()
            treebank = Treebank(work, state)
        except Stopped:
            team.on_root(record.clear or (lambda: None))
            raise
        stages = team.together(
            lambda: treebank.stages(stage_keys(work.job), job.settings["jackknife"])
        )
        saved["state"] = treebank.state
        train_stages(stages, work, record, "stage")
        tree = _finish(work, treebank, stages, record)
    if tree is not None:
        scores, out = describe_scores(tree["training"]["dev"]), job.settings["out"]
        where = "ready" if out is None else f"in {Path(out, MODEL)}"
        scores = scores and f" ({scored_on(job.settings)}, given its words: {scores})"
        place.progress.say(f"The model is {where}{scores}.")
        if caller.wants_model:
            caller.model, caller.metrics = tree, saved["metrics"]
    return Ending(True, "every stage is done")


def _record(work: Opened, saved: Tree) -> Record:
    def save() -> None:
        checkpoint = {
            "settings": work.job.settings,
            "given": sorted(work.job.given),
            "fingerprints": work.fingerprints,
            "history": {"metrics": [], "converged": "metrics" in saved},
            "stages": saved,
        }
        work.folder.save_checkpoint(CHECKPOINT_KIND, checkpoint)

    clear = None if work.checkpoint else work.folder.clear
    return Record(saved, save, clear, work.folder.write_metrics)


def _finish(work: Opened, treebank: Treebank, stages: list[Stage], record: Record) -> Tree | None:
    """The model, on rank 0. It is written before the checkpoint that calls the run finished."""
    team, results, dev, scores = work.place.team, work.place.results, work.dev, {}

    def assemble() -> Tree:
        model, weights = treebank.assembled(
            {s.name: results.get(s.name) for s in stages if not s.whole}
        )
        return {"state": model.state, "weights": weights}

    own = team.on_root(assemble)
    if dev is not None:
        shared = team.share(own)
        model, weights = Pipeline(shared["state"]), shared["weights"]
        scores = model.score(dev, predict_examples(model, model.encode(dev), weights, team))
        calibration = _calibration(model, weights, dev, team) if not work.notes else None
        own = own and own | {"state": own["state"] | {"confidence": calibration}}

    def write() -> Tree:
        assert own is not None
        metrics = record.saved["metrics"] = metrics_of(stages, work.place)
        training = {
            "settings": work.job.settings,
            "epoch": metrics[-1]["epoch"] if metrics else 0,
            "dev": scores,
        }
        tree = model_tree(Pipeline(own["state"]), own["weights"], training)
        work.folder.save_model(tree)
        work.folder.write_metrics(metrics)
        if work.job.settings["out"] is not None:
            keep_results([stage.name for stage in stages], work.place, record)
        results.discard()
        work.discard_vectors()
        return tree

    return team.on_root(write)


def _calibration(model: Pipeline, weights: Array, dev: Corpus, team: Team) -> Tree | None:
    """From a sample of the dev sentences that have all the answers, which the ranks share."""
    names = [
        *model.state["tagger"]["columns"][:1],
        *(["head"] if "parser" in model.state["models"] else []),
    ]
    is_known = np.all(
        [~dev.is_unknown(name) | (name == "feats") for name in names or ["form"]], axis=0
    )
    usable = np.flatnonzero(whole_sentences(dev, is_known)[dev.offsets[:-1]])
    sample = usable[:: math.ceil(is_known.sum() / _CALIBRATING_WORDS) or 1]

    def evidence(sentences: Array) -> confidence.Evidence:
        part = dev.taken(np.isin(np.arange(len(dev)), sentences))
        return confidence.evidence_of(model.analysis(model.encode(part), weights), part)

    parts = [
        sample[first::_CALIBRATING_PARTS] for first in range(min(_CALIBRATING_PARTS, len(sample)))
    ]
    found = team.deal([functools.partial(evidence, part) for part in parts])
    return confidence.calibrate(found) if found else None
