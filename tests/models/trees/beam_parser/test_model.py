import numpy as np
import pytest

from hpcstruct.core import records as fields
from hpcstruct.core.records import Records
from hpcstruct.formats.text.reading import read_corpus
from hpcstruct.models.trees.beam_parser.feature_sets import FEATURE_SETS
from hpcstruct.models.trees.beam_parser.model import BeamParser
from tests.models.trees.beam_parser.plain_parser import PlainParser
from tests.models.trees.treebanks import crossing_words, is_tree, random_treebank, write_treebank
from tests.support import ROOT, SAMPLE, call_command, model_weights, read_metrics, run_command

UNBOUNDED = 1000
PROJECTIVE_TREES = {1: 1, 2: 2, 3: 7, 4: 30, 5: 143, 6: 728}


def build(corpus, **settings):
    defaults = {option.name: option.default for option in BeamParser.options}
    return BeamParser.build(corpus, defaults | settings)


def random_weights(model, random):
    return random.standard_normal(model.weight_count, np.float32)


def constraints(model, examples, ids, weights, k=1):
    """Each record's difference, loss and margin."""
    records = Records()
    model.constraints(examples, np.array(ids, np.int32), weights, k, records)
    buffer, found = records.buffer, []
    for start in records.starts():
        entries = fields.record_indices(buffer, start), fields.record_values(buffer, start, 0)
        loss, margin = buffer.view(np.float32)[[start + fields.LOSS, start + fields.MARGIN]]
        found.append((dict(zip(*(part.tolist() for part in entries), strict=True)), loss, margin))
    return found


def parse(model, examples, weights):
    out = np.full((examples["offsets"][-1], 2), -1, np.int32)
    model.predict(examples, np.arange(len(examples["offsets"]) - 1, dtype=np.int32), weights, out)
    return out


@pytest.mark.parametrize("features", FEATURE_SETS)
@pytest.mark.parametrize(("lengths", "relations"), [([1, 2, 3, 4, 4], "xy"), ([5, 6], "x")])
def test_an_unbounded_beam_lists_every_tree_as_brute_force_does(
    tmp_path, features, lengths, relations
):
    random = np.random.default_rng(1)
    corpus = random_treebank(tmp_path / "t.conllu", random, lengths, list(relations))
    model, examples = build(corpus, features=features, beam=UNBOUNDED)
    weights = random_weights(model, random)
    predicted = np.split(parse(model, examples, weights), corpus.offsets[1:-1])
    for example, length in enumerate(lengths):
        plain = PlainParser(model, examples, example, weights)
        everything = plain.all_prefixes()[-1]
        assert len(everything) == PROJECTIVE_TREES[length] * len(relations) ** (length - 1)
        expected = {str(plain.tree(state)): score for score, _, state in everything}
        assert predicted[example].tolist() == plain.tree(everything[0][2])
        for k in (3, len(everything) + 1):
            trees, scores = model.n_best(examples, example, weights, k)
            assert scores == pytest.approx([item[0] for item in everything[:k]], abs=1e-3)
            assert scores == pytest.approx([expected[str(t.tolist())] for t in trees], abs=1e-3)
            assert len(np.unique(trees, axis=0)) == len(trees)


@pytest.mark.parametrize(("features", "beam"), [("paper", 100), ("rich", 700)])
def test_merging_lets_a_beam_hold_more_trees_than_it_has_slots(tmp_path, features, beam):
    random = np.random.default_rng(2)
    corpus = random_treebank(tmp_path / "t.conllu", random, [7], ["x"])
    model, examples = build(corpus, features=features, beam=beam)
    _, scores = model.n_best(examples, 0, random_weights(model, random), beam + 20)
    assert len(scores) == beam + 20


@pytest.mark.parametrize("features", FEATURE_SETS)
def test_max_violation_records_the_k_best_of_the_worst_step(tmp_path, features):
    random = np.random.default_rng(3)
    corpus = random_treebank(tmp_path / "t.conllu", random, [1, 2, 2, 2, 3, 3, 4, 4, 4], ["x", "y"])
    model, examples = build(corpus, features=features, beam=UNBOUNDED)
    weights, checked = random_weights(model, random), 0
    for example in range(len(corpus)):
        plain = PlainParser(model, examples, example, weights)
        steps = plain.all_prefixes()
        gold = next(actions for _, actions, state in steps[-1] if plain.is_gold(state))
        gold_scores = [next(i[0] for i in items if i[1] == gold[: len(i[1])]) for items in steps]
        step = np.argmax([items[0][0] for items in steps] - np.array(gold_scores))
        rivals = [item for item in steps[step][:4] if item[0] > gold_scores[step]]
        rivals *= steps[-1][0][1] != gold
        found = constraints(model, examples, [example], weights, k=4)
        assert len(found) == len(rivals)
        for (difference, loss, margin), (score, actions, state) in zip(found, rivals, strict=True):
            assert difference == plain.difference(gold[:step], actions)
            assert loss == plain.loss(state)
            assert margin == pytest.approx(gold_scores[step] - score, abs=1e-3)
            checked += 1
    assert checked > 12


def test_early_update_with_one_slot_stops_at_the_first_greedy_mistake(tmp_path):
    random = np.random.default_rng(4)
    corpus = random_treebank(tmp_path / "t.conllu", random, [5] * 6, ["x"])
    model, examples = build(corpus, update="early", beam=1)
    weights = random_weights(model, random)
    for example in range(len(corpus)):
        plain = PlainParser(model, examples, example, weights)
        steps = plain.all_prefixes()
        gold = next(actions for _, actions, state in steps[-1] if plain.is_gold(state))
        greedy = steps[0][0]
        while greedy[1] == gold[: len(greedy[1])]:
            greedy = max(plain.successors(*greedy))
        [(difference, _, _)] = constraints(model, examples, [example], weights)
        assert difference == plain.difference(gold[: len(greedy[1])], greedy[1])


@pytest.mark.parametrize("update", ["max-violation", "early"])
@pytest.mark.parametrize("features", FEATURE_SETS)
@pytest.mark.parametrize("scale", [0, 1])
def test_a_narrow_beam_gives_a_violation_whenever_it_is_wrong(update, features, scale):
    corpus = read_corpus(str(SAMPLE / "train.conllu"))
    model, examples = build(corpus, features=features, update=update, beam=3)
    weights = scale * random_weights(model, np.random.default_rng(5))
    found = constraints(model, examples, range(len(corpus)), weights)
    gold = np.column_stack((examples["heads"], np.maximum(examples["labels"], 0)))
    wrong = np.add.reduceat((parse(model, examples, weights) != gold).any(1), corpus.offsets[:-1])
    assert len(found) == np.count_nonzero(wrong) > 100
    for difference, _, _ in found:
        assert weights[list(difference)] @ np.array(list(difference.values())) <= 0


def test_long_sentences_score_as_the_plain_parser_says(tmp_path):
    """The shared sums overflow their room and their table many times over."""
    random = np.random.default_rng(6)
    chain = list(range(1000)), ["root", *random.choice(list("xyz"), 999)]
    model, examples = build(write_treebank(tmp_path / "t.conllu", random, [chain]))
    weights = random_weights(model, random)
    trees, scores = model.n_best(examples, 0, weights, 1)
    heads, labels = trees[0].T.tolist()
    assert is_tree(heads) and not crossing_words(heads)
    plain = PlainParser(model, examples, 0, weights)
    counts = plain.counts(actions_of(heads, labels, heads.index(0) + 1))
    assert scores[0] == pytest.approx(sum(plain.weights[i] * n for i, n in counts.items()), 1e-6)
    assert len(constraints(model, examples, [0], weights)) == 1


def actions_of(heads, labels, word):
    children = [child for child, head in enumerate(heads, 1) if head == word]
    left = [child for child in children if child < word]
    actions = [action for child in left for action in actions_of(heads, labels, child)]
    actions += [(0, 0), *((1, labels[child - 1]) for child in reversed(left))]
    for child in children[len(left) :]:
        actions += [*actions_of(heads, labels, child), (2, labels[child - 1])]
    return actions


def test_a_sentence_decodes_alike_in_any_company():
    model, examples = build(read_corpus(str(SAMPLE / "dev.conllu")))
    weights = random_weights(model, np.random.default_rng(7))
    alone = [constraints(BeamParser(model.state), examples, [n], weights, 2) for n in range(10)]
    constraints(model, examples, range(10), -weights, 2)
    together = constraints(model, examples, range(9, -1, -1), weights, 2)
    assert together == [record for records in alone for record in records]


def test_it_learns_a_non_projective_treebank_by_heart(tmp_path):
    treebank = ROOT / "tests/inputs/trees/clean.conllu"
    job = "--model", "beam-parser", "--train", treebank, "--batch-size", 1, "--epochs", 30
    call_command("train", *job, "--out", tmp_path)
    call_command("predict", tmp_path, treebank.with_stem("unannotated"), "-o", tmp_path / "out")
    gold, predicted = read_corpus(str(treebank)), read_corpus(str(tmp_path / "out"))
    assert any(crossing_words(h.tolist()) for h in np.split(gold.heads(), gold.offsets[1:-1]))
    for name in ("head", "deprel"):
        assert predicted.columns[name].values() == gold.columns[name].values()


def test_k_best_training_gives_the_same_weights_on_three_ranks(tmp_path):
    job = SAMPLE / "sample.toml", "--epochs", 4, "--k-best", 3
    call_command("train", *job, "--out", tmp_path / "one")
    assert run_command("train", *job, "--out", tmp_path / "three", ranks=3).returncode == 0
    assert np.array_equal(model_weights(tmp_path / "one"), model_weights(tmp_path / "three"))
    assert read_metrics(tmp_path / "one")[-1]["dev"]["las"] > 80
