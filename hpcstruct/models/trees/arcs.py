"""What a parser that scores every arc can answer, wherever its scores come from."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hpcstruct.core.types import Array, Examples
from hpcstruct.decoders.trees.parts import Parts
from hpcstruct.decoders.trees.search import Chosen, best_relations, best_trees, choose_decoder
from hpcstruct.formats.text.sentences.column import BLANK, Column
from hpcstruct.formats.text.sentences.corpus import HEADS, Corpus
from hpcstruct.models.abilities import FixedLabelModel
from hpcstruct.models.trees.base import ParserModel
from hpcstruct.models.trees.lifting import NOT_LIFTED

MAX_WORDS = 2_000
FIXED_HEADS, FIXED_RELATIONS, FREE = "fixed_heads", "fixed_relations", -1
"""Entries of the examples, int32 [words]. A relation is a place in `Relations.names`."""

Potentials = tuple[Parts, Callable[[Array], Array]]
"""A sentence's parts, and a function from a tree to its words' scores for each label."""

_FAR_BELOW = -1e4
"""A pruned arc gets this score if the given heads leave no tree without it."""


class ArcModel(ParserModel, FixedLabelModel):
    decoder: tuple[Chosen, ...]

    @abstractmethod
    def potentials(self, examples: Examples, example: int, weights: Array) -> Potentials:
        """The caller may overwrite the arcs' scores."""

    def predict(self, examples: Examples, ids: Array, weights: Array, out: Array) -> None:
        for example in ids.tolist():
            words = slice(*examples["offsets"][example : example + 2])
            out[words] = self.n_best(examples, example, weights, 1)[0][0]

    def n_best(
        self, examples: Examples, example: int, weights: Array, count: int
    ) -> tuple[Array, Array]:
        """The scores are those of the heads alone."""
        parts, label_scores = self.potentials(examples, example, weights)
        words, relations = slice(*examples["offsets"][example : example + 2]), self.relations
        heads = wanted = np.full(len(parts.arcs) - 1, FREE)
        if FIXED_HEADS in examples:
            heads, wanted = examples[FIXED_HEADS][words], examples[FIXED_RELATIONS][words]
            _confine(parts.arcs, heads, wanted != FREE)
        trees, scores = best_trees(parts, *self.decoder, count)
        if not (fits := ((trees[:, 1:] == heads) | (heads == FREE)).all(axis=1))[0]:
            # The given arcs cross, or pruning has left no tree round them.
            arcs = np.maximum(parts.arcs, _FAR_BELOW)
            _confine(arcs, heads, wanted != FREE)
            trees, scores = best_trees(Parts.of_arcs(arcs), *choose_decoder(True, 1), count)
            fits = np.ones(len(trees), bool)
        # A word with a lifted label would be moved away from its given head.
        is_barred = (heads != FREE)[:, None] & (relations.sought != NOT_LIFTED)
        is_barred |= np.isin(wanted, relations.own)[:, None] & (relations.own != wanted[:, None])

        def labelled(tree: Array) -> Array:
            found = np.where(is_barred, -np.inf, label_scores(tree)[:, : len(relations)])
            labels = best_relations(found.astype(np.float32), relations.groups, tree)
            return np.stack([tree[1:], labels], axis=1)

        return np.array(list(map(labelled, trees[fits]))), scores[fits]

    def with_fixed_labels(
        self, data: Corpus, examples: Examples, weights: Array, fixed: Column | None
    ) -> Examples:
        if fixed is not None:
            raise data.refusal(0, "a parser takes no `fixed`", "Give a file, with `keep_labels`")
        names, heads = self.relations.names, given_heads(data)
        wanted = np.where(data.is_unknown("deprel"), FREE, data.columns["deprel"].ids_in(names))
        is_root = (wanted == self.relations.root) & (self.relations.root not in self.relations.own)
        heads[is_root & (heads == FREE)] = 0
        roots = np.flatnonzero(heads == 0)
        for word in roots[1:][np.diff(np.searchsorted(data.offsets, roots, "right")) == 0][:1]:
            raise data.refusal(word, "this is a second root", f"Keep one, and write {BLANK} here")
        wanted[heads == 0] = FREE
        return examples | {FIXED_HEADS: heads, FIXED_RELATIONS: wanted}


def given_heads(data: Corpus) -> Array:
    """Int32 [words], with FREE for `_`. What no tree could have is refused."""
    known = data.columns["head"].mapped(lambda head: "0" if head == BLANK else head)
    numbers = {name: each for name, each in data.numbers.items() if name != HEADS}
    heads = replace(data.with_columns({"head": known}), numbers=numbers).heads()
    return np.where(data.is_unknown("head"), FREE, heads).astype(np.int32)


def check_lengths(corpus: Corpus) -> None:
    for sentence in np.flatnonzero(np.diff(corpus.offsets) > MAX_WORDS)[:1]:
        raise corpus.refusal(
            corpus.offsets[sentence],
            f"this sentence is longer than the graph parser's limit of {MAX_WORDS:,} words",
            "Split it, or use a beam-parser model",
        )


def _confine(arcs: Array, heads: Array, has_relation: Array) -> None:
    """Leave each word only its given head. One with a given relation is no root, if one can be."""
    if not has_relation.all():
        arcs[0, 1:][has_relation] = -np.inf
    words = np.flatnonzero(heads != FREE) + 1
    arcs[:, words] = -np.inf
    arcs[heads[words - 1], words] = 0
