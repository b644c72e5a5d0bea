"""Arc-standard parsing on whole stacks of whole trees, with no beam, merging or sharing.

It reads a model's templates as text and hashes them by itself, so it also pins the feature
indices that stored models depend on.
"""

import functools
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from hpcstruct.models.hashing import combine, hash_strings

SHIFT, LEFT, RIGHT = range(3)
FACTORS = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93


class Node(NamedTuple):
    word: int  # from 1
    label: int = -1
    left: tuple = ()  # outermost first
    right: tuple = ()


class State(NamedTuple):
    stack: tuple = ()  # top first
    shifted: int = 0
    arcs: tuple = ()  # (dependent, head, label)

    def after(self, move, label):
        if move == SHIFT:
            return State((Node(self.shifted + 1), *self.stack), self.shifted + 1, self.arcs)
        top, below, *rest = self.stack
        if move == LEFT:
            child, head = below, top._replace(left=(below._replace(label=label), *top.left))
        else:
            child, head = top, below._replace(right=(top._replace(label=label), *below.right))
        return State((head, *rest), self.shifted, (*self.arcs, (child.word, head.word, label)))


@functools.cache
def label_bits(label):
    bits = int(combine(0, label))
    return 1 << bits % 32 | 1 << bits // 32 % 32 | 1 << bits // 1024 % 32


class PlainParser:
    def __init__(self, model, examples, example, weights):
        span = slice(*examples["offsets"][example : example + 2])
        self.words = [
            dict(zip(model.attributes, row, strict=True))
            for row in examples["atoms"][span].tolist()
        ]
        tags = [0, *(word["upos"] for word in self.words), 0]
        for place, word in enumerate(self.words):
            word |= {"before": tags[place], "after": tags[place + 2]}
        self.heads, self.labels = (
            examples["heads"][span].tolist(),
            examples["labels"][span].tolist(),
        )
        self.label_count, self.bits = len(model.relations), model.state["bits"]
        self.weights = weights.astype(np.float64)
        self.templates = []
        for target, names in enumerate(model.state["templates"]):
            seeds = hash_strings([f"{target} {name}" for name in names]).tolist()
            self.templates.append(list(zip(seeds, [n.split("+") for n in names], strict=True)))
        self.rows = functools.cache(self._rows)

    def atom(self, state, name):
        if name == "distance":
            gap = state.stack[0].word - state.stack[1].word if len(state.stack) > 1 else 0
            return sum(gap >= bound for bound in (1, 2, 3, 4, 5, 8, 13))
        kind, depth, side, second, attribute = re.match(r"(.)(.)([lr]?)(2?)\.(.*)", name).groups()
        if kind == "q":
            nodes = [Node(word + 1) for word in range(state.shifted, len(self.words))]
        else:
            nodes = state.stack
        nodes = nodes[int(depth) :]
        if side and nodes:
            nodes = (nodes[0].left if side == "l" else nodes[0].right)[bool(second) :]
        if not nodes:
            return 0
        if attribute == "labels":
            return functools.reduce(int.__or__, (label_bits(node.label) for node in nodes))
        known = {**self.words[nodes[0].word - 1], "label": nodes[0].label + 1}
        return len(nodes) if attribute == "valency" else known[attribute]

    def _rows(self, state, target):
        atom = functools.cache(functools.partial(self.atom, state))
        rows = []
        for key, names in self.templates[target]:
            key = (key + sum(atom(n) * f for n, f in zip(names, FACTORS, strict=False))) % 2**64
            index = (key ^ key >> 32) * FACTORS[0] % 2**64 >> 64 - self.bits
            rows.append(index - index % (16 if target else 4))
        return np.array(rows)

    def features(self, state, move, label):
        indices = self.rows(state, 0) + move
        return indices if move == SHIFT else np.append(indices, self.rows(state, move) + label)

    def successors(self, score, actions, state):
        moves = [(SHIFT, 0)] * (state.shifted < len(self.words))
        if len(state.stack) > 1:
            directions = (RIGHT,) if state.stack[0].right else (LEFT, RIGHT)
            moves += [(move, label) for move in directions for label in range(self.label_count)]
        for move in moves:
            gain = self.weights[self.features(state, *move)].sum()
            yield score + gain, (*actions, move), state.after(*move)

    def all_prefixes(self):
        """For each number of actions, every (score, actions, state), best first."""
        steps = [[(0.0, (), State())]]
        for _ in range(2 * len(self.words) - 1):
            found = [successor for item in steps[-1] for successor in self.successors(*item)]
            steps.append(sorted(found, reverse=True))
        return steps

    def tree(self, state):
        arcs = {word: [head, label] for word, head, label in state.arcs}
        return [arcs.get(word + 1, [0, 0]) for word in range(len(self.words))]

    def is_gold(self, state):
        return all((self.heads[w - 1], self.labels[w - 1]) == (h, n) for w, h, n in state.arcs)

    def counts(self, actions):
        counts, state = Counter(), State()
        for action in actions:
            counts.update(self.features(state, *action).tolist())
            state = state.after(*action)
        return counts

    def difference(self, gold, rival):
        counts = self.counts(gold)
        counts.subtract(self.counts(rival))
        return {index: count for index, count in counts.items() if count}

    def loss(self, state):
        gold = set(zip(range(1, len(self.words) + 1), self.heads, self.labels, strict=True))
        gone, built = {arc[0] for arc in state.arcs}, {arc[:2] for arc in state.arcs}
        impossible = [arc for arc in gold if arc[:2] not in built and gone & set(arc[:2])]
        return max(1, len(set(state.arcs) - gold) + len(impossible))
