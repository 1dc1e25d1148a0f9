"""One look for every figure, and their way into files and pages."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slidesurv.files import write_text

# Blue and vermilion are from Okabe and Ito's palette for colour-blind readers.
BLUE, VERMILION, GREY, INK = "#0072B2", "#D55E00", "#6B7280", "#1F2933"
PAGE_WIDTH_INCHES = 9.0

_STYLE: dict[str, Any] = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # A fixed place spares matplotlib measuring every tick label.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "slidesurv",
}


@contextmanager
def figure_style() -> Iterator[None]:
    """A context or decorator for code that builds a figure. The user's own settings are put back after."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # Text stays text in the SVG, so the reader's fonts draw the scripts that matplotlib's lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


class ShownFigure(Figure):
    """A notebook draws a plain figure only once pyplot is in use."""

    def _repr_svg_(self) -> str:
        return to_svg(self)


def panel_grid(
    count: int, *, columns: int, height_inches: float, left_inches: float = 0.65, below_inches: float = 0.55
) -> tuple[Figure, list[Axes]]:
    """A page-wide figure of `count` panels, each `height_inches` high with a margin left and below."""
    rows, cell_width = -(-count // columns), PAGE_WIDTH_INCHES / columns
    cell_height = height_inches + below_inches + 0.35
    figure = ShownFigure(figsize=(PAGE_WIDTH_INCHES, rows * cell_height))
    panels = []
    for index in range(count):
        row, column = divmod(index, columns)
        left, bottom = column * cell_width + left_inches, (rows - 1 - row) * cell_height + below_inches
        panels.append(add_panel(figure, left, bottom, cell_width - left_inches - 0.2, height_inches))
    return figure, panels


def add_panel(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Axes placed in inches. A fixed layout draws several times faster than a fitted one."""
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, width / across, height / up))


def short_label(text: str, most: int) -> str:
    """One line of users' text that fits a figure and is valid in XML."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


@figure_style()
def mark_simulated(figure: Figure) -> None:
    """Figures travel without their page, so each carries the label."""
    figure.text(0.995, 0.995, "Simulated data", ha="right", va="top", color=GREY, size=8, style="italic")


@figure_style()
def to_svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
    return text.getvalue()


def data_uri(content: bytes, media_type: str = "image/svg+xml") -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def save_figures(figures: Mapping[str, Figure], folder: Path, *, simulated: bool) -> dict[str, str]:
    """Write each figure as folder/NAME.svg, and return them as sources for <img>."""
    sources = {}
    for name, figure in figures.items():
        if simulated:
            mark_simulated(figure)
        svg = to_svg(figure)
        write_text(folder / f"{name}.svg", svg)
        sources[name] = data_uri(svg.encode())
    return sources
