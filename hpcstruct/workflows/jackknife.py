"""Giving a parser's data predicted tags: each fold's come from a tagger that never saw it."""

import contextlib
import functools
import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Tree
from hpcstruct.formats.hdf5 import UnreadableFile, read_tree
from hpcstruct.formats.text.sentences.corpus import Column, Corpus, counted
from hpcstruct.models import stored
from hpcstruct.models.abilities import TagReadingModel, class_with, having
from hpcstruct.mpi.team import Team
from hpcstruct.runs.stop import StopRequest
from hpcstruct.scoring.labels import per_cent
from hpcstruct.training.caller import Caller
from hpcstruct.training.data import warm_start
from hpcstruct.training.job.job import Job
from hpcstruct.workflows.costs import cost_of
from hpcstruct.workflows.opening import Opened, opened
from hpcstruct.workflows.staged_run import Record, keep_results, train_stages
from hpcstruct.workflows.stages import Material, Stage, fold_stages, jackknifed

_RECORD, _KIND, _WORK = "jackknife.h5", "jackknife", "jackknife.partial"
_SHARED_KEYS = ("seed", "checkpoint_every")
_TAG_COLUMNS = ("upos", "xpos", "feats")


def jackknife(job: Job, team: Team, stop: StopRequest, caller: Caller) -> Job:
    """Collective. Train the taggers, and return the parser's job. `caller` then has its data."""
    chosen = team.broadcast(team.on_root(lambda: tagged_columns(job)))
    settings = job.settings | {"input_columns": chosen}
    job = replace(job, settings=settings, given=job.given | {"input_columns"})
    with opened(
        job, team, stop, caller, _WORK, f"Tagging the data of {job.model_class.name}"
    ) as work:
        work = work.read(job, caller)
        stages = team.together(lambda: tagger_stages(work.job.settings, work.train, work.dev))
        record = team.on_root(lambda: _record(work))
        train_stages(stages, work, record, "jackknife")
        team.on_root(lambda: _hand_over(work, stages, record, caller) if record else None)
    caller.fingerprints, caller.progress = work.fingerprints, work.place.progress
    return replace(work.job, settings=work.job.settings | {"fresh": False})


def tagged_columns(job: Job) -> str:
    """The parser reads only FORM and the column that the tagger predicts."""
    class_with(TagReadingModel, job.model_class, "--jackknife")
    columns, origin = ["form", "upos"], "--input-columns"
    if (old := warm_start.inherit(job)[1]) is not None:
        columns = having(TagReadingModel, old.model, "--jackknife").columns
        origin = "the model of --warm-start"
    elif "input_columns" in job.given:
        columns = job.settings["input_columns"].lower().replace(",", " ").split()
    tags = sorted(set(columns) - {"form"})
    if len(tags) != 1 or tags[0] not in _TAG_COLUMNS:
        raise InputError(
            f"--jackknife predicts one of {', '.join(_TAG_COLUMNS)}, but {origin} has "
            f"{','.join(columns)}. Train the parser with --input-columns form,upos."
        )
    return f"form,{tags[0]}" if "form" in columns else tags[0]


def tagger_stages(settings: Tree, train: Corpus, dev: Corpus | None) -> list[Stage]:
    """First the tagger of all the data, then one for each fold."""
    column, folds = _column(settings), settings["jackknife"]
    for corpus in filter(None, (train, dev)):
        corpus.heads()  # This refuses a broken treebank before any tagger is trained.
    if len(train) < folds:
        cause = f"it has only {counted(len(train), 'sentence')} for {folds} folds"
        raise bad_file(train.path, cause, "Lower --jackknife")
    if train.columns[column].names == ["_"]:
        cause = f"it has no {column.upper()} for --jackknife to learn"
        raise bad_file(train.path, cause, "Name the column of tags: --input-columns form,xpos")
    keys = {key: settings[key] for key in _SHARED_KEYS} | {"model": "beam-tagger", "label": column}
    words = Material(train.select(["form", column]))
    tagger = Stage("tagger", f"the {column.upper()} tagger", keys, lambda _: words)
    return [tagger, *fold_stages(tagger, folds, len(train), train.columns[column])]


def retagged(stages: list[Stage], found: Tree, train: Corpus, dev: Corpus | None) -> Material:
    """The parser's data, from the results of the `tagger_stages`. Its model gets the tagger."""
    column, tagger = stages[0].keys["label"], found["tagger"]["model"]
    tags = jackknifed(stages[1:], found, train.offsets, train.columns[column])
    dev = dev and dev.with_columns({column: stored.from_tree(tagger).labels(dev)})
    keep = lambda parser: {"model": parser | {"tagger": tagger}}  # noqa: E731
    return Material(train.with_columns({column: tags}), dev, keep)


def _column(settings: Tree) -> str:
    return settings["input_columns"].split(",")[-1]


def _record(work: Opened) -> Record:
    """Another job's taggers are told by their digest, unless the parser's checkpoint vouches."""
    settings, saved = work.job.settings, None
    facts = [work.fingerprints.get("train"), _column(settings), settings["jackknife"]]
    digest = hashlib.sha256(json.dumps([*facts, settings["seed"]]).encode()).hexdigest()[:16]
    if not settings["fresh"] and work.folder.holds(_RECORD):
        with contextlib.suppress(UnreadableFile):
            saved = read_tree(Path(settings["out"], _RECORD), _KIND)
    if saved is None or (work.checkpoint is None and not _is_same(saved, digest, work)):
        if work.checkpoint is None:
            cost_of(work.job, work.train, work.dev)  # The parser is checked with the taggers.
        saved = {"digest": digest}
        clear = (lambda: None) if work.checkpoint else work.folder.clear
    else:
        clear = None
    return Record(saved, functools.partial(work.folder.save_tree, _RECORD, _KIND, saved), clear)


def _is_same(saved: Tree, digest: str, work: Opened) -> bool:
    if "done" not in saved:
        return saved["digest"] == digest
    # Format version 2 took its digest otherwise.
    settings = work.job.settings
    whole, (path, *others) = work.train, work.train.origin.paths
    if not others and os.path.isfile(path) and not settings["dev_share"]:
        whole = work.job.model_class.read(path, settings)
    facts = [whole.fingerprint(), _column(settings), settings["jackknife"], settings["seed"]]
    return saved["digest"] == hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def _hand_over(work: Opened, stages: list[Stage], record: Record, caller: Caller) -> None:
    results, say = work.place.results, work.place.progress.say
    found = {stage.name: results.get(stage.name) for stage in stages}
    data, column = retagged(stages, found, work.train, work.dev), _column(work.job.settings)
    for key, gold, tagged in (("train", work.train, data.train), ("dev", work.dev, data.dev)):
        if gold is not None and tagged is not None:
            caller.data[key] = tagged
            accuracy = _agreement(tagged.columns[column], gold.columns[column])
            say(f"jackknife: {accuracy:.2f}% of the tags of {key} are as given")
    caller.extras = {"tagger": found["tagger"]["model"]}
    if work.job.settings["out"] is not None:
        keep_results(list(found), work.place, record)
        work.folder.save_tree(stored.TAGGER, "model", found["tagger"]["model"])
    results.discard()


def _agreement(tags: Column, gold: Column) -> float:
    return per_cent(tags.ids_in(gold.names) == gold.ids)
