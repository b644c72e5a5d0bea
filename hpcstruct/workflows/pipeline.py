"""The stages of a pipeline: what each learns from a treebank, and which others it needs."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.notes import note
from hpcstruct.core.options import either
from hpcstruct.core.types import Tree
from hpcstruct.formats.text.sentences.corpus import Column, Corpus, counted
from hpcstruct.models import stored
from hpcstruct.models.pipeline import lemmatiser, segmenter, splitter
from hpcstruct.models.pipeline.model import LONGEST_SENTENCE
from hpcstruct.models.pipeline.tagger import commonest, guided
from hpcstruct.models.pipeline.treebank import (
    BLANK,
    TAG_COLUMNS,
    UNKNOWN,
    field_of,
    is_filled,
    joined,
)
from hpcstruct.models.trees.graph_parser.model import MAX_WORDS
from hpcstruct.mpi.team import Team
from hpcstruct.scoring.trees import column_scores
from hpcstruct.workflows.stages import Found, Material, Stage, fold_stages, jackknifed

_Survey = tuple[Tree | None, Corpus | None, Corpus | None]
"""A stage's entry in the pipeline's state, and any training data and dev data for its model."""


class Treebank:
    """A pipeline's data, surveyed. Making it is collective, and all ranks give the same data.

    `state` has the pipeline's dictionaries. Those that a checkpoint gives are kept.
    """

    def __init__(self, train: Corpus, dev: Corpus | None, state: Tree, team: Team) -> None:
        self.train, self.dev, self.state = train, dev, state
        self._columns = [name for name in TAG_COLUMNS if is_filled(train.columns[name])]
        team.on_root(self._check)
        self._tags = commonest(self._tags_of(train))
        state["tagger"] = {"columns": self._columns, "usual": self._tags.names[0]}
        surveys: dict[str, Callable[[], _Survey]] = {
            "segmenter": self._survey_units,
            "lemmatiser": self._survey_lemmas,
            "splitter": self._survey_letters,
        }
        self._surveyed: dict[str, Material] = {}
        for stage, (entry, own, dev) in zip(surveys, team.deal([*surveys.values()]), strict=True):
            if entry is not None:
                state.setdefault(stage, entry)
            if own is not None:
                self._surveyed[stage] = Material(own, dev)

    def stages(self, keys: dict[str, Tree], folds: int) -> list[Stage]:
        """Each comes after those that it needs."""

        def surveyed(name: str, columns: str) -> list[Stage]:
            if name not in self._surveyed:
                return []
            own = keys[name] | {"input_columns": columns}
            return [Stage(name, f"the {name}", own, lambda _: self._surveyed[name])]

        tagging, tag_folds = self._tagging(keys, min(folds, len(self.train)))
        stages = [
            *surveyed("segmenter", segmenter.COLUMNS),
            *surveyed("splitter", splitter.COLUMNS),
        ]
        stages += [*tagging, *tag_folds, *surveyed("lemmatiser", lemmatiser.COLUMNS)]
        if self.train.has_trees:
            wanted = {"lemmatiser", *(stage.name for stage in tag_folds)}
            wanted |= {"tagger"} if self.dev is not None else set()
            needs = tuple(stage.name for stage in stages if stage.name in wanted)
            data = functools.partial(self._trees, tag_folds)
            stages.append(Stage("parser", "the parser", keys["parser"], data, needs))
        return stages

    def _check(self) -> None:
        train, names = self.train, ("lemma", *TAG_COLUMNS)
        for name in self._columns[:1] if self._columns != ["feats"] else ():
            is_blank = train.columns[name].ids_in([BLANK]) == 0
            for sentence in np.flatnonzero(np.logical_and.reduceat(is_blank, train.offsets[:-1])):
                cause = f"this sentence has no {name.upper()}, though others have"
                raise train.refusal(train.offsets[sentence], cause, "Tag it, or leave it out")
        has = {name.upper(): is_filled(train.columns[name]) for name in names}
        has["HEAD"] = train.has_trees
        has["raw text (# text or SpaceAfter)"] = train.columns["gap"].names != [UNKNOWN]
        if not any(has.values()):
            raise bad_file(train.path, "there is nothing but words", "Give an annotated treebank")
        if missing := [name for name in has if not has[name]]:
            note(f"{train.path} has no {either(missing)}, so the pipeline leaves that out.")
        if train.has_trees and _parsable(train) is None:
            cause = f"every sentence has over {MAX_WORDS:,} words, which is the parser's limit"
            raise bad_file(train.path, cause, "Put a blank line after each sentence")
        if train.has_trees and (count := np.count_nonzero(np.diff(train.offsets) > MAX_WORDS)):
            long = counted(int(count), "sentence")
            note(f"{train.path} has {long} of over {MAX_WORDS:,} words; the parser skips those.")

    def _with_text(self) -> Corpus | None:
        """The training sentences whose spacing is known."""
        train, gaps = self.train, self.train.columns["gap"]
        if UNKNOWN not in gaps.names:
            return train
        is_known = gaps.ids_in([UNKNOWN])[train.offsets[:-1]] < 0
        return train.taken(is_known) if is_known.any() else None

    def _survey_units(self) -> _Survey:
        if (train := self._with_text()) is None:
            return None, None, None
        state, dev = self.state.get("segmenter") or segmenter.survey(train), self.dev
        splits = self.state.get("splitter") or splitter.survey(train)
        ambiguous = splitter.Splitter(splits).ambiguous if splits else set()
        if dev is not None:
            is_usable = UNKNOWN not in dev.columns["gap"].names
            dev = segmenter.labelled_units(dev, state, ambiguous) if is_usable else None
        return state, segmenter.labelled_units(train, state, ambiguous), dev

    def _survey_letters(self) -> _Survey:
        if (train := self._with_text()) is None or (state := splitter.survey(train)) is None:
            return None, None, None
        return state, splitter.labelled_letters(train), None

    def _survey_lemmas(self) -> _Survey:
        if not is_filled(self.train.columns["lemma"]):
            return None, None, None
        return *lemmatiser.survey(self.train, self._tags), None

    def _tagging(self, keys: dict[str, Tree], folds: int) -> tuple[list[Stage], list[Stage]]:
        """The guide, its folds and the tagger; and the tagger's folds, if a parser needs them."""
        train, dev, tags, coarse = self.train, self.dev, self._tags, field_of(self._tags, 0)
        if len(tags.names) == 1:
            return [], []
        is_scored = dev is not None and all(is_filled(dev.columns[name]) for name in self._columns)
        dev_tags = self._tags_of(dev) if dev is not None and is_scored else None

        def plain(_: Found) -> Material:
            scored = guided(dev, None, field_of(dev_tags, 0)) if dev and dev_tags else None
            return Material(guided(train, None, coarse), scored)

        def with_guesses(found: Found) -> Material:
            guesses = jackknifed(guide_folds, found, train.offsets, coarse) if guide_folds else None
            words = guided(train, guesses, tags)
            if dev is None:
                return Material(words)
            if "guide" in found:
                guesses = stored.from_tree(found["guide"]["model"]).labels(dev)
            elif guide_folds:
                guesses = field_of(self._tags_of(dev), 0)
            dev_words = guided(dev, guesses, dev_tags)

            def keep(model: Tree) -> Tree:
                return {"model": model, "dev": vars(stored.from_tree(model).labels(dev_words))}

            return Material(words, dev_words if is_scored else None, keep)

        stages, guide_folds, columns = [], [], "form"
        if folds > 1 and 1 < len(coarse.names) < len(tags.names):
            guide = Stage("guide", "the guide", keys["guide"] | {"input_columns": columns}, plain)
            guide_folds = fold_stages(guide, folds, len(train), coarse)
            stages, columns = [guide, *guide_folds], "form,guess"
        own, needs = keys["tagger"] | {"input_columns": columns}, [each.name for each in stages]
        tagger = Stage("tagger", "the tagger", own, with_guesses, tuple(needs))
        if folds < 2 or not train.has_trees:
            return [*stages, tagger], []
        # A fold has no dev data, so it needs the guide's folds but not the guide.
        unscored = replace(tagger, needs=tagger.needs[1:])
        return [*stages, tagger], fold_stages(unscored, folds, len(train), tags)

    def _trees(self, folds: list[Stage], found: Found) -> Material:
        """The treebanks with predicted tags, and with the lemmas that follow from them."""
        tags, dev = jackknifed(folds, found, self.train.offsets, self._tags), self.dev
        train = _parsable(self.train.with_columns(self._columns_of(self.train, tags, found)))
        assert train is not None
        if dev is None or not dev.has_trees:
            return Material(train)
        tags = Column(np.zeros(dev.offsets[-1], np.int32), tags.names)
        tags = Column(**found["tagger"]["dev"]) if "tagger" in found else tags
        columns = self._columns_of(dev, tags, found)

        def keep(parser: Tree) -> Tree:
            """The whole pipeline's scores are known by now, unless it would cut a sentence up."""
            if np.diff(dev.offsets).max() > LONGEST_SENTENCE:
                return {"model": parser}
            scores = column_scores(dev.columns, columns) | parser["training"]["dev"]
            return {"model": parser, "scores": scores}

        return Material(train, _parsable(dev.with_columns(columns)), keep)

    def _columns_of(self, treebank: Corpus, tags: Column, found: Found) -> dict[str, Column]:
        columns = {name: field_of(tags, place) for place, name in enumerate(self._columns)}
        if "lemmatiser" in self.state and (found or "lemmatiser" not in self._surveyed):
            result, forms = found.get("lemmatiser"), treebank.columns["form"]
            model = stored.from_tree(result["model"]) if result else None
            scripts = model.model.label_names() if model else []
            stage = lemmatiser.Lemmatiser(self.state["lemmatiser"], scripts)
            columns["lemma"] = stage.lemmas(forms, tags, stage.scripts(forms, tags, model))
        return columns

    def _tags_of(self, treebank: Corpus) -> Column:
        if not self._columns:
            return Column(np.zeros(treebank.offsets[-1], np.int32), [BLANK])
        return joined([treebank.columns[name] for name in self._columns])


def _parsable(treebank: Corpus) -> Corpus | None:
    """The sentences that are short enough. `predict` parses longer ones in pieces."""
    is_short = np.diff(treebank.offsets) <= MAX_WORDS
    if is_short.all():
        return treebank
    return treebank.taken(is_short) if is_short.any() else None
