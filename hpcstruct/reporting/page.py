"""The report as one HTML page, with no script and nothing to load."""

import os
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from hpcstruct import __version__
from hpcstruct.formats.text.sentences.corpus import counted
from hpcstruct.formats.text.sentences.origin import describe_paths
from hpcstruct.parallel.phases import PHASES
from hpcstruct.reporting.curves import curve_sections, duration, run_label
from hpcstruct.reporting.markup import tag
from hpcstruct.reporting.runs import Run

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_UNKNOWN = "–"
# These settings have a column of their own, or do not change what is learnt.
_NOT_COMPARED = {"model", "learner", "parallel", "train", "dev", "epochs", "out", "fresh"}
_NOT_COMPARED |= {"progress", "checkpoint_every", "time_budget", "format", "encoding"}
_LONGEST_SETTING = 60


def render_page(runs: Sequence[Run]) -> str:
    sections = [_runs_section(runs), *curve_sections(runs), _time_section(runs)]
    return whole_page(f"hpcstruct: {counted(len(runs), 'training run')}", sections)


def whole_page(title: str, sections: Sequence[Element]) -> str:
    style = tag("style")
    style.text = Path(__file__).with_name("style.css").read_text("utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        style,
    )
    footer = tag("footer", f"Made by hpcstruct {__version__}.")
    body = tag("body", tag("h1", title), *sections, footer)
    page = tostring(tag("html", head, body, lang="en"), "unicode", method="html")
    return f"<!DOCTYPE html>\n{page}\n"


def _runs_section(runs: Sequence[Run]) -> Element:
    headings = [
        "Run",
        "Model",
        "Training data",
        "Ranks",
        "Epochs",
        "Time",
        "Best epoch",
        "Dev scores",
    ]
    rows = []
    for number, run in enumerate(runs):
        settings, best = run.settings, run.best or {"dev": {}}
        method = ", ".join(settings[key] for key in ("learner", "parallel") if key in settings)
        planned = f" of {settings['epochs']:,}" if "epochs" in settings else ""
        ranks = dict.fromkeys(str(epoch["ranks"]) for epoch in run.epochs)
        dev = f"dev: {_short_path(settings['dev'])}" if settings.get("dev") else ""
        if settings.get("dev_is_training"):
            dev += " (trained on, so these are training scores)"
        scores: list[Element | str] = [
            tag("b" if name == run.metric else "span", f"{name} {score:.2f}", class_="score")
            for name, score in best["dev"].items()
        ]
        cells = [
            _cell(run_label(number, run), _own_settings(run, runs)),
            _cell(settings.get("model", _UNKNOWN), method),
            _cell(_short_path(settings.get("train") or _UNKNOWN), dev),
            _number(", ".join(ranks) or _UNKNOWN),
            _number(f"{len(run.epochs):,}{planned}", tag("small", run.state, class_=run.state)),
            _number(duration(run.seconds) if run.epochs else _UNKNOWN),
            _number(str(best["epoch"]) if scores else _UNKNOWN),
            tag("td", *scores or ["no dev data" if run.epochs else _UNKNOWN]),
        ]
        rows.append(cells)
    note = "Under a run's name are the settings in which runs of its model differ."
    return tag("section", tag("h2", "Runs"), tag("p", note), _table(headings, rows))


def _own_settings(run: Run, runs: Sequence[Run]) -> str:
    peers = [
        each.settings for each in runs if each.settings.get("model") == run.settings.get("model")
    ]
    return ", ".join(
        f"{key}={'none' if value is None else _shortened(str(value))}"
        for key, value in run.settings.items()
        if key not in _NOT_COMPARED and any(peer.get(key, value) != value for peer in peers)
    )


def _time_section(runs: Sequence[Run]) -> Element:
    rows = []
    for number, run in enumerate(runs):
        seconds = [run.phase_seconds(phase) for phase in PHASES]
        if not (total := sum(seconds)):
            continue
        bar = tag("svg", viewBox="0 0 100 1", preserveAspectRatio="none", class_="bar")
        cells, start = [tag("td", run_label(number, run)), tag("td", bar, class_="wide")], 0.0
        for phase, part in zip(PHASES, seconds, strict=True):
            share, tip = 100 * part / total, tag("title", f"{phase}: {duration(part)}")
            bar.append(tag("rect", tip, x=start, width=share, height=1, class_=phase))
            cells.append(_number(f"{share:.1f}%"))
            start += share
        rows.append([*cells, _number(duration(run.seconds / len(run.epochs)))])
    keys = [tag("span", tag("i", class_=phase), phase.capitalize()) for phase in PHASES]
    note = "Shares of the training time, averaged over the ranks."
    return tag(
        "section",
        tag("h2", "Where the ranks' time went"),
        tag("p", note if rows else "No run has finished an epoch yet."),
        _table(["Run", "", *keys, "Per epoch"], rows) if rows else "",
    )


def _table(headings: Sequence[Element | str], rows: list[list[Element]]) -> Element:
    head = (
        tag("th", heading, class_=cell.get("class", ""))
        for heading, cell in zip(headings, rows[0], strict=True)
    )
    body = tag("tbody", *(tag("tr", *row) for row in rows))
    return tag("div", tag("table", tag("thead", tag("tr", *head)), body), class_="scrolls")


def _cell(main: Element | str, detail: str) -> Element:
    return tag("td", main, tag("small", detail))


def _number(*children: Element | str) -> Element:
    return tag("td", *children, class_="number")


def _short_path(path: str | list[str]) -> str:
    """Keep the last folder and the file name, which are enough to identify a corpus."""
    if isinstance(path, list):
        return describe_paths(list(map(_short_path, path)))
    return "/".join(path.split(os.sep)[-2:])


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_SETTING else "..." + text[3 - _LONGEST_SETTING :]
