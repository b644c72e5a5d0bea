"""A grown model scores what the old one knew exactly as the old one did."""

import numpy as np
import pytest

from hpcstruct.core.errors import InputError
from hpcstruct.models.lattice.model import Lattice
from hpcstruct.models.sequences.beam_tagger.model import BeamTagger
from hpcstruct.models.sequences.chain.model import Chain
from hpcstruct.models.trees.beam_parser.model import BeamParser
from hpcstruct.models.trees.graph_parser.model import GraphParser
from tests.models.lattice.test_model import blocks_of_three_labels
from tests.models.sequences.chain.test_model import (
    TEMPLATES,
    UNIGRAMS,
    chunked,
    every_layout,
    every_template,
    loss_and_gradient,
    weighted_data,
)
from tests.models.sequences.samples import (
    as_columns,
    built,
    predict,
    random_sentences,
    random_weights,
    settings_of,
    train_perceptron,
    write,
)
from tests.models.trees.treebanks import random_treebank

OLD = as_columns(random_sentences(0))
NEW = as_columns(random_sentences(1, labels="WZVX")).replace("a/b", "new").replace("9", "newer")


@pytest.fixture(autouse=True)
def _masked_rows_in_small_data(monkeypatch):
    monkeypatch.setattr("hpcstruct.models.sequences.features.vocabulary.pairs.COMMON", 4)


def grow(old, weights, path, **changes):
    settings = settings_of(type(old), **changes)
    data = old.read(str(path), settings)
    return data, *old.grow(weights, data, settings)


def named(model, weights):
    return {(name, labels): weight for name, labels, weight in model.named_weights(weights)}


def all_paths(model, data, weights):
    examples = model.encode(data)
    return {
        (example, *(model.labels[label] for label in path)): score
        for example in range(len(data))
        for path, score in zip(*model.n_best(examples, example, weights, 4000), strict=True)
    }


def check_tagger(folder, kind, old_text, new_text, templates=None, **changes):
    data, old, _ = built(kind, folder, old_text, templates, **changes)
    weights = random_weights(old)
    new_data, grown, examples, start = grow(old, weights, write(folder, "new", new_text), **changes)
    assert named(grown, start) == named(old, weights)
    before, after = all_paths(old, data, weights), all_paths(grown, data, start)
    assert {path: after[path] for path in before} == pytest.approx(before)
    _, alone, _ = built(kind, folder, new_text, templates, **changes)
    has_weight = [named(model, random_weights(model)).keys() for model in (old, alone, grown)]
    assert has_weight[0] | has_weight[1] <= has_weight[2]
    if changes.get("pairs") == "observed":
        assert has_weight[0] | has_weight[1] == has_weight[2]
    return new_data, grown, examples


@every_layout
@every_template
def test_a_chain(tmp_path, templates, pairs):
    data, grown, examples = check_tagger(tmp_path, Chain, OLD, NEW, templates, pairs=pairs)
    assert [grown.labels[y] for y in examples["gold"]] == grown.gold(data).values()


@every_layout
def test_a_beam_tagger(tmp_path, pairs):
    data, grown, examples = check_tagger(tmp_path, BeamTagger, OLD, NEW, UNIGRAMS, pairs=pairs)
    assert [grown.labels[y] for y in examples["gold"]] == grown.gold(data).values()


@every_layout
def test_a_chain_on_attributes(tmp_path, pairs):
    old, new = "A\tw=a\tn:2\nB\tw=b\tn:1\n", weighted_data(4)[0]
    _, _, examples = check_tagger(tmp_path, Chain, old, new, pairs=pairs)
    assert examples["importance"].tolist() == [weight for *_, weight in weighted_data(4)[1]]


@pytest.mark.parametrize("scheme", ["auto", "bio", "bioes"])
def test_a_chunker_learns_new_types_and_stays_legal(tmp_path, scheme):
    old, new = chunked("B-A I-A O", "B-A"), chunked("B-B I-B I-B B-A")
    data, grown, examples = check_tagger(tmp_path, Chain, old, new, tag_scheme=scheme)
    assert grown.render(data, predict(grown, examples, train_perceptron(grown, examples))) == new
    paths = all_paths(grown, data, random_weights(grown))
    assert not any("O I-" in " ".join(path[1:]) for path in paths)


def test_chunks_in_another_scheme_are_refused(tmp_path):
    _, old, _ = built(Chain, tmp_path, chunked("B-A I-A O"), tag_scheme="bioes")
    new = write(tmp_path, "new", chunked("B-A E-A O"))
    with pytest.raises(InputError, match="it has 'E-A' where the model has 'I-A'"):
        grow(old, random_weights(old), new, tag_scheme="bioes")


def test_an_unknown_label_may_be_any_old_one(tmp_path):
    _, old, _ = built(Chain, tmp_path, OLD, TEMPLATES["plain edges"])
    new = write(tmp_path, "new", "a N W\nb N ?\nc V X|W\n")
    _, grown, examples, start = grow(old, 0 * random_weights(old), new, unknown_label="?")
    assert loss_and_gradient(grown, examples, start)[0] == pytest.approx(np.log(4**3 / (4 * 2)))


@pytest.mark.parametrize("kind", [BeamParser, GraphParser])
def test_a_parser(tmp_path, kind):
    random = np.random.default_rng(0)
    data = random_treebank(tmp_path / "old", random, [2, 3, 5, 6], ["a", "b"])
    relations = ["b", *(f"new{number}" for number in range(30))]
    random_treebank(tmp_path / "new", random, [9] * 8, relations)
    old, _ = kind.build(data, settings_of(kind))
    weights = random.normal(size=old.weight_count).astype(np.float32)

    _, same, _, start = grow(old, weights, tmp_path / "old")
    np.testing.assert_equal((same.state, start), (old.state, weights))
    new_data, grown, new_examples, start = grow(old, weights, tmp_path / "new")
    assert grown.weight_count > old.weight_count
    gold = np.stack([new_examples["heads"], new_examples["labels"]], axis=1)
    assert grown.score(new_data, gold)["las"] == 100
    # Every tree of two words, and the graph parser's best heads whatever their labels.
    for example, count in [(0, 999)] if kind is BeamParser else [(2, 1), (3, 1)]:
        before, after = (
            scored_trees(*each, data, example, count) for each in ((old, weights), (grown, start))
        )
        shared = before.keys() & after.keys()
        assert shared
        assert [after[tree] for tree in shared] == [before[tree] for tree in shared]


def scored_trees(model, weights, data, example, count):
    if isinstance(model, BeamParser):
        model = BeamParser(model.state | {"beam": 128, "label_limit": 64})
    trees, scores = model.n_best(model.encode(data), example, weights, count)
    trees = trees if isinstance(model, BeamParser) else trees[:, :, 0]
    return {tree.tobytes(): score for tree, score in zip(trees, scores, strict=True)}


def test_a_lattice(tmp_path):
    arrays = blocks_of_three_labels(3, 0)
    np.savez(tmp_path / "new.npz", **arrays)
    merged = {name: np.where(a == 7, -1, a) if name[0] == "y" else a for name, a in arrays.items()}
    np.savez(tmp_path / "old.npz", **merged)
    data = Lattice.read(str(tmp_path / "old.npz"), {})
    old, examples = Lattice.build(data, settings_of(Lattice))
    weights = np.random.default_rng(0).normal(size=old.weight_count).astype(np.float32)
    new_data, grown, new_examples, start = grow(old, weights, tmp_path / "new.npz")
    assert grown.label_names() == ["-1", "7", "300"]
    assert grown.score(new_data, new_examples["gold"][:, None])["accuracy"] == 100
    span = slice(*examples["offsets"][:2])
    before, after = (
        old._scores(examples, span, [weights]),
        grown._scores(new_examples, span, [start]),
    )
    np.testing.assert_allclose(after.nodes[..., ::2], before.nodes, atol=1e-5)
    np.testing.assert_allclose(after[1][..., ::2], before[1], atol=1e-5)
    np.testing.assert_array_equal(after[2][..., ::2, ::2], before[2])
    assert np.count_nonzero(start) == len(weights)
