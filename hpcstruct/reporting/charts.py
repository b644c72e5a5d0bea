"""Line charts in SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from hpcstruct.reporting.axes import Axis
from hpcstruct.reporting.markup import tag

# Okabe and Ito's colours, which the colour-blind can tell apart, with their yellow darkened.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444", "#998a00")
_DASHES = ("none", "7 3", "2 3", "9 3 2 3")
_WIDTH, _HEIGHT = 560, 330
_LEFT, _RIGHT, _TOP, _BOTTOM = 76, 536, 12, 284
_MOST_DOTS = 30


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    tip: str
    is_best: bool = False


@dataclass(frozen=True)
class Curve:
    """`number` is the run's position on the page, and sets its line style in every chart."""

    number: int
    name: str
    points: list[Point]


def swatch(number: int) -> Element:
    line = tag("line", x1=0, y1=6, x2=26, y2=6, stroke_width=3, **_stroke(number))
    return tag("svg", line, width=26, height=12, class_="swatch", aria_hidden="true")


def line_chart(curves: Sequence[Curve], x: Axis, y: Axis, x_title: str, y_title: str) -> Element:
    """Points below the y axis's range are cut off."""
    box, label = f"0 0 {_WIDTH} {_HEIGHT}", f"{y_title} by {x_title}"
    chart = tag("svg", viewBox=box, class_="chart", role="img", aria_label=label)
    for tick in y.ticks:
        level = _up(y, tick)
        chart.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=level, y2=level, class_="grid"))
        chart.append(tag("text", y.label(tick), x=_LEFT - 8, y=level + 4, text_anchor="end"))
    for tick in x.ticks:
        place = _across(x, tick)
        chart.append(tag("line", x1=place, x2=place, y1=_TOP, y2=_BOTTOM, class_="grid"))
        chart.append(tag("text", x.label(tick), x=place, y=_BOTTOM + 19, text_anchor="middle"))
    x_title, y_title = (
        f"{title} (log scale)" if axis.is_log else title
        for title, axis in ((x_title, x), (y_title, y))
    )
    chart.append(tag("text", x_title, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6, class_="axis"))
    turn = f"translate(12 {(_TOP + _BOTTOM) / 2}) rotate(-90)"
    chart.append(tag("text", y_title, transform=turn, class_="axis"))
    # An inner svg element clips what it holds.
    chart.append(tag("svg", *(_draw(c, x, y) for c in curves), width=_WIDTH, height=_BOTTOM + 5))
    return chart


def _draw(curve: Curve, x: Axis, y: Axis) -> Element:
    places = [(_across(x, point.x), _up(y, point.y)) for point in curve.points]
    stroke = _stroke(curve.number)
    path = " ".join(f"{across:.1f},{up:.1f}" for across, up in places)
    group = tag(
        "g", tag("polyline", tag("title", curve.name), points=path, **stroke), class_="curve"
    )
    colour = stroke["stroke"]
    for point, (across, up) in zip(curve.points, places, strict=True):
        if point.is_best or len(places) <= _MOST_DOTS:
            radius, fill = (4.5, "white") if point.is_best else (2, colour)
            tip = tag("title", f"{curve.name}: {point.tip}")
            group.append(tag("circle", tip, cx=across, cy=up, r=radius, fill=fill, stroke=colour))
    return group


def _stroke(number: int) -> dict[str, str]:
    lap, colour = divmod(number, len(_COLOURS))
    return {"stroke": _COLOURS[colour], "stroke_dasharray": _DASHES[lap % len(_DASHES)]}


def _across(axis: Axis, value: float) -> float:
    return _LEFT + axis.share(value) * (_RIGHT - _LEFT)


def _up(axis: Axis, value: float) -> float:
    return _BOTTOM - axis.share(value) * (_BOTTOM - _TOP)
