"""A tagger's training data during its survey: the labels, and the vocabularies built from them."""

import functools
from collections.abc import Callable

import numpy as np

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.formats.text.sentences.corpus import Column, Corpus
from hpcstruct.models.blocks import Blocks
from hpcstruct.models.sequences.features.scoring.dictionary import BLANK, Dictionary
from hpcstruct.models.sequences.features.scoring.pruning import pruning_state, shared_parts
from hpcstruct.models.sequences.features.templates.templates import EDGE, NODE
from hpcstruct.models.sequences.features.vocabulary.vocabulary import (
    FeatureSource,
    Selection,
    Vocabulary,
)
from hpcstruct.models.sequences.inputs import SequenceInput, TemplateInput
from hpcstruct.models.text import label_names
from hpcstruct.scoring.labels import CHUNK_TAG

Outcomes = Callable[[Corpus], Array]
"""Takes a block, and returns the outcome of each of its sites."""


class Labelled:
    """`names` are the labels of all blocks, as they first appear until `prune` is called."""

    def __init__(
        self, blocks: Blocks, reader: SequenceInput, limit: int, settings: Settings
    ) -> None:
        self.blocks, self.reader = blocks, reader
        self._settings = settings
        # The cache spares data in memory, which is one block, from being expanded twice.
        self.nodes = functools.lru_cache(1)(reader.nodes)
        self.edges = functools.lru_cache(1)(reader.edges)
        self.names = label_names(blocks, functools.partial(_label_column, reader), limit)
        if set(self.names) <= {"_", ""}:
            raise no_labels(blocks.path, reader.label_column(blocks[0]))
        if "" in self.names:
            blocks.map(functools.partial(_refuse_empty_label, reader), "checking the labels")

    @property
    def selection(self) -> Selection:
        return Selection(*(self._settings[key] for key in Selection._fields))

    def gold(self, block: Corpus) -> Column:
        return Column(block.columns[self.reader.label_column(block)].ids_in(self.names), self.names)

    def prune(self, settings: Settings) -> Tree:
        """The state's entry `pruning` if the labels are many, which also reorders `names`.

        Any word can be in any chunk, and pruning could leave a sentence no legal chunk tags.
        A warm start gives the old model's `pruning`, whose parts are kept.
        """
        names, reader, old = self.names, self.reader, settings.get("pruning")
        if old is not None:
            return old and {"pruning": pruning_state(names, old["parts"], BLANK)}
        is_many = 0 < settings["prune_from"] <= len(names) and self.selection.pairs == "frequent"
        is_chunked = 2 * sum(map(bool, map(CHUNK_TAG.fullmatch, names))) > len(names)
        if not is_many or is_chunked or not isinstance(reader, TemplateInput):
            return {}
        dictionary = Dictionary.survey(self.blocks, reader.words, lambda each: self.gold(each).ids)
        order, state = dictionary.by_demand(self.blocks, reader.words, len(names))
        self.names = names = [names[label] for label in order]
        return {"pruning": pruning_state(names, shared_parts(names), state)}

    def node_vocabulary(self, outcomes: Outcomes, width: int, first: int) -> Vocabulary:
        source = FeatureSource(
            "nodes",
            lambda block: (self.nodes(block), outcomes(block)),
            self.reader.node_origins,
            self.reader.atom_counts(NODE),
        )
        return Vocabulary.build(self.blocks, source, width, first, self.selection)

    def edge_vocabulary(self, outcomes: Outcomes, width: int, first: int, pairs: str) -> Vocabulary:
        source = FeatureSource(
            "edges",
            lambda block: (self.edges(block), outcomes(block)),
            lambda block, entries: self.edges(block).origins(entries),
            self.reader.atom_counts(EDGE),
        )
        wanted = self.selection._replace(pairs=pairs)
        return Vocabulary.build(self.blocks, source, width, first, wanted)


def gold_column(reader: SequenceInput, data: Corpus) -> Column:
    """The labels of a corpus, which must have one for each site."""
    name = _label_column(reader, data)
    if data.columns[name].names == [""]:
        raise no_labels(data.path, name)
    _refuse_empty_label(reader, data)
    return data.columns[name]


def _label_column(reader: SequenceInput, data: Corpus) -> str:
    if (name := reader.label_column(data)) not in data.columns:
        raise no_labels(data.path, name)
    return name


def no_labels(path: str, column: str) -> InputError:
    cause = f"there are no labels in column {column}"
    return bad_file(path, cause, "Give labelled data, or choose its column with --label")


def _refuse_empty_label(reader: SequenceInput, data: Corpus) -> None:
    gold = data.columns[reader.label_column(data)]
    if "" in gold.names:
        site = int(np.argmax(gold.ids == gold.names.index("")))
        raise data.refusal(site, "the label is empty", "Give every item a label")
