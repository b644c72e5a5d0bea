"""What the models of text share: reading corpora and writing predictions back into them."""

import itertools
import re
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path

import numpy as np

from hpcstruct.core.options import Option
from hpcstruct.core.types import Array, Settings
from hpcstruct.formats.base import Source
from hpcstruct.formats.text.reading import read_corpus
from hpcstruct.formats.text.sentences.corpus import Column, Corpus, quoted
from hpcstruct.formats.text.unlabelled import PlainUse, open_unlabelled
from hpcstruct.models.base import Model
from hpcstruct.models.blocks import Blocks

KNOWLEDGE_OPTIONS = (
    Option(
        "vectors",
        Path,
        None,
        "word vectors, as word2vec, GloVe or fastText write them; their classes become features",
        is_fixed=True,
    ),
    Option(
        "lexicon",
        Path,
        None,
        "gazetteers, or tables of words and their classes, such as Brown clusters",
        is_fixed=True,
        takes_list=True,
    ),
)

_EMPTY_NODE = re.compile(r"(?<![^\r\n]) *[0-9]+\.[0-9]+[\t ][^\r\n]*\r?\n?")


class TextModel(Model):
    """A model whose sites are the words of a `Corpus`."""

    @classmethod
    def read(cls, path: str, settings: Settings) -> Corpus:
        return read_corpus(path, settings.get("format"), settings.get("encoding"))

    def open_input(self, path: str, settings: Settings) -> Source:
        plain = PlainUse("conllu")
        return open_unlabelled(path, settings.get("format"), settings.get("encoding"), plain)

    def render(self, data: Corpus, predicted: Array) -> str:
        """A new tree takes away the old one's enhanced graph: its DEPS and its empty nodes."""
        columns = self.annotate(data, predicted)
        if "head" not in columns or data.format != "conllu" or "deps" not in data.columns:
            return data.render(columns)
        return _EMPTY_NODE.sub("", data.render(columns | {"deps": Column.blank(len(predicted))}))

    @abstractmethod
    def annotate(self, corpus: Corpus, predicted: Array) -> dict[str, Column]:
        """The predicted columns by name, from int32 [words, outputs]."""


def label_names(blocks: Blocks, column_name: Callable[[Corpus], str], limit: int) -> list[str]:
    """The values of a column, as they first appear. More than `limit` are refused."""

    def check(block: Corpus, names: list[str]) -> None:
        if len(names) > limit:
            name, shown = column_name(block), ", ".join(map(quoted, names[:3]))
            for site in np.flatnonzero(block.columns[name].ids_in([names[limit]]) == 0)[:1]:
                raise block.refusal(
                    int(site),
                    f"column {name} has {len(names):,} different labels ({shown}, ...), "
                    f"and the limit is {limit:,}",
                    "Check that this is the column with the labels; "
                    "a tagger's is chosen with --label",
                )

    def names_in(block: Corpus) -> list[str]:
        check(block, names := block.columns[column_name(block)].names)
        return list(names)

    names = list(dict.fromkeys(itertools.chain(*blocks.map(names_in, "listing the labels"))))
    if len(names) > limit:
        blocks.map(lambda block: check(block, names), "listing the labels")
    return names
