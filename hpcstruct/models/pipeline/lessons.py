"""What a pipeline learns from a treebank, stage by stage, and what it keeps of each."""

import functools
import io
from collections.abc import Callable
from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.notes import note
from hpcstruct.core.options import either
from hpcstruct.core.table import load
from hpcstruct.core.types import Settings, Tree
from hpcstruct.formats.hdf5 import read_open_tree, write_tree
from hpcstruct.formats.text.sentences.corpus import Column, Corpus
from hpcstruct.models import MODELS, stored
from hpcstruct.models.lessons import Lesson, fold_lessons
from hpcstruct.models.pipeline import lemmatiser, segmenter, splitter
from hpcstruct.models.pipeline.tagger import guided
from hpcstruct.models.pipeline.treebank import (
    BLANK,
    TAG_COLUMNS,
    UNKNOWN,
    field_of,
    is_filled,
    joined,
)

STAGES = {
    "segmenter": "finds sentences and tokens",
    "splitter": "splits multiword tokens",
    "guide": "guesses UPOS for the tagger",
    "tagger": "predicts UPOS, XPOS and FEATS",
    "lemmatiser": "predicts lemmas",
    "parser": "predicts trees",
}
MOST_TAGS = 2000
_TAGGERS, _PARSERS = ["beam-tagger", "chain"], ["beam-parser", "graph-parser"]
_RUN_KEYS = {"train", "dev", "dev_share", "out", "format", "encoding", "encoded", "fresh", "label"}
_RUN_KEYS |= {"jackknife", "warm_start", "time_budget", "select_features", "unknown_label"}


class Curriculum:
    """`saved` gets the pipeline's `state`, and under `models` each stage's model file."""

    def __init__(
        self, train: Corpus, dev: Corpus | None, settings: Settings, keys: Tree, saved: Tree
    ) -> None:
        """`keys` has each stage's job keys."""
        self._train, self._dev, self._settings, self._keys = train, dev, settings, keys
        self._saved, self._state = saved, saved.setdefault("state", {})
        self._models: Tree = saved.setdefault("models", {})
        for stage in STAGES:
            _check_keys(stage, keys[stage]["model"], settings[stage] or {})
        self._columns = [name for name in TAG_COLUMNS if is_filled(train.columns[name])]
        for name in self._columns[:1] if self._columns != ["feats"] else ():
            is_bare = np.logical_and.reduceat(
                train.columns[name].ids_in([BLANK]) == 0, train.offsets[:-1]
            )
            for sentence in np.flatnonzero(is_bare)[:1]:
                cause = f"this sentence has no {name.upper()}, though others have"
                raise train.refusal(train.offsets[sentence], cause, "Tag it, or leave it out")
        if "input_columns" in keys["parser"]:
            load(MODELS[keys["parser"]["model"]]).columns_read(
                train, {"input_columns": str(keys["parser"]["input_columns"])}
            )
        self._tags = _commonest(self._tags_of(train))

    def lessons(self) -> list[Lesson]:
        train, names = self._train, ("lemma", *TAG_COLUMNS)
        missing = [name.upper() for name in names if not is_filled(train.columns[name])]
        missing += ["HEAD"] * (not train.has_trees)
        missing += ["raw text (# text or SpaceAfter)"] * (train.columns["gap"].names == [UNKNOWN])
        if len(missing) == len(names) + 2:
            raise bad_file(train.path, "there is nothing but words", "Give an annotated treebank")
        if missing:
            note(f"{train.path} has no {either(missing)}, so the pipeline leaves that out.")
        return [*self._segmenting(), *self._tagging(), *self._lemmatising(), *self._parsing()]

    def _segmenting(self) -> list[Lesson]:
        train = self._train
        if train.columns["gap"].names == [UNKNOWN]:
            return []
        if UNKNOWN in train.columns["gap"].names:
            train = train.taken(train.columns["gap"].ids_in([UNKNOWN])[train.offsets[:-1]] < 0)
        state = self._state.setdefault("segmenter", segmenter.survey(train))
        splits, ambiguous, lessons = splitter.survey(train), set(), []
        if splits is not None:
            ambiguous = splitter.Splitter(self._state.setdefault("splitter", splits)).ambiguous
            if (letters := splitter.lesson_data(train)) is not None:
                lessons.append(self._lesson("splitter", splitter.COLUMNS, lambda: (letters, None)))

        def units(treebank: Corpus | None) -> Corpus | None:
            if treebank is None or UNKNOWN in treebank.columns["gap"].names:
                return None
            return segmenter.lesson_data(treebank, state, ambiguous)

        both = lambda: (units(train), units(self._dev))  # noqa: E731
        return [self._lesson("segmenter", segmenter.COLUMNS, both), *lessons]

    def _tagging(self) -> list[Lesson]:
        """The guide's tags for the training data are jackknifed, as the tagger's are."""
        self._state["tagger"] = {"columns": self._columns, "usual": self._tags.names[0]}
        if len(self._tags.names) == 1:
            return []
        train, dev, coarse, lessons = self._train, self._dev, field_of(self._tags, 0), []
        is_scored = dev is not None and all(is_filled(dev.columns[name]) for name in self._columns)
        dev_tags = self._tags_of(dev) if dev is not None and is_scored else None
        guesses = None
        if len(train) > 1 and 1 < len(coarse.names) < len(self._tags.names):
            plain = guided(train, None, coarse)
            plain_dev = guided(dev, None, field_of(dev_tags, 0)) if dev and dev_tags else None
            guide = self._lesson("guide", "form", lambda: (plain, plain_dev))
            guesses = self._jackknifed("guesses", coarse)
            lessons += [guide, *self._folds(guide, plain, guesses)]
        words = guided(train, guesses, self._tags)

        def data() -> tuple[Corpus, Corpus | None]:
            return words, guided(dev, self._guesses(dev), dev_tags) if dev and dev_tags else None

        lessons.append(tagger := self._lesson("tagger", "form,guess" if guesses else "form", data))
        if len(train) > 1 and train.has_trees:
            lessons += self._folds(tagger, words, self._jackknifed("tags", self._tags))
        return lessons

    def _jackknifed(self, key: str, gold: Column) -> Column:
        """A column that the folds fill in, and that the checkpoint holds."""
        return Column(self._saved.setdefault(key, gold.ids.copy()), gold.names)

    def _folds(self, whole: Lesson, words: Corpus, tags: Column) -> list[Lesson]:
        folds = min(self._settings["jackknife"], len(words))
        return fold_lessons(whole, words.offsets, folds, words.taken, tags)

    def _guesses(self, treebank: Any) -> Column | None:
        guide = self._trained("guide")
        return guide.labels(treebank) if guide else None

    def _lemmatising(self) -> list[Lesson]:
        if not is_filled(self._train.columns["lemma"]):
            return []
        state, words = lemmatiser.survey(self._train, self._tags)
        self._state.setdefault("lemmatiser", state)
        if words is None:
            return []
        return [self._lesson("lemmatiser", lemmatiser.COLUMNS, lambda: (words, None))]

    def _parsing(self) -> list[Lesson]:
        if not self._train.has_trees:
            return []

        def data() -> tuple[Corpus, Corpus | None]:
            tags = Column(self._saved.get("tags", self._tags.ids), self._tags.names)
            train, dev = self._as_predicted(self._train, tags), self._dev
            if dev is None or not dev.has_trees:
                return train, None
            tags = Column(np.zeros(dev.offsets[-1], np.int32), tags.names)
            if tagger := self._trained("tagger"):
                tags = tagger.labels(guided(dev, self._guesses(dev)))
            return train, self._as_predicted(dev, tags)

        return [self._lesson("parser", None, data)]

    def _as_predicted(self, treebank: Corpus, tags: Column) -> Corpus:
        """The treebank with these tags, and with the lemmas that follow from them."""
        columns = {name: field_of(tags, place) for place, name in enumerate(self._columns)}
        if "lemmatiser" in self._state:
            forms, model = treebank.columns["form"], self._trained("lemmatiser")
            scripts = model.model.label_names() if model else []
            stage = lemmatiser.Lemmatiser(self._state["lemmatiser"], scripts)
            columns["lemma"] = stage.lemmas(forms, tags, stage.scripts(forms, tags, model))
        return treebank.with_columns(columns)

    def _tags_of(self, treebank: Corpus) -> Column:
        if not self._columns:
            return Column(np.zeros(treebank.offsets[-1], np.int32), [BLANK])
        return joined([treebank.columns[name] for name in self._columns])

    def _trained(self, stage: str) -> stored.StoredModel | None:
        return stored.from_tree(unpacked(self._models[stage])) if stage in self._models else None

    def _lesson(
        self, stage: str, columns: str | None, data: Callable[[], tuple[Any, Any]]
    ) -> Lesson:
        keys = self._keys[stage] | ({} if columns is None else {"input_columns": columns})
        return Lesson(stage, f"the {stage}", keys, data, functools.partial(self._keep, stage))

    def _keep(self, stage: str, model: Tree) -> None:
        """As a compressed file, because every later checkpoint holds it too."""
        write_tree(file := io.BytesIO(), "model", model)
        self._models[stage] = np.frombuffer(file.getvalue(), np.uint8)


def unpacked(file: np.ndarray) -> Tree:
    return read_open_tree(io.BytesIO(file.tobytes()), "a stage", "model")


def _check_keys(stage: str, model: str, keys: Tree) -> None:
    models = _PARSERS if stage == "parser" else _TAGGERS
    if model not in models:
        raise InputError(f"The {stage}'s model is {model!r}, but must be {either(models)}.")
    for key in sorted(
        keys.keys() & (_RUN_KEYS | {"input_columns"} if stage != "parser" else _RUN_KEYS)
    ):
        raise InputError(f"The {stage} cannot have its own {key}. Remove it from that stage.")


def _commonest(tags: Column) -> Column:
    """Past MOST_TAGS, a rare tag is replaced by the commonest with its first field."""
    order = np.argsort(-np.bincount(tags.ids), kind="stable").tolist()
    stand_ins: dict[str, int] = {}
    numbers = np.arange(len(order), dtype=np.int32)
    for rank, tag in enumerate(order):
        coarse = tags.names[tag].partition("\t")[0]
        if rank < MOST_TAGS:
            stand_ins.setdefault(coarse, tag)
        else:
            numbers[tag] = stand_ins.get(coarse, order[0])
    return Column(numbers[tags.ids], tags.names).renumbered()
