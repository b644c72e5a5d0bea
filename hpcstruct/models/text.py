"""What the models of text share: reading corpora and writing predictions back into them."""

from abc import abstractmethod
from typing import Any

import numpy as np

from hpcstruct.core.types import Array, Settings
from hpcstruct.formats.base import Source
from hpcstruct.formats.text.corpus import Column, Corpus, quoted
from hpcstruct.formats.text.reading import read_corpus
from hpcstruct.formats.text.unlabelled import PlainUse, open_unlabelled
from hpcstruct.models.base import Model


class TextModel(Model):
    """A model whose sites are the words of a `Corpus`."""

    @classmethod
    def read(cls, path: str, settings: Settings) -> Any:
        return read_corpus(path, settings.get("format"), settings.get("encoding"))

    def open_input(self, path: str, settings: Settings) -> Source:
        plain = PlainUse("conllu")
        return open_unlabelled(path, settings.get("format"), settings.get("encoding"), plain)

    def render(self, data: Any, predicted: Array) -> str:
        return data.render(self.annotate(data, predicted))

    @abstractmethod
    def annotate(self, corpus: Corpus, predicted: Array) -> dict[str, Column]:
        """The predicted columns by name, from int32 [words, outputs]."""


def check_label_count(corpus: Corpus, column_name: str, limit: int) -> None:
    """Refuse a column with more than `limit` different values, at the first one too many."""
    column = corpus.columns[column_name]
    if len(column.names) > limit:
        shown = ", ".join(map(quoted, column.names[:3]))
        raise corpus.refusal(
            int(np.argmax(column.ids == limit)),
            f"column {column_name} has {len(column.names):,} different labels ({shown}, ...), "
            f"and the limit is {limit:,}",
            "Check that this is the column with the labels; a tagger's is chosen with --label",
        )
