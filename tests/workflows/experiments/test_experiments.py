"""Experiments against plain runs of `train`, and on several ranks against one."""

import json
import re

import numpy as np
import pytest

from hpcstruct import api
from hpcstruct.core.errors import InputError
from hpcstruct.formats.text.reading import read_corpus
from hpcstruct.workflows.experiments import outcome, search
from hpcstruct.workflows.experiments.folds import folds_of
from hpcstruct.workflows.experiments.trials import design_of
from tests.api.samples import column
from tests.models.sequences.samples import write
from tests.support import SAMPLE, TWO_NODES, call_command, model_weights, run_command

DATA = {"train": str(SAMPLE / "train.conllu"), "dev": str(SAMPLE / "dev.conllu")}
CHAIN = DATA | {"model": "chain", "epochs": 3, "progress": "none"}
FLAGS = [word for key in ("train", "dev", "model", "epochs") for word in (f"--{key}", CHAIN[key])]


def varied(vary, **keys):
    return [
        trial.varied for trial in design_of(None, CHAIN | {"out": "x", "vary": vary} | keys).trials
    ]


def results(out):
    return [json.loads(line) for line in (out / "results.jsonl").read_text().splitlines()]


def test_lists_make_a_grid_with_the_defaults_and_without_keys_that_do_not_apply():
    assert varied(["c2=0.25,1", "learner=sgd,perceptron"]) == [
        {"c2": 0.25, "learner": "sgd"},
        {"learner": "perceptron"},
        {"c2": 1.0, "learner": "sgd"},
    ]


def test_ranges_are_spread_on_a_log_scale_and_more_trials_extend_fewer():
    few, many = (varied({"c2": "0.001..10", "min_count": "1..3"}, trials=n) for n in (9, 41))
    assert many[:9] == few
    decades = np.bincount([int(np.log10(each["c2"]) + 3) for each in many[1:]])
    assert decades.tolist() == pytest.approx([10] * 4, abs=2)
    assert {each["min_count"] for each in many} == {1, 2, 3}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"vary": {"epocs": [1]}}, "Is it epochs"),
        ({"vary": {"c2": "1..0"}}, "no range"),
        ({"vary": {"c2": [1, -1]}}, "at least 0"),
        ({"vary": {"beam": [1, 2]}}, "applies to no trial"),
        ({"vary": {"seed": [1, 2]}}, "Use `seeds`"),
        ({"vary": {"k_best": [1, 64]}, "learner": "mira", "batch_size": 100}, "trial 2.*6,400"),
        ({"dev": None}, "Nothing would score"),
        ({"dev": DATA["train"]}, "cannot rank"),
        ({"folds": 200}, "only 150 examples"),
    ],
)
def test_every_combination_is_checked_before_anything_trains(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        api.experiment(**CHAIN | keys, out=tmp_path)
    assert not list(tmp_path.rglob("*.h5"))


def test_each_run_scores_as_train_does_and_the_best_is_kept(tmp_path):
    found = api.experiment(**CHAIN, vary={"c2": [0.01, 30], "margin": [0]}, seeds=2, out=tmp_path)
    assert found.runs == results(tmp_path)
    for line in found.runs:
        model = api.train(**CHAIN, **line["varied"], seed=line["seed"])
        assert line["dev"] == model.score(DATA["dev"])
    assert [each["dev"]["accuracy"] for each in found.trials] == sorted(
        (each["dev"]["accuracy"] for each in found.trials), reverse=True
    )
    again = api.train(tmp_path / "best.toml", progress="none")
    np.testing.assert_array_equal(model_weights(tmp_path), again.weights)
    assert again.settings["c2"] == found.best["c2"]
    assert all(path.parent.name.startswith("scores-") for path in tmp_path.glob("trials/*/*.h5"))
    page = (tmp_path / "report.html").read_text()
    assert "optimistic" in page
    assert "accuracy by c2" in page


def test_a_fold_is_scored_by_a_model_that_never_saw_it(tmp_path):
    words, tags = column("train", "form"), column("train", "upos")
    keys = {"model": "beam-tagger", "epochs": 3, "progress": "none"}
    found = api.experiment(**keys, train=(words, tags), folds=3, out=tmp_path)
    folds = folds_of(read_corpus(DATA["train"]), 3, None)[0]
    for line in found.runs:
        own, rest = (
            [
                [s for s, f in zip(each, folds + 1, strict=True) if (f == line["fold"]) == is_own]
                for each in (words, tags)
            ]
            for is_own in (True, False)
        )
        assert line["dev"] == api.train(**keys, train=tuple(rest)).score(tuple(own))
    np.testing.assert_array_equal(
        found.model.weights, api.train(**keys, train=(words, tags)).weights
    )


@pytest.mark.parametrize("mark", ["-DOCSTART- O\n\n", "# newdoc id = d\n"])
def test_folds_keep_documents_whole(tmp_path, mark):
    row = "w O\n\n" if "START" in mark else "1\tw" + "\t_" * 8 + "\n\n"
    sizes = [5, 1, 2, 4, 3, 3]
    data = read_corpus(write(tmp_path, "data", "".join(mark + row * size for size in sizes)))
    folds = folds_of(data, 3, None)[0]
    assert [len(set(each)) for each in np.split(folds, np.cumsum(sizes)[:-1])] == [1] * 6
    assert np.bincount(folds).tolist() == [6, 6, 6]


def test_halving_stops_the_worse_and_the_better_end_as_if_they_never_paused(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "ALL_FINISH", 4)
    monkeypatch.setattr(search, "_KEPT_CHECKPOINTS", 2)
    keys = CHAIN | {"epochs": 6}
    found = api.experiment(**keys, vary={"c2": "0.001..1000"}, trials=9, out=tmp_path)
    assert {(line["status"], line["epochs"]) for line in found.runs} == {
        ("finished", 6),
        ("stopped early", 2),
    }
    assert sum(line["status"] == "finished" for line in found.runs) in (3, 4)
    for line in found.runs:
        model = api.train(**keys | {"epochs": line["epochs"]}, **line["varied"])
        assert line["dev"] == model.score(DATA["dev"])


def test_a_trial_that_diverges_stops_no_other(tmp_path):
    keys = CHAIN | {"schedule": "fixed", "c2": 0.0}
    found = api.experiment(**keys, vary={"gain": [0.1, 1e9]}, out=tmp_path)
    assert [each["status"] for each in found.trials] == ["finished", "finished", "failed"]
    assert "diverged" in found.runs[-1]["error"]


def test_ranks_stops_and_more_trials_change_nothing(tmp_path):
    flags = *FLAGS, "--vary", "c2=0.01..10", "--vary", "learner=sgd,lbfgs", "--folds", 2
    call_command("experiment", *flags, "--trials", 5, "--out", tmp_path / "alone")
    many = *flags, "--out", tmp_path / "many"
    assert (
        run_command("experiment", *many, "--trials", 3, "--time-budget", 0, ranks=2).returncode
        == 75
    )
    assert call_command("experiment", *many, "--trials", 3) == 0
    done = run_command("experiment", *many, "--trials", 5, ranks=3, env=TWO_NODES)
    assert "runs: 4 to do" in done.stdout, done.stdout + done.stderr
    assert results(tmp_path / "many") == results(tmp_path / "alone")


def test_a_pipeline_s_trials_share_the_stages_that_they_leave_alone(tmp_path, capsys):
    keys = DATA | {"model": "pipeline", "jackknife": 2, "epochs": 2}
    text = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    job = write(tmp_path, "job.toml", f"{text}[vary]\nparser.order = [1, 2]\n")
    call_command("experiment", job, "--out", tmp_path / "out")
    titles = re.findall(r"^run \d+/\d+: .*, the (\w+): ", capsys.readouterr().out, re.MULTILINE)
    assert (titles.count("tagger"), titles.count("parser")) == (1, 2)
    best = max(results(tmp_path / "out"), key=lambda line: line["dev"]["las"])
    assert api.load(tmp_path / "out").score(DATA["dev"]) == best["dev"]
    with pytest.raises(InputError, match="makes this an experiment"):
        call_command("train", job)


@pytest.mark.parametrize(
    "keys",
    [
        {"model": "lattice", "train": "shapes:dev", "vary": {"c2": [2.0]}},
        {"model": "beam-parser", "train": DATA["train"], "jackknife": 2, "vary": {"beam": [2]}},
        {"train": DATA["train"], "vary": {"model": ["chain", "beam-tagger"]}},
    ],
)
def test_other_models_are_cross_validated(tmp_path, keys):
    found = api.experiment(**keys, epochs=2, folds=2, progress="none", out=tmp_path)
    assert [(line["trial"], line["fold"]) for line in found.runs] == [
        (1, 1),
        (1, 2),
        (2, 1),
        (2, 2),
    ]
    assert all(20 < list(line["dev"].values())[-1] < 100 for line in found.runs)


def test_a_run_s_folder_is_not_taken(tmp_path):
    api.train(**CHAIN, out=tmp_path)
    with pytest.raises(InputError, match="holds a run of `train`"):
        api.experiment(**CHAIN, fresh=True, out=tmp_path)


@pytest.mark.parametrize("key", ["misc:NE", "MISC:NE"])
def test_the_best_job_takes_no_key_of_entities_for_a_path(key):
    design = design_of(None, DATA | {"model": "pipeline", "entities": key, "out": "run"})
    assert f'entities = "{key}"\n' in outcome._as_toml(design.trials[0].job)
