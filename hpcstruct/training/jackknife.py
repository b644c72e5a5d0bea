"""Giving a parser's data predicted tags: each fold's come from a tagger that never saw it."""

import dataclasses
import hashlib
import json
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.hdf5 import UnreadableFile, read_tree
from hpcstruct.formats.text.sentences.corpus import Column, Corpus, counted
from hpcstruct.formats.text.sentences.listed import listed_corpus
from hpcstruct.models import stored
from hpcstruct.models.abilities import StagedModel, TagReadingModel, class_with, having
from hpcstruct.models.lessons import Lesson, fold_lessons
from hpcstruct.models.stored import TAGGER
from hpcstruct.runs.folder import RunFolder
from hpcstruct.runs.progress import Progress
from hpcstruct.scoring.labels import per_cent
from hpcstruct.training.job.job import Job
from hpcstruct.training.stages import Stages

PROGRESS_FILE = "jackknife.h5"
_WORK = "jackknife.partial"
_KIND = "jackknife"
_SHARED_KEYS = ("seed", "time_budget", "checkpoint_every", "fresh")
_TAG_COLUMNS = ("upos", "xpos", "feats")


def with_tagged_columns(job: Job, old: stored.StoredModel | None) -> Job:
    """The job with a parser that reads only FORM and the column that the tagger predicts."""
    if job.settings["jackknife"] is None or issubclass(job.model_class, StagedModel):
        return job
    class_with(TagReadingModel, job.model_class, "--jackknife")
    columns, origin = ["form", "upos"], "--input-columns"
    if old is not None:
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
    chosen = ",".join(["form"] * ("form" in columns) + tags)
    return dataclasses.replace(job, settings=job.settings | {"input_columns": chosen})


class Jackknife:
    """Rank 0's side: first the tagger of all the data, then one for each fold.

    `jackknife.h5` holds what is done, and a tagger under way has checkpoints of its own. Both
    carry a digest of the data, the column, the folds and the seed, so another job's are not used.
    """

    def __init__(
        self, job: Job, train: Corpus, dev: Corpus | None, folder: RunFolder, progress: Progress
    ) -> None:
        self._train, self._folder, self._progress = train, folder, progress
        self._out, self._folds = job.settings["out"], job.settings["jackknife"]
        self._column = job.settings["input_columns"].split(",")[-1]
        for corpus in filter(None, (train, dev)):
            corpus.heads()  # This refuses a broken treebank before any tagger is trained.
        if len(train) < self._folds:
            cause = f"it has only {counted(len(train), 'sentence')} for {self._folds} folds"
            raise bad_file(train.path, cause, "Lower --jackknife")
        if train.columns[self._column].names == ["_"]:
            cause = f"it has no {self._column.upper()} for --jackknife to learn"
            raise bad_file(train.path, cause, "Name the column of tags: --input-columns form,xpos")
        keys = {key: job.settings[key] for key in _SHARED_KEYS if job.settings[key] is not None}
        facts = json.dumps([train.fingerprint(), self._column, self._folds, keys["seed"]])
        self._digest = hashlib.sha256(facts.encode()).hexdigest()[:16]
        saved = None if job.settings["fresh"] else self._load()
        self._saved: Tree = {"digest": self._digest, "done": 0, "metrics": []} | (saved or {})
        keys |= {"model": "beam-tagger", "progress": "none"}
        title, keep = f"a {self._column.upper()} tagger on all data", self._keep_tagger
        whole = Lesson("tagger", title, keys, lambda: (train, None), keep, True)
        ids: Any = self._saved.setdefault("tags", np.zeros(train.offsets[-1], np.int32))
        self._tags = Column(ids, train.columns[self._column].names)
        folds = fold_lessons(whole, train.offsets, self._folds, self._sentences, self._tags)
        lessons = [whole._replace(keys=keys | {"label": self._column}), *folds]
        work = None if self._out is None else Path(self._out, _WORK)
        self.stages = Stages(lessons, self._saved, work, self._save, progress, "jackknife")

    @property
    def tagger(self) -> Tree:
        return self._saved["tagger"]

    def _keep_tagger(self, tagger: Tree) -> None:
        self._saved["tagger"] = tagger

    def _save(self) -> None:
        self._folder.save_tree(PROGRESS_FILE, _KIND, self._saved)

    def retagged(self, dev: Corpus | None) -> tuple[Corpus, Corpus | None]:
        train = self._with_tags("train", self._train, self._tags)
        if dev is not None:
            dev = self._with_tags("dev", dev, stored.from_tree(self._saved["tagger"]).labels(dev))
        return train, dev

    def save_tagger(self) -> None:
        if self._out is not None:
            self._folder.save_tree(TAGGER, "model", self._saved["tagger"])
            self._progress.say(f"jackknife: the parser's tagger is in {Path(self._out, TAGGER)}")

    def _load(self) -> Tree | None:
        if self._out is None or not Path(self._out, PROGRESS_FILE).exists():
            return None
        try:
            saved = read_tree(Path(self._out, PROGRESS_FILE), _KIND)
        except UnreadableFile:
            return None
        return saved if saved["digest"] == self._digest else None

    def _sentences(self, is_wanted: Array) -> Corpus:
        train = self._train
        forms, tags = train.columns["form"].values(), train.columns[self._column]
        spans = zip(pairwise(train.offsets.tolist()), is_wanted, strict=True)
        sentences = [forms[first:end] for (first, end), wanted in spans if wanted]
        labels = Column(tags.ids[np.repeat(is_wanted, np.diff(train.offsets))], tags.names)
        return listed_corpus(train.path, sentences, labels.values())

    def _with_tags(self, title: str, corpus: Corpus, tags: Column) -> Corpus:
        gold = corpus.columns[self._column]
        accuracy = per_cent(tags.ids_in(gold.names) == gold.ids)
        self._progress.say(f"jackknife: {accuracy:.2f}% of the tags of {title} are as given")
        return corpus.with_columns({self._column: tags})
