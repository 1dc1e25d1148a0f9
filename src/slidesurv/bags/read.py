"""Find and read feature files, whichever tool wrote them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from slidesurv.bags import hdf5
from slidesurv.bags.bag import Bag
from slidesurv.bags.checks import AGAIN, as_float32, check_description, check_finite, check_shape
from slidesurv.bags.row_map import RowMap
from slidesurv.errors import InputError, name_some
from slidesurv.files import walk_tree

# Each module has read_bag and read_rows. They load on first use, since torch and zarr are slow to import.
READERS = {".h5": "hdf5", ".hdf5": "hdf5", ".pt": "tensor_file", ".zarr": "lazyslide"}


def find_feature_files(path: str | Path) -> dict[str, Path]:
    """Each slide's feature file, sorted by slide id, from one file or a folder tree."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Name a feature file or a folder of them.")
    by_slide = defaultdict(list)
    for file in _feature_files(path):
        by_slide[file.stem].append(file)
    if not by_slide:
        raise InputError(
            f"No feature files ({', '.join(READERS)}) in {path}. Make them with slidesurv extract."
        )
    return {slide_id: _only_file(slide_id, files) for slide_id, files in sorted(by_slide.items())}


def holds_features(path: str | Path) -> bool:
    """Whether this is a feature file, or a folder tree with at least one."""
    return any(_feature_files(Path(path)))


def read_bag(path: str | Path) -> Bag:
    """Read and check a whole file. The features are float32, in the file's row order."""
    path = Path(path)
    if path.with_name(f"{path.name}.lock").exists():
        raise InputError(f"{path} is unfinished: {path.name}.lock lies beside it. {AGAIN}")
    bag = _reader(path).read_bag(path)
    check_shape(path, bag.features.shape)
    check_finite(path, bag.features, "features")
    check_description(path, bag)
    if bag.coords is not None and bag.tile_side is None:
        return replace(bag, tile_side=_commonest_step(bag.coords))
    return bag


def read_rows(path: str | Path, rows: np.ndarray) -> np.ndarray:
    """`read_bag(path).features[rows]` without reading the other rows, for a file that `read_bag` accepts."""
    path = Path(path)
    return as_float32(_reader(path).read_rows(path, np.asarray(rows, np.int64)))


def map_rows(path: Path, features: np.ndarray) -> RowMap | None:
    """A faster way to `read_rows`, if there is one and it gives the file's own `features`."""
    row_map = hdf5.map_rows(path) if _kind(path) == "hdf5" else None
    if row_map and np.array_equal(row_map.read(path, row_map.first_rows), features[row_map.first_rows]):
        return row_map
    return None


def _kind(path: Path) -> str | None:
    return READERS.get(path.suffix.lower())


def _reader(path: Path) -> ModuleType:
    if (kind := _kind(path)) is None:
        raise InputError(f"{path} is not a feature file. Those end in {', '.join(READERS)}.")
    if path.is_file() and path.stat().st_size == 0:
        raise InputError(f"{path} is empty: it has no bytes. {AGAIN}")
    return import_module(f"slidesurv.bags.{kind}")


def _feature_files(path: Path) -> Iterator[Path]:
    for file in _walk(path) if path.is_dir() and _kind(path) != "lazyslide" else [path]:
        # A tool that has only tiled a slide leaves a file with no features in it.
        only_tiled = _kind(file) == "hdf5" and hdf5.lists_positions_only(file)
        only_tiled |= _kind(file) == "lazyslide" and not (file / "tables").is_dir()
        if _kind(file) and not only_tiled:
            yield file


def _walk(root: Path) -> Iterator[Path]:
    for folder, folders, files in walk_tree(root):
        stores = [entry for entry in folders if _kind(Path(entry)) == "lazyslide"]
        # TRIDENT keeps a slide encoder's vectors in slide_features_*, under the same names as the tiles'.
        folders[:] = [
            entry for entry in folders if not (entry in stores or entry.startswith("slide_features_"))
        ]
        yield from (folder / entry for entry in [*files, *stores])


def _only_file(slide_id: str, files: list[Path]) -> Path:
    """A .pt that repeats an .h5 gives way to it, since only the .h5 has coordinates."""
    twins = {file.parent for file in files if _kind(file) == "hdf5"}
    twins |= {folder.parent / "pt_files" for folder in twins if folder.name == "h5_files"}
    files = [file for file in files if not (_kind(file) == "tensor_file" and file.parent in twins)]
    if len(files) > 1:
        raise InputError(
            f"Slide {slide_id} has {len(files)} feature files: {name_some(files)}. "
            "Name the folder of one encoder, or remove the copies."
        )
    return files[0]


def _commonest_step(coords: np.ndarray) -> float:
    """The usual gap between neighbours in a row or column. Each piece of tissue may have its own grid."""
    gaps = []
    for along, across in (coords.T, coords.T[::-1]):
        order = np.lexsort((along, across))
        gaps.append(np.diff(along[order])[np.diff(across[order]) == 0])
    steps = np.concatenate(gaps).round(2)
    steps, counts = np.unique(steps[steps > 0], return_counts=True)
    if len(steps):
        return float(steps[counts.argmax()])
    # No two tiles line up. If they do not overlap, the closest pair bounds the side.
    from scipy.spatial import KDTree

    places = np.unique(coords, axis=0)
    return float(KDTree(places).query(places, k=[2], p=np.inf)[0].min()) if len(places) > 1 else 1.0
