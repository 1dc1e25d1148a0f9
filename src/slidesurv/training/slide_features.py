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
        return _unchanged(self.path, self.content)


def load_slide(slide_id: str, path: Path, *, device: str, room_bytes: int) -> tuple[SlideFeatures, Bag]:
    """Check and lay out a feature file. Its tiles stay in memory if they fit in `room_bytes`."""
    stamp, bag = _stamp(path), read_bag(path)
    content = content_digest(bag)
    layout = build_layout(bag, content, device=device)
    held = (bag.features[layout.order], layout.grid) if bag.features.nbytes <= room_bytes else None
    row_map = None if held else map_rows(path, bag.features)
    tile_count = len(layout.order)
    return SlideFeatures(
        slide_id, path.resolve(), content, tile_count, layout.statistics, held, stamp, row_map
    ), bag


def _stamp(path: Path) -> tuple[int, int]:
    with naming_faults(path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns


def _unchanged(path: Path, content: str) -> Bag:
    bag = read_bag(path)
    if content_digest(bag) != content:
        raise InputError(f"{path} changed while it was in use. Run the command again once it is final.")
    return bag


@lru_cache(maxsize=1 << 16)
def _map_again(path: Path, content: str, stamp: tuple[int, int]) -> RowMap | None:
    """Once for each `stamp`: the file may be a faithful copy, as on another node of a cluster."""
    return map_rows(path, _unchanged(path, content).features)
