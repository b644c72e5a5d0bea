"""An experiment's report: its ranked trials, and their score against each varied setting."""

from xml.etree.ElementTree import Element

from hpcstruct.formats.text.sentences.corpus import counted
from hpcstruct.reporting.axes import Axis, linear_axis, log_axis
from hpcstruct.reporting.charts import Curve, Point, line_chart, swatch
from hpcstruct.reporting.markup import tag
from hpcstruct.reporting.page import whole_page
from hpcstruct.workflows.experiments.outcome import OPTIMISTIC, Outcome, Standing

_LONGEST_NAME = 16


def render_page(outcome: Outcome) -> str:
    headings, *rows = outcome.rows()
    table = tag(
        "table",
        tag("thead", tag("tr", *(tag("th", cell, scope="col") for cell in headings))),
        tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows)),
    )
    runs = counted(len(outcome.standings[0].lines), "run")
    method = (
        f"Each score is the mean of {runs}, with their standard deviation if there are several."
    )
    sections = [
        tag(
            "section",
            tag("h2", "Trials"),
            tag("p", f"{method} {OPTIMISTIC}"),
            tag("div", table, class_="scroll"),
        )
    ]
    legend = swatch(0), " finished ", swatch(1), " stopped early; the ring marks the best."
    for key in outcome.design.vary:
        if shown := [
            each for each in outcome.standings if each.mean is not None and key in each.varied
        ]:
            sections.append(
                tag("section", tag("h2", key), _chart(key, shown, outcome), tag("p", *legend))
            )
    return whole_page(f"hpcstruct: an experiment of {counted(len(rows), 'trial')}", sections)


def _chart(key: str, standings: list[Standing], outcome: Outcome) -> Element:
    values = [each.varied[key] for each in standings]
    if all(type(value) in (int, float) for value in values):
        low, high, places = min(values), max(values), values
        is_whole = all(type(value) is int for value in values)
        x = (
            log_axis(low, high)
            if 0 < 10 * low <= high
            else linear_axis(low, high, 1 if is_whole else 1e-9)
        )
    else:
        names = sorted(set(map(str, values)))
        places = [names.index(str(value)) for value in values]
        x = Axis(
            -0.5,
            len(names) - 0.5,
            list(range(len(names))),
            names=[n[-_LONGEST_NAME:] for n in names],
        )
    means = [each.mean or 0.0 for each in standings]
    curves = [
        Curve(
            int(each.status != "finished"),
            f"trial {each.trial.number}",
            [Point(place, mean, f"{value}, {mean:.2f}", each is outcome.best)],
        )
        for each, place, value, mean in zip(standings, places, values, means, strict=True)
    ]
    return line_chart(
        curves[::-1],
        x,
        linear_axis(min(means), max(means), 0.01),
        key,
        list(standings[0].scores)[-1],
    )
