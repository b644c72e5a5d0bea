"""n-best, marginals, fixed labels, `explain` and `info`, through the commands and the API."""

import itertools
import json

import pytest

from hpcstruct import api
from hpcstruct.core.errors import InputError
from tests.support import SAMPLE, call_command

CHUNKS = "the B-NP\ndog I-NP\nruns O\n\ndogs B-NP\nsee O\nthe B-NP\ncat I-NP\n\ncats B-NP\n\n"
WORDS = ["the", "cat", "see", "dogs"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    (folder / "chunks").write_text(CHUNKS)
    (folder / "template").write_text("U0:%x[0,0]\nU1:%x[-1,0]\nB\nB1:%x[0,0]\n")
    chunks = ["--train", folder / "chunks"]
    jobs = {
        "chain": ["--model", "chain", *chunks, "--tag-scheme", "auto", "--learner", "lbfgs"],
        "bioes": ["--model", "chain", *chunks, "--tag-scheme", "bioes", "--pairs", "observed"],
        "beam-tagger": ["--model", "beam-tagger", *chunks],
        "beam-parser": ["--model", "beam-parser"],
        "graph-parser": ["--model", "graph-parser"],
    }
    jobs["bioes"] += ["--template", folder / "template"]
    for name, flags in jobs.items():
        call_command("train", *flags, "--epochs", 3, "--out", folder / name)
    return folder


def printed(capsys, *command):
    capsys.readouterr()
    call_command(*command)
    return capsys.readouterr().out


@pytest.mark.parametrize("name", ["chain", "bioes"])
def test_probabilities_and_marginals_agree_with_the_list_of_all_sequences(runs, name):
    chain = api.load(runs / name)
    empty, everything = chain.n_best([[], WORDS], 1000)
    assert empty == []
    assert sum(each["probability"] for each in everything) == pytest.approx(1)
    assert everything[0]["labels"] == chain.predict([WORDS])[0]
    for place, by_label in enumerate(chain.marginals([WORDS])[0]):
        for label, probability in by_label.items():
            having = [each for each in everything if each["labels"][place] == label]
            assert probability == pytest.approx(sum(each["probability"] for each in having))


def test_a_wide_beam_lists_every_sequence_once_in_order(runs):
    (found,) = api.load(runs / "beam-tagger").n_best([WORDS], 100)
    everything = itertools.product(["B-NP", "I-NP", "O"], repeat=4)
    assert sorted(tuple(each["labels"]) for each in found) == list(everything)
    assert found == sorted(found, key=lambda each: -each["score"])


@pytest.mark.parametrize("name", ["chain", "bioes", "beam-tagger"])
def test_fixed_labels_give_the_best_sequence_that_has_them(runs, name, tmp_path, capsys):
    tagger = api.load(runs / name)
    ranked = [each["labels"] for each in tagger.n_best([WORDS], 1000)[0]]
    expected = next(labels for labels in ranked if labels[1] == "O")
    assert expected != ranked[0]
    assert tagger.predict([WORDS], fixed=[[None, "O", None, None]]) == [expected]
    (tmp_path / "in").write_text("the _\ncat O\nsee _\ndogs _\n\n")
    text = printed(capsys, "predict", runs / name, tmp_path / "in", "--keep-labels")
    assert text.split()[1::2] == expected


@pytest.mark.parametrize(
    ("name", "text", "flag", "message"),
    [
        ("chain", "the _\ncat X\n\n", "--keep-labels", "line 2: the model has no label 'X'"),
        ("chain", "a _\n\nthe O\ncat I-NP\n\n", "--keep-labels", "line 3: no legal sequence"),
        ("chain", "the\ncat\n\n", "--keep-labels", "found no labels"),
        ("beam-parser", "", "--keep-labels", "and beam-parser cannot. Use beam-tagger, graph"),
        ("beam-tagger", "", "--marginals", "and beam-tagger cannot. Use chain"),
        ("chain", "", "--n-best=0", "between 1 and 1,000"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(runs, tmp_path, name, text, flag, message):
    (tmp_path / "in").write_text(text)
    with pytest.raises(InputError, match=message):
        call_command("predict", runs / name, tmp_path / "in", flag)


@pytest.mark.parametrize("name", ["beam-parser", "graph-parser"])
def test_a_parsers_list_starts_with_its_prediction(runs, name, capsys):
    dev = SAMPLE / "dev.conllu"
    lines = printed(capsys, "predict", runs / name, dev, "--n-best", 3).splitlines()
    for line, predicted in zip(lines, api.load(runs / name).predict(dev), strict=True):
        found = json.loads(line)
        trees = [tuple(zip(e["heads"], e["relations"], strict=True)) for e in found["best"]]
        assert list(trees[0]) == predicted
        assert len(found["words"]) == len(predicted)
        assert len(set(trees)) == len(trees) > (len(predicted) > 2)
        assert found["best"] == sorted(found["best"], key=lambda each: -each["score"])


@pytest.mark.parametrize("name", ["chain", "bioes"])
def test_an_explanation_adds_up_to_the_lead_over_the_best_rival(runs, name, tmp_path, capsys):
    (tmp_path / "in").write_text("cats\n\n" + "\n".join(WORDS) + "\n\n")
    command = "explain", runs / name, tmp_path / "in", "--sentence", 2, "--word", 2
    found = json.loads(printed(capsys, *command, "--json"))
    best, *others = api.load(runs / name).n_best([WORDS], 1000)[0]
    rival = next(each for each in others if each["labels"][1] != best["labels"][1])
    assert (found["labels"], found["rival_labels"]) == (best["labels"], rival["labels"])
    contributions = [reason["contribution"] for reason in found["reasons"]]
    assert sum(contributions) == pytest.approx(best["score"] - rival["score"])
    assert f"Word 2, cat, is {best['labels'][1]}" in printed(capsys, *command)


def test_info_names_the_strongest_weight_and_keeps_text_inert(runs, tmp_path, capsys):
    for name in ("chain", "beam-parser"):
        found = json.loads(printed(capsys, "info", runs / name, "--json"))
        assert found["bytes"] == (runs / name / "model.h5").stat().st_size
        assert found["settings"]["epochs"] == 3
    assert "nsubj" in found["labels"]
    tagger = api.train(
        model="chain", train=([["a\x1b[2J", "b"]], [["X\x1b", "Y"]]), progress="none"
    )
    tagger.save(tmp_path / "m.h5")
    found = json.loads(printed(capsys, "info", tmp_path / "m.h5", "--json"))
    assert abs(found["features"][0]["weight"]) == abs(tagger.weights).max()
    text = printed(capsys, "info", tmp_path / "m.h5")
    assert "X\\x1b" in text
    assert "\x1b" not in text
