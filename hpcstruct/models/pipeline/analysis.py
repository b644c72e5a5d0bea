"""Applying a pipeline's stages to sentences of words, one after another."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hpcstruct.core.types import Array, Examples, Tree
from hpcstruct.formats.text.sentences.corpus import ENTITY_COLUMN, Column, Corpus
from hpcstruct.formats.text.sentences.unknown import cut_up, whole_sentences
from hpcstruct.models.abilities import FixedLabelModel, having
from hpcstruct.models.pipeline import conventions
from hpcstruct.models.pipeline.lemmatiser import Lemmatiser
from hpcstruct.models.pipeline.tagger import guided
from hpcstruct.models.pipeline.treebank import BLANK, field_of, table_like
from hpcstruct.models.stored import StoredModel
from hpcstruct.models.text import with_given

LONGEST_SENTENCE = 500
"""Raw text gets no longer sentence. A longer one that is given is parsed in pieces."""
JOINING, PUNCTUATION = "dep", "punct"
_TAGGED_STOP = 3
"""To the stages, a stop that the treebank has less often than this is its commonest one."""


class Analysis:
    """Each stage runs when its result is first used.

    The stages see the words of `seen`. Those are all the `words`, less any punctuation if the
    treebank had none. `given` has the same words, and the cells that are to be kept.
    """

    def __init__(
        self,
        state: Tree,
        stages: Mapping[str, StoredModel],
        lemmatiser: Lemmatiser | None,
        words: Corpus,
        given: Corpus | None = None,
    ) -> None:
        self._state, self.stages, self._lemmatiser = state, stages, lemmatiser
        self.words, self._given = words, given
        self.tag_columns: list[str] = state["tagger"]["columns"]
        habits, forms = state.get("segmenter", {}).get("habits"), words.columns["form"]
        self.is_seen = np.ones(len(forms.ids), bool)
        self._is_stood_in = ~self.is_seen
        if habits and habits["has_marks"]:
            stand_ins = conventions.stand_ins(habits, _TAGGED_STOP)
            self._is_stood_in = conventions.having(forms, stand_ins.__contains__)
            forms = forms.mapped(lambda form: stand_ins.get(form, form))
        elif habits and (given is None or given.is_unknown("head").all()):
            is_mark = conventions.are_marks(forms)
            self.is_seen = ~is_mark | whole_sentences(words, is_mark)
        seen = table_like(words, {"form": forms.taken(self.is_seen)})
        offsets = np.append(0, np.cumsum(self.is_seen))[words.offsets]
        origin = words.origin._replace(lines=words.origin.lines[self.is_seen])
        numbers = {name: each[self.is_seen] for name, each in seen.numbers.items()}
        self.seen = replace(seen, offsets=offsets, origin=origin, numbers=numbers)
        for stage in stages.values():
            self.seen = stage.model.with_vectors(self.seen)
        self.examples: dict[str, Examples] = {}
        """What each stage that has run was given."""

    @functools.cached_property
    def tags(self) -> Column:
        """Of the seen words, with the fields of the state's `columns` joined by tabs."""
        if "tagger" not in self.stages:
            return Column(
                np.zeros(self.seen.offsets[-1], np.int32), [self._state["tagger"]["usual"]]
            )
        guesses = self._labels("guide", guided(self.seen, None)) if "guide" in self.stages else None
        return self._labels("tagger", guided(self.seen, guesses))

    @functools.cached_property
    def morphology(self) -> dict[str, Column]:
        """The tags' columns and the lemmas, of the seen words."""
        names, forms = self.tag_columns, self.seen.columns["form"]
        columns = {name: field_of(self.tags, place) for place, name in enumerate(names)}
        if self._lemmatiser is not None:
            scripts = self._lemmatiser.scripts(forms, self.tags, self.stages.get("lemmatiser"))
            columns["lemma"] = self._lemmatiser.lemmas(forms, self.tags, scripts)
        if self._given is None:
            return columns
        return {
            n: with_given(c, self._given.columns[n].taken(self.is_seen)) for n, c in columns.items()
        }

    @functools.cached_property
    def pieces(self) -> Corpus:
        """What the parser reads: the seen words, with no sentence too long for it."""
        seen, count = self.seen, self.seen.offsets[-1]
        columns = dict.fromkeys(
            ("lemma", "upos", "xpos", "feats", "head", "deprel"), Column.blank(count)
        )
        opens = np.zeros(count, bool)
        opens[seen.offsets[:-1]] = True
        opens = with_cuts(opens, np.ones(count, np.int64))
        if self._given is not None:
            columns["deprel"] = self._given.columns["deprel"].taken(self.is_seen)
            if not self._given.is_unknown("head").all():
                columns["head"], opens = self._given.columns["head"], seen.offsets[:-1]
        table = table_like(seen, columns | {"form": seen.columns["form"]} | self.morphology)
        return cut_up(table, np.append(np.arange(count)[opens], count))

    @functools.cached_property
    def seen_trees(self) -> dict[str, Column]:
        """`head` and `deprel`, within the pieces."""
        parser: Any = self.stages["parser"]
        examples = self.examples["parser"] = parser.model.encode(self.pieces)
        if self._given is not None and not all(
            self._given.is_unknown(n).all() for n in ("head", "deprel")
        ):
            keeper = having(FixedLabelModel, parser.model, "--keep-labels with heads or relations")
            examples |= keeper.with_fixed_labels(self.pieces, examples, parser.weights, None)
        return parser.model.annotate(self.pieces, parser.predict_encoded(examples))

    @functools.cached_property
    def columns(self) -> dict[str, Column]:
        """All that is predicted, for all the words."""
        forms, is_mark = self.words.columns["form"], ~self.is_seen
        columns = {
            name: self._spread(each, "PUNCT" if name == "upos" else BLANK)
            for name, each in self.morphology.items()
        }
        if "lemma" in columns and (is_own := is_mark | self._is_stood_in).any():
            columns["lemma"] = with_given(columns["lemma"], forms, is_own)
        if "parser" in self.stages:
            heads, relations = self.placed(self.seen_trees["head"].ids, self.seen_trees["deprel"])
            columns |= {"head": Column.of_numbers(heads), "deprel": relations}
        if "recogniser" in self.stages:
            stage = self.stages["recogniser"]
            ids = stage.predict_encoded(self.entity_examples)[:, 0]
            columns["entity"] = self._spread(Column(ids, stage.model.label_names()), "O")
        return columns

    @functools.cached_property
    def entity_examples(self) -> Examples:
        stage: Any = self.stages["recogniser"]
        examples, labels = stage.model.encode(self.seen), stage.model.label_names()
        if self._given is None:
            return examples
        fixed = self._given.columns[ENTITY_COLUMN].taken(self.is_seen)
        fixed = fixed.mapped(lambda name: name if name in labels else BLANK)
        return stage.model.with_fixed_labels(self.seen, examples, stage.weights, fixed)

    def placed(
        self, heads: Array, relations: Column, only: int | None = None
    ) -> tuple[Array, Column]:
        """From the pieces' trees to those of all the words, or of those of `only` one sentence.

        Marks that were not seen, and the roots of later pieces, depend on the first piece's root.
        """
        bounds = self.words.offsets if only is None else self.words.offsets[only : only + 2]
        is_seen, offsets = self.is_seen[bounds[0] : bounds[-1]], bounds - bounds[0]
        cuts = self.pieces.offsets if only is None else np.array([0, len(heads)])
        words, firsts = np.flatnonzero(is_seen), np.repeat(offsets[:-1], np.diff(offsets))
        above = np.full(len(is_seen), -1)
        above[words] = np.where(
            heads > 0, words[np.repeat(cuts[:-1], np.diff(cuts)) + heads - 1], -1
        )
        tops = words[heads == 0]
        roots = np.repeat(tops[np.searchsorted(tops, offsets[:-1])], np.diff(offsets))
        is_root = roots == np.arange(len(roots))
        ids = np.full(len(is_seen), len(relations.names) + 1, np.int32)
        ids[words] = np.where((heads == 0) & ~is_root[words], len(relations.names), relations.ids)
        heads = np.where(is_root, 0, np.where(above < 0, roots, above) - firsts + 1)
        return heads.astype(np.int32), Column(ids, [*relations.names, JOINING, PUNCTUATION]).mapped(
            str
        )

    def _spread(self, column: Column, for_marks: str) -> Column:
        if self.is_seen.all():
            return column
        ids = np.full(len(self.is_seen), len(column.names), np.int32)
        ids[self.is_seen] = column.ids
        return Column(ids, [*column.names, for_marks]).mapped(str)

    def _labels(self, name: str, data: Corpus) -> Column:
        stage = self.stages[name]
        examples = self.examples[name] = stage.model.encode(data)
        labels = stage.model.label_names()
        if self._given is not None:
            examples["allowed"] = self._allowed(self._given, labels)
        return Column(stage.predict_encoded(examples)[:, 0], labels)

    def _allowed(self, given: Corpus, labels: list[str]) -> Array:
        """Bool [seen words, labels]: those that agree with the given fields, as far as any does."""
        allowed = np.ones((self.seen.offsets[-1], len(labels)), bool)
        fields = zip(*(label.split("\t") for label in labels), strict=True)
        for name, values in zip(self.tag_columns, fields, strict=False):
            own = Column.of(values)
            wanted = np.where(given.is_unknown(name), -1, given.columns[name].ids_in(own.names))
            fits = allowed & (own.ids == wanted[self.is_seen, None])
            allowed = np.where(fits.any(axis=1, keepdims=True), fits, allowed)
        return allowed


def with_cuts(opens: Array, counts: Array) -> Array:
    """Also open a sentence at each token that starts after another LONGEST_SENTENCE words."""
    before = np.cumsum(counts) - counts
    pieces = (before - np.maximum.accumulate(np.where(opens, before, 0))) // LONGEST_SENTENCE
    return opens | (np.diff(pieces, prepend=0) > 0)
