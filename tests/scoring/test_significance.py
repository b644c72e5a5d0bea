"""`evaluate --against`, checked by enumeration, by simulation and with SciPy."""

import itertools
import json

import numpy as np
import pytest
from scipy import stats
from seqeval.metrics import f1_score

from hpcstruct import api
from hpcstruct.core.errors import InputError
from hpcstruct.scoring import significance
from tests.formats.text.input_cases import CLEAN
from tests.support import call_command

TAGS = np.array(["O", "B-X", "I-X", "B-Y"])


def sentences(rng, count):
    return [rng.choice(TAGS, length).tolist() for length in rng.integers(3, 25, count)]


def system(rng, gold, rate):
    """Its errors cluster in sentences, as real ones do, so words are not independent."""
    return [
        np.where(rng.random(len(row)) < rng.beta(1, 1 / rate - 1), rng.choice(TAGS), row).tolist()
        for row in gold
    ]


def test_p_is_uniform_and_intervals_cover_for_equally_good_systems(monkeypatch):
    monkeypatch.setattr(significance, "RESAMPLES", 499)
    rng = np.random.default_rng(0)
    gold = sentences(rng, 120)
    trials = [
        api.evaluate(gold, system(rng, gold, 0.3), against=system(rng, gold, 0.3))["against"]
        for _ in range(300)
    ]
    for score in "accuracy", "f1":
        found = [trial[score] for trial in trials]
        assert stats.kstest([each["p"] for each in found], "uniform").pvalue > 0.05
        assert 0.025 < np.mean([each["p"] <= 0.05 for each in found]) < 0.075
        assert 0.92 < np.mean([each["low"] <= 0 <= each["high"] for each in found]) < 0.98


def test_p_is_that_of_all_exchanges():
    rng = np.random.default_rng(1)
    gold = sentences(rng, 8)
    pairs = list(zip(system(rng, gold, 0.2), system(rng, gold, 0.5), strict=True))

    def difference(sides):
        one, other = ([p[s ^ flip] for p, s in zip(pairs, sides, strict=True)] for flip in (0, 1))
        return 100 * (f1_score(gold, one) - f1_score(gold, other))

    every = np.array(list(map(difference, itertools.product((0, 1), repeat=8))))
    one, other = map(list, zip(*pairs, strict=True))
    found = api.evaluate(gold, one, against=other)["against"]["f1"]
    assert found["difference"] == pytest.approx(every[0])
    assert found["p"] == pytest.approx(np.mean(abs(every) >= abs(every[0]) - 1e-9), abs=0.01)


@pytest.mark.parametrize("most", [5000, 200], ids=["sentences", "groups"])
def test_the_interval_is_scipy_s(monkeypatch, most):
    monkeypatch.setattr(significance, "MOST_UNITS", most)
    rng = np.random.default_rng(2)
    gold = sentences(rng, 500)
    one, other = system(rng, gold, 0.2), system(rng, gold, 0.3)
    leads = [
        sum(map(str.__eq__, g, a)) - sum(map(str.__eq__, g, b))
        for g, a, b in zip(gold, one, other, strict=True)
    ]
    wanted = stats.bootstrap(
        (leads, list(map(len, gold))),
        lambda leads, lengths, axis: 100 * leads.sum(axis) / lengths.sum(axis),
        paired=True,
        method="percentile",
        n_resamples=60_000,
        batch=5000,
        random_state=rng,
    ).confidence_interval
    found = api.evaluate(gold, one, against=other)["against"]["accuracy"]
    assert [found["low"], found["high"]] == pytest.approx([*wanted], abs=0.1 if most > 500 else 0.3)


def saved(path, kind, rows):
    if kind == "grids":
        grids = [np.searchsorted(sorted(TAGS), row)[None] for row in rows]
        np.savez(path, **{f"y_{n}": grid for n, grid in enumerate(grids)})
    elif kind == "arrays":
        labels = np.concatenate(rows)
        np.savez(path, X=np.ones((len(labels), 1)), y=labels, lengths=list(map(len, rows)))
    elif kind == "jsonl":
        path.write_text(
            "".join(json.dumps({"tokens": ["w"] * len(r), "tags": r}) + "\n" for r in rows)
        )
    else:
        line = {"columns": "w {}\n", "crfsuite": "{}\tw=a\tn:0.5\n"}[kind]
        path.write_text("\n".join("".join(map(line.format, row)) for row in rows))
    return path


@pytest.mark.parametrize("kind", ["columns", "jsonl", "crfsuite", "arrays", "grids"])
def test_every_score_of_every_kind_of_file_is_compared(tmp_path, capsys, kind):
    rng = np.random.default_rng(3)
    gold = sentences(rng, 60)
    rows = gold, system(rng, gold, 0.1), system(rng, gold, 0.5)
    ending = ".npz" if kind in ("arrays", "grids") else ""
    paths = [saved(tmp_path / f"{n}{ending}", kind, each) for n, each in enumerate(rows)]
    call_command("evaluate", *paths[:2], "--against", paths[2], "--json")
    found = json.loads(capsys.readouterr().out)
    assert found == api.evaluate(*paths[:2], against=paths[2])
    against, other = found.pop("against"), api.evaluate(gold=paths[0], predicted=paths[2])
    assert list(against) == list(found) == list(other) and len(found) == 2
    for name, row in against.items():
        assert row["difference"] == pytest.approx(found[name] - other[name])
        assert 0 < row["low"] < row["difference"] < row["high"] and row["p"] < 0.001
    assert against["accuracy"] == api.evaluate(*rows[:2], against=rows[2])["against"]["accuracy"]
    same = api.evaluate(*paths[:2], against=paths[1])["against"]
    assert all(row == {"difference": 0, "low": 0, "high": 0, "p": 1} for row in same.values())


def test_lists_of_arcs_and_of_grids_are_compared():
    gold, wrong = [[(0, "root"), (1, "obj")]] * 9, [[(0, "root"), (1, "nsubj")]] * 9
    found = api.evaluate(gold, gold, against=wrong)["against"]
    assert found["uas"]["p"] == 1 and found["las"]["low"] == found["las"]["high"] == 50
    assert found["las"]["p"] == pytest.approx(2 / 2**9, abs=0.002)
    grids = [np.array([[5, 7]])] * 3
    found = api.evaluate(grids, grids, against=[np.array([[1, 7]])] * 3)["against"]
    assert found["iou"]["difference"] == pytest.approx(100 - 100 / 3)


def test_both_files_are_scored_on_the_same_column(tmp_path, capsys):
    text = CLEAN["trees"].read_text("utf-8")
    (tmp_path / "xpos").write_text(text.replace("\tDT\t", "\tXX\t"), "utf-8")
    (tmp_path / "upos").write_text(text.replace("\tNOUN\t", "\tX\t"), "utf-8")
    call_command("evaluate", CLEAN["trees"], tmp_path / "xpos", "--against", tmp_path / "upos")
    printed = " ".join(capsys.readouterr().out.split())
    assert "accuracy 84.62 100.00 -15.38" in printed and "las identical to gold" in printed
    assert "that file is identical to gold in accuracy, xpos" in printed
    assert "With 4 examples the intervals are too narrow" in printed


def test_what_cannot_be_compared_is_refused():
    with pytest.raises(InputError, match="only one"):
        api.evaluate([["a"]], [["a"]], against=[["b"]])
    with pytest.raises(InputError, match="against: there are 1 example"):
        api.evaluate([["a"]] * 2, [["a"]] * 2, against=[["b"]])
    with pytest.raises(InputError, match="only files or only lists"):
        api.evaluate([["a"]], [["a"]], against="file")
    with pytest.raises(InputError, match="standard input"):
        call_command("evaluate", CLEAN["trees"], "-", "--against", "-")
