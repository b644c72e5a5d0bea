"""Training whatever a job names: one model, a jackknifed parser, or a pipeline."""

from pathlib import Path

from hpcstruct.core.errors import Stopped
from hpcstruct.core.types import Tree
from hpcstruct.formats.text.sentences.corpus import Corpus
from hpcstruct.models.pipeline.model import Pipeline
from hpcstruct.models.stored import StoredModel, model_tree
from hpcstruct.mpi.team import Team
from hpcstruct.runs.folder import MODEL
from hpcstruct.runs.stop import StopRequest
from hpcstruct.training.caller import Caller
from hpcstruct.training.history import describe_scores, scored_on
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


def train_job(job: Job, team: Team, stop: StopRequest, caller: Caller | None = None) -> Ending:
    """Collective. Foreseen errors are raised on every rank. If `out` is None, no file is kept."""
    caller = caller or Caller(wants_model=False)
    try:
        if job.model_class is Pipeline:
            with opened(job, team, stop, caller, WORK) as work:
                return _train_pipeline(work, caller)
        if job.settings["jackknife"] is not None:
            job = jackknife(job, team, stop, caller)
    except Stopped as stopped:
        return Ending(False, str(stopped))
    return run_job(job, team, stop, caller)


def _train_pipeline(work: Opened, caller: Caller) -> Ending:
    """`checkpoint.h5` holds the dictionaries and the finished stages."""
    job, place, team = work.job, work.place, work.place.team
    was_finished = team.broadcast(bool(work.checkpoint and work.checkpoint["history"]["converged"]))
    if was_finished:
        place.progress.say("This run is already finished. --fresh starts it again.")
    tree = team.on_root(work.folder.load_model) if was_finished else None
    saved: Tree = work.checkpoint["stages"] if work.checkpoint else {"state": {}}
    if team.broadcast(tree is None):
        keys = team.together(lambda: stage_keys(job))
        treebank = Treebank(work.train, work.dev, team.broadcast(saved["state"]), team)
        stages = team.together(lambda: treebank.stages(keys, job.settings["jackknife"]))
        saved["state"], record = treebank.state, _record(work, saved)
        train_stages(stages, work, record, "stage")
        tree = team.on_root(lambda: _finish(work, stages, record))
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


def _finish(work: Opened, stages: list[Stage], record: Record) -> Tree:
    """The model is written first, since the checkpoint then says that the run is finished."""
    results = {
        stage.name: work.place.results.get(stage.name) for stage in stages if not stage.whole
    }
    metrics = record.saved["metrics"] = metrics_of(stages, work.place)
    tree = pipeline_tree(record.saved["state"], results, work.dev, work.job.settings)
    work.folder.save_model(tree)
    work.folder.write_metrics(metrics)
    if work.job.settings["out"] is not None:
        keep_results([stage.name for stage in stages], work.place, record)
    work.place.results.discard()
    return tree


def pipeline_tree(
    state: Tree, results: dict[str, Tree], dev: Corpus | None, settings: Tree
) -> Tree:
    """What `model.h5` holds, from the results of the stages that are not folds."""
    model, weights = Pipeline.assembled(state, {name: r["model"] for name, r in results.items()})
    scores = results.get("parser", {}).get("scores", {})
    if dev is not None and not scores:
        scores = model.score(dev, StoredModel(model, weights, {}).predict(dev))
    epoch = max((len(result["metrics"]) for result in list(results.values())[-1:]), default=0)
    return model_tree(model, weights, {"settings": settings, "epoch": epoch, "dev": scores})
