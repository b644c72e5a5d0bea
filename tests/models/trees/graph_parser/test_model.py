"""The graph parser's scores and records against features that are listed in plain Python."""

import itertools
import threading
import tracemalloc
from collections import Counter

import numpy as np
import pytest

from hpcstruct.core import records as layout
from hpcstruct.core.errors import InputError
from hpcstruct.core.records import Records
from hpcstruct.formats.text.reading import read_corpus
from hpcstruct.models.hashing import hash_strings
from hpcstruct.models.trees.graph_parser.model import MAX_WORDS, GraphParser
from tests.support import SAMPLE, call_command, read_metrics

COMPARED = ("case", "agreement")
SEARCHES = list(itertools.product((1, 2), (False, True)))


def build(path, **settings):
    defaults = {option.name: option.default for option in GraphParser.options}
    return GraphParser.build(read_corpus(str(path)), defaults | settings)


def treebank(path, trees, seed=0):
    """Write the given heads over random words."""
    pick, lines = np.random.default_rng(seed).choice, []
    for heads in trees:
        for word, head in enumerate(heads, 1):
            tags = pick(["NOUN", "VERB", "ADP"]), pick(["A", "B", "C", "D"])
            feats = pick(["_", "Case=Acc", "Case=Nom|Number=Sing", "Case=Acc|Number=Plur"])
            relation = pick(["obj", "obl", "case"]) if head else "root"
            fields = word, f"w{pick(9)}", f"l{pick(5)}", *tags, feats, head, relation, "_", "_"
            lines.append("\t".join(map(str, fields)))
        lines.append("")
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture
def small(tmp_path):
    crossing, flat = [3, 4, 0, 3, 2, 5], [7] * 6 + [0] + [7] * 7
    return treebank(tmp_path / "small.conllu", [[0], [2, 0], [2, 0, 2, 3], crossing, flat])


def random_weights(model):
    return np.random.default_rng(1).normal(0, 0.03, model.weight_count).astype(np.float32)


class PlainFeatures:
    """One sentence's features, from the stored templates and the documented hashing."""

    def __init__(self, model, examples, example):
        span = slice(*examples["offsets"][example : example + 2])
        self.model, self.atoms = model, examples["atoms"][span].tolist()
        self.classes = [0, *examples["classes"][span].tolist()]
        self.gold = [0, *examples["heads"][span].tolist()]
        self.labels = examples["labels"][span].tolist()

    def atom(self, place, attribute):
        if 1 <= place <= len(self.atoms):
            return self.atoms[place - 1][self.model.attributes.index(attribute)]
        return 2 if place == 0 else 1 if place < 0 else 3

    def key(self, part, template, first, second, third=None):
        text, start, bits = template
        terms = [term.split(".") for term in text.split() if "." in term]
        names = [f"{part} {text} {place}" for place in range(len(terms) + 1)]
        seed, *multipliers = (number | 1 for number in hash_strings(names).tolist())
        sums = [seed, 0, 0]
        for (word, attribute), multiplier in zip(terms, multipliers, strict=True):
            role = 0 if word[0] in "hs" else 1 if word[0] == "d" else 2
            place = (first, second, third)[role] + int(word[1:] or 0)
            sums[role] += multiplier * self.atom(place, attribute)
        shares = [total % 2**32 >> 32 - bits for total in sums]
        return start + (shares[0] ^ shares[1] ^ shares[2])

    def pair(self, part, first, second):
        between = self.classes[min(first, second) + 1 : max(first, second)]
        rivals = [min(between.count(self.classes[word]), 2) for word in (first, second)]
        values = [[self.atom(w, a) * (w > 0) for w in (first, second)] for a in COMPARED]
        case, number = (len(set(both)) if all(both) else 0 for both in values)
        contexts = {
            "between": set(between),
            "rivals": [3 * rivals[0] + rivals[1]],
            "agree": [3 * case + number],
        }
        distance, side = abs(first - second), int(second > first)
        bucket = 7 if distance > 10 else min(distance, 6)
        for template in self.model.state["templates"][part]:
            key = self.key(part, template, first, second)
            for context in contexts.get(template[0].split()[-1], [0]):
                yield from (key ^ 16 * context ^ side, key ^ 16 * context ^ 2 * bucket + side)

    def of_tree(self, tree):
        found, count = Counter(), len(self.model.state["tags"]) + 2
        for word, head in list(enumerate(tree))[1:]:
            found.update(self.pair("arc", head, word))
            inward = range(word, head, 1 if head > word else -1)[1:]
            sibling = next((other for other in inward if tree[other] == head), None)
            if sibling is None:
                found.update(self.pair("nearest", head, word))
            elif self.model.state["order"] == 2:
                found.update(self.pair("pair", sibling, word))
                triple = int(word > head), *(self.classes[w] for w in (head, word, sibling))
                place = np.ravel_multi_index(triple, (2, count, count, count))
                found[self.model.weight_count - 2 * count**3 + place] += 1
        return found

    def label_rows(self, tree, word):
        head = tree[word]
        for template in self.model.state["templates"]["label"]:
            role = template[0].split()[-1][0]
            others = [(tree[head], 0)]
            if role in "co":
                family = [w for w in range(1, len(tree)) if tree[w] == (head, word)[role == "c"]]
                others = [(w, 0) for w in family if w < word][-4:]
                others += [(w, 32) for w in family if w > word][:4]
            for other, side in others:
                key = self.key("label", template, head, word, other)
                yield (key ^ 16 * (word > head) ^ side) // 16 * 16

    def label_scores(self, tree, word, weights):
        count = len(self.model.relations)
        return sum(weights[row : row + count] for row in self.label_rows(tree, word))


def dot(features, weights):
    return sum(float(weights[index]) * value for index, value in features.items())


def written(model, examples, example, weights, k_best):
    records = Records()
    model.constraints(examples, np.array([example], np.int32), weights, k_best, records)
    buffer, found = records.buffer, []
    for start in records.starts():
        assert buffer[start + layout.EXAMPLE] == example
        indices, values = np.split(
            buffer[start + layout.HEADER :][: 2 * buffer[start + layout.RUNS]], 2
        )
        difference = dict(zip(indices.tolist(), values.view(np.float32).tolist(), strict=True))
        found.append((buffer.view(np.float32)[start + layout.LOSS], difference))
    return found


def without_zeros(counter):
    return {index: value for index, value in counter.items() if value}


@pytest.mark.parametrize(("order", "non_projective"), SEARCHES)
def test_factored_scores_equal_the_plain_sum(small, order, non_projective):
    model, examples = build(small, order=order, non_projective=non_projective)
    weights = random_weights(model)
    climbs = order == 2 and non_projective  # which never moves the root
    for example, count in enumerate((1, 1 if climbs else 2, 3, 3, 3)):
        plain = PlainFeatures(model, examples, example)
        trees, scores = model.n_best(examples, example, weights, 3)
        assert len(trees) == count
        for labelled, score in zip(trees, scores, strict=True):
            tree = [0, *labelled[:, 0].tolist()]
            assert score == pytest.approx(dot(plain.of_tree(tree), weights), abs=1e-4)
            for word in np.flatnonzero(tree).tolist():
                assert labelled[word - 1, 1] == plain.label_scores(tree, word, weights).argmax()


@pytest.mark.parametrize(("order", "non_projective"), SEARCHES)
@pytest.mark.parametrize("augmented", [False, True])
def test_records_equal_plain_feature_differences(small, order, non_projective, augmented):
    settings = {"order": order, "non_projective": non_projective, "cost_augmented": augmented}
    model, examples = build(small, **settings)
    weights = random_weights(model)
    for example in (2,) if augmented else (2, 3, 4):
        plain, expected = PlainFeatures(model, examples, example), []
        gold = plain.of_tree(plain.gold)
        trees, scores = model.n_best(examples, example, weights, 64 if augmented else 3)
        losses = (trees[:, :, 0] != plain.gold[1:]).sum(axis=1)
        for rank in np.argsort(-scores - augmented * losses, kind="stable")[:3]:
            difference = gold.copy()
            difference.subtract(plain.of_tree([0, *trees[rank, :, 0].tolist()]))
            if losses[rank] and dot(difference, weights) <= augmented * losses[rank]:
                expected.append((losses[rank], without_zeros(difference)))
        difference, wrong = Counter(), 0
        for word in np.flatnonzero(plain.gold).tolist():
            scores, right = plain.label_scores(plain.gold, word, weights), plain.labels[word - 1]
            scores[right] -= augmented
            wrong += scores.argmax() != right
            for row in plain.label_rows(plain.gold, word):
                difference[row + right] += 1
                difference[row + scores.argmax()] -= 1
        expected += [(wrong, without_zeros(difference))] * bool(wrong)
        assert expected
        found = written(model, examples, example, weights, 3)
        assert len(found) == len(expected)
        if augmented and order == 2 and non_projective:  # the climb is approximate
            found, expected = found[-1:], expected[-1:]
        assert found == expected


def test_pruning_keeps_every_gold_arc_and_every_neighbour():
    model, examples = build(SAMPLE / "train.conllu", non_projective=True)
    reach, classes = model.state["reach"], examples["classes"]
    assert reach.min() >= 1
    for start, end in itertools.pairwise(examples["offsets"]):
        tags = [0, *classes[start:end]]
        for word, head in enumerate(examples["heads"][start:end], 1):
            assert abs(word - head) <= reach[int(word > head), tags[head], tags[word]]


@pytest.mark.parametrize(("order", "non_projective"), SEARCHES)
def test_pruned_arcs_are_never_chosen_and_change_no_score(small, order, non_projective):
    model, examples = build(small, order=order, non_projective=non_projective)
    reach = model.state["reach"].copy()
    reach[0, 1:], reach[1, 1:] = 1, 3
    model, weights = GraphParser({**model.state, "reach": reach}), random_weights(model)
    plain = PlainFeatures(model, examples, 4)
    for labelled, score in zip(*model.n_best(examples, 4, weights, 3), strict=True):
        tree = [0, *labelled[:, 0].tolist()]
        assert all(-1 <= word - head <= 3 for word, head in enumerate(tree) if head)
        assert score == pytest.approx(dot(plain.of_tree(tree), weights), abs=1e-4)


def test_a_sentence_past_the_limit_is_refused(tmp_path, small):
    path = treebank(tmp_path / "long.conllu", [[0], range(MAX_WORDS + 1)])
    with pytest.raises(InputError, match=r"line 3: .* limit of 2,000 words"):
        build(path)
    with pytest.raises(InputError, match=r"line 3: .* limit of 2,000 words"):
        build(small)[0].encode(read_corpus(str(path)))


@pytest.mark.parametrize(("order", "non_projective"), SEARCHES)
def test_a_long_sentence_fits_the_memory_estimate(tmp_path, order, non_projective):
    path = treebank(tmp_path / "long.conllu", [range(300), [0]])
    model, examples = build(path, order=order, non_projective=non_projective)
    weights, records = np.zeros(model.weight_count, np.float32), Records()
    model.constraints(examples, np.array([1], np.int32), weights, 1, records)
    tracemalloc.start()
    model.constraints(examples, np.array([0], np.int32), weights, 1, records)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= model.scratch_bytes(examples) <= 4 * peak


@pytest.mark.parametrize(("order", "non_projective"), SEARCHES)
def test_weights_that_change_during_a_search_still_give_trees(small, order, non_projective):
    model, examples = build(small, order=order, non_projective=non_projective)
    weights, done = random_weights(model), threading.Event()
    triples = weights[-2 * model.state["reach"].shape[1] ** 3 :]
    noise = np.random.default_rng(0).choice([-50, 50, np.nan, np.inf], (64, len(triples)))
    writes = np.lib.stride_tricks.as_strided(triples, (200, 64, len(triples)), (0, 0, 4))

    def scribble():
        while not done.is_set():
            np.copyto(writes, noise, "unsafe")  # NumPy lets other threads run meanwhile

    writer = threading.Thread(target=scribble)
    writer.start()
    try:
        for _ in range(20):
            for heads in model.n_best(examples, 4, weights, 4)[0][:, :, 0]:
                above = np.append(0, heads)
                assert np.count_nonzero(heads == 0) == 1
                for _ in range(4):
                    above = above[above]
                assert not above.any()
    finally:
        done.set()
        writer.join()


@pytest.mark.parametrize(
    ("flags", "least"),
    [
        ([], 70),
        (["--order", 1, "--non-projective", "--k-best", 3], 65),
        (["--non-projective", "--learner", "perceptron", "--no-cost-augmented"], 65),
        (["--input-columns", "form"], 35),
    ],
)
def test_training_learns_the_sample(tmp_path, flags, least):
    data = "--train", SAMPLE / "train.conllu", "--dev", SAMPLE / "dev.conllu"
    call_command(
        "train", "--model", "graph-parser", *data, "--epochs", 2, "--out", tmp_path, *flags
    )
    assert read_metrics(tmp_path)[-1]["dev"]["uas"] > least
    assert read_metrics(tmp_path)[-1]["dev"]["las"] > least - 12
