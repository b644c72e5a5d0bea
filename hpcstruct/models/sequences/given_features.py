"""Inputs whose features come with the data: CRFsuite's attributes, and dense arrays."""

from typing import Any, Self

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.options import flag_of
from hpcstruct.core.types import Array, Settings, Tree
from hpcstruct.formats.base import Source
from hpcstruct.formats.dense import DenseSource
from hpcstruct.formats.text.sentences.column import Attributes
from hpcstruct.formats.text.sentences.corpus import FEATURES, Column, Corpus, counted
from hpcstruct.models.sequences.features.vocabulary.keyed import Keyed
from hpcstruct.models.sequences.features.vocabulary.names import name_keys, pack_names, unpack_names
from hpcstruct.models.sequences.inputs import SequenceInput


class AttributeInput(SequenceInput):
    formats = ("crfsuite",)
    title = "CRFsuite data"

    @classmethod
    def choose(cls, data: Corpus, settings: Settings, has_edges: bool) -> Self:
        _refuse_column_options(data, settings, cls.title)
        return cls({"format": data.format})

    def describe(self) -> str:
        return "labels from attributes"

    def open(self, path: str, settings: Settings) -> Source:
        return super().open(path, {**settings, "format": settings.get("format") or "crfsuite"})

    def nodes(self, data: Corpus) -> Keyed:
        assert data.attributes is not None
        return _keyed(data.attributes)

    def node_names(self, origins: Tree) -> list[str]:
        return unpack_names(origins)


class DenseInput(SequenceInput):
    """Column n of the matrix is the feature `X[n]`, and `bias` is always 1."""

    formats = ("arrays",)
    title = "arrays (npz or HDF5)"

    @classmethod
    def choose(cls, data: Corpus, settings: Settings, has_edges: bool) -> Self:
        _refuse_column_options(data, settings, cls.title)
        width, kept = data.numbers[FEATURES].shape[1], settings.get("kept_features")
        columns = list(range(width)) if kept is None else list(map(int, kept))
        state = {"format": data.format, "width": width, "columns": columns}
        return cls({**state, "has_text_labels": data.schema.has_text_labels})

    def describe(self) -> str:
        return f"y from {counted(len(self.state['columns']), 'column')} of X"

    def open(self, path: str, settings: Settings) -> Source:
        return DenseSource(path, bool(settings.get("keep_labels")))

    def made_up_site(self) -> Any:
        return [0.5] * self.state["width"]

    def render(self, data: Corpus, labels: Column) -> Array:
        names = labels.names if self.state["has_text_labels"] else list(map(int, labels.names))
        return np.array(names)[labels.ids]

    def nodes(self, data: Corpus) -> Keyed:
        columns, (sites, width) = self.state["columns"], data.numbers[FEATURES].shape
        if width != self.state["width"]:
            cause = f"X has {counted(width, 'column')}, but the model takes {self.state['width']:,}"
            raise bad_file(data.path, cause, "Give the features that it was trained on")
        matrix = np.ones((sites, len(columns) + 1), np.float32)
        matrix[:, :-1] = data.numbers[FEATURES][:, columns]
        is_set = matrix != 0
        ids = np.broadcast_to(np.arange(len(columns) + 1, dtype=np.int32), matrix.shape)[is_set]
        names = [*(f"X[{column}]" for column in columns), "bias"]
        starts = np.concatenate([[0], np.cumsum(is_set.sum(axis=1))])
        return _keyed(Attributes.of(starts, Column(ids, names), matrix[is_set]))

    def node_names(self, origins: Tree) -> list[str]:
        return unpack_names(origins)


def _keyed(attributes: Attributes) -> Keyed:
    starts, features, values, keys = attributes

    def origins(entries: Array) -> Tree:
        return pack_names([features.names[number] for number in features.ids[entries].tolist()])

    keys = name_keys(features.names) if keys is None else keys
    return Keyed.listed(starts, features.ids, keys, values, origins)


def _refuse_column_options(data: Corpus, settings: Settings, title: str) -> None:
    for key in ("template", "label", "input_columns", "vectors", "lexicon"):
        if settings.get(key):
            cause = f"{flag_of(key)} is for files of columns, but this was read as {title}"
            raise bad_file(data.path, cause, "Leave it out, or give --format columns")
