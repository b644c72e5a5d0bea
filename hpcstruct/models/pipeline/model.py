"""The pipeline: several stages, each one of the other models, stored and applied as one."""

import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.options import Option
from hpcstruct.core.types import Array, Examples, Settings, Tree
from hpcstruct.formats.base import Source
from hpcstruct.formats.text.layouts.documents import Document, Passage
from hpcstruct.formats.text.reading import RAW_TEXT
from hpcstruct.formats.text.sentences.column import LazyMapping
from hpcstruct.formats.text.sentences.corpus import ENTITY_COLUMN, Column, Corpus
from hpcstruct.formats.text.sentences.listed import listed_corpus
from hpcstruct.formats.text.unlabelled import PlainUse, open_unlabelled
from hpcstruct.jit import CACHE_LINE
from hpcstruct.models import stored
from hpcstruct.models.abilities import (
    ChunkingModel,
    ConfidentModel,
    FixedLabelModel,
    ListModel,
    RankingModel,
    RawTextModel,
    StagedModel,
)
from hpcstruct.models.base import Model
from hpcstruct.models.lists import Batch, first_word, sentence_batch, sentences_to_learn
from hpcstruct.models.pipeline import confidence, raw
from hpcstruct.models.pipeline.analysis import Analysis, with_cuts
from hpcstruct.models.pipeline.lemmatiser import Lemmatiser
from hpcstruct.models.pipeline.segmenter import Segmenter, Tokens
from hpcstruct.models.pipeline.splitter import Splitter
from hpcstruct.models.pipeline.treebank import (
    BLANK,
    require_treebank,
    table,
    table_like,
    treebank_of,
)
from hpcstruct.models.text import (
    ENCODER_OPTIONS,
    RESOURCE_OPTIONS,
    SINGLE_SUBJECT,
    TEXT_OPTIONS,
    TextModel,
)
from hpcstruct.scoring.labels import label_ratios, total_scores
from hpcstruct.scoring.trees import column_scores, tree_ratios

STAGES = {
    "segmenter": "finds sentences and tokens",
    "caseless": "does that in text without capitals",
    "splitter": "splits multiword tokens",
    "guide": "guesses UPOS for the tagger",
    "tagger": "predicts UPOS, XPOS and FEATS",
    "lemmatiser": "predicts lemmas",
    "recogniser": "finds entities",
    "parser": "predicts trees",
}
TOKENISERS = ("segmenter", "caseless", "splitter")
IN_MISC = "misc:"


class Pipeline(
    TextModel,
    StagedModel,
    RawTextModel,
    ListModel,
    RankingModel,
    ChunkingModel,
    FixedLabelModel,
    ConfidentModel,
):
    """Its state has each stage's own, and `models`: each trained stage's model, less its weights.

    The weights are the stages', end to end. The examples hold the corpus itself, since a stage's
    features depend on what the earlier ones predict. A prediction is a dict of columns.
    """

    name = "pipeline"
    options = (
        *RESOURCE_OPTIONS,
        *TEXT_OPTIONS,
        *ENCODER_OPTIONS,
        SINGLE_SUBJECT,
        Option(
            "entities",
            Path,
            None,
            f"learn entities too, from these files or from one key of the treebank, as {IN_MISC}NE",
            takes_list=True,
        ),
        *(
            Option(
                name, dict, None, f"a model, or KEY=VALUE, for the stage that {task}; repeatable"
            )
            for name, task in STAGES.items()
        ),
    )

    def __init__(self, state: Tree) -> None:
        super().__init__(state)
        # A stage's model is made when it is first used, as most commands need only some.
        self._models: Mapping[str, Model] = LazyMapping(
            state["models"], lambda name: stored.model_of(state["models"][name])
        )
        self.weight_count = max((each["end"] for each in state["models"].values()), default=0)
        self._segmenter = Segmenter(state["segmenter"]) if "segmenter" in state else None

    @functools.cached_property
    def _lemmatiser(self) -> Lemmatiser | None:
        state = self.state.get("lemmatiser")
        return Lemmatiser(state, self._labels_of("lemmatiser")) if state else None

    @functools.cached_property
    def _splitter(self) -> Splitter | None:
        return Splitter(self.state["splitter"]) if "splitter" in self.state else None

    @classmethod
    def read(cls, path: str, settings: Settings) -> Corpus:
        corpus = super().read(path, settings)
        require_treebank(corpus)
        return treebank_of(corpus, corpus.render({}), entity_key(settings))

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

    def to_lists(self, batch: Batch, predicted: Any) -> list[Any]:
        rows = raw.word_rows(_values(batch.dataset.columns["form"], predicted))
        return [[{"id": n, **row} for n, row in enumerate(each, 1)] for each in batch.split(rows)]

    def describe(self) -> str:
        columns = ["sentences", "words"] if self._segmenter else []
        columns += ["LEMMA"] if self._lemmatiser else []
        columns += map(str.upper, self.state["tagger"]["columns"])
        columns += ["trees"] if "parser" in self._models else []
        columns += ["entities"] if "recogniser" in self._models else []
        stages = ", ".join(
            f"{name} ({tree['model']})" for name, tree in self.state["models"].items()
        )
        encoder = f", on {self.state['encoder']['name']}" if "encoder" in self.state else ""
        return f"{', '.join(columns)}; its stages are {stages or 'dictionaries'}{encoder}"

    def label_names(self) -> list[str]:
        return self._labels_of("parser")

    def open_input(self, path: str, settings: Settings) -> Source:
        plain = PlainUse("conllu", takes_raw=self._segmenter is not None)
        how = settings.get("format"), settings.get("encoding")
        return open_unlabelled(path, *how, plain, request=settings)

    def encode(self, data: Corpus) -> Examples:
        require_treebank(data)
        words: Any = table_like(data, {"form": data.columns["form"]})
        return {"offsets": data.offsets, "words": words}

    def with_fixed_labels(
        self, data: Any, examples: Examples, weights: Array, fixed: Column | None
    ) -> Examples:
        if fixed is not None:
            raise InputError("A pipeline takes no `fixed`. Call predict_file with `keep_labels`.")
        return examples | {"given": data}

    def analysis(self, examples: Tree, weights: Array) -> Analysis:
        """It is kept with the examples, so that several kinds of answer share one."""
        if "analysis" not in examples:
            stages = {
                name: self._stage(name, weights) for name in self._models if name not in TOKENISERS
            }
            words, given = examples["words"], examples.get("given")
            examples["analysis"] = Analysis(self.state, stages, self._lemmatiser, words, given)
        return examples["analysis"]

    def predict_in_parts(
        self, examples: Tree, weights: Array, count: int, deal: Callable[[Any], list[Any]]
    ) -> dict[str, Column]:
        if count == 1:
            return deal([lambda: self.analysis(examples, weights).columns])[0]
        words = examples["words"]
        owners = words.offsets[:-1] * count // words.offsets[-1]

        def part(number: int) -> Callable[[], dict[str, Column]]:
            return lambda: self.analysis({"words": words.taken(owners == number)}, weights).columns

        parts = deal(list(map(part, np.unique(owners))))
        return {name: Column.joined([each[name] for each in parts]) for name in parts[0]}

    def annotate(self, corpus: Corpus, predicted: Any) -> dict[str, Column]:
        columns = dict(predicted)
        if "entity" in columns:
            columns[ENTITY_COLUMN] = columns.pop("entity").mapped(
                lambda n: BLANK if n == "O" else n
            )
        return columns

    def score(self, data: Corpus, predicted: Any) -> dict[str, float]:
        scores = column_scores(data, predicted)
        if "entity" in predicted and "entities" in data.columns:
            ratios = label_ratios(data.columns["entities"], predicted["entity"], data.offsets)
            scores |= {"entities": total_scores([ratios])["f1"]} if "f1" in ratios else {}
        if "head" in predicted and not data.is_unknown("head").all():
            heads = np.array(list(map(int, predicted["head"].names)))[predicted["head"].ids]
            scores |= total_scores([tree_ratios(data, heads, predicted["deprel"])])
        return scores

    def best_answers(self, examples: Tree, example: int, weights: Array, count: int) -> list[Tree]:
        """The parser's best trees over the best tags. A sentence parsed in pieces has only one."""
        analysis = self.analysis(examples, weights)
        if "parser" not in analysis.stages:
            raise InputError("--n-best lists trees, and this pipeline has no parser. Leave it out.")
        if "values" not in examples:
            examples["values"] = _values(analysis.words.columns["form"], analysis.columns)
        words = slice(*examples["offsets"][example : example + 2])
        best = {name: each[words] for name, each in examples["values"].items()}
        tags = {name: best[name] for name in best.keys() - {"form", "head", "deprel"}}
        first, end = np.searchsorted(
            analysis.pieces.offsets, analysis.seen.offsets[example : example + 2]
        )
        if end - first > 1:
            return [
                {"score": 0.0, "heads": list(map(int, best["head"])), "relations": best["deprel"]}
                | tags
            ]
        parser: Any = analysis.stages["parser"]
        answers = parser.model.best_answers(
            analysis.examples["parser"], first, parser.weights, count
        )
        for answer in answers:
            tree = np.array(answer["heads"]), Column.of(answer["relations"])
            heads, relations = analysis.placed(*tree, only=example)
            answer |= {"heads": heads.tolist(), "relations": relations.values()} | dict(
                sorted(tags.items())
            )
        return answers

    def require_chunks(self, asker: str) -> None:
        if "recogniser" not in self._models:
            raise InputError(f"{asker} needs entities. Train the pipeline with --entities.")

    def chunks(self, examples: Tree, example: int, weights: Array) -> list[Tree]:
        analysis = self.analysis(examples, weights)
        stage: Any = analysis.stages["recogniser"]
        chunks = stage.model.chunks(analysis.entity_examples, example, stage.weights)
        words = np.flatnonzero(analysis.is_seen[slice(*examples["offsets"][example : example + 2])])
        for chunk in chunks:
            first, last = words[[chunk["word_start"], chunk["word_end"] - 1]].tolist()
            chunk |= {"word_start": first, "word_end": last + 1}
        return chunks

    def require_confidence(self) -> None:
        if not self.state.get("confidence"):
            raise InputError(
                "--confidence is calibrated on dev data, and this pipeline had none on which it "
                "made errors. Train it with --dev or --dev-share."
            )

    def confidences(self, examples: Tree, weights: Array) -> tuple[Array, Array]:
        evidence = confidence.evidence_of(self.analysis(examples, weights))
        return confidence.confidences(self.state["confidence"], evidence)

    def passages(
        self,
        chunks: Iterator[str],
        waits: bool,
        weights: Array,
        format: str,
        document: Document | None,
    ) -> Iterator[Passage]:
        self._require_segmenter()
        segment = lambda text: self._tokens(text, weights, format)  # noqa: E731
        return raw.cut_into_passages(chunks, segment, waits, format != RAW_TEXT, document)

    def tokenise(self, passages: list[Passage], weights: Array, format: str) -> raw.Tokenised:
        tokens = self._tokens(raw.text_of(passages), weights, format)
        forms, counts = tokens.texts, np.ones(len(tokens.starts), np.int64)
        if self._splitter is not None and len(counts):
            model = self._stage("splitter", weights) if "splitter" in self._models else None
            forms, counts = self._splitter(forms, tokens.is_multiword, model)
        tokens = tokens._replace(opens_sentence=with_cuts(tokens.opens_sentence, counts))
        return raw.Tokenised(passages, tokens, counts, forms)

    def annotated(self, passages: list[Passage], weights: Array) -> list[list[list[Tree]]]:
        found = self.tokenise(passages, weights, RAW_TEXT)
        if not len(found.counts):
            return [[] for _ in passages]
        lengths = np.add.reduceat(found.counts, np.flatnonzero(found.tokens.opens_sentence))
        words = table("the text", lengths, {"form": found.forms})
        columns = self.analysis({"words": words}, weights).columns
        return found.as_lists(_values(found.forms, columns))

    def _require_segmenter(self) -> Segmenter:
        if self._segmenter is None or "segmenter" not in self._models:
            raise InputError(
                "This pipeline cannot split raw text, as its treebank had no `# text` and no "
                "SpaceAfter. Give tokenised text or CoNLL-U, or train on a treebank with them."
            )
        return self._segmenter

    def _tokens(self, text: str, weights: Array, format: str) -> Tokens:
        segmenter = self._require_segmenter()
        caseless = self._stage("caseless", weights) if "caseless" in self._models else None
        return segmenter(text, self._stage("segmenter", weights), caseless, format)

    def _labels_of(self, stage: str) -> list[str]:
        return self._models[stage].label_names() if stage in self._models else []

    def _stage(self, stage: str, weights: Array) -> stored.StoredModel:
        tree = self.state["models"][stage]
        own = weights[tree["first"] : tree["end"]]
        return stored.StoredModel(self._models[stage], own, tree["training"])


def entity_key(settings: Settings) -> str | None:
    """The column of the treebank that --entities names, unless it names files."""
    named = settings.get("entities")
    return named if isinstance(named, str) and named.lower().startswith(IN_MISC) else None


def _values(forms: Column, columns: dict[str, Column]) -> dict[str, list[str]]:
    whole = dict.fromkeys(raw.FIELDS, Column.blank(len(forms.ids))) | columns | {"form": forms}
    return {name: column.values() for name, column in whole.items()}
