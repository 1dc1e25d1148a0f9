"""One slide's checked features, of which any tiles can be read quickly."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from slidesurv.bags.bag import Bag
from slidesurv.bags.checks import naming_faults
from slidesurv.bags.read import map_rows, read_bag, read_rows
from slidesurv.bags.row_map import RowMap
from slidesurv.errors import InputError
from slidesurv.training.layout import Layout, build_layout, cached_layout, content_digest

Tiles = tuple[np.ndarray, np.ndarray | None]
"""Features (n, D) and positions (n, 2), in the order of the slide's hierarchy."""


@dataclass(frozen=True)
class SlideFeatures:
    slide_id: str
    path: Path
    content: str
    """A digest of the features and coordinates."""
    tile_count: int
    statistics: Mapping[str, np.ndarray]
    held: Tiles | None
    """All tiles, if they fitted in the memory budget."""
    stamp: tuple[int, int]
    """The file's size and time when it was checked."""
    row_map: RowMap | None

    def tiles(self, rows: np.ndarray | slice = slice(None)) -> Tiles:
        if self.held:
            features, grid = self.held[0][rows], self.held[1]
        else:
            stamp = _stamp(self.path)
            row_map = self.row_map if stamp == self.stamp else _map_again(self.path, self.content, stamp)
            layout = self.layout()
            read = row_map.read if row_map else read_rows
            features, grid = read(self.path, layout.order[rows]), layout.grid
        return features, None if grid is None else grid[rows]

    def layout(self) -> Layout:
        return cached_layout(self.content) or build_layout(self.bag(), self.content, device="cpu")

    def bag(self) -> Bag:
        return read_unchanged(self.path, self.content)


def lay_out_slide(
    slide_id: str, path: Path, bag: Bag, content: str, *, device: str, hold: bool
) -> SlideFeatures:
    """From the `bag` at `path` and its digest. With `hold`, its tiles stay in memory."""
    stamp = _stamp(path)
    layout = build_layout(bag, content, device=device)
    return SlideFeatures(
        slide_id=slide_id,
        path=path.resolve(),
        content=content,
        tile_count=len(layout.order),
        statistics=layout.statistics,
        held=(bag.features[layout.order], layout.grid) if hold else None,
        stamp=stamp,
        row_map=None if hold else map_rows(path, bag.features),
    )


def _stamp(path: Path) -> tuple[int, int]:
    with naming_faults(path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns


def read_unchanged(path: Path, content: str) -> Bag:
    bag = read_bag(path)
    if content_digest(bag) != content:
        raise InputError(f"{path} changed while it was in use. Run the command again once it is final.")
    return bag


@lru_cache(maxsize=1 << 16)
def _map_again(path: Path, content: str, stamp: tuple[int, int]) -> RowMap | None:
    """Once for each `stamp`: the file may be a faithful copy, as on another node of a cluster."""
    return map_rows(path, read_unchanged(path, content).features)
