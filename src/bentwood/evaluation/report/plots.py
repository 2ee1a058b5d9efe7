"""Plots, as PNG files."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure


@dataclass(frozen=True)
class Panel:
    x: str
    y: str
    lines: Mapping[str, Sequence[tuple[float, float]]]
    x_range: tuple[float, float] | None = None
    y_range: tuple[float, float] | None = None


def plot(panels: Sequence[Panel]) -> bytes:
    """A PNG of line plots, side by side."""
    figure = Figure((4.6 * len(panels), 3.4), dpi=120, layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        lines = [
            axes.plot([x for x, _ in points], [y for _, y in points], "o-", ms=3, clip_on=False)[0]
            for points in panel.lines.values()
        ]
        axes.set(xlabel=panel.x, ylabel=panel.y)
        for limit, span in ((axes.set_xlim, panel.x_range), (axes.set_ylim, panel.y_range)):
            if span:
                limit(span)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.locator_params("x", nbins=5)
        for text in axes.legend(lines, list(panel.lines), frameon=False).get_texts():
            text.set_parse_math(False)  # the names are the user's
    figure.savefig(png := io.BytesIO(), format="png")
    return png.getvalue()
