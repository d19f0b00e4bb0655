"""The report's plots, as SVG. Users' names stay out of them: the page gives the legends."""

import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from clipsel.items import Flags, Vectors

# Blue and orange stay apart for readers who cannot tell red from green.
FIRST = "#2563c9"
SECOND = "#d9690b"
MUTED = "#9aa3af"
ACCENT = "#0b8a5c"
PAPER = "#f4f6f8"

_BINS = 30  # each stays some pixels wide on a phone
_WIDTH = 4.4  # inches: the lettering stays readable on a phone
STYLE: Any = {  # for rc_context, around all the plots of a page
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
    axes = _axes(across=axis, height=1.8)
    edges = np.histogram_bin_edges(np.concatenate([*sides, span]), _BINS)
    for values, colour in zip(sides, (FIRST, SECOND), strict=True):
        counts, _ = np.histogram(values, edges)
        heights = counts / max(1, len(values))
        axes.stairs(heights, edges, fill=True, alpha=0.55, color=colour)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    return _svg(axes)


def scores(values: Sequence[float], marked: Sequence[int], metric: str) -> Markup:
    axes = _axes(across="dimension", up=metric, height=2.1)
    axes.stairs(values, np.arange(len(values) + 1) - 0.5, fill=True, color=MUTED)
    axes.plot(marked, [values[each] for each in marked], "o", color=ACCENT, markersize=3.5)
    return _svg(axes)


def item_map(points: Vectors, in_first: Flags, title: str) -> Markup:
    axes = _axes(across=title, height=2.9)
    axes.set_position((0.01, 0.09, 0.98, 0.9))
    for side, colour, marker in ((in_first, FIRST, "o"), (~in_first, SECOND, "^")):
        axes.plot(*points[side].T, marker, color=colour, markersize=4.5, mew=0, alpha=0.7)
    axes.set(xticks=[], yticks=[], facecolor=PAPER)
    axes.set_aspect("equal", "datalim")
    axes.spines[:].set_visible(False)
    return _svg(axes)


def curve(by_size: Mapping[int, float], own_size: float) -> Markup:
    axes = _axes(across="dimensions in the mask", up="accuracy", height=2.4)
    sizes = list(by_size)
    axes.plot(sizes, list(by_size.values()), "o-", color=ACCENT, markersize=3, linewidth=1.2)
    axes.axvline(own_size, color=MUTED, linestyle=":")
    axes.set_xscale("log")
    axes.set_xticks(sizes, list(map(str, sizes)))
    axes.minorticks_off()
    return _svg(axes)


def probabilities(counts: Sequence[int]) -> Markup:
    axes = _axes(across="probability of the answer", up="items", height=2)
    axes.stairs(counts, np.linspace(0, 1, len(counts) + 1), fill=True, color=FIRST)
    return _svg(axes)


def _axes(*, across: str, up: str = "", height: float) -> Any:
    """Fixed margins: a layout engine would draw every plot twice."""
    left = 0.19 if up else 0.05
    bottom = 0.45 / height
    box = left, bottom, 0.95 - left, 0.95 - bottom
    axes = Figure((_WIDTH, height)).add_axes(box, xlabel=across, ylabel=up)
    axes.locator_params(nbins=5)
    return axes


def _svg(axes: Any) -> Markup:
    text = io.StringIO()
    metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
    axes.figure.savefig(text, format="svg", metadata=metadata)
    # Inline SVG needs no prologue or namespaces, and group ids would repeat across plots.
    svg = "<svg" + text.getvalue().partition("<svg")[2]
    return Markup(re.sub(r' xmlns(:xlink)?="[^"]*"|(?<=<g) id="[^"]*"', "", svg))
