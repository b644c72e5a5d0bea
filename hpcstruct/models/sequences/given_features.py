"""Inputs whose features come with the data: CRFsuite's attributes, and dense arrays."""

from typing import Any, Self

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.options import flag_of
from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.formats.base import Source
from hpcstruct.formats.dense import DenseSequences, DenseSource
from hpcstruct.formats.text.sentences.attributes import AttributeSequences
from hpcstruct.formats.text.sentences.corpus import Column, counted
from hpcstruct.models.sequences.features.one_sentence import KeyedSentence
from hpcstruct.models.sequences.features.vocabulary.names import name_keys, pack_names, unpack_names
from hpcstruct.models.sequences.features.vocabulary.pairs import NO_VALUES
from hpcstruct.models.sequences.features.vocabulary.vocabulary import Keyed
from hpcstruct.models.sequences.inputs import SequenceInput


class AttributeInput(SequenceInput):
    formats = ("crfsuite",)
    title = "CRFsuite data"

    @classmethod
    def choose(cls, data: AttributeSequences, settings: Settings, has_edges: bool) -> Self:
        _refuse_column_options(data, settings, cls.title)
        return cls({"format": data.format})

    def describe(self) -> str:
        return "labels from attributes"

    def open(self, path: str, settings: Settings) -> Source:
        return super().open(path, {**settings, "format": settings.get("format") or "crfsuite"})

    def label_column(self, data: AttributeSequences) -> str:
        return "label"

    def importance(self, data: AttributeSequences) -> Array:
        return data.importance

    def nodes(self, data: AttributeSequences | KeyedSentence) -> Keyed:
        if isinstance(data, KeyedSentence):
            return data.keyed
        return _keyed(data.starts, data.attributes, data.values if data.has_values else NO_VALUES)

    def node_names(self, origins: Tree) -> list[str]:
        return unpack_names(origins)


class DenseInput(SequenceInput):
    """Column n of the matrix is the feature `X[n]`, and `bias` is always 1."""

    formats = ("arrays",)
    title = "arrays (npz or HDF5)"

    @classmethod
    def choose(cls, data: DenseSequences, settings: Settings, has_edges: bool) -> Self:
        _refuse_column_options(data, settings, cls.title)
        width, kept = data.features.shape[1], settings.get("kept_features")
        columns = list(range(width)) if kept is None else list(map(int, kept))
        state = {"format": data.format, "width": width, "columns": columns}
        return cls({**state, "has_text_labels": data.has_text_labels})

    def describe(self) -> str:
        return f"y from {counted(len(self.state['columns']), 'column')} of X"

    def open(self, path: str, settings: Settings) -> Source:
        return DenseSource(path, bool(settings.get("keep_labels")))

    def made_up_site(self) -> Any:
        return [0.5] * self.state["width"]

    def label_column(self, data: DenseSequences) -> str:
        return "y"

    def render(self, data: DenseSequences, labels: Column) -> Array:
        names = labels.names if self.state["has_text_labels"] else list(map(int, labels.names))
        return np.array(names)[labels.ids]

    def nodes(self, data: DenseSequences) -> Keyed:
        columns, (sites, width) = self.state["columns"], data.features.shape
        if width != self.state["width"]:
            cause = f"X has {counted(width, 'column')}, but the model takes {self.state['width']:,}"
            raise bad_file(data.path, cause, "Give the features that it was trained on")
        matrix = np.ones((sites, len(columns) + 1), np.float32)
        matrix[:, :-1] = data.features[:, columns]
        is_set = matrix != 0
        ids = np.broadcast_to(np.arange(len(columns) + 1, dtype=np.int32), matrix.shape)[is_set]
        names = [*(f"X[{column}]" for column in columns), "bias"]
        starts = np.concatenate([[0], np.cumsum(is_set.sum(axis=1))])
        values = matrix[is_set]
        return _keyed(starts, Column(ids, names), NO_VALUES if (values == 1).all() else values)

    def node_names(self, origins: Tree) -> list[str]:
        return unpack_names(origins)


def _keyed(starts: Array, features: Column, values: Array) -> Keyed:
    def origins(entries: Array) -> Tree:
        return pack_names([features.names[number] for number in features.ids[entries].tolist()])

    return Keyed(starts, features.ids, name_keys(features.names), values, origins)


def _refuse_column_options(data: Any, settings: Settings, title: str) -> None:
    for key in ("template", "label", "input_columns", "vectors", "lexicon"):
        if settings.get(key):
            cause = f"{flag_of(key)} is for files of columns, but this was read as {title}"
            raise bad_file(data.path, cause, "Leave it out, or give --format columns")
