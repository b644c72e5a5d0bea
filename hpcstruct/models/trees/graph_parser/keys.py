"""Hashed features of a dependency tree's parts. Stored models depend on these exact keys.

A template reads attributes of up to three words and of their neighbours. For example,
`h.upos h+1.upos d.lemma` has three terms: the UPOS of the head and of the word after it, and the
dependent's lemma. An atom is the uint32 hash of one attribute of one word.

The terms that belong to one word are hashed together, once per sentence, into that word's share
of the template. A feature's key, which is its index in the weights, is the exclusive or of its
words' shares. Direction and distance change only the key's low four bits, so these variants of a
feature lie in one cache line.
"""

import re
from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.jit.compiled import kernel
from hpcstruct.models.hashing import hash_strings

PARTS = ("arc", "nearest", "pair", "label")
ARC, NEAREST, PAIR, LABEL = range(4)

# A part's templates are sorted by kind. The first three kinds read the first word of a pair, the
# second, or both, and fire once. `pair_keys` and `label_rows` explain the other kinds.
FIRST_ONLY, SECOND_ONLY, BOTH = range(3)
BETWEEN, RIVALS, AGREEMENT = range(3, 6)
GRANDPARENT, CHILD, SIBLING = range(3, 6)
_KINDS = 6
_PAIR_KINDS = {"between": BETWEEN, "rivals": RIVALS, "agree": AGREEMENT}
_LABEL_KINDS = {"g": GRANDPARENT, "c": CHILD, "o": SIBLING}
_ROLES = {"h": 0, "s": 0, "d": 1, "g": 2, "c": 2, "o": 2}
TERM = re.compile(r"([hsdgco])([+-]\d)?\.(\w+)")

COMPARED = ("case", "agreement")
"""The first columns of the atoms, which `agree` compares."""
MAX_CLASSES = 64
LINE = 16
"""Weights in a cache line."""
_BEFORE, _ROOT, _AFTER = 1, 2, 3  # These are the atoms of positions that hold no word.
_DISTANCE_BINS = (0, 0, 1, 2, 3, 4, 5, 5, 5, 5, 5, 6)
_RELATIVES = 4


class Templates(NamedTuple):
    terms: Array
    """Int64 [terms, 5]: template, role, offset from that word, attribute, multiplier."""
    regions: Array
    """Uint32 [3, templates]: a seed, the right shift that fits a hash into the template's region
    of the weights, and where that region starts."""
    bounds: Array
    """Int64 [parts, kinds + 1]: where each kind's templates start."""


class Sentence(NamedTuple):
    """What the features need of one sentence. Word 0 is the root."""

    shares: Array
    """Uint32 [3, n + 1, templates]: each word's share as a feature's word 1, 2 or 3."""
    classes: Array
    """Uint8 [n + 1]: each word's class, which is the number of its coarse tag."""
    present: Array
    """The distinct classes in the sentence."""
    before: Array
    """Int32 [n + 1, MAX_CLASSES]: how many words of each present class come earlier."""
    compared: Array
    """Uint32 [n + 1, len(COMPARED)]: the atoms that `agree` compares."""


def compile_templates(
    templates: dict[str, list[tuple[str, int, int]]], attributes: list[str]
) -> Templates:
    """Build the tables that kernels read from each part's list of (text, start, bits).

    A template's keys lie in its region: the 2^bits weights from `start`.
    """
    terms = []
    regions: list[tuple[int, int, int]] = []
    bounds = np.zeros((len(PARTS), _KINDS + 1), np.int64)
    for number, part in enumerate(PARTS):
        bounds[number] = len(regions)
        for text, start, bits in sorted(templates[part], key=lambda entry: _kind(entry[0])):
            found = TERM.findall(text)
            names = [f"{part} {text} {place}" for place in range(len(found) + 1)]
            seed, *multipliers = hash_strings(names).astype(np.uint32) | 1
            for (role, offset, name), multiplier in zip(found, multipliers, strict=True):
                place = _ROLES[role], int(offset or 0), attributes.index(name)
                terms.append((len(regions), *place, multiplier))
            regions.append((seed, 32 - bits, start))
            bounds[number, _kind(text) + 1 :] += 1
    return Templates(np.array(terms, np.int64), np.array(regions, np.uint32).T.copy(), bounds)


def _kind(text: str) -> int:
    roles = {role for role, _, _ in TERM.findall(text)}
    for mark, kind in {**_PAIR_KINDS, **_LABEL_KINDS}.items():
        if mark in roles or mark in text.split():
            return kind
    return FIRST_ONLY if "d" not in roles else SECOND_ONLY if roles == {"d"} else BOTH


@kernel
def hash_sentence(templates: Templates, atoms: Array, word_classes: Array) -> Sentence:
    """Compute every word's share of every template. O(n * terms).

    `atoms` is uint32 [n, attributes]. `word_classes` is uint8 [n] and holds no 0, the root's class.
    """
    terms, regions = templates.terms, templates.regions
    size, count = len(atoms) + 1, regions.shape[1]
    shares = np.zeros((3, size, count), np.uint32)
    for term in range(len(terms)):
        template, role = np.uint64(terms[term, 0]), np.uint64(terms[term, 1])
        offset, attribute = terms[term, 2], np.uint64(terms[term, 3])
        multiplier = np.uint32(terms[term, 4])
        for word in range(size):
            place = word + offset
            if 0 < place < size:
                atom = atoms[np.uint64(place - 1), attribute]
            else:
                atom = np.uint32(_ROOT if place == 0 else _BEFORE if place < 0 else _AFTER)
            shares[role, np.uint64(word), template] += atom * multiplier
    for word in range(size):
        for column in range(count):
            seeded = np.uint32(shares[0, word, column] + regions[0, column])
            shares[0, word, column] = seeded >> regions[1, column] | regions[2, column]
        for side in range(1, 3):
            for column in range(count):
                shares[side, word, column] >>= regions[1, column]

    classes, present = np.zeros(size, np.uint8), np.empty(MAX_CLASSES, np.uint8)
    before = np.zeros((size, MAX_CLASSES), np.int32)
    compared = np.zeros((size, len(COMPARED)), np.uint32)
    distinct = 0
    for word in range(1, size):
        for tag in range(MAX_CLASSES):
            before[word, tag] = before[word - 1, tag]
        before[word, classes[word - 1]] += 1
        classes[word] = word_classes[word - 1]
        if before[word, classes[word]] == 0:
            present[distinct] = classes[word]
            distinct += 1
        for column in range(len(COMPARED)):
            compared[word, column] = atoms[word - 1, column]
    return Sentence(shares, classes, present[:distinct], before, compared)


@kernel(forceinline=True, _nrt=False)
def most_pair_keys(bounds: Array) -> int:
    """Return an upper bound on the number of keys of one pair of words, over all parts."""
    room = 0
    for part in range(LABEL):
        between = bounds[part, BETWEEN + 1] - bounds[part, BETWEEN]
        room += bounds[part, _KINDS] - bounds[part, 0] + between * MAX_CLASSES
    return room


@kernel(forceinline=True)
def variants(first: int, second: int) -> tuple[np.uint32, np.uint32]:
    """Return a pair's two variants: for its direction, and for its direction and distance.

    Each feature of the pair has one weight at `key ^ variant` for each of the two.
    """
    rightward = second > first
    distance = _DISTANCE_BINS[min(abs(second - first), len(_DISTANCE_BINS) - 1)]
    return np.uint32(rightward), np.uint32(2 + 2 * distance + rightward)


@kernel(forceinline=True, _nrt=False)
def pair_keys(
    sentence: Sentence, bounds: Array, kind: int, first: int, second: int, keys: Array, count: int
) -> int:
    """Append a pair's keys, of `kind` and later kinds, to `keys[:count]`; return the new count.

    `bounds` is one part's row of `Templates.bounds`. A template marked `between` fires once for
    each class found between the two words. One marked `rivals` also reads, for each word, how
    many words between them (0, 1, more) have its class. One marked `agree` also reads whether each
    compared attribute is missing, equal or different.
    """
    shares, before = sentence.shares, sentence.before
    one, other = np.uint64(first), np.uint64(second)
    low, high = np.uint64(min(first, second) + 1), np.uint64(max(first, second))
    start, end = np.uint64(bounds[kind]), np.uint64(count)
    for step in range(np.uint64(bounds[BETWEEN]) - start):
        keys[end + step] = shares[0, one, start + step] ^ shares[1, other, start + step]
    end += np.uint64(bounds[BETWEEN]) - start

    for template in range(np.uint64(bounds[BETWEEN]), np.uint64(bounds[RIVALS])):
        key = shares[0, one, template] ^ shares[1, other, template]
        for tag in sentence.present:
            keys[end] = key ^ (tag * LINE)
            end += np.uint64(before[high, tag] > before[low, tag])

    rivals = agreement = 0
    for word in (one, other):
        tag = sentence.classes[word]
        rivals = 3 * rivals + min(before[high, tag] - before[low, tag], 2)
    for column in range(len(COMPARED)):
        mine, theirs = sentence.compared[one, column], sentence.compared[other, column]
        agreement = 3 * agreement + ((mine != 0) & (theirs != 0)) * (1 + (mine != theirs))
    for template in range(np.uint64(bounds[RIVALS]), np.uint64(bounds[_KINDS])):
        context = rivals if np.int64(template) < bounds[AGREEMENT] else agreement
        keys[end] = shares[0, one, template] ^ shares[1, other, template] ^ (context * LINE)
        end += np.uint64(1)
    return int(np.int64(end))


@kernel
def label_rows(sentence: Sentence, bounds: Array, tree: Array) -> tuple[Array, Array]:
    """Return (rows, ends): word d's label features are `rows[ends[d - 1]:ends[d]]`.

    A feature is the start of a row of weights, one per label, and includes the arc's direction.
    The word under the root has none. Templates with `g` read the head's head. Those with `c` fire
    for each of d's dependents, and those with `o` for each of the head's other dependents. Both
    include which side of d that word is on, and take only the `_RELATIVES` nearest on each side,
    so that a flat tree does not have quadratically many rows.
    """
    size, shares = len(tree), sentence.shares
    repeated = bounds[_KINDS] - bounds[CHILD]
    rows = np.empty(size * (bounds[CHILD] - bounds[0] + 2 * _RELATIVES * repeated), np.uint32)
    ends = np.zeros(size, np.int64)
    count = 0
    for word in range(1, size):
        head = tree[word]
        if head != 0:
            direction = LINE * (word > head)
            for template in range(bounds[0], bounds[CHILD]):
                key = shares[0, head, template] ^ shares[1, word, template]
                rows[count] = (key ^ shares[2, tree[head], template] ^ direction) & -LINE
                count += 1
            for kind in (CHILD, SIBLING):
                parent = word if kind == CHILD else head
                for step in (-1, 1):
                    found, sides = 0, direction + 2 * LINE * (step > 0)
                    for other in range(word + step, size if step > 0 else 0, step):
                        if tree[other] == parent and found < _RELATIVES:
                            found += 1
                            for template in range(bounds[kind], bounds[kind + 1]):
                                key = shares[0, head, template] ^ shares[1, word, template]
                                rows[count] = (key ^ shares[2, other, template] ^ sides) & -LINE
                                count += 1
        ends[word] = count
    return rows, ends
