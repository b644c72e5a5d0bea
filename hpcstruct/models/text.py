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

TEXT_OPTIONS = (
    Option(
        "normalise",
        bool,
        True,
        "read typographic marks as plain ones, and invisible characters as nothing",
        is_fixed=True,
    ),
    Option(
        "skip_unknown",
        bool,
        True,
        "learn nothing from `_` in a partly filled column",
    ),
)
SINGLE_SUBJECT = Option(
    "single_subject",
    bool,
    True,
    "give a head at most one subject and one object, if the treebank does",
)
ENCODER_OPTIONS = (
    Option(
        "encoder",
        str,
        None,
        "a pretrained text encoder from Hugging Face, or its folder, such as "
        "FacebookAI/xlm-roberta-base",
        may_change=True,
    ),
    Option(
        "device", str, "cpu", "where the encoder runs", choices=("cpu", "cuda"), may_change=True
    ),
)
RESOURCE_OPTIONS = (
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
        return _rendered(data, self.annotate(data, predicted))

    def render_kept(self, data: Corpus, predicted: Array) -> str:
        """A given value stays even if the model could not have predicted it."""
        columns = self.annotate(data, predicted)
        return _rendered(data, {n: with_given(c, data.columns[n]) for n, c in columns.items()})

    @abstractmethod
    def annotate(self, corpus: Corpus, predicted: Array) -> dict[str, Column]:
        """The predicted columns by name, from int32 [words, outputs]."""


def _rendered(data: Corpus, columns: dict[str, Column]) -> str:
    """A new tree takes away the old one's enhanced graph: its DEPS and its empty nodes."""
    if "head" not in columns or data.format != "conllu" or "deps" not in data.columns:
        return data.render(columns)
    return _EMPTY_NODE.sub("", data.render(columns | {"deps": Column.blank(data.offsets[-1])}))


def with_given(found: Column, given: Column, is_given: Array | None = None) -> Column:
    """The `given` values where `is_given`, or else where they are not `_`; elsewhere `found`."""
    is_given = given.ids_in(["_"]) < 0 if is_given is None else is_given
    ids = np.where(is_given, given.ids + len(found.names), found.ids)
    return Column(ids, found.names + given.names).mapped(str).renumbered()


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
