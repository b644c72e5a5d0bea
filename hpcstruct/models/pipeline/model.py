"""The pipeline: six stages, each one of the other models, stored and applied as one."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.options import Option
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.base import Source
from hpcstruct.formats.text.sentences.corpus import Column, Corpus
from hpcstruct.formats.text.sentences.listed import listed_corpus
from hpcstruct.formats.text.unlabelled import PlainUse, open_unlabelled
from hpcstruct.jit import CACHE_LINE
from hpcstruct.models import stored
from hpcstruct.models.abilities import ListModel, RawTextModel, StagedModel
from hpcstruct.models.lists import Batch, first_word, sentence_batch, sentences_to_learn
from hpcstruct.models.pipeline import raw
from hpcstruct.models.pipeline.lemmatiser import Lemmatiser
from hpcstruct.models.pipeline.segmenter import Segmenter, Tokens, cut_out
from hpcstruct.models.pipeline.splitter import Splitter
from hpcstruct.models.pipeline.tagger import guided
from hpcstruct.models.pipeline.treebank import (
    BLANK,
    field_of,
    require_treebank,
    table,
    treebank_of,
)
from hpcstruct.models.text import KNOWLEDGE_OPTIONS, TextModel
from hpcstruct.scoring.trees import attachment_scores, column_scores

STAGES = {
    "segmenter": "finds sentences and tokens",
    "splitter": "splits multiword tokens",
    "guide": "guesses UPOS for the tagger",
    "tagger": "predicts UPOS, XPOS and FEATS",
    "lemmatiser": "predicts lemmas",
    "parser": "predicts trees",
}
TAG, SCRIPT, HEAD, RELATION = range(4)
LONGEST_SENTENCE = 500
"""Raw text gets no longer sentence. A longer one that is given is parsed in pieces."""
_JOINING_RELATION = "dep"


class Pipeline(TextModel, StagedModel, RawTextModel, ListModel):
    """Its state has each stage's own, and `models`: each trained stage's model, less its weights.

    The weights are the stages', end to end. The examples hold the corpus itself, since a stage's
    features depend on what the earlier ones predict.
    """

    name = "pipeline"
    outputs = 4
    options = KNOWLEDGE_OPTIONS + tuple(
        Option(name, dict, None, f"a model, or KEY=VALUE, for the stage that {task}; repeatable")
        for name, task in STAGES.items()
    )

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        self._models = {name: stored.model_of(each) for name, each in state["models"].items()}
        self.weight_count = max((each["end"] for each in state["models"].values()), default=0)
        self._tag_columns: list[str] = state["tagger"]["columns"]
        self._tags = self._labels_of("tagger") or [state["tagger"]["usual"]]
        self._relations = [*self._labels_of("parser"), _JOINING_RELATION]
        self._lemmatiser = self._segmenter = self._splitter = None
        if "lemmatiser" in state:
            self._lemmatiser = Lemmatiser(state["lemmatiser"], self._labels_of("lemmatiser"))
        if "segmenter" in state:
            self._segmenter = Segmenter(state["segmenter"])
        if "splitter" in state:
            self._splitter = Splitter(state["splitter"])

    @classmethod
    def read(cls, path: str, settings: Settings) -> Corpus:
        corpus = super().read(path, settings)
        require_treebank(corpus)
        return treebank_of(corpus, corpus.render({}))

    @classmethod
    def assembled(cls, state: Tree, trees: dict[str, Tree]) -> tuple[Self, Array]:
        """The model and its weights, from its dictionaries and each stage's `model.h5`."""
        models, parts = {}, [np.zeros(0, np.float32)]
        for stage in filter(trees.__contains__, STAGES):
            tree, first = dict(trees[stage]), sum(map(len, parts))
            weights = tree.pop("weights")
            models[stage] = tree | {"first": first, "end": first + len(weights)}
            parts += [weights, np.zeros(-len(weights) % (CACHE_LINE // 4), np.float32)]
        return cls(state | {"models": models}), np.concatenate(parts[:-1] or parts)

    @classmethod
    def from_lists(
        cls, name: str, inputs: list[Any], answers: list[Any] | None, format: str | None
    ) -> Corpus:
        if answers is not None:
            remedy = "Give only the sentences, with each word as a dict of CoNLL-U fields"
            raise bad_file(name, "a pipeline takes no pair (X, y)", remedy)
        return treebank_of(listed_corpus(name, sentences_to_learn(name, inputs)), "")

    def batch_of(self, name: str, inputs: list[Any]) -> Batch:
        def corpus_of(sentences: list[Any]) -> Corpus:
            if isinstance(first_word(sentences), str):
                sentences = [[{"form": word} for word in sentence] for sentence in sentences]
            return listed_corpus(name, sentences)

        return sentence_batch(name, inputs, corpus_of)

    def to_lists(self, batch: Batch, predicted: Array) -> list[Any]:
        columns = self._all_columns(batch.dataset, predicted)
        return raw.word_dicts({name: columns[name].values() for name in raw.FIELDS}, batch.offsets)

    def describe(self) -> str:
        columns = ["sentences", "words"] if self._segmenter else []
        columns += ["LEMMA"] if self._lemmatiser else []
        columns += map(str.upper, self._tag_columns)
        columns += ["trees"] if "parser" in self._models else []
        stages = ", ".join(f"{name} ({model.name})" for name, model in self._models.items())
        return f"{', '.join(columns)}; its stages are {stages or 'dictionaries'}"

    def label_names(self) -> list[str]:
        return self._labels_of("parser")

    def open_input(self, path: str, settings: Settings) -> Source:
        plain = PlainUse("conllu", takes_raw=self._segmenter is not None)
        return open_unlabelled(path, settings.get("format"), settings.get("encoding"), plain)

    def encode(self, data: Corpus) -> Examples:
        require_treebank(data)
        words: Any = table(data.path, np.diff(data.offsets), {"form": data.columns["form"]})
        return {"offsets": data.offsets, "words": words}

    def predict(self, examples: Examples, ids: Array, weights: Array, out: Array) -> None:
        words: Any = examples["words"]
        is_own = np.isin(np.arange(len(words)), ids)
        if is_own.any():
            own = words if is_own.all() else words.taken(is_own)
            out[np.repeat(is_own, np.diff(words.offsets))] = self._predicted(own, weights)

    def annotate(self, corpus: Corpus, predicted: Array) -> dict[str, Column]:
        columns = self._morphology(corpus.columns["form"], predicted)
        if "parser" in self._models:
            columns["head"] = Column.of_numbers(predicted[:, HEAD])
            columns["deprel"] = Column(predicted[:, RELATION], self._relations)
        return columns

    def score(self, data: Corpus, predicted: Array) -> dict[str, float]:
        found = self.annotate(data, predicted)
        scores = column_scores(data.columns, found)
        if "head" in found and data.has_trees:
            gold = data.heads(), data.columns["deprel"]
            scores |= attachment_scores(*gold, predicted[:, HEAD], found["deprel"])
        return scores

    def raw_blocks(self, chunks: Iterator[str], waits: bool, weights: Array) -> Iterator[Any]:
        self._tokens("", weights)  # A model without a segmenter is refused before any reading.
        return raw.cut_into_blocks(chunks, lambda text: self._tokens(text, weights), waits)

    def raw_as_conllu(self, block: raw.RawBlock, weights: Array, with_offsets: bool) -> list[str]:
        return raw.as_conllu(block, self._analysed(block.text, weights), with_offsets)

    def raw_as_lists(self, block: raw.RawBlock, weights: Array) -> list[list[Tree]]:
        return raw.as_lists(block, self._analysed(block.text, weights))

    def _tokens(self, text: str, weights: Array) -> Tokens:
        if self._segmenter is None or (model := self._stage("segmenter", weights)) is None:
            raise InputError(
                "This pipeline cannot split raw text, as its treebank had no `# text` and no "
                "SpaceAfter. Give tokenised text or CoNLL-U, or train on a treebank with them."
            )
        return self._segmenter(text, model)

    def _analysed(self, text: str, weights: Array) -> raw.Analysis:
        tokens = self._tokens(text, weights)
        texts = cut_out(text, tokens.starts, tokens.ends)
        forms = texts = Column(texts.ids, [" ".join(name.split()) for name in texts.names])
        counts = np.ones(len(texts.ids), np.int64)
        if self._splitter is not None:
            model = self._stage("splitter", weights)
            forms, counts = self._splitter(texts, tokens.is_multiword, model)
        tokens = tokens._replace(opens_sentence=_with_cuts(tokens.opens_sentence, counts))
        lengths = np.add.reduceat(counts, np.flatnonzero(tokens.opens_sentence))
        words = table("the text", lengths, {"form": forms})
        columns = self._all_columns(words, self._predicted(words, weights))
        return raw.Analysis(tokens, texts, counts, columns)

    def _predicted(self, words: Corpus, weights: Array) -> Array:
        forms, out = words.columns["form"], np.zeros((words.offsets[-1], self.outputs), np.int32)
        if tagger := self._stage("tagger", weights):
            guide = self._stage("guide", weights)
            out[:, TAG] = tagger.labels(guided(words, guide.labels(words) if guide else None)).ids
        if self._lemmatiser is not None:
            tags, model = Column(out[:, TAG], self._tags), self._stage("lemmatiser", weights)
            out[:, SCRIPT] = self._lemmatiser.scripts(forms, tags, model)
        if parser := self._stage("parser", weights):
            columns = _blanks(forms) | self._morphology(forms, out)
            out[:, HEAD], out[:, RELATION] = self._parsed(parser, words, columns)
        return out

    def _parsed(
        self, parser: Any, words: Corpus, columns: dict[str, Column]
    ) -> tuple[Array, Array]:
        """Heads and relations. A later piece's root depends on that of the sentence's first."""
        is_first = np.isin(np.arange(words.offsets[-1]), words.offsets)
        opens = _with_cuts(is_first, np.ones(len(is_first), np.int64))
        pieces = table(words.path, np.diff(np.flatnonzero(np.append(opens, True))), columns)
        found = parser.model.annotate(pieces, parser.predict(pieces))
        heads, relations = found["head"].ids, found["deprel"].ids_in(self._relations)
        firsts = np.repeat(words.offsets[:-1], np.diff(words.offsets))
        shifts = np.repeat(pieces.offsets[:-1], np.diff(pieces.offsets)) - firsts
        roots = np.flatnonzero((heads == 0) & (shifts == 0))
        is_joined = (heads == 0) & (shifts > 0)
        heads = np.where(heads > 0, heads + shifts, 0)
        heads[is_joined] = (np.repeat(roots, np.diff(words.offsets)) - firsts + 1)[is_joined]
        return heads, np.where(is_joined, len(self._relations) - 1, relations)

    def _morphology(self, forms: Column, predicted: Array) -> dict[str, Column]:
        tags = Column(predicted[:, TAG], self._tags)
        columns = {name: field_of(tags, place) for place, name in enumerate(self._tag_columns)}
        if self._lemmatiser is not None:
            columns["lemma"] = self._lemmatiser.lemmas(forms, tags, predicted[:, SCRIPT])
        return columns

    def _all_columns(self, corpus: Corpus, predicted: Array) -> dict[str, Column]:
        return _blanks(corpus.columns["form"]) | self.annotate(corpus, predicted)

    def _labels_of(self, stage: str) -> list[str]:
        return self._models[stage].label_names() if stage in self._models else []

    def _stage(self, stage: str, weights: Array) -> stored.StoredModel | None:
        if (tree := self.state["models"].get(stage)) is None:
            return None
        own = weights[tree["first"] : tree["end"]]
        return stored.StoredModel(self._models[stage], own, tree["training"])


def _blanks(forms: Column) -> dict[str, Column]:
    blank = Column(np.zeros(len(forms.ids), np.int32), [BLANK])
    return dict.fromkeys(raw.FIELDS, blank) | {"form": forms}


def _with_cuts(opens: Array, counts: Array) -> Array:
    """Also open a sentence at each token that starts after another LONGEST_SENTENCE words."""
    before = np.cumsum(counts) - counts
    pieces = (before - np.maximum.accumulate(np.where(opens, before, 0))) // LONGEST_SENTENCE
    return opens | (np.diff(pieces, prepend=0) > 0)
