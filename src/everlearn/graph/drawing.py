"""Pictures of a graph: its topology, its activity and the fitness of its line."""

import io
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError, needing_extra
from everlearn.graph.inputs import question_frames
from everlearn.graph.model import Graph

with needing_extra("bench", "drawing"):
    import matplotlib
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import FancyArrowPatch
    from matplotlib.ticker import MaxNLocator

FORMATS = ("png", "svg", "pdf")

_STYLE = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_EXCITING, _INHIBITING, _NEUTRAL = "#2166ac", "#d6604d", "#555555"
_ROLE_COLOURS = {"input": "#a6dba0", "hidden": "#e0e0e0", "output": "#fdb863"}
_MOST_NEURONS, _MOST_EDGES = 64, 600  # Beyond these, regions are drawn and not neurons.
_MOST_ROWS = 60  # of each region in a raster
_MOST_QUESTIONS, _MOST_TICKS = 8, 2000
_PULSE, _REST = 5, 20


def draw(graph: Graph, panels: Sequence[str] = (), format: str = "png") -> bytes:
    """A picture with the given panels, or with all that the graph has. It changes nothing."""
    if format not in FORMATS:
        raise EverlearnError(f"cannot draw as {format!r}; choose from {', '.join(FORMATS)}")
    panels = panels or [name for name in PANELS if name != "fitness" or len(graph.history)]
    if unknown := set(panels) - PANELS.keys():
        raise EverlearnError(f"unknown panel {unknown.pop()!r}; choose from {', '.join(PANELS)}")
    if "fitness" in panels and not len(graph.history):
        raise EverlearnError("this graph was not evolved, so it has no fitness curve")
    heights, picture = [PANELS[name][1] for name in panels], io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((9, sum(heights)), layout="constrained")
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
        for name, axes in zip(panels, grid[:, 0], strict=True):
            PANELS[name][0](axes, graph)
        figure.savefig(picture, format=format, dpi=130)
    return picture.getvalue()


def _topology(axes: Axes, graph: Graph) -> None:
    sources, targets, weights = graph.edges()
    sizes = graph.neurons
    region_of = np.repeat(np.arange(len(sizes)), list(sizes.values()))
    colours = np.array([_ROLE_COLOURS[graph.spec.regions[name].role] for name in sizes])
    if len(region_of) <= _MOST_NEURONS and len(weights) <= _MOST_EDGES:
        places = np.concatenate([_column(*item) for item in enumerate(sizes.values())])
        for source, target, weight in zip(sources, targets, weights, strict=True):
            strength = abs(weight) / np.abs(weights).max()
            colour = _EXCITING if weight > 0 else _INHIBITING
            _arrow(axes, places[source], places[target], 8, colour, strength)
        axes.scatter(
            places[:, 0], places[:, 1], 190, colours[region_of], edgecolors=_NEUTRAL, zorder=3
        )
        for number, (x, y) in enumerate(places):
            axes.text(x, y, str(number), ha="center", va="center", size=7, zorder=4)
        keys = [Line2D([], [], color=colour) for colour in (_EXCITING, _INHIBITING)]
        axes.legend(keys, ["excites", "inhibits"], loc="upper right", frameon=False)
    else:
        places = np.array([(at, 0.25 * (-1) ** at) for at in range(len(sizes))])
        counts = np.zeros((len(sizes), len(sizes)), int)
        np.add.at(counts, (region_of[sources], region_of[targets]), 1)
        for link in sorted(set(graph._net.groups[["source", "target"]].tolist())):
            x, y = _arrow(axes, places[link[0]], places[link[1]], 26, _NEUTRAL, 0.6)
            box = {"color": "white", "pad": 1}
            axes.text(x, y, f"{counts[link]:,} edges", ha="center", va="center", bbox=box)
        axes.scatter(places[:, 0], places[:, 1], 2400, colours, edgecolors=_NEUTRAL, zorder=3)
    names = [f"{name}\n{size:,} neurons" for name, size in sizes.items()]
    axes.set_xticks(range(len(sizes)), names)
    axes.set(xlim=(-0.4, len(sizes) - 0.6), ylim=(-0.8, 0.8), yticks=[])
    axes.set_title(f"Topology: {len(weights):,} edges", loc="left")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


def _column(index: int, size: int) -> NDArray[np.float64]:
    """A short line of neurons, or a ring if there are too many for edges to be told apart."""
    if size <= 8:
        return np.c_[np.full(size, index), ((size - 1) / 2 - np.arange(size)) * 0.19]
    angles = np.linspace(0, 2 * np.pi, size, endpoint=False)
    return np.c_[index + 0.3 * np.sin(angles), 0.7 * np.cos(angles)]


def _arrow(axes: Axes, start: Any, end: Any, radius: float, colour: str, strength: float) -> Any:
    """Draw an edge between two discs, and return where its label would go."""
    style: dict[str, Any] = {"color": colour, "lw": 0.3 + 1.6 * strength}
    style["alpha"] = 0.3 + 0.6 * strength
    if np.array_equal(start, end):
        x, y = start[0], start[1] + radius * 0.006
        axes.plot(x, y, "o", ms=1.3 * radius, mfc="none", mew=style["lw"], **style)
        return x, y + radius * 0.006
    arrow = FancyArrowPatch(
        start,
        end,
        arrowstyle="-|>",
        connectionstyle="arc3,rad=0.1",
        mutation_scale=4 + radius / 2,
        shrinkA=radius,
        shrinkB=radius,
        **style,
    )
    axes.add_patch(arrow)
    return 0.6 * start + 0.4 * end


def _stimuli(graph: Graph) -> list[tuple[str, NDArray[Any]]]:
    """Named stretches of input, a row for each tick: trials, or a pulse on each input in turn."""
    spec, inputs = graph.spec, graph.spec.size_of("input")
    if not inputs:
        return [("no input", np.zeros((200, 0)))]
    if spec.readout or not spec.size_of("output") or inputs == spec.trial.clock:
        pulses = np.eye(min(inputs, _MOST_QUESTIONS), inputs)
        return [
            (f"input {at}", np.r_[[pulse] * _PULSE, np.zeros((_REST, inputs))])
            for at, pulse in enumerate(pulses)
        ]
    count = (inputs - spec.trial.clock) * spec.trial.sequence
    questions = itertools.islice(itertools.product((0, 1), repeat=count), _MOST_QUESTIONS)
    on = min(spec.trial.on, _MOST_TICKS)
    silence = np.zeros((min(spec.trial.off, _MOST_TICKS), inputs))
    return [
        ("".join(map(str, bits))[-12:], np.r_[question_frames(spec, bits).repeat(on, 0), silence])
        for bits in questions
    ]


def _raster(axes: Axes, graph: Graph) -> None:
    twin, (names, stretches) = graph.frozen_copy(), zip(*_stimuli(graph), strict=True)
    layout, sizes = twin._layout, np.minimum(twin._net.alive, _MOST_ROWS)
    firsts = twin._net.regions["first"]
    shown = np.concatenate(list(map(np.arange, firsts, firsts + sizes)))
    activity = twin._step(np.concatenate(stretches, dtype=np.float32), 1, shown).T
    spiking = np.isin(activity, (0, 1)).all()
    colours, lowest = ("Greys", 0) if spiking else ("RdBu", -1)
    image = axes.imshow(activity, colours, aspect="auto", interpolation="nearest")
    image.set_clim(lowest, 1)
    if not spiking:
        axes.figure.colorbar(image, label="activity", extend="both", pad=0.01)
    ends = np.cumsum(sizes)
    for end in ends[:-1]:
        axes.axhline(end - 0.5, color=_NEUTRAL, lw=0.4)
    axes.set_yticks(ends - sizes / 2 - 0.5, layout.names)
    starts = np.cumsum([0, *map(len, stretches)])[:-1]
    top = axes.secondary_xaxis("top")
    top.set_xticks(starts, names, ha="left")
    axes.set_xlabel("tick")
    thinned = f", of the first {_MOST_ROWS} neurons of each region" * any(twin._net.alive > sizes)
    axes.set_title(("Spikes" if spiking else "Activity") + thinned, loc="left")


def _fitness(axes: Axes, graph: Graph) -> None:
    generations = np.arange(1, len(graph.history) + 1)
    style = ".-" if len(generations) < 50 else "-"
    # A graph that is proved right has a fitness of 2, which is a mark and not a share.
    proved = graph.history[-1, 0] == 2 and graph.history.min() >= -1 and graph.spec.trial.off
    history = graph.history.clip(0, 1) if proved else graph.history
    for name, values in zip(("best", "mean"), history.T, strict=True):
        axes.plot(generations, values, style, label=name, lw=1)
    axes.set(xlabel="generation", ylabel="share of the reward" if proved else "fitness")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(frameon=False, loc="lower right")
    axes.set_title("Fitness", loc="left")


PANELS: dict[str, tuple[Callable[[Axes, Graph], None], float]] = {
    "topology": (_topology, 5.0),
    "raster": (_raster, 3.4),
    "fitness": (_fitness, 2.4),
}
"""What draws each panel, and its height in inches."""
