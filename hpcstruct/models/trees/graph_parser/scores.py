"""The graph parser's linear model: the scores of parts, and feature differences between trees."""

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.decoders.trees.parts import Parts, find_siblings
from hpcstruct.jit.compiled import kernel
from hpcstruct.jit.intrinsics import prefetch
from hpcstruct.models.trees.graph_parser.keys import (
    ARC,
    BOTH,
    FIRST_ONLY,
    LINE,
    NEAREST,
    PAIR,
    Sentence,
    most_pair_keys,
    pair_keys,
    variants,
)

# Only about one key in five misses the cache, so it takes this many to keep the memory busy.
_KEYS_AHEAD = 256
_KEYS_AT_ONCE = 4096
_ROWS_AHEAD = 24


@kernel
def score_parts(sentence: Sentence, bounds: Array, reach: Array, weights: Array) -> Parts:
    """Score every part that pruning leaves. O(n^2 templates).

    `reach`, int32 [2, classes, classes], is the longest arc allowed, indexed by whether it points
    right, the head's class and the dependent's. The weights of the sibling triples are not hashed,
    and come last in `weights`. The order is 2 if there are templates for sibling pairs.
    """
    classes = sentence.classes
    size, class_count = len(classes), reach.shape[1]
    second_order = bounds[PAIR, -1] > bounds[PAIR, 0]
    span = size if second_order else 0
    arcs = np.empty((size, size), np.float32)
    nearest, pairs = np.empty((span, span), np.float32), np.empty((span, span), np.float32)
    for word in range(size):
        leftmost = rightmost = word
        for head in range(size):
            longest = reach[np.uint64(word > head), classes[head], classes[word]]
            allowed = (word != 0) & (word != head) & (abs(word - head) <= longest)
            arcs[head, word] = 0 if allowed else -np.inf
            if allowed & (head != 0):
                leftmost, rightmost = min(leftmost, head), max(rightmost, head)
        for other in range(span):
            nearest[other, word] = arcs[other, word]
            pairs[other, word] = 0 if leftmost < other < rightmost and other != word else -np.inf

    keys = np.empty(_KEYS_AT_ONCE + size * most_pair_keys(bounds) + _KEYS_AHEAD, np.uint32)
    for part in range(PAIR + 1 if second_order else ARC + 1):
        scores = arcs if part == ARC else nearest if part == NEAREST else pairs
        _score_pairs(sentence, bounds[part], weights, keys, scores)
    triples = weights[len(weights) - 2 * class_count**3 :]
    shape = 2, class_count, class_count, class_count
    return Parts(arcs, nearest, pairs, triples.reshape(shape), classes[:span])


@kernel
def _score_pairs(
    sentence: Sentence, bounds: Array, weights: Array, keys: Array, scores: Array
) -> None:
    """Replace each 0 in `scores` [first word, second word] by that pair's score."""
    size = len(scores)
    alone = np.zeros((2, size, LINE), np.float32)
    _sum_alone(sentence.shares, bounds, weights, alone)
    pairs = np.empty((_KEYS_AT_ONCE // LINE + size, 3), np.int32)
    _sum_pairs(sentence, bounds, weights, alone, keys, pairs, scores)


@kernel(_nrt=False)
def _sum_alone(shares: Array, bounds: Array, weights: Array, alone: Array) -> None:
    """Sum the templates that read only one word of a pair, once for each word and variant."""
    for word in range(shares.shape[1]):
        for template in range(np.uint64(bounds[FIRST_ONLY]), np.uint64(bounds[BOTH])):
            prefetch(weights, shares[0, word, template] ^ shares[1, word, template])
    for word in range(shares.shape[1]):
        for kind in range(BOTH):
            for template in range(np.uint64(bounds[kind]), np.uint64(bounds[kind + 1])):
                key = shares[0, word, template] ^ shares[1, word, template]
                for variant in range(LINE):
                    alone[kind, word, variant] += weights[np.uint32(key ^ variant)]


@kernel(_nrt=False)
def _sum_pairs(
    sentence: Sentence,
    bounds: Array,
    weights: Array,
    alone: Array,
    keys: Array,
    pairs: Array,
    scores: Array,
) -> None:
    """Many pairs' keys are listed before any is summed, so that the weights can be prefetched.

    `keys` is scratch, and so is `pairs`, whose rows hold two words and where their keys end.
    """
    size, listed, count = len(scores), 0, 0
    for first in range(size):
        known = listed
        for second in range(size):
            pairs[np.uint64(listed), 0], pairs[np.uint64(listed), 1] = first, second
            listed += scores[first, second] == 0
        for pair in range(np.uint64(known), np.uint64(listed)):
            start = count
            count = pair_keys(sentence, bounds, BOTH, first, pairs[pair, 1], keys, count)
            pairs[pair, 2] = count
            for place in range(start, min(count, _KEYS_AHEAD)):
                prefetch(weights, keys[np.uint64(place)])
        if first + 1 < size and count < _KEYS_AT_ONCE and listed + size < len(pairs):
            continue
        for place in range(np.uint64(count), np.uint64(count + _KEYS_AHEAD)):
            keys[place] = 0
        start = 0
        for pair in range(listed):
            one, other = np.uint32(pairs[pair, 0]), np.uint32(pairs[pair, 1])
            coarse, fine = variants(pairs[pair, 0], pairs[pair, 1])
            total = alone[0, one, coarse] + alone[0, one, fine]
            total += alone[1, other, coarse] + alone[1, other, fine]
            for place in range(np.uint64(start), np.uint64(pairs[pair, 2])):
                prefetch(weights, keys[place + np.uint64(_KEYS_AHEAD)])
                total += weights[keys[place] ^ coarse] + weights[keys[place] ^ fine]
            scores[one, other], start = total, pairs[pair, 2]
        listed = count = 0


@kernel
def tree_difference(
    sentence: Sentence, bounds: Array, parts: Parts, weight_count: int, gold: Array, tree: Array
) -> tuple[Array, Array]:
    """Return the features of `gold` minus those of `tree`, as (indices, values).

    Parts that both trees have are skipped.
    """
    size, classes = len(gold), parts.classes
    siblings, scratch = np.zeros((2, size), np.int32), np.empty(size, np.int32)
    if len(classes):
        find_siblings(gold, siblings[0], scratch)
        find_siblings(tree, siblings[1], scratch)
    changed = 0
    for word in range(1, size):
        changed += gold[word] != tree[word] or siblings[0, word] != siblings[1, word]
    keys = np.empty(most_pair_keys(bounds), np.uint32)
    indices = np.empty(2 * changed * (2 * len(keys) + 1), np.int32)
    values = np.empty(len(indices), np.float32)
    class_count, count = parts.triples.shape[1], 0
    for word in range(1, size):
        moved = gold[word] != tree[word]
        if not moved and siblings[0, word] == siblings[1, word]:
            continue
        for side in range(2):
            head, sibling = tree[word] if side else gold[word], siblings[side, word]
            start = count
            for part in range(PAIR + 1 if len(classes) else ARC + 1):
                if moved if part == ARC else (part == NEAREST) == (sibling == head):
                    first = sibling if part == PAIR else head
                    coarse, fine = variants(first, word)
                    found = pair_keys(sentence, bounds[part], FIRST_ONLY, first, word, keys, 0)
                    for key in keys[:found]:
                        indices[count], indices[count + 1] = key ^ coarse, key ^ fine
                        count += 2
            if len(classes) and sibling != head:
                triple = np.int64(word > head)
                for tag in (classes[head], classes[word], classes[sibling]):
                    triple = triple * class_count + tag
                indices[count] = weight_count - parts.triples.size + triple
                count += 1
            for entry in range(start, count):
                values[entry] = 1 - 2 * side
    return indices[:count], values[:count]


@kernel
def score_labels(rows: Array, ends: Array, weights: Array, label_count: int) -> Array:
    """Float32 [n, at least label_count], given `label_rows`' result. O(rows * labels)."""
    scores = np.zeros((len(ends) - 1, -(-label_count // LINE) * LINE), np.float32)
    for word in range(len(scores)):
        for place in range(ends[word], ends[word + 1]):
            ahead, row = rows[min(place + _ROWS_AHEAD, ends[-1] - 1)], np.uint64(rows[place])
            for label in range(0, scores.shape[1], LINE):
                prefetch(weights, ahead + label)
            for offset in range(np.uint64(scores.shape[1])):
                scores[word, offset] += weights[row + offset]
    return scores


@kernel
def label_difference(
    rows: Array, ends: Array, gold: Array, labels: Array
) -> tuple[Array, Array, int]:
    """Return the features of the `gold` labels minus those of `labels`.

    The result is (indices, values, the number of wrong labels).
    """
    indices, values = np.empty(2 * ends[-1], np.int32), np.empty(2 * ends[-1], np.float32)
    count = wrong = 0
    for word in range(len(gold)):
        if gold[word] >= 0 and gold[word] != labels[word]:
            wrong += 1
            for row in rows[ends[word] : ends[word + 1]]:
                indices[count], indices[count + 1] = row + gold[word], row + labels[word]
                values[count], values[count + 1] = 1, -1
                count += 2
    return indices[:count], values[:count], wrong
