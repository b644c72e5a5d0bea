"""The chain against enumeration by feature names, finite differences and CRFsuite."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

from hpcstruct.core.errors import InputError
from hpcstruct.core.records import Records
from hpcstruct.formats.text.sentences.attributes import attribute_corpus
from hpcstruct.learners.base import Problem
from hpcstruct.learners.lbfgs import Lbfgs
from hpcstruct.models.sequences.chain.model import Chain
from tests.models.sequences.samples import (
    all_ids,
    as_columns,
    built,
    constraints_of,
    expand,
    predict,
    random_sentences,
    random_weights,
    settings_of,
    train_perceptron,
    unpack,
    write,
)

UNIGRAMS = ["U0:%x[0,0]", "U0:%x[-1,0]", "U1:%x[0,0]/%x[1,0]", "U2:%x[2,1]"]
TEMPLATES = {
    "no edges": UNIGRAMS,
    "plain edges": [*UNIGRAMS, "B"],
    "edges with macros": [*UNIGRAMS, "B", "B1:%x[0,1]", "B2:%x[-1,0]"],
    "edges alone": ["B1:%x[0,0]"],
}
SENTENCES = random_sentences(0)
every_layout = pytest.mark.parametrize("pairs", ["all", "observed", "frequent"])
every_template = pytest.mark.parametrize("templates", TEMPLATES.values(), ids=TEMPLATES)


@pytest.fixture(autouse=True)
def _masked_rows_in_small_data(monkeypatch):
    monkeypatch.setattr("hpcstruct.models.sequences.features.vocabulary.pairs.COMMON", 4)


def path_scores(model, weights, templates, rows):
    """Every label sequence's score, from the weights' names alone."""
    named = {(name, labels): weight for name, labels, weight in model.named_weights(weights)}
    return {
        path: sum(
            named.get((expand(line, rows, site), path[site - (line[0] == "B") : site + 1]), 0)
            for site in range(len(rows))
            for line in templates
            if site > 0 or line[0] == "U"
        )
        for path in itertools.product(model.labels, repeat=len(rows))
    }


def weighted_data(count=30):
    """CRFsuite data with real values and sequence weights, as text and as the peer takes it."""
    rng, text, sequences = np.random.default_rng(0), "", []
    for rows in random_sentences(0, count, longest=6, labels="ABCDEFGHIJ"):
        items = [{f"w={w}": 1.0, f"t={tag}": round(rng.random() * 2, 2)} for w, tag, _ in rows]
        sequences.append((items, [row[2] for row in rows], int(rng.integers(1, 4))))
        text += f"@weight:{sequences[-1][2]}\n"
        for item, row in zip(items, rows, strict=True):
            text += "\t".join([row[2], *(f"{name}:{value}" for name, value in item.items())]) + "\n"
        text += "\n"
    return text, sequences


def loss_and_gradient(model, examples, weights):
    total = np.zeros(model.weight_count)
    return model.add_gradient(examples, all_ids(examples), weights, total), total


@every_layout
@every_template
def test_inference_equals_enumeration(tmp_path, templates, pairs):
    _, model, _ = built(Chain, tmp_path, as_columns(SENTENCES), templates, pairs=pairs)
    unseen = random_sentences(1)
    examples = model.encode(Chain.read(write(tmp_path, "new.txt", as_columns(unseen)), {}))
    weights = random_weights(model)
    predicted = np.split(predict(model, examples, weights)[:, 0], examples["offsets"][1:-1])
    for example, rows in enumerate(unseen):
        scores = path_scores(model, weights, templates, rows)
        paths, best = model.n_best(examples, example, weights, 5)
        assert best == pytest.approx(sorted(scores.values(), reverse=True)[:5])
        assert best == pytest.approx([scores[tuple(model.labels[y] for y in p)] for p in paths])
        assert predicted[example].tolist() == paths[0].tolist()
        log_z, marginals = model.marginals(examples, example, weights)
        assert log_z == pytest.approx(logsumexp(list(scores.values())))
        for (site, label), share in np.ndenumerate(marginals):
            through = [score for path, score in scores.items() if path[site] == model.labels[label]]
            assert share == pytest.approx(np.exp(np.array(through) - log_z).sum())


@every_layout
@every_template
@pytest.mark.parametrize("margin", [0.0, 2.0])
def test_constraints_are_the_violations_among_the_k_best(tmp_path, templates, pairs, margin):
    text = as_columns(SENTENCES)
    _, model, examples = built(Chain, tmp_path, text, templates, pairs=pairs, margin=margin)
    weights, probe = random_weights(model), random_weights(model, 1)
    for example, rows in enumerate(SENTENCES):
        scores, probed = (path_scores(model, each, templates, rows) for each in (weights, probe))
        gold = tuple(row[2] for row in rows)
        wrong = {path: sum(map(str.__ne__, path, gold)) for path in scores}
        leads = {path: scores[path] + margin * wrong[path] - scores[gold] for path in scores}
        wanted = sorted(
            (wrong[path] * (margin or 1), probed[gold] - probed[path])
            for path in scores
            if leads[path] >= 0 and abs(probed[gold] - probed[path]) > 1e-9
        )
        found = constraints_of(model, examples, example, weights, len(scores))
        found = sorted((loss, difference @ probe) for loss, difference in found)
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def check_derivatives(model, examples):
    # Multiples of 1/64, so that float32 holds the steps exactly.
    weights, direction = (np.round(random_weights(model, seed) * 32) / 64 for seed in (0, 1))
    step = 2.0**-13
    loss, gradient = loss_and_gradient(model, examples, weights)
    for index in np.random.default_rng(0).permutation(np.flatnonzero(random_weights(model)))[:150]:
        nudge = np.zeros_like(weights)
        nudge[index] = step
        up, down = (loss_and_gradient(model, examples, weights + s * nudge)[0] for s in (1, -1))
        assert gradient[index] == pytest.approx((up - down) / (2 * step), abs=1e-5)
    up, down = (loss_and_gradient(model, examples, weights + s * step * direction) for s in (1, -1))
    for along in (None, direction):
        records = Records()
        model.gradients(examples, all_ids(examples), 4 * weights, 0.25, along, records)
        losses, values = zip(*unpack(records, model.weight_count), strict=True)
        assert sum(losses) == pytest.approx(loss)
        np.testing.assert_allclose(sum(values)[0], gradient, atol=1e-5)
    np.testing.assert_allclose(sum(values)[1], (up[1] - down[1]) / (2 * step), atol=1e-4)
    assert np.abs(sum(values)[1]).max() > 0.1


@every_layout
@every_template
def test_derivatives_equal_finite_differences(tmp_path, templates, pairs):
    check_derivatives(*built(Chain, tmp_path, as_columns(SENTENCES), templates, pairs=pairs)[1:])


@every_layout
def test_derivatives_with_real_values_and_sequence_weights(tmp_path, pairs):
    check_derivatives(*built(Chain, tmp_path, weighted_data()[0], pairs=pairs)[1:])


@pytest.mark.parametrize(("pairs", "c1"), [("observed", 0.0), ("all", 0.0), ("observed", 0.3)])
def test_lbfgs_reaches_the_objective_of_crfsuite(tmp_path, pairs, c1):
    pycrfsuite = pytest.importorskip("pycrfsuite")
    text, sequences = weighted_data(count=60)
    peer = pycrfsuite.Trainer("lbfgs", verbose=True)
    for items, labels, weight in sequences:
        for _ in range(weight):
            peer.append(items, labels)
    possible = {f"feature.possible_{kind}": pairs == "all" for kind in ("states", "transitions")}
    peer.set_params({"c1": c1, "c2": 0.5, **possible})
    peer.train(str(tmp_path / "peer"))

    data, model, examples = built(Chain, tmp_path, text, pairs=pairs)
    problem = Problem(model.weight_count, len(data), len(data))
    learner = Lbfgs(problem, settings_of(Lbfgs, c1=c1, c2=0.5))
    while not learner.converged:
        learner.iterate(lambda: loss_and_gradient(model, examples, learner.weights))
    assert learner.objective == pytest.approx(peer.logparser.last_iteration["loss"], rel=1e-4)
    weight_count = len(list(model.named_weights(random_weights(model))))
    assert weight_count == peer.logparser.featgen_num_features


def test_feature_dicts_are_read_as_python_crfsuite_reads_them():
    pycrfsuite = pytest.importorskip("pycrfsuite")
    items = [
        {"w": "a:b", "upper": True, "low": False, "n": 2.5, "in": {"x": "y", "z": 3}, "l": ["p"]},
        ["bias", "w=b"],
        {},
    ]
    data = attribute_corpus([items], [["A", "B", "A"]])
    starts, names, values, _ = data.attributes
    entries = list(zip(names.values(), values.tolist(), strict=True))
    found = [dict(entries[start:end]) for start, end in itertools.pairwise(starts)]
    assert found == pycrfsuite.ItemSequence(items).items()
    model, examples = Chain.build(data, settings_of(Chain, pairs="all"))
    unlabelled = model.encode(attribute_corpus([items]))
    assert predict(model, unlabelled, train_perceptron(model, examples)).T.tolist() == [[0, 1, 0]]
    with pytest.raises(InputError, match=r"sequences\[1\]\[0\]: feature 'n' is nan"):
        attribute_corpus([items, [{"n": float("nan")}]])


def test_allowed_labels_confine_inference(tmp_path):
    templates = TEMPLATES["plain edges"]
    _, model, examples = built(Chain, tmp_path, as_columns(SENTENCES), templates)
    weights, first = random_weights(model), examples["offsets"][3]
    allowed = examples["allowed"] = np.ones((examples["offsets"][-1], 3), bool)
    allowed[first + 1], allowed[first + 2] = [False, True, False], [True, False, True]
    scores = [
        score
        for path, score in path_scores(model, weights, templates, SENTENCES[3]).items()
        if path[1] == model.labels[1] and path[2] != model.labels[1]
    ]
    assert model.n_best(examples, 3, weights, 99)[1] == pytest.approx(sorted(scores, reverse=True))
    assert model.marginals(examples, 3, weights)[0] == pytest.approx(logsumexp(scores))


@pytest.mark.parametrize(
    ("pairs", "kept"),
    [("all", "UaX UaY UbX UbY"), ("frequent", "UaX UaY UbX UbY"), ("observed", "UaX")],
)
def test_the_cut_off_counts_features_or_observed_pairs(tmp_path, pairs, kept):
    text = "a X\n" * 4 + "b X\nb Y\nc Y\n"
    _, model, _ = built(Chain, tmp_path, text, ["U%x[0,0]"], pairs=pairs, min_count=2)
    found = [name + label for name, (label,), _ in model.named_weights(random_weights(model))]
    assert sorted(found) == kept.split()


def chunked(*sentences):
    return as_columns([[(f"w{n}", tag) for n, tag in enumerate(s.split())] for s in sentences])


BIO_PAIRS = {"O O", "O B-A", "B-A O", "B-A B-A", "B-A I-A"}


@pytest.mark.parametrize(
    ("second", "scheme", "wanted"),
    [
        ("B-A I-A I-A O B-A", "auto", BIO_PAIRS),
        ("B-A I-A I-A O B-A", "bioes", BIO_PAIRS),
        ("I-A I-A O B-A", "bio", BIO_PAIRS),
        ("B-A I-A E-A S-A", "auto", {"O O", "O S-A", "S-A O", "S-A S-A", "B-A E-A"}),
        ("B-A I-A L-A U-A", "bioes", {"O O", "O U-A", "U-A O", "U-A U-A", "B-A L-A"}),
        ("B-A I-A B-B I-B", "auto", 3 * 3 + 2),
        ("B-A I-A", "none", 3 * 3),
        ("I-A B-A", "auto", 3 * 3),
        ("NOUN SYM", "auto", 3 * 3),
    ],
)
def test_only_legal_tags_are_predicted(tmp_path, second, scheme, wanted):
    _, model, examples = built(Chain, tmp_path, chunked("O O", second), tag_scheme=scheme)
    paths, _ = model.n_best(examples, 0, random_weights(model), 1000)
    found = {" ".join(model.labels[label] for label in path) for path in paths}
    assert len(found) == len(paths)
    assert (len(found) if isinstance(wanted, int) else found) == wanted


def test_training_in_bioes_writes_the_data_s_own_tags(tmp_path):
    text = chunked("B-A I-A I-A O B-A B-B I-B")
    data, model, examples = built(Chain, tmp_path, text, tag_scheme="bioes")
    assert sorted(model.states) == ["B-A", "B-B", "E-A", "E-B", "I-A", "O", "S-A"]
    weights = train_perceptron(model, examples)
    assert model.render(data, predict(model, examples, weights)) == text
    np.testing.assert_allclose(model.marginals(examples, 0, weights)[1].sum(1), 1)
    check_derivatives(model, examples)


def test_a_scheme_needs_chunk_tags(tmp_path):
    with pytest.raises(InputError, match="cannot be trained with --tag-scheme bioes"):
        built(Chain, tmp_path, chunked("NOUN VERB"), tag_scheme="bioes")
