"""The graph parser's loops over sentences, which join its scores to the tree decoders.

Their arguments come in plain tuples, which Numba dispatches on faster than named ones:

    tables  the fields of `Templates`, then the `reach` that `score_parts` takes
    search  the `groups` of the labels, `choose_decoder`, and whether training is cost-augmented
    words   the examples' offsets, atoms and classes
    gold    the examples' heads and labels
"""

import numpy as np

from hpcstruct.core.records import add_constraint
from hpcstruct.core.types import Array
from hpcstruct.decoders.trees.parts import Parts
from hpcstruct.decoders.trees.search import best_relations, best_trees
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.trees.graph_parser.keys import LABEL, Templates, hash_sentence, label_rows
from hpcstruct.models.trees.graph_parser.scores import (
    label_difference,
    score_labels,
    score_parts,
    tree_difference,
)


@kernel
def add_tree_constraints(
    tables: tuple,
    search: tuple,
    words: tuple,
    gold: tuple,
    ids: Array,
    weights: Array,
    k_best: int,
    buffer: Array,
) -> Array:
    """Append each sentence's constraints to the record buffer, and return the buffer.

    Each wrong tree among the `k_best` gives one, whose loss is its number of wrong heads.
    Labelling the gold tree gives one more, whose loss is the number of wrong labels.
    """
    terms, regions, bounds, reach = tables
    groups, (projective, climbing, spanning), augmented = search
    label_count, no_groups = len(groups), np.zeros_like(groups)
    offsets, atoms, classes = words
    templates = Templates(terms, regions, bounds)
    for example in ids:
        start, end = offsets[example], offsets[example + 1]
        sentence = hash_sentence(templates, atoms[start:end], classes[start:end])
        parts = score_parts(sentence, bounds, reach, weights)
        gold_tree, gold_labels = np.zeros(end - start + 1, np.int32), gold[1][start:end]
        for word in range(1, len(gold_tree)):
            gold_tree[word] = gold[0][start + word - 1]
            parts.arcs[gold_tree[word], word] -= augmented
        for tree in best_trees(parts, projective, climbing, spanning, k_best)[0]:
            loss = 0
            for word in range(1, len(tree)):
                loss += tree[word] != gold_tree[word]
            if loss:
                indices, values = tree_difference(
                    sentence, bounds, parts, len(weights), gold_tree, tree
                )
                buffer = add_constraint(
                    buffer, example, float(loss), indices, values, weights, augmented
                )

        rows, ends = label_rows(sentence, bounds[LABEL], gold_tree)
        label_scores = score_labels(rows, ends, weights, label_count)
        for word in range(len(gold_labels)):
            if gold_labels[word] >= 0:
                label_scores[word, gold_labels[word]] -= augmented
        labels = best_relations(label_scores, no_groups, gold_tree)
        indices, values, loss = label_difference(rows, ends, gold_labels, labels)
        if loss:
            buffer = add_constraint(
                buffer, example, float(loss), indices, values, weights, augmented
            )
    return buffer


@kernel
def parse(
    tables: tuple,
    search: tuple,
    words: tuple,
    ids: Array,
    weights: Array,
    out: Array,
    scores: Array,
) -> None:
    """Write each sentence's k best trees to `out` [k, words, 2] and `scores` [len(ids), k].

    Each word gets a head and a label. If there are fewer than k trees, the rest is left as it was.
    """
    terms, regions, bounds, reach = tables
    groups, (projective, climbing, spanning), _ = search
    offsets, atoms, classes = words
    templates = Templates(terms, regions, bounds)
    for place, example in enumerate(ids):
        start, end = offsets[example], offsets[example + 1]
        sentence = hash_sentence(templates, atoms[start:end], classes[start:end])
        parts = score_parts(sentence, bounds, reach, weights)
        trees, tree_scores = best_trees(parts, projective, climbing, spanning, len(out))
        for rank, tree in enumerate(trees):
            scores[place, rank] = tree_scores[rank]
            rows, ends = label_rows(sentence, bounds[LABEL], tree)
            labels = best_relations(score_labels(rows, ends, weights, len(groups)), groups, tree)
            for word in range(end - start):
                out[rank, start + word, 0] = tree[word + 1]
                out[rank, start + word, 1] = labels[word]


@kernel
def sentence_parts(tables: tuple, atoms: Array, classes: Array, weights: Array) -> Parts:
    terms, regions, bounds, reach = tables
    sentence = hash_sentence(Templates(terms, regions, bounds), atoms, classes)
    return score_parts(sentence, bounds, reach, weights)


@kernel
def sentence_labels(
    tables: tuple, atoms: Array, classes: Array, weights: Array, tree: Array, count: int
) -> Array:
    terms, regions, bounds, _ = tables
    sentence = hash_sentence(Templates(terms, regions, bounds), atoms, classes)
    rows, ends = label_rows(sentence, bounds[LABEL], tree)
    return score_labels(rows, ends, weights, count)
