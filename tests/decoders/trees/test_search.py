"""Every tree decoder against a list of all trees."""

import functools
import itertools

import numpy as np
import pytest

from hpcstruct.decoders.trees.parts import Parts
from hpcstruct.decoders.trees.search import best_relations, best_trees, choose_decoder

eisner, climb, spanning = choose_decoder(False, 2), choose_decoder(True, 2), choose_decoder(True, 1)


def ancestors(tree, word):
    found = []
    while word and len(found) <= len(tree):
        word = tree[word]
        found.append(word)
    return found


def is_tree(tree):
    words = range(1, len(tree))
    return tree[1:].count(0) == 1 and all(ancestors(tree, word)[-1] == 0 for word in words)


def is_projective(tree):
    return all(
        head in ancestors(tree, between)
        for word, head in enumerate(tree)
        for between in range(min(word, head) + 1, max(word, head))
    )


@functools.cache
def all_trees(length, projective):
    trees = ((0, *heads) for heads in itertools.product(range(length + 1), repeat=length))
    return [tree for tree in trees if is_tree(tree) and (is_projective(tree) or not projective)]


def tree_score(parts, tree):
    total = 0.0
    for word, head in list(enumerate(tree))[1:]:
        total += float(parts.arcs[head, word])
        if len(parts.classes):
            inside = range(word, head, 1 if head > word else -1)[1:]
            sibling = next((other for other in inside if tree[other] == head), None)
            if sibling is None:
                total += float(parts.nearest[head, word])
            else:
                triple = int(word > head), *parts.classes[[head, word, sibling]]
                total += float(parts.pairs[sibling, word]) + float(parts.triples[triple])
    return total


def random_parts(seed, length, order):
    """By turns: real scores, scores full of ties, and either with arcs pruned."""
    random = np.random.default_rng([seed, length])

    def draw(*shape):
        scores = random.integers(-1, 2, shape) if seed % 2 else random.normal(size=shape)
        return scores.astype(np.float32)

    size = length + 1
    arcs = draw(size, size)
    if seed % 4 >= 2:
        heads, words = np.indices(arcs.shape)
        arcs[(random.random(arcs.shape) < 0.4) & (words != heads + 1)] = -np.inf
    if order == 1:
        return Parts.of_arcs(arcs)
    tags = random.integers(0, 3, size).astype(np.uint8)
    return Parts(arcs, draw(size, size), draw(size, size), draw(2, 3, 3, 3), tags)


def decode(decoder, parts, k):
    trees, scores = best_trees(parts, *decoder, k)
    return list(map(tuple, trees.tolist())), scores.tolist()


def assert_best_of(parts, allowed, trees, scores, k):
    expected = sorted((tree_score(parts, tree) for tree in allowed), reverse=True)
    assert scores == pytest.approx([s for s in expected if s > -np.inf][:k], abs=1e-4)
    assert scores == pytest.approx([tree_score(parts, tree) for tree in trees], abs=1e-4)
    assert len(set(trees)) == len(trees)
    assert set(trees) <= set(allowed)


def test_the_lists_of_trees_have_the_known_sizes():
    assert [len(all_trees(n, True)) for n in range(1, 6)] == [1, 2, 7, 30, 143]
    assert [len(all_trees(n, False)) for n in range(1, 6)] == [1, 2, 9, 64, 625]


@pytest.mark.parametrize(("decoder", "order"), [(eisner, 1), (eisner, 2), (spanning, 1)])
@pytest.mark.parametrize("length", range(1, 6))
def test_k_best_trees_equal_enumeration(decoder, order, length):
    allowed = all_trees(length, decoder is eisner)
    for seed in range(16):
        parts = random_parts(seed, length, order)
        for k in (1, 4, len(allowed) + 3):
            assert_best_of(parts, allowed, *decode(decoder, parts, k), k)


@pytest.mark.parametrize("order", [1, 2])
def test_eisner_equals_plain_recursion_on_spans_wider_than_a_vector(order):
    length = 19
    for seed in range(4):
        parts = random_parts(seed, length, order)

        @functools.cache
        def side(head, sibling, start, end, parts=parts):
            """The best way to hang the words from `start` to `end` on `head`, outward."""
            step = 1 if start > head else -1
            if (end - start) * step < 0:
                return 0.0
            best = -np.inf
            for word in range(start, end + step, step):
                score = parts.arcs[head, word] + side(word, word, word - step, start)
                if order == 2 and sibling == head:
                    score += parts.nearest[head, word]
                elif order == 2:
                    triple = int(step > 0), *parts.classes[[head, word, sibling]]
                    score += parts.pairs[sibling, word] + parts.triples[triple]
                for last in range(word, end + step, step) if head else [end]:
                    rest = side(head, word * (order == 2), last + step, end)
                    best = max(best, score + side(word, word, word + step, last) + rest)
            return best

        (tree,), (score,) = decode(eisner, parts, 1)
        assert score == pytest.approx(side(0, 0, 1, length), abs=1e-3)
        assert score == pytest.approx(tree_score(parts, tree), abs=1e-3)


def neighbours(tree):
    changed = (
        (*tree[:word], head, *tree[word + 1 :])
        for word, head in itertools.product(range(1, len(tree)), range(len(tree)))
    )
    return [other for other in changed if other != tree and is_tree(other)]


@pytest.mark.parametrize("length", [1, 2, 3, 5, 9])
def test_climbing_gives_a_summit_and_its_best_neighbours(length):
    for seed in range(16):
        parts = random_parts(seed, length, 2)
        trees, scores = decode(climb, parts, 6)
        assert_best_of(parts, [trees[0], *neighbours(trees[0])], trees, scores, 6)
        assert decode(climb, parts, 1)[0] == trees[:1]


def test_climbing_takes_the_steepest_path_from_the_best_projective_tree():
    crossing = 0
    for seed in range(0, 40, 2):
        parts = random_parts(seed, 5, 2)
        score = functools.partial(tree_score, parts)
        tree = max(all_trees(5, True), key=score)
        while (better := max([tree, *neighbours(tree)], key=score)) != tree:
            tree = better
        assert decode(climb, parts, 1)[0] == [tree]
        crossing += not is_projective(tree)
    assert crossing >= 3


@pytest.mark.parametrize(
    ("decoder", "order"), [(eisner, 1), (eisner, 2), (spanning, 1), (climb, 2)]
)
def test_any_scores_give_trees(decoder, order):
    random = np.random.default_rng(0)
    for seed in range(200):
        parts = random_parts(seed, 1 + seed % 12, order)
        for scores in parts[:4]:
            spoilt = random.random(scores.shape) < random.choice([0.05, 0.5, 1])
            scores[spoilt] = random.choice([np.nan, np.inf, -np.inf, 3e38], spoilt.sum())
        trees, _ = decode(decoder, parts, 3)
        assert trees
        assert all(map(is_tree, trees))


@pytest.mark.parametrize("decoder", [eisner, spanning])
def test_a_head_is_fixed_by_forbidding_the_others(decoder):
    for seed in range(0, 24, 4):
        free = random_parts(seed, 5, 1)
        word, head = np.random.default_rng(seed).choice(range(1, 6), 2, replace=False)
        fixed = Parts.of_arcs(free.arcs)
        fixed.arcs[np.arange(6) != head, word] = -np.inf
        allowed = [tree for tree in all_trees(5, decoder is eisner) if tree[word] == head]
        assert_best_of(free, allowed, *decode(decoder, fixed, 3), 3)


def test_the_best_relation_is_the_first_of_the_highest_and_never_padding():
    scores = np.random.default_rng(0).integers(0, 4, (50, 8)).astype(np.float32)
    found = best_relations(scores.copy(), np.zeros(5, np.int32), np.ones(51, np.int32))
    assert found.tolist() == scores[:, :5].argmax(axis=1).tolist()


@pytest.mark.parametrize("seed", range(20))
def test_two_dependents_share_no_group_and_lose_the_least_by_it(seed):
    scores, groups = (
        np.random.default_rng(seed).normal(size=(3, 4)).astype(np.float32),
        [1, 1, 0, 0],
    )
    found = best_relations(
        scores.copy(), np.array(groups, np.int32), np.array([0, 3, 3, 0], np.int32)
    )
    legal = [pair for pair in np.ndindex(4, 4) if not groups[pair[0]] & groups[pair[1]]]
    assert tuple(found[:2]) == max(legal, key=lambda pair: scores[0, pair[0]] + scores[1, pair[1]])
