import json
import math
import os
import re
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcstruct.core.errors import InputError
from hpcstruct.reporting.axes import linear_axis, log_axis
from tests.support import SAMPLE, call_command, read_metrics

PHASES = {"decoding": 1.2, "waiting": 0.5, "updating": 0.2, "communicating": 0.1}


class Page(HTMLParser):
    """The tree that an HTML parser makes of a page."""

    def __init__(self, text):
        super().__init__()
        self.builder = TreeBuilder()
        self.handle_endtag, self.handle_data = self.builder.end, self.builder.data
        self.feed(text.strip())
        self.root = self.builder.close()

    def handle_starttag(self, name, attributes):
        self.builder.start(name, dict(attributes))
        if name == "meta":
            self.builder.end(name)

    def rows(self, table):
        rows = self.root.findall(".//tbody")[table]
        return [[" ".join(cell.itertext()) for cell in row] for row in rows]

    def charts(self):
        return {s.get("aria-label"): s for s in self.root.findall(".//svg[@class='chart']")}


def plotted(chart):
    """Each curve's points, read off the chart by its grid lines and their labels."""
    scales = []
    labelled = list(zip(chart.findall("line"), chart.findall("text"), strict=False))
    for name in "xy":
        ticks = [
            (float(line.get(f"{name}1")), float(label.text.replace(",", "")))
            for line, label in labelled
            if line.get(f"{name}1") == line.get(f"{name}2")
        ]
        scales.append((*ticks[0], *ticks[-1]))
    titles = [title.text for title in chart.findall("text[@class='axis']")]

    def value(place, scale, title):
        start, low, end, high = scale
        share = (float(place) - start) / (end - start)
        return low * (high / low) ** share if "log" in title else low + share * (high - low)

    return [
        [tuple(map(value, pair.split(","), scales, titles)) for pair in line.get("points").split()]
        for line in chart.iter("polyline")
    ]


@pytest.fixture
def make_run(tmp_path):
    def make(name, scores, metric="las", seconds=2.0, **facts):
        (tmp_path / name).mkdir(parents=True)
        with (tmp_path / name / "metrics.jsonl").open("w") as file:
            for epoch, score in enumerate(scores, 1):
                dev = {metric: score} if metric else {}
                line = {"epoch": epoch, "train_seconds": seconds, "dev": dev, "ranks": 4}
                print(json.dumps({**line, **facts, "phases": PHASES}), file=file)
        return tmp_path / name

    return make


@pytest.fixture
def report(tmp_path):
    def run(*runs):
        assert call_command("report", *runs, "-o", tmp_path / "page.html") == 0
        text = (tmp_path / "page.html").read_text(encoding="utf-8")
        assert not re.search(r"\b(nan|inf)\b|https?:|url\(|@import", text)
        return Page(text)

    return run


@pytest.mark.parametrize("slow_seconds", [3.0, 90.0], ids=["linear", "log"])
def test_the_curves_show_the_scores_at_their_epochs_and_times(make_run, report, slow_seconds):
    scores = [[80, 85.5, 85.5, 84], [81, 83, 86]]
    page = report(make_run("a/x", scores[0]), make_run("b/x", scores[1], seconds=slow_seconds))
    by_epoch, by_time = page.charts().values()
    for chart, steps in ((by_epoch, (1, 1)), (by_time, (2, slow_seconds))):
        for curve, values, step in zip(plotted(chart), scores, steps, strict=True):
            wanted = [(step * epoch, value) for epoch, value in enumerate(values, 1)]
            assert curve == [pytest.approx(point, rel=0.002) for point in wanted]
    assert page.rows(0)[0] == ["a/x", "–", "–", "4", "4", "8.00 s", "2", "las 85.50"]
    assert page.rows(1)[0][2:] == ["60.0%", "25.0%", "10.0%", "5.0%", "2.00 s"]


def test_unlike_runs_share_a_page_but_no_chart(make_run, report):
    climb = [96 - 80 / epoch for epoch in range(1, 501)]
    page = report(
        make_run("parser", [100]),
        make_run("chunker", climb, "f1"),
        make_run("blind", [0, 0], None, objective=12.5),
        make_run("diverged", [0], None, seconds=0, objective=math.inf),
        make_run("begun", []),
    )
    charts = page.charts()
    assert list(charts)[::2] == ["las (%) by epoch", "f1 (%) by epoch", "objective by epoch"]
    assert [[len(curve) for curve in plotted(c)] for c in charts.values()][::2] == [[1], [500], [2]]
    assert len(charts["f1 (%) by epoch"].findall(".//circle")) == 1
    assert "Early scores lie below" in "".join(page.root.itertext())
    assert [row[-1] for row in page.rows(0)[2:]] == ["no dev data", "no dev data", "–"]
    assert len(page.rows(1)) == 4
    assert "No run has finished an epoch" in "".join(report(make_run("new", [])).root.itertext())


def test_a_hidden_curve_is_named(make_run, report):
    page = report(make_run("one", [1, 2]), make_run("other", [1, 3]), make_run("two", [1, 2]))
    assert "the curve of two is also that of one." in "".join(page.root.itertext())


def test_names_and_metrics_stay_text(make_run, report):
    name, metric = '<img src=x>&amp;"', '"><b id="x">'
    page = report(make_run(name, [1, 2], metric), make_run(os.fsdecode(b"caf\xe9\n"), [3]))
    assert [row[0] for row in page.rows(0)] == [name, "caf\\udce9\\n"]
    assert page.rows(0)[0][-1] == f"{metric} 2.00"
    assert f"{metric} (%) by epoch" in page.charts()
    assert not any(each.tag == "img" or each.get("id") for each in page.root.iter())


def test_real_runs_give_their_settings_and_state(tmp_path, report):
    data = "--train", SAMPLE / "train.conllu", "--dev", SAMPLE / "dev.conllu"
    flags = "--model", "beam-tagger", *data, "--epochs", 3
    call_command("train", *flags, "--out", tmp_path / "done")
    call_command("train", *flags, "--out", tmp_path / "cut", "--seed", 1, "--time-budget", 1e-9)
    done, cut = report(tmp_path / "done", tmp_path / "cut").rows(0)
    best = max(line["dev"]["accuracy"] for line in read_metrics(tmp_path / "done"))
    assert (done[0], done[4], done[7]) == ("done seed=0", "3 of 3 finished", f"accuracy {best:.2f}")
    assert done[2] == "sample/train.conllu dev: sample/dev.conllu"
    assert cut[4].endswith("of 3 unfinished")
    (tmp_path / "done/checkpoint.h5").write_bytes(b"damaged")
    assert report(tmp_path / "done/metrics.jsonl").rows(0)[0][1:] == done[1:]


def test_what_is_not_a_run_is_left_out_or_refused(make_run, report, tmp_path, capsys):
    run = make_run("run", [1])
    (tmp_path / "job.log").write_text("epoch 1")
    assert len(report(run, tmp_path / "job.log", run / ".").rows(0)) == 1
    assert "job.log is left out" in capsys.readouterr().err
    for path, message in [(tmp_path, "not a run's folder"), (tmp_path / "typo", "no such run")]:
        with pytest.raises(InputError, match=message):
            report(path)
    good = (run / "metrics.jsonl").read_text()
    for bad in (good[:30], "[]", good.replace("2.0", '"2"'), good.replace("2.0", "NaN")):
        (run / "metrics.jsonl").write_text(good + bad)
        with pytest.raises(InputError, match="line 2: this is not an epoch's metrics"):
            report(run)


@given(st.floats(1e-4, 1e9), st.floats(1e-4, 1e9), st.sampled_from([1, 0.1, 1e-3]))
def test_axes_cover_their_values_with_a_few_true_labels(first, second, least_step):
    low, high = sorted((first, second))
    for axis in (linear_axis(low, high, least_step), log_axis(low, high)):
        assert -1e-6 <= axis.share(low) <= axis.share(high) <= 1 + 1e-6
        assert 2 <= len(axis.ticks) <= 12
        labels = [float(axis.label(tick).replace(",", "")) for tick in axis.ticks]
        assert labels == pytest.approx(axis.ticks, rel=1e-9)
