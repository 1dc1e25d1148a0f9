"""One layer over the tissue as a figure, with its legend and a scale bar."""

import io
import textwrap
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from slidesurv.report.layers import Layer
from slidesurv.report.style import GREY, INK, add_panel, data_uri, figure_style, mark_simulated, short_label
from slidesurv.report.tile_map import TileMap

_DPI = 150
_MOST_INCHES = 6.8, 6.0
_LEGEND_INCHES = 1.75
_OPACITY = 0.72


def blended(
    layer: Layer, tile_map: TileMap, tissue: Image.Image | None, size: tuple[int, int]
) -> Image.Image:
    """The layer over the tissue in grey, whose own pink and purple would falsify the colours."""
    colours = layer.painted(tile_map).resize(size, Image.Resampling.NEAREST).convert("RGBA")
    if tissue is None:
        return Image.alpha_composite(Image.new("RGBA", size, "#E4E7EB"), colours).convert("RGB")
    grey = tissue.convert("L").resize(size, Image.Resampling.BILINEAR, reducing_gap=1.5).convert("RGBA")
    return Image.blend(grey, Image.alpha_composite(grey, colours), _OPACITY).convert("RGB")


def fitted(size: tuple[float, float], within: tuple[float, float]) -> tuple[int, int]:
    scale = min(within[0] / size[0], within[1] / size[1])
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


@figure_style()
def overlay_png(
    layer: Layer, tile_map: TileMap, tissue: Image.Image | None, *, slide_id: str, simulated: bool
) -> bytes:
    size = fitted(tile_map.box[2:], (_MOST_INCHES[0] * _DPI, _MOST_INCHES[1] * _DPI))
    width, height = size[0] / _DPI, size[1] / _DPI
    across, up = max(width, 4.5), max(height, 2.4)
    figure = Figure(figsize=(across + _LEGEND_INCHES + 0.2, up + 1.45), dpi=_DPI)

    def write(inches: float, text: str, **style: Any) -> None:
        figure.text(0.2, inches, text, transform=figure.dpi_scale_trans, **style)

    bottom = 0.95 + up - height
    write(up + 1.08, f"{layer.title}: {short_label(slide_id, 48)}", size=10.5)
    words = textwrap.fill(f"{layer.caption} For research use only.", round(16 * (across + _LEGEND_INCHES)))
    write(0.5, words, va="top", color=GREY, size=8)

    length, label = tile_map.scale_bar()
    bar = add_panel(figure, 0.2, bottom - 0.2, width * length / tile_map.box[2], 0.05)
    bar.set(facecolor=INK, xticks=[], yticks=[])
    bar.spines[:].set_visible(False)
    bar.annotate(label, (1, 0.5), (5, 0), "axes fraction", "offset points", va="center")

    key = add_panel(figure, across + 0.4, up + 0.95 - 2.3, 0.18, 2.25)
    if layer.continuous:
        key.imshow(layer.rgb[:, None], origin="lower", aspect="auto")
        key.set(xticks=[], yticks=list(layer.labels), yticklabels=list(layer.labels.values()))
        key.yaxis.tick_right()
        key.spines[:].set_visible(False)
    else:
        key.set_axis_off()
        entries = [Patch(color=layer.colours[code], label=text) for code, text in layer.labels.items()]
        key.legend(handles=entries, loc="upper left", borderaxespad=0, borderpad=0, handlelength=1)
    if simulated:
        mark_simulated(figure)
    # Pasting the picture takes a fraction of the time in which matplotlib would resample it.
    page = Image.frombytes("RGBA", *FigureCanvasAgg(figure).print_to_buffer()[::-1]).convert("RGB")
    corner = round(0.2 * _DPI), page.height - round(bottom * _DPI) - size[1]
    page.paste(blended(layer, tile_map, tissue, size), corner)
    content = io.BytesIO()
    page.save(content, "png", compress_level=3, dpi=(_DPI, _DPI))
    return content.getvalue()


def image_uri(image: Image.Image) -> str:
    """A source for <img>: PNG for a palette image, JPEG for tissue."""
    content, kind = io.BytesIO(), "png" if image.mode == "P" else "jpeg"
    image.save(content, kind, quality=80)
    return data_uri(content.getvalue(), f"image/{kind}")
