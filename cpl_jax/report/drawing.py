"""Charts in Matplotlib: a panel at a time for the page, where they wrap, and whole as files."""

import contextlib
import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from cpl_jax.report.charts import Chart, ClusterMap, Curve, Curves, HeatMap, Panel
from cpl_jax.report.formats import one_line

_INK, _MUTED, _RULE = "#1f2328", "#646c76", "#e3e6ea"
_COLOURS = ("#1f6fb5", "#d9622b", "#2a9471", "#a3559d", "#c2981a", "#53aedb", "#bf3a4b", "#7a5c46")
# Seven shapes, so that no pair of a colour and a shape comes twice.
_MARKERS = dict(zip("os^Dv*P", "●■▲◆▼★✚", strict=True))
_HEAT = LinearSegmentedColormap.from_list("heat", ["#f6f8fa", "#9cc2e0", "#174f84"])
_WIDE_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "Microsoft YaHei", "Arial Unicode MS")
_PANEL, _ACROSS, _MOST_NUMBERED, _MOST_KEYS = (3.3, 2.3), 4, 12, 20
_NOTE_CHARACTERS_PER_INCH, _NOTE_LINE_INCHES = 17, 0.12
_STYLE: dict[Any, Any] = {
    "axes.edgecolor": "#b6bcc4",
    "axes.formatter.useoffset": False,
    "axes.labelcolor": _MUTED,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "report",
    "text.color": _INK,
    "text.parse_math": False,  # A task may be named "$5 to $10".
    "text.usetex": False,
    "xtick.color": _MUTED,
    "ytick.color": _MUTED,
}


class Key(NamedTuple):
    """An entry of the page's legend."""

    name: str
    colour: str
    symbol: str


def svg(panel: Curves | ClusterMap) -> bytes:
    """Returns a panel without its title and legend, which the page sets as text."""
    with _styled():
        figure = Figure(figsize=_PANEL)
        box = (0.19, 0.2, 0.78, 0.77) if isinstance(panel, Curves) else (0.01, 0.01, 0.98, 0.98)
        _draw(figure.add_axes(box), panel)
        return _saved(figure, "svg", metadata={"Date": None})


def files(chart: Chart) -> dict[str, bytes]:
    """Returns a whole chart as a PDF and a PNG, by suffix."""
    count, first = len(chart.panels), chart.panels[0]
    down = -(-count // _ACROSS)
    across = -(-count // down)
    width, height = _PANEL if isinstance(first, Curves) else (3.8, 3)
    keys = _distinct(chart.panels)
    longest = min(max((len(curve.name) for curve in keys), default=0), 40)
    abreast = max(1, int(across * width / (0.6 + 0.075 * longest)))
    line_width = int(across * width * _NOTE_CHARACTERS_PER_INCH)
    notes = [line for note in chart.notes for line in textwrap.wrap(one_line(note), line_width)]
    margin = 0.2 * -(-len(keys) // abreast) + _NOTE_LINE_INCHES * len(notes)
    size = (across * width, down * height + margin)
    with _styled():
        figure = Figure(figsize=size, layout="constrained")
        if notes:
            figure.suptitle("\n".join(notes), x=0.01, ha="left", size=7, color=_MUTED)
        for place, panel in enumerate(chart.panels):
            axes = figure.add_subplot(down, across, place + 1)
            axes.set_title(_short(panel.title, 36))
            _draw(axes, panel)
            if isinstance(panel, ClusterMap) and len(panel.preview["classes"]) <= _MOST_KEYS:
                names = [_short(str(name), 16) for name in panel.preview["classes"]]
                marks = [Line2D([], [], ls="", **_look(each)) for each in range(len(names))]
                axes.legend(marks, names, loc=(1.02, 0), fontsize=7, labelspacing=0.2)
        if keys:
            lines = [Line2D([], [], **_line(curve)) for curve in keys]
            names = [_short(curve.name, 40) for curve in keys]
            figure.legend(lines, names, loc="outside lower center", ncols=abreast)
        pdf = _saved(figure, "pdf", metadata={"CreationDate": None})
        figure.set_layout_engine("none")
        return {"pdf": pdf, "png": _saved(figure, "png", dpi=150)}


def legend(panels: Sequence[Panel]) -> list[Key]:
    """Returns the keys to the lines of these panels."""
    return [
        Key(curve.name, _line(curve)["color"], _MARKERS.get(_line(curve)["marker"], "- -"))
        for curve in _distinct(panels)
    ]


def classes(panel: ClusterMap) -> list[Key]:
    """Returns the keys to a panel's points."""
    return [
        Key(str(name), _look(place)["color"], _MARKERS[_look(place)["marker"]])
        for place, name in enumerate(panel.preview["classes"])
    ]


def shade(panel: HeatMap, value: float) -> tuple[str, str]:
    """Returns the colour of a cell, and that of the text on it."""
    low, high = panel.limits
    level = float((value - low) / (high - low)) if high > low else 0.5
    return to_hex(_HEAT(level)), "#ffffff" if level > 0.72 else _INK


def font_file() -> str:
    """Returns the path of a font that has accents, Greek and Cyrillic."""
    return font_manager.findfont("DejaVu Sans")


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    families = ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed)]
    with mpl.rc_context(_STYLE | {"font.family": families}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def _saved(figure: Figure, kind: str, **options: Any) -> bytes:
    figure.savefig(file := io.BytesIO(), format=kind, **options)
    return file.getvalue()


def _short(text: str, most: int) -> str:
    text = one_line(text)
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _distinct(panels: Sequence[Panel]) -> list[Curve]:
    curves = (curve for panel in panels if isinstance(panel, Curves) for curve in panel.curves)
    return list({curve.name: curve for curve in curves}.values())


def _look(style: int) -> dict[str, Any]:
    marker = list(_MARKERS)[style % len(_MARKERS)]
    return {"color": _COLOURS[style % len(_COLOURS)], "marker": marker}


def _line(curve: Curve) -> dict[str, Any]:
    look = {"color": _MUTED} if curve.style is None else _look(curve.style)
    if curve.is_floor:  # One point alone makes no line.
        return look | {"marker": "_" * (len(curve.mean) == 1), "ls": "--", "lw": 1.1, "ms": 12}
    return look | {"lw": 1.4, "ms": 4}


def _draw(axes: Axes, panel: Panel) -> None:
    if isinstance(panel, ClusterMap):
        _draw_clusters(axes, panel)
        return
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    if isinstance(panel, HeatMap):
        _draw_heat(axes, panel)
    else:
        _draw_curves(axes, panel)


def _draw_curves(axes: Axes, panel: Curves) -> None:
    for curve in panel.curves:
        x, line = np.arange(len(curve.mean)) + 1, _line(curve)
        axes.plot(x, curve.mean, **line)
        if not curve.is_floor and np.isfinite(curve.deviation).any():
            band = (curve.mean - curve.deviation, curve.mean + curve.deviation)
            axes.fill_between(x, *band, color=line["color"], alpha=0.13, lw=0)
    if panel.marked:
        axes.axvspan(panel.marked - 0.3, panel.marked + 0.3, color="#f1f3f5", lw=0, zorder=0)
    axes.set_xlim(0.6, max((len(curve.mean) for curve in panel.curves), default=1) + 0.4)
    if panel.limits:
        axes.set_ylim(panel.limits)
    axes.xaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    axes.grid(axis="y", color=_RULE, lw=0.6)
    axes.set_axisbelow(True)


def _draw_heat(axes: Axes, panel: HeatMap) -> None:
    (down, across), (low, high) = panel.values.shape, panel.limits
    pad = 0 if high > low else 1
    image = axes.pcolormesh(panel.values, cmap=_HEAT, vmin=low - pad, vmax=high + pad)
    names = [f"{place + 1}. {_short(task, 14)}" for place, task in enumerate(panel.tasks)]
    every = -(-across // _MOST_NUMBERED)
    axes.set_xticks(np.arange(0, across, every) + 0.5, map(str, range(1, across + 1, every)))
    axes.set_yticks(np.arange(0, down, every) + 0.5, names[:down:every])
    axes.tick_params(length=0)
    axes.invert_yaxis()
    axes.set_frame_on(False)
    if across > _MOST_NUMBERED:
        axes.figure.colorbar(image, ax=axes)
        return
    for row, column in np.argwhere(np.isfinite(panel.values)):
        value, size = panel.values[row, column], min(9, 48 / across)
        text, colour = f"{value:z.{panel.digits}f}", shade(panel, value)[1]
        axes.text(column + 0.5, row + 0.5, text, color=colour, size=size, ha="center", va="center")


def _draw_clusters(axes: Axes, panel: ClusterMap) -> None:
    found = panel.preview
    for place in range(len(found["classes"])):
        points = found["points"][found["point_classes"] == place]
        centroids = found["centroids"][found["centroid_classes"] == place]
        axes.plot(*points.T, ls="", ms=3.5, alpha=0.5, mew=0, **_look(place))
        axes.plot(*centroids.T, ls="", ms=7, mec=_INK, mew=0.8, zorder=3, **_look(place))
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color=_RULE)
