"""A forest plot: one estimate and its interval a row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from slidesurv.report.style import (
    BLUE,
    GREY,
    PAGE_WIDTH_INCHES,
    VERMILION,
    ShownFigure,
    add_panel,
    figure_style,
    short_label,
)

_ROW_INCHES = 0.28


@dataclass(frozen=True)
class ForestRow:
    label: str
    value: float | None
    ci95: tuple[float, float] | None
    text: str
    """Printed at the right: the figures, or why there are none."""
    emphasis: bool = False


@figure_style()
def forest_plot(rows: Sequence[ForestRow], *, axis_label: str, reference: float, log: bool = False) -> Figure:
    """`reference` is the value of no effect."""
    labels = [short_label(row.label, 52) for row in rows]
    left = 0.25 + max(_inches(label, bold=row.emphasis) for row, label in zip(rows, labels, strict=True))
    right = 0.25 + max(_inches(row.text) for row in rows)
    height = _ROW_INCHES * (len(rows) + 0.4)
    figure = ShownFigure(figsize=(PAGE_WIDTH_INCHES, height + 0.8))
    axes = add_panel(figure, left, 0.55, PAGE_WIDTH_INCHES - left - right, height)
    axes.axvline(reference, color=GREY, linewidth=0.8, linestyle="--")
    beside = axes.get_yaxis_transform()
    for y, (row, label) in enumerate(zip(rows, labels, strict=True)):
        colour, marker, weight = (VERMILION, "D", "bold") if row.emphasis else (BLUE, "s", "normal")
        axes.text(-0.03, y, label, transform=beside, ha="right", va="center", weight=weight)
        axes.text(1.03, y, row.text, transform=beside, va="center")
        if row.ci95:
            axes.plot(row.ci95, [y, y], color=colour, linewidth=1.5)
        if row.value is not None:
            axes.plot(row.value, y, color=colour, marker=marker, markersize=5.5)
    axes.set(ylim=(len(rows) - 0.3, -0.7), yticks=[], xlabel=axis_label)
    axes.spines["left"].set_visible(False)
    if log:
        axes.set_xscale("log")
        decades = np.ptp(np.log10(axes.get_xlim()))
        steps = (1, 1.5, 2, 3, 5, 7) if decades < 1.2 else (1, 2, 5) if decades < 2.5 else (1,)
        axes.xaxis.set_major_locator(LogLocator(subs=steps, numticks=7))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{round(value, 10) + 0:g}"))
    return figure


def _inches(text: str, *, bold: bool = False) -> float:
    font = FontProperties(weight="bold" if bold else "normal")
    return min(4, text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 72)
