"""HDF5 feature files: ours, the plain one, CLAM's, TRIDENT's and STAMP's."""

import math
import re
from dataclasses import fields, replace
from pathlib import Path

import h5py
import numpy as np

from slidesurv.bags.bag import Bag, Provenance
from slidesurv.bags.checks import AGAIN, as_float32, check_finite, check_numeric, check_shape, naming_faults
from slidesurv.bags.row_map import RowMap
from slidesurv.bags.store import FORMAT_VERSION, plain_attributes
from slidesurv.errors import InputError, name_some
from slidesurv.files import read_json

FEATURE_NAMES = ("features", "feats", "patch_embeddings")
STAMP_TILE_PX = 224
STAMP_TILE_UM = 256.0
ROWS_PER_SELECTION = 256


def read_bag(path: Path) -> Bag:
    with naming_faults(path), h5py.File(path) as file:
        dataset = _features(path, file)
        _check_written(path, dataset)
        bag = Bag(features=as_float32(dataset[()]), coords=_coords(path, file))
        if (originals := _original_rows(file)) is not None:
            # Some releases list a position for the original tiles only.
            listed_all = bag.coords is not None and len(bag.coords) == len(bag.features)
            coords = bag.coords[originals] if bag.coords is not None and listed_all else bag.coords
            bag = Bag(features=bag.features[originals], coords=coords)
        if bag.coords is not None and len(bag.coords) != len(bag.features):
            raise InputError(
                f"{path} is unfinished: it has features for {len(bag.features)} tiles "
                f"and coordinates for {len(bag.coords)}. {AGAIN}"
            )
        return _describe(path, file, dataset, bag)


def read_rows(path: Path, rows: np.ndarray) -> np.ndarray:
    with naming_faults(path), h5py.File(path) as file:
        dataset = _features(path, file)
        if (originals := _original_rows(file)) is not None:
            rows = originals[rows]
        # HDF5 wants rising rows, and slows down on a long list of them.
        wanted, place = np.unique(rows, return_inverse=True)
        parts = np.array_split(wanted, len(wanted) // ROWS_PER_SELECTION + 1)
        return np.concatenate([dataset[part] for part in parts])[place]


def map_rows(path: Path) -> RowMap | None:
    """None where rows are compressed, or split among chunks."""
    with naming_faults(path), h5py.File(path) as file:
        dataset = _features(path, file)
        chunk_rows, chunk_width = dataset.chunks or dataset.shape
        if chunk_width != dataset.shape[1] or dataset.id.get_create_plist().get_nfilters():
            return None
        # A chunk's place may or may not count a user block at the start of the file.
        if dataset.chunks and file.userblock_size:
            return None
        places = {0: dataset.id.get_offset()}
        if dataset.chunks:
            dataset.id.chunk_iter(lambda chunk: places.update({chunk.chunk_offset[0]: chunk.byte_offset}))
        if places[0] is None:  # A tiny dataset may lie within the file's header.
            return None
        starts = np.array([places[row] for row in range(0, len(dataset), chunk_rows)])
        originals = _original_rows(file)
        chunk, within = np.divmod(np.arange(len(dataset)) if originals is None else originals, chunk_rows)
        row_bytes = chunk_width * dataset.dtype.itemsize
        return RowMap.of(starts[chunk] + within * row_bytes, dataset.dtype, row_bytes)


def lists_positions_only(path: Path) -> bool:
    """Whether this is the `patches` file that CLAM or TRIDENT writes ahead of the features."""
    try:
        with naming_faults(path), h5py.File(path) as file:
            is_plan = "coords" in file and ("patch_size" in file["coords"].attrs or _in_patches(path))
            return is_plan and not any(name in file for name in FEATURE_NAMES)
    except InputError:
        return _in_patches(path)  # anywhere else, reading it will name the fault


def _in_patches(path: Path) -> bool:
    return path.parent.name == "patches"


def _format_version(file: h5py.File) -> int:
    """0 for a file that slidesurv did not write."""
    version = file.attrs.get("format_version")
    return int(version) if isinstance(version, np.integer) else 0


def _features(path: Path, file: h5py.File) -> h5py.Dataset:
    if (version := _format_version(file)) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this slidesurv reads up to {FORMAT_VERSION}. "
            "Upgrade slidesurv to read it."
        )
    for name in FEATURE_NAMES:
        if isinstance(dataset := file.get(name), h5py.Dataset):
            check_shape(path, dataset.shape)
            check_numeric(path, dataset.dtype, "features")
            return dataset
    raise InputError(
        f"{path} has no dataset named {' or '.join(FEATURE_NAMES)}; it holds {name_some(file) or 'nothing'}. "
        "Use the files that the feature extraction step wrote."
    )


def _check_written(path: Path, dataset: h5py.Dataset) -> None:
    """HDF5 reads a part that was never written as zeros."""
    if dataset.is_virtual or dataset.external:
        raise InputError(f"{path} keeps its values in other files. Save them in the file itself.")
    if dataset.chunks:
        chunks = math.prod(-(-size // step) for size, step in zip(dataset.shape, dataset.chunks, strict=True))
        written = dataset.id.get_num_chunks() >= chunks
    else:
        written = dataset.id.get_storage_size() >= dataset.nbytes
    if not written:
        raise InputError(f"{path} is unfinished: part of {dataset.name[1:]} was never written. {AGAIN}")


def _coords(path: Path, file: h5py.File) -> np.ndarray | None:
    if (dataset := file.get("coords")) is None:
        return None
    shape = tuple(getattr(dataset, "shape", None) or ())
    if len(shape) != 2 or shape[1] != 2:
        raise InputError(f"{path} holds coords of shape {shape}, not (tiles, 2). {AGAIN}")
    check_shape(path, shape)
    check_numeric(path, dataset.dtype, "coordinates")
    _check_written(path, dataset)
    coords = dataset[()].astype(np.float64 if dataset.dtype.kind == "f" else np.int64)
    check_finite(path, coords, "coordinates")
    return coords


def _original_rows(file: h5py.File) -> np.ndarray | None:
    """STAMP 1 may add augmented copies of the tiles."""
    if "augmented" not in file or "feats" not in file:
        return None
    if file["augmented"].shape != file["feats"].shape[:1]:
        raise InputError(f"{file.filename} is unfinished: augmented and feats differ in length. {AGAIN}")
    return np.flatnonzero(~file["augmented"][()].astype(bool))


def _describe(path: Path, file: h5py.File, dataset: h5py.Dataset, bag: Bag) -> Bag:
    """Add the provenance and the tile's side, by the conventions of the tool that wrote the file."""
    root = plain_attributes(file)
    tiling = plain_attributes(file["coords"]) if "coords" in file else {}
    if _format_version(file):
        provenance = Provenance(**{field.name: root.get(field.name) for field in fields(Provenance)})
        side = tiling.get("patch_size_level0")
        if "scan_origin" in root:
            left, top = map(int, root["scan_origin"])
            bag = replace(bag, scan_origin=[left, top])
        return replace(bag, tile_side=side, slide_mpp=root.get("slide_mpp"), provenance=provenance)
    if "extractor" in root or "stamp_version" in root:
        return _describe_stamp(path, root, bag)
    if "target_magnification" in tiling or "encoder" in dataset.attrs:
        return _describe_trident(plain_attributes(dataset).get("encoder"), tiling, bag)
    _check_clam_finished(path)
    return replace(bag, tile_side=tiling.get("patch_size_level0") or _clam_side(path, bag))


def _describe_trident(encoder: str | None, tiling: dict, bag: Bag) -> Bag:
    magnification = tiling.get("target_magnification")
    provenance = Provenance(
        encoder=f"trident:{encoder}" if encoder else None,
        mpp=10 / float(magnification) if magnification else None,  # nominal: 20x is 0.5 um/px
        tile_size=tiling.get("patch_size"),
    )
    return replace(bag, tile_side=tiling.get("patch_size_level0"), provenance=provenance)


def _describe_stamp(path: Path, root: dict, bag: Bag) -> Bag:
    side_um, side_px = root.get("tile_size_um", root.get("tile_size")), root.get("tile_size_px")
    if root.get("feat_type", "tile") != "tile":
        raise InputError(f"{path} holds {root['feat_type']} features. Use the files of stamp preprocess.")
    if side_um is None:
        return _describe_stamp_1(path, str(root.get("extractor", "")), bag)
    # Some releases end the name with a hash of STAMP's own code.
    encoder = re.sub(r"-[0-9a-f]{8}$", "", str(root.get("extractor", "")))
    provenance = Provenance(
        encoder=f"stamp:{encoder}" if encoder else None,
        mpp=float(side_um) / (side_px or STAMP_TILE_PX),
        tile_size=side_px,
    )
    return replace(bag, tile_side=float(side_um), coords_in_microns=True, provenance=provenance)


def _describe_stamp_1(path: Path, extractor: str, bag: Bag) -> Bag:
    """Version 1 counts pixels of the rescaled slide, and keeps its settings beside the file."""
    with naming_faults(beside := path.with_name("info.json")):
        info = read_json(beside) if beside.is_file() else {}
        side_um = float(info.get("microns", STAMP_TILE_UM))
    provenance = Provenance(
        encoder=f"stamp:{re.sub(r'^STAMP-extract-[^_]*_', '', extractor)}",
        normalisation={True: "Macenko", False: "raw stain", None: None}[info.get("normalized")],
        mpp=side_um / STAMP_TILE_PX if "microns" in info else None,
        tile_size=STAMP_TILE_PX,
    )
    return Bag(
        features=bag.features,
        coords=None if bag.coords is None else bag.coords * (side_um / STAMP_TILE_PX),
        tile_side=side_um,
        coords_in_microns=True,
        axes_may_be_swapped=True,
        provenance=provenance,
    )


def _check_clam_finished(path: Path) -> None:
    """CLAM grows the .h5 batch by batch, and writes the .pt only after the last one."""
    tensors = path.parent.parent / "pt_files"
    in_clam_folder = path.parent.name == "h5_files"
    if in_clam_folder and not (tensors / f"{path.stem}.pt").exists() and any(tensors.glob("*.pt")):
        raise InputError(f"{path} is unfinished: CLAM wrote no {path.stem}.pt in {tensors}. {AGAIN}")


def _clam_side(path: Path, bag: Bag) -> float | None:
    """The tile's side from CLAM's patches file, if one nearby lists these very tiles."""
    for folder in path.absolute().parents[1:3]:
        plan = folder / "patches" / path.name
        if bag.coords is None or not plan.is_file():
            continue
        with naming_faults(plan), h5py.File(plan) as file:
            planned = _coords(plan, file)
            if planned is None or not np.array_equal(planned[: len(bag.coords)], bag.coords):
                continue
            tiling = plain_attributes(file["coords"])
        if len(planned) > len(bag.coords):
            raise InputError(
                f"{path} is unfinished: it has {len(bag.coords)} of the {len(planned)} tiles "
                f"in {plan}. {AGAIN}"
            )
        if "patch_size" in tiling and "downsample" in tiling:
            return float(tiling["patch_size"] * np.ravel(tiling["downsample"])[0])
    return None
