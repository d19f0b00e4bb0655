"""The report's plots, as SVG. Users' names stay out of them: the page gives the legends."""

import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from clipsel.results.figures import Figures

FIRST, SECOND, MUTED, ACCENT = "#2563c9", "#d9690b", "#9aa3af", "#0b8a5c"

_BINS = 30
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "clipsel",  # the same ids on every run
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def distributions(
    sides: Sequence[Sequence[float]], axis: str, span: Sequence[float] = ()
) -> Markup:
    with matplotlib.rc_context(_STYLE):
        axes = _axes(axis, "", (4.2, 1.9))
        edges = np.histogram_bin_edges(np.concatenate([*sides, span]), _BINS)
        for values, colour in zip(sides, (FIRST, SECOND), strict=True):
            heights = np.histogram(values, edges)[0] / max(1, len(values))
            axes.stairs(heights, edges, fill=True, alpha=0.55, color=colour)
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
        return _svg(axes)


def scores(values: Sequence[float], marked: Sequence[int], metric: str) -> Markup:
    with matplotlib.rc_context(_STYLE):
        axes = _axes("dimension", metric, (7.5, 2.3))
        axes.stairs(values, np.arange(len(values) + 1) - 0.5, fill=True, color=MUTED)
        axes.plot(marked, np.take(values, marked), "o", color=ACCENT, markersize=3.5)
        return _svg(axes)


def sweep(by_size: Mapping[int, Figures], figure: str, chosen: int) -> Markup:
    lines = {
        "fitted": ("mask, fitted rule", ACCENT, "o-"),
        "after": ("mask, cosine", FIRST, "o-"),
        "random": ("random mask", MUTED, "o-"),
        "before": ("all dimensions", "black", "--"),
    }
    with matplotlib.rc_context(_STYLE):
        axes = _axes("k (dotted: the mask's)", figure, (4.2, 2.7))
        for name, (label, colour, style) in lines.items():
            points = [getattr(each, name) for each in by_size.values()]
            if hasattr(points[0], figure):
                heights = [getattr(point, figure) for point in points]
                axes.plot(
                    list(by_size),
                    heights,
                    style,
                    color=colour,
                    label=label,
                    markersize=3,
                    linewidth=1.2,
                )
        axes.axvline(chosen, color=MUTED, linestyle=":")
        axes.set_xscale("log")
        axes.set_xticks(list(by_size), list(map(str, by_size)))
        axes.minorticks_off()
        axes.legend(fontsize=8)
        return _svg(axes)


def probabilities(counts: Sequence[int]) -> Markup:
    with matplotlib.rc_context(_STYLE):
        axes = _axes("probability of the answer", "items", (7.5, 2))
        axes.stairs(counts, np.linspace(0, 1, len(counts) + 1), fill=True, color=FIRST)
        return _svg(axes)


def _axes(across: str, up: str, size: tuple[float, float]) -> Any:
    return Figure(size, layout="constrained").add_subplot(xlabel=across, ylabel=up)


def _svg(axes: Any) -> Markup:
    text = io.StringIO()
    axes.figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
    )
    svg = text.getvalue()
    # Inline SVG needs no prologue or namespaces, and group ids would repeat across plots.
    return Markup(
        re.sub(r' xmlns(:xlink)?="[^"]*"|(?<=<g) id="[^"]*"', "", svg[svg.index("<svg") :])
    )
