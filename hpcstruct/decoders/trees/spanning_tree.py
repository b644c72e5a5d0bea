"""The k best trees, crossing arcs allowed, in first order.

The Chu-Liu-Edmonds algorithm, in Tarjan's form for dense graphs, finds the best tree. The next
ones follow Camerini, Fratta and Maffioli (1980): the second-best tree swaps one arc of the
contracted graph, and requiring or banning that arc splits the remaining trees in two.
"""

from typing import NamedTuple

import numpy as np

from hpcstruct.core.types import Array
from hpcstruct.decoders.trees.parts import subtree_intervals
from hpcstruct.jit.compiled import kernel

# A rule requires or bans one arc. A linked list of rules defines a set of trees.
_HEAD, _DEPENDENT, _REQUIRED, _PREVIOUS = range(4)
_NONE = -1


class _Graph(NamedTuple):
    """Nodes 0..n are the root and the words. Later ones are contracted cycles."""

    best: Array
    """Float64 [node, word]: the score of the best arc from the word into the node, minus the
    scores of the cycle arcs that it would displace."""
    runner_up: Array
    """The same for the second-best arc."""
    target: Array
    """Int32 [node, word]: the word at which the best arc ends."""
    source: Array
    """Int32 [node]: where the node's chosen arc starts."""
    cycle: Array
    """Int32 [node]: the node that it was contracted into, or 0."""


@kernel
def spanning_trees(arcs: Array, trees: Array, scores: Array) -> int:
    """Find the k best trees, in O(k n^2) time and O(n^2) memory.

    `parts.py` gives the shapes.
    """
    size, wanted = len(arcs), len(scores)
    graph = _Graph(
        np.empty((2 * size, size), np.float64),
        np.empty((2 * size, size), np.float64),
        np.empty((2 * size, size), np.int32),
        np.empty(2 * size, np.int32),
        np.empty(2 * size, np.int32),
    )
    penalty = _root_penalty(arcs)
    rules = np.empty((2 * wanted, 4), np.int64)
    # Each tree is the best of a set. These arrays hold the set's last rule, a word whose head
    # differs in the set's second-best tree, and that tree's score.
    last_rule, swapped = np.empty(wanted, np.int64), np.empty(wanted, np.int64)
    next_scores = np.empty(wanted, np.float64)
    rival = np.empty(size, np.int32)
    last_rule[0], parent = _NONE, 0
    for rank in range(wanted):
        tree = trees[rank]
        kept = _solve(arcs, penalty, rules, last_rule[rank], graph, tree)
        roots, scores[rank] = 0, 0.0
        for word in range(1, size):
            roots += tree[word] == 0
            scores[rank] += arcs[tree[word], word]
        if roots != 1 or not scores[rank] > -np.inf:
            if rank:
                return rank
            for word in range(1, size):  # Scores are not finite, so any tree will do.
                tree[word] = word - 1
            return 1
        if rank + 1 == wanted:
            break

        drop, swapped[rank] = _best_swap(graph, kept, tree)
        next_scores[rank] = scores[rank] - drop
        if rank:
            kept = _solve(arcs, penalty, rules, last_rule[parent], graph, rival)
            drop, swapped[parent] = _best_swap(graph, kept, rival)
            for word in range(1, size):
                if rival[word] != trees[parent, word]:  # A tied tree is the second best.
                    drop, swapped[parent] = 0.0, word
            next_scores[parent] = scores[parent] - drop
        for other in range(rank + 1):
            parent = other if next_scores[other] > next_scores[parent] else parent
        if not next_scores[parent] > -np.inf:
            return rank + 1
        for required in range(2):
            rule = rules[2 * rank + required]
            rule[_HEAD], rule[_DEPENDENT] = trees[parent, swapped[parent]], swapped[parent]
            rule[_REQUIRED], rule[_PREVIOUS] = required, last_rule[parent]
        last_rule[rank + 1], last_rule[parent] = 2 * rank, 2 * rank + 1
    return wanted


@kernel(_nrt=False)
def _root_penalty(arcs: Array) -> float:
    """Return a penalty on root arcs so large that the best tree never has two of them.

    It exceeds the difference between the scores of any two trees.
    """
    largest = 0.0
    for head in range(len(arcs)):
        for word in range(1, len(arcs)):
            if head != word and largest < abs(arcs[head, word]) < np.inf:
                largest = abs(arcs[head, word])
    return 2.0 * len(arcs) * largest + 1.0


@kernel
def _solve(
    arcs: Array, penalty: float, rules: Array, rule: int, graph: _Graph, tree: Array
) -> Array:
    """Fill `tree` with the best tree that obeys the list of rules ending at `rule`. O(n^2).

    Return, for each node, whether its chosen arc is still in the tree once cycles are expanded.
    """
    size = len(arcs)
    for word in range(1, size):
        for head in range(size):
            graph.best[word, head] = arcs[head, word]
            graph.runner_up[word, head] = -np.inf
            graph.target[word, head] = word
        graph.best[word, 0] -= penalty
        graph.best[word, word] = -np.inf
    while rule != _NONE:
        for head in range(size):
            if (head == rules[rule, _HEAD]) != (rules[rule, _REQUIRED] == 1):
                graph.best[rules[rule, _DEPENDENT], head] = -np.inf
        rule = rules[rule, _PREVIOUS]

    count = _contract(graph)
    kept = np.zeros(count, np.int32)
    for node in range(1, count):
        kept[node] = 1
    tree[0] = 0
    for node in range(count - 1, 0, -1):
        if kept[node]:
            inner = graph.target[node, graph.source[node]]
            tree[inner] = graph.source[node]
            while inner != node and inner != 0:
                kept[inner] = 0
                inner = graph.cycle[inner]
    return kept


@kernel
def _contract(graph: _Graph) -> int:
    """Give each node its best arc, contracting cycles as they close; return the node count."""
    best, runner_up, target, source, cycle = graph
    size = best.shape[1]
    outermost = np.empty(size, np.int32)  # the node that now holds each word
    for word in range(size):
        outermost[word] = word
    node, count = 1, size
    while node < count:
        chosen = 0
        for head in range(1, size):
            chosen = head if best[node, head] > best[node, chosen] else chosen
        source[node], cycle[node] = chosen, 0
        above = outermost[chosen]
        while 0 < above < node:
            above = outermost[source[above]]
        if above == node:
            for head in range(size):
                best[count, head] = runner_up[count, head] = -np.inf
                target[count, head] = target[node, head]
            member = node
            while cycle[member] == 0:
                cycle[member] = count
                displaced = best[member, source[member]]
                for head in range(size):
                    entering, held = best[member, head] - displaced, best[count, head]
                    second = max(runner_up[member, head] - displaced, min(entering, held))
                    runner_up[count, head] = max(runner_up[count, head], second)
                    if entering > held:
                        best[count, head], target[count, head] = entering, target[member, head]
                member = outermost[source[member]]
            for word in range(1, size):
                if outermost[word] <= node and cycle[outermost[word]] == count:
                    outermost[word] = count
                    best[count, word] = runner_up[count, word] = -np.inf
            count += 1
        node += 1
    return count


@kernel
def _best_swap(graph: _Graph, kept: Array, tree: Array) -> tuple[float, int]:
    """Return how much less the second-best tree scores, and a word whose head it changes."""
    starts, ends = subtree_intervals(tree)
    least, changed = np.inf, 0
    for node in range(1, len(kept)):
        if kept[node]:
            source = graph.source[node]
            word = graph.target[node, source]
            other = graph.runner_up[node, source]
            for head in range(len(tree)):
                if head != source and not starts[word] <= starts[head] < ends[word]:
                    other = max(other, graph.best[node, head])
            if graph.best[node, source] - other < least:
                least, changed = graph.best[node, source] - other, word
    return least, changed
