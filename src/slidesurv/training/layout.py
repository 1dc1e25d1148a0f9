"""What is derived once from a slide's features: tile order, positions and pooled statistics."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file, save
from scipy.spatial import KDTree

from slidesurv.bags.bag import Bag
from slidesurv.bags.hierarchy import hierarchy_order
from slidesurv.files import cache_folder, digest, whole_file, writing_cache
from slidesurv.models.statistics import slide_statistics


@dataclass(frozen=True)
class Layout:
    order: np.ndarray
    """(N,): the file's rows in the order of the cluster hierarchy."""
    grid: np.ndarray | None
    """(N, 2) float32: the ordered tiles' positions, in tile sides."""
    statistics: dict[str, np.ndarray]


def content_digest(bag: Bag) -> str:
    """Run folders record it to know their training slides again, so it must never change."""
    content = hashlib.sha256(np.ascontiguousarray(bag.features).data)
    if bag.coords is not None:
        content.update(np.ascontiguousarray(bag.coords).data)
    return digest([content.hexdigest(), bag.features.shape, bag.tile_side, 1])


def adjacent_tiles(grid: np.ndarray | None) -> torch.Tensor | None:
    """The pairs (2, E) of tiles that share a side. Overlapping tiles pair with their nearest four."""
    if grid is None:
        return None
    distance, other = KDTree(grid).query(grid, k=[2, 3, 4, 5])
    touching = np.isfinite(distance) & (distance <= 1.2 * np.median(distance[:, 0]))
    tile, other = np.nonzero(touching)[0], other[touching]
    return torch.from_numpy(np.stack([tile, other])[:, tile < other])


def is_cached(content: str) -> bool:
    return _cache_file(content).is_file()


def cached_layout(content: str) -> Layout | None:
    if not is_cached(content):
        return None
    arrays = load_file(_cache_file(content))
    return Layout(arrays.pop("order"), arrays.pop("grid", None), arrays)


def build_layout(bag: Bag, content: str, *, device: str) -> Layout:
    """The bag's layout, from the cache when `content`, its digest, is there."""
    if layout := cached_layout(content):
        return layout
    order = hierarchy_order(bag.features, bag.coords, device=device)
    grid = None
    if bag.coords is not None:
        grid = ((bag.coords[order] - bag.coords.min(0)) / bag.tile_side).astype(np.float32)
    pooled = slide_statistics(torch.from_numpy(bag.features[order]), adjacent_tiles(grid))
    statistics = {name: value.numpy() for name, value in pooled.items()}
    arrays = {"order": order, **statistics, **({} if grid is None else {"grid": grid})}
    file = _cache_file(content)
    with writing_cache(file.parent), whole_file(file) as scratch:
        scratch.write_bytes(save({name: np.ascontiguousarray(value) for name, value in arrays.items()}))
    return Layout(order, grid, statistics)


def _cache_file(content: str) -> Path:
    # A change to what a layout means needs a new folder.
    return cache_folder("layouts") / f"{content}.safetensors"
