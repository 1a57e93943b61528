"""Drawing the generic charts, as SVG."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from everlearn.jobs.experiments.results import Cell, Chart, Estimate, HeatMap, Row, cell_text

_STYLE = {
    "text.parse_math": False,  # A name with dollar signs is no formula.
    "svg.fonttype": "none",  # The browser sets the text, so every script has a font.
    "svg.hashsalt": "everlearn",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_SIZE = 6.4, 4.2
_MARKERS = "osD^vP*X<"
_LONGEST_LABEL = 32
_MOST_SERIES = 20
_MOST_TICKS = 20
_MOST_NUMBERED = 8
"""A heat map with more rows or columns than this shows no numbers in its cells."""


def pictures(charts: Sequence[Chart | HeatMap]) -> Iterator[tuple[str, str]]:
    """Each chart's title, and its picture in base 64."""
    maps = [chart for chart in charts if isinstance(chart, HeatMap)]
    for chart in charts:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.simplefilter("ignore", UserWarning)  # Of glyphs that only the browser needs.
            figure, picture = Figure(_SIZE, layout="constrained"), io.BytesIO()
            if isinstance(chart, HeatMap):
                alike = [other for other in maps if chart.unit and other.unit == chart.unit]
                _heat_map(figure, chart, alike or [chart])
            else:
                _plot(figure, chart)
            figure.savefig(picture, format="svg", metadata={"Date": None})
        yield chart.title, base64.b64encode(picture.getvalue()).decode()


def legible(text: str) -> str:
    """Text with its control characters spelled out. XML forbids some, and others reorder text."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _label(cell: Cell) -> str:
    text = legible(cell_text(cell))
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _plot(figure: Figure, chart: Chart) -> None:
    axes = figure.subplots()
    rows = [
        row
        for row in chart.rows
        if row.get(chart.x) is not None and not isinstance(row.get(chart.y), str | None)
    ]
    named = chart.kind == "bars" or any(isinstance(row[chart.x], str) for row in rows)
    places = {name: at for at, name in enumerate(dict.fromkeys(row[chart.x] for row in rows))}
    series: dict[Cell, list[Row]] = {}
    for row in rows:
        series.setdefault(row.get(chart.series or ""), []).append(row)
    # A series with nothing to draw still takes its turn, so the others look alike in every chart.
    looks = list(dict.fromkeys(row.get(chart.series or "") for row in chart.rows))
    handles = []
    for number, (series_name, points) in enumerate(series.items()):
        look = looks.index(series_name)
        x, x_margin = _numbers([places[row[chart.x]] if named else row[chart.x] for row in points])
        y, y_margin = _numbers([row[chart.y] for row in points])
        if chart.kind == "bars":
            width = 0.8 / len(series)
            shifted = x + (number + 0.5) * width - 0.4
            handles.append(axes.bar(shifted, y, width, yerr=y_margin, color=f"C{look}")[0])
        else:
            style = _MARKERS[look % len(_MARKERS)] + ("-" if chart.kind == "lines" else "")
            drawn = axes.errorbar(
                x, y, y_margin, x_margin, fmt=style, color=f"C{look}", ms=5, elinewidth=1
            )
            handles.append(drawn[0])
    if chart.series and handles:
        names = [_label(name) for name in series][:_MOST_SERIES]
        figure.legend(handles[:_MOST_SERIES], names, loc="outside right upper", frameon=False)
    if named:
        _name_ticks(axes, "x", list(places))
    elif all(isinstance(row[chart.x], int) for row in rows):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel=legible(chart.x), ylabel=legible(chart.y), axisbelow=True)
    axes.grid(alpha=0.25)
    for name, log in (("x", chart.log_x and not named), ("y", chart.log_y)):
        if log and getattr(axes.dataLim, f"{name}max") > 0:
            axes.set(**{f"{name}scale": "log"})
            getattr(axes, f"{name}axis").set_major_formatter("{x:g}")
            getattr(axes, f"{name}axis").set_minor_formatter(NullFormatter())


def _numbers(cells: Sequence[Cell]) -> tuple[np.ndarray, np.ndarray]:
    """The values of some cells, and their margins."""
    pairs = [(c.mean, abs(c.margin or 0)) if isinstance(c, Estimate) else (c, 0) for c in cells]
    values, margins = np.array(pairs, float).T
    return values, margins


def _name_ticks(axes: Axes, side: str, names: Sequence[Cell]) -> None:
    shown = range(0, len(names), len(names) // _MOST_TICKS + 1)
    labels = [_label(names[place]) for place in shown]
    if side == "y":
        axes.set_yticks(shown, labels)
    elif sum(map(len, labels)) > 50:
        axes.set_xticks(shown, labels, rotation=35, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(shown, labels)


def _heat_map(figure: Figure, chart: HeatMap, alike: Sequence[HeatMap]) -> None:
    axes, values = figure.subplots(), np.array(chart.values, float)
    known = [value for other in alike for row in other.values for value in row if value is not None]
    low, high = min([0.0, *known]), max([0.0, *known])
    reach = max(-low, high) or 1
    image = axes.imshow(
        values, "RdBu_r", aspect="auto", interpolation="none", vmin=-reach, vmax=reach
    )
    figure.colorbar(image, label=legible(chart.unit)).ax.set_ylim(low, high if high > low else 1)
    _name_ticks(axes, "x", chart.x_names)
    _name_ticks(axes, "y", chart.y_names)
    axes.set(xlabel=legible(chart.x), ylabel=legible(chart.y))
    if max(values.shape) <= _MOST_NUMBERED:
        for (row, column), value in np.ndenumerate(values):
            if np.isfinite(value):
                colour = "white" if abs(value) > 0.6 * reach else "black"
                axes.text(column, row, f"{value:z.2f}", ha="center", va="center", color=colour)
