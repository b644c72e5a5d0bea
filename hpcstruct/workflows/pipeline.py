"""The stages of a pipeline: what each learns from a treebank, and which others it needs."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.notes import note
from hpcstruct.core.options import either
from hpcstruct.core.types import Array, Tree
from hpcstruct.formats.text.reading import LINES
from hpcstruct.formats.text.sentences.corpus import Column, Corpus
from hpcstruct.formats.text.sentences.unknown import unknown_cells, whole_sentences
from hpcstruct.models import stored
from hpcstruct.models.pipeline import lemmatiser, segmenter, splitter
from hpcstruct.models.pipeline.model import Pipeline, entity_key
from hpcstruct.models.pipeline.tagger import commonest, guided
from hpcstruct.models.pipeline.treebank import (
    BLANK,
    TAG_COLUMNS,
    UNKNOWN,
    field_of,
    is_filled,
    joined,
)
from hpcstruct.models.trees.arcs import given_heads
from hpcstruct.workflows.entities import READING_KEYS, entity_table, read_entities, retokenised
from hpcstruct.workflows.opening import Opened
from hpcstruct.workflows.stages import Found, Material, Stage, fold_stages, jackknifed
from hpcstruct.workflows.treebank import are_whole_words, completed_tags, shortened

_LARGE_WORDS, _HASTE = 100_000, 3
"""On so many words the tagger's folds need only a third of the epochs, and the guide's half."""
_Survey = tuple[Tree, dict[str, Material]]
"""Entries for the pipeline's state, and the data of the stages that depend on no other."""


class Treebank:
    """A pipeline's data, surveyed. Making it is collective.

    `state` has the pipeline's dictionaries. Those that a checkpoint gives are kept. `old` is the
    pipeline of a warm start, whose stages and dictionaries grow.
    """

    def __init__(self, work: Opened, state: Tree) -> None:
        team, settings = work.place.team, work.job.settings
        self._settings, self._normalises = settings, settings["normalise"]
        self.train, self.dev = (
            shortened(work.train, team.is_root),
            work.dev and shortened(work.dev, False),
        )
        self.state, path = state, settings["warm_start"]
        self._old_tree = team.together(lambda: path and stored.read_model_tree(path))
        self._old: Tree = self._old_tree["structure"] if self._old_tree else {"models": {}}
        self._columns = [name for name in TAG_COLUMNS if is_filled(self.train.columns[name])]
        self._has_tree = team.together(lambda: _have_trees(self.train))
        team.on_root(self._check)
        self._columns = self._old.get("tagger", {}).get("columns") or self._columns
        self._tags, self._unknown = team.together(lambda: self._completed(team.is_root))
        state["tagger"] = self._old.get("tagger") or {
            "columns": self._columns,
            "usual": self._tags.names[0],
        }
        state |= (
            {"encoder": work.train.schema.vector_store["encoder"]}
            if work.train.schema.vector_store
            else {}
        )
        self._surveyed: dict[str, Material] = {}
        for entries, materials in team.deal([self._survey_units, self._survey_words]):
            state |= entries | {key: state[key] for key in entries.keys() & state.keys()}
            self._surveyed |= materials
        self._entities = self._read_entities(work)

    def stages(self, keys: dict[str, Tree], folds: int) -> list[Stage]:
        """Each comes after those that it needs."""
        keys = {name: self._from_old(name, own) for name, own in keys.items()}

        def surveyed(name: str, columns: str) -> list[Stage]:
            if name not in self._surveyed:
                return []
            own = keys[name] | {"input_columns": columns, "normalise": False}
            title = "the caseless segmenter" if name == "caseless" else f"the {name}"
            return [Stage(name, title, own, lambda _: self._surveyed[name])]

        reads_tags = "encoder" not in keys["parser"]
        tagging, tag_folds = self._tagging(keys, min(folds, len(self.train)), reads_tags)
        stages = [
            *surveyed("segmenter", segmenter.COLUMNS),
            *surveyed("caseless", segmenter.COLUMNS),
            *surveyed("splitter", splitter.COLUMNS),
        ]
        stages += self._recognising(keys["recogniser"], tuple(stage.name for stage in stages))
        stages += [*tagging, *tag_folds, *surveyed("lemmatiser", lemmatiser.COLUMNS)]
        if self._has_tree.any():
            wanted = {"lemmatiser", *(stage.name for stage in tag_folds)}
            wanted |= {"tagger"} if self.dev is not None else set()
            needs = tuple(stage.name for stage in stages if stage.name in wanted and reads_tags)
            own = keys["parser"] if reads_tags else {"input_columns": "form"} | keys["parser"]
            stages.append(
                Stage("parser", "the parser", own, functools.partial(self._trees, tag_folds), needs)
            )
        return stages

    def assembled(self, found: Found) -> tuple[Pipeline, Array]:
        """From the stages' results. A stage of a warm start that had nothing to learn is kept."""
        trees = {name: stored.stage_tree(self._old_tree, name) for name in self._old["models"]}
        trees |= {name: result["model"] for name, result in found.items() if "model" in result}
        kept = {key: entry for key, entry in self._old.items() if key != "models"}
        return Pipeline.assembled(kept | self.state, trees)

    def _check(self) -> None:
        train, old = self.train, self._old.get("tagger", {}).get("columns", [])
        has = {name.upper(): is_filled(train.columns[name]) for name in ("lemma", *TAG_COLUMNS)}
        has["HEAD"] = bool(self._has_tree.any())
        has["raw text (# text or SpaceAfter)"] = train.columns["gap"].names != [UNKNOWN]
        if not any(has.values()) and not self._settings["entities"]:
            raise bad_file(train.path, "there is nothing but words", "Give an annotated treebank")
        if missing := [name for name in has if not has[name]]:
            result = "keeps what it knew of that" if self._old_tree else "leaves that out"
            note(f"{train.path} has no {either(missing)}, so the pipeline {result}.")
        if added := [name.upper() for name in self._columns if old and name not in old]:
            note(f"The model of --warm-start has no {either(added)}, so that is not learnt.")

    def _completed(self, speaks: bool) -> tuple[Column, list[Array]]:
        """Each word's tags as one label, and the unknown cells of each of its fields."""
        train, count = self.train, self.train.offsets[-1]
        lacking = [name for name in self._columns if not is_filled(train.columns[name])]
        if lacking:  # The new treebank lacks columns that the old pipeline predicts.
            old = stored.from_tree(self._old_tree)
            found = old.predict(train)
            train = train.with_columns({name: found[name] for name in lacking})
        if not self._columns or not self._settings["skip_unknown"]:
            return commonest(self._tags_of(train)), [np.zeros(count, bool)]
        columns, unknown = completed_tags(train, self._columns, speaks)
        return commonest(joined(columns)), unknown

    def _from_old(self, stage: str, keys: Tree) -> Tree:
        if stage not in self._old["models"]:
            return keys
        fixed = ("model", "prune_from", "tag_scheme", "vectors", "lexicon")
        own = {
            k: v for k, v in keys.items() if k not in fixed or k in (self._settings[stage] or {})
        }
        has_encoder = "encoder" in self._old["models"][stage]["structure"]
        own = {key: value for key, value in own.items() if key != "encoder" or has_encoder}
        return own | {"warm_start": str(stored.model_file(self._settings["warm_start"]) / stage)}

    def _with_text(self, treebank: Corpus | None) -> Corpus | None:
        """The sentences whose spacing is known."""
        if treebank is None or UNKNOWN not in (gaps := treebank.columns["gap"]).names:
            return treebank
        is_known = gaps.ids_in([UNKNOWN])[treebank.offsets[:-1]] < 0
        return treebank.taken(is_known) if is_known.any() else None

    def _splitter_state(self, train: Corpus) -> Tree | None:
        return self.state.get("splitter") or splitter.survey(
            train, self._normalises, self._old.get("splitter")
        )

    def _survey_units(self) -> _Survey:
        if (train := self._with_text(self.train)) is None:
            return {}, {}
        state = (
            self.state.get("segmenter")
            or self._old.get("segmenter")
            or segmenter.survey(train, self._normalises)
        )
        splits, dev = self._splitter_state(train), self._with_text(self.dev)
        ambiguous = splitter.Splitter(splits).ambiguous if splits else set()
        labelled = segmenter.Segmenter(state).labelled_units
        scored: list[Any] = labelled(dev, ambiguous) if dev else [None, None]
        data = map(Material, labelled(train, ambiguous), scored)
        materials = dict(zip(("segmenter", "caseless"), data, strict=False))
        return {"segmenter": state} | ({"splitter": splits} if splits else {}), materials

    def _survey_words(self) -> _Survey:
        train, entries, data = self.train, {}, {}
        if (spelt := self._with_text(train)) is not None and "" in spelt.columns["token"].names:
            data["splitter"] = splitter.labelled_letters(spelt, self._normalises)
        if is_filled(train.columns["lemma"]):
            is_known = ~np.all(self._unknown, axis=0) & (
                are_whole_words(train) | (not self._normalises)
            )
            how = is_known, self._normalises, self._old.get("lemmatiser")
            entries["lemmatiser"], data["lemmatiser"] = lemmatiser.survey(train, self._tags, *how)
        return entries, {name: Material(each) for name, each in data.items() if each is not None}

    def _read_entities(self, work: Opened) -> tuple[Corpus, Corpus | None] | None:
        team, settings = work.place.team, self._settings
        if settings["entities"] is None:
            return None
        if entity_key(settings) is None:
            train, dev = team.broadcast(team.on_root(lambda: read_entities(settings))) or (
                None,
                None,
            )
            return work.with_vectors(train), work.with_vectors(dev)

        def tables() -> tuple[Corpus, Corpus | None]:
            if "entities" not in self.train.columns:
                raise InputError(f"--entities {settings['entities']} needs a file. Give its path.")
            for key in sorted((settings["recogniser"] or {}).keys() & set(READING_KEYS)):
                raise InputError(
                    f"The recogniser shares the treebank, so it has no {key}. Remove it."
                )
            dev = (
                self.dev
                if self.dev and set(self.dev.columns["entities"].names) - {"O", BLANK}
                else None
            )
            return entity_table(self.train, self.train.columns["entities"]), dev and entity_table(
                dev, dev.columns["entities"]
            )

        return team.together(tables)

    def _recognising(self, keys: Tree, tokenisers: tuple[str, ...]) -> list[Stage]:
        """A separate corpus is cut into the pipeline's own words, unless an encoder sees pieces."""
        if self._entities is None:
            return []
        train, dev = self._entities
        is_recut = (
            "segmenter" in tokenisers and not entity_key(self._settings) and "encoder" not in keys
        )

        def prepare(found: Found) -> Material:
            if not found:
                return Material(train, dev)
            model, weights = self.assembled(found)
            tokenise: Any = functools.partial(model.tokenise, weights=weights, format=LINES)
            return Material(retokenised(train, tokenise), dev and retokenised(dev, tokenise))

        own = {key: value for key, value in keys.items() if key not in READING_KEYS}
        return [Stage("recogniser", "the recogniser", own, prepare, tokenisers if is_recut else ())]

    def _tagging(
        self, keys: dict[str, Tree], folds: int, is_read: bool
    ) -> tuple[list[Stage], list[Stage]]:
        """The guide, its folds and the tagger; and the tagger's folds, if a parser reads tags."""
        train, dev, tags, coarse = self.train, self.dev, self._tags, field_of(self._tags, 0)
        if len(tags.names) == 1:
            return [], []
        dev_tags = self._tags_of(dev) if dev is not None else None
        unknown = (
            [
                unknown_cells(dev, name) | (not is_filled(dev.columns[name]))
                for name in self._columns
            ]
            if dev
            else []
        )

        def scored(guesses: Column | None, labels: Column, is_unknown: Any) -> Corpus | None:
            return (
                None
                if dev is None or is_unknown.all()
                else guided(dev, guesses, labels, is_unknown)
            )

        def plain(_: Found) -> Material:
            own = guided(train, None, coarse, self._unknown[0])
            return Material(
                own, scored(None, field_of(dev_tags, 0), unknown[0]) if dev_tags else None
            )

        def with_guesses(found: Found) -> Material:
            guesses = jackknifed(guide_folds, found, train.offsets, coarse) if guide_folds else None
            words = guided(train, guesses, tags, np.all(self._unknown, axis=0))
            if dev is None or dev_tags is None:
                return Material(words)
            if "guide" in found:
                guesses = stored.from_tree(found["guide"]["model"]).labels(dev)
            elif guide_folds:
                guesses = field_of(dev_tags, 0)

            def keep(model: Tree) -> Tree:
                labels = stored.from_tree(model).labels(guided(dev, guesses)) if is_read else None
                return {"model": model, "dev": labels and vars(labels)}

            return Material(words, scored(guesses, dev_tags, np.any(unknown, axis=0)), keep)

        stages, guide_folds, columns = [], [], "form"
        haste = _HASTE if train.offsets[-1] >= _LARGE_WORDS else 1
        is_guided = (
            folds > 1
            and 1 < len(coarse.names) < len(tags.names)
            and "encoder" not in keys["tagger"]
        )
        if "guide" in self._old["models"] if "tagger" in self._old["models"] else is_guided:
            guide = Stage("guide", "the guide", keys["guide"] | {"input_columns": columns}, plain)
            guide_folds = fold_stages(guide, folds, len(train), coarse, min(haste, 2))
            stages, columns = [guide, *guide_folds], "form,guess"
        own, needs = keys["tagger"] | {"input_columns": columns}, [each.name for each in stages]
        tagger = Stage("tagger", "the tagger", own, with_guesses, tuple(needs))
        if folds < 2 or not self._has_tree.any() or not is_read:
            return [*stages, tagger], []
        # A fold has no dev data, so it needs the guide's folds but not the guide.
        unscored = replace(tagger, needs=tagger.needs[1:])
        return [*stages, tagger], fold_stages(unscored, folds, len(train), tags, haste)

    def _trees(self, folds: list[Stage], found: Found) -> Material:
        """The sentences with trees, with predicted tags and the lemmas that follow from them."""
        tags, dev = jackknifed(folds, found, self.train.offsets, self._tags), self.dev
        train = self.train.with_columns(self._columns_of(self.train, tags, found))
        train = train if self._has_tree.all() else train.taken(self._has_tree)
        if dev is None or not (has_tree := _have_trees(dev)).any():
            return Material(train)
        tags = Column(np.zeros(dev.offsets[-1], np.int32), tags.names)
        tags = Column(**found["tagger"]["dev"]) if "tagger" in found else tags
        return Material(train, dev.with_columns(self._columns_of(dev, tags, found)).taken(has_tree))

    def _columns_of(self, treebank: Corpus, tags: Column, found: Found) -> dict[str, Column]:
        columns = {name: field_of(tags, place) for place, name in enumerate(self._columns)}
        state = self.state.get("lemmatiser") or self._old.get("lemmatiser")
        if state and (found or "lemmatiser" not in self._surveyed):
            result, forms = found.get("lemmatiser"), treebank.columns["form"]
            model = stored.from_tree(result["model"]) if result else None
            stage = lemmatiser.Lemmatiser(state, model.model.label_names() if model else [])
            columns["lemma"] = stage.lemmas(forms, tags, stage.scripts(forms, tags, model))
        return columns

    def _tags_of(self, treebank: Corpus) -> Column:
        if not self._columns:
            return Column.blank(treebank.offsets[-1])
        return joined([treebank.columns[name] for name in self._columns])


def _have_trees(treebank: Corpus) -> Array:
    """Bool [sentences]. Heads that no tree could have are refused."""
    return whole_sentences(treebank, given_heads(treebank) >= 0)[treebank.offsets[:-1]]
