"""The report's sections of curves: a dev score or the objective, by epoch and by time."""

import itertools
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from hpcstruct.reporting.axes import Axis, linear_axis, log_axis
from hpcstruct.reporting.charts import Curve, Point, line_chart, swatch
from hpcstruct.reporting.markup import tag
from hpcstruct.reporting.runs import Run

_LOG_RATIO = 10
"""Where values differ by more than this factor, a linear axis would hide the small ones."""

_LONG_RUN = 30
_TIME_UNITS = (("hours", 3600, 3 * 3600), ("minutes", 60, 600), ("seconds", 1, 0))


def run_label(number: int, run: Run) -> Element:
    return tag("span", swatch(number), tag("bdi", run.name), class_="run")


def duration(seconds: float) -> str:
    if seconds >= 600:
        return f"{seconds / 3600:,.1f} h" if seconds >= 3 * 3600 else f"{seconds / 60:.1f} min"
    return f"{seconds:.{3 if seconds < 0.1 else 2 if seconds < 10 else 1}f} s"


def curve_sections(runs: Sequence[Run]) -> Iterator[Element]:
    """Runs share a chart only if the same score picks their best epoch."""
    for metric in dict.fromkeys(filter(None, (run.metric for run in runs))):
        yield _section({n: run for n, run in enumerate(runs) if run.metric == metric}, metric)
    if not any(run.metric for run in runs):
        note = "No run has dev scores yet. They need train's --dev, and one finished epoch."
        yield tag("section", tag("h2", "Dev scores"), tag("p", note))
    if chosen := {n: run for n, run in enumerate(runs) if _points(run, None)}:
        yield _section(chosen, None)


def _section(runs: dict[int, Run], metric: str | None) -> Element:
    """Without a `metric`, the curves are of the objective."""
    points = {number: _points(run, metric) for number, run in runs.items()}
    values = [[point.y for _, point in each] for each in points.values()]
    low, high = min(map(min, values)), max(map(max, values))
    if metric is None:
        heading, title = "Training objective", "objective"
        note = "The regularised loss on the training data. Lower is better."
        y = log_axis(low, high) if 0 < low < high / _LOG_RATIO else linear_axis(low, high, 1e-3)
    else:
        heading, title = f"Dev {metric}", f"{metric} (%)"
        # A long run starts far below the range in which runs differ.
        settled = min(min(each[len(each) // 10 * (len(each) > _LONG_RUN) :]) for each in values)
        y = linear_axis(min(settled, high - 2) if low < high - 2 else low, high, 0.1)
        note = "A ring marks the best epoch."
        note += " Early scores lie below the chart." if low < y.low else ""
    longest = max(run.seconds for run in runs.values())
    unit, size, _ = next(each for each in _TIME_UNITS if longest >= each[2])
    by_epoch, by_time = [], []
    for number, each in points.items():
        timed = [Point(seconds / size, p.y, p.tip, p.is_best) for seconds, p in each]
        by_epoch.append(Curve(number, runs[number].name, [point for _, point in each]))
        by_time.append(Curve(number, runs[number].name, timed))
    charts = (
        line_chart(by_epoch, _x_axis(by_epoch, 1), y, "epoch", title),
        line_chart(by_time, _x_axis(by_time, 1e-3), y, f"training time in {unit}", title),
    )
    return tag(
        "section",
        tag("h2", heading),
        tag("p", note),
        tag("div", *itertools.starmap(run_label, runs.items()), class_="legend"),
        tag("div", *charts, class_="charts"),
        *(tag("p", text) for text in _overlaps(by_epoch)),
    )


def _overlaps(curves: list[Curve]) -> Iterator[str]:
    """Notes on curves that hide each other, as when runs differ only in their number of ranks."""
    names: dict[tuple[float, ...], list[str]] = {}
    for curve in curves:
        names.setdefault(tuple(round(point.y, 2) for point in curve.points), []).append(curve.name)
    for *hidden, shown in names.values():
        if hidden:
            yield f"By epoch, the curve of {shown} is also that of {'; '.join(hidden)}."


def _points(run: Run, metric: str | None) -> list[tuple[float, Point]]:
    """For each epoch with a score or objective: the training time so far, and its chart point."""
    points, seconds, best = [], 0.0, run.best if metric else None
    for epoch in run.epochs:
        seconds += epoch["train_seconds"]
        value = epoch["dev"].get(metric) if metric else epoch.get("objective")
        if value is not None:
            tip = f"{value:,.2f} at epoch {epoch['epoch']}, after {duration(seconds)}"
            points.append((seconds, Point(epoch["epoch"], value, tip, epoch is best)))
    return points


def _x_axis(curves: list[Curve], least_step: float) -> Axis:
    """Use a log scale if run lengths differ widely, ignoring runs that have only just begun."""
    ends = [curve.points[-1].x for curve in curves if len(curve.points) >= 3]
    places = [point.x for curve in curves for point in curve.points]
    if ends and 0 < min(ends) < max(places) / _LOG_RATIO:
        return log_axis(min(filter(None, places)), max(places))
    return linear_axis(0, max(places), least_step)
