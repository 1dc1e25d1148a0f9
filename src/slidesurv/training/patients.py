"""Patients' tiles, served in batches with memory that does not grow with the cohort."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from slidesurv.bags.bag import Provenance
from slidesurv.bags.provenance import common_provenance
from slidesurv.bags.read import read_bag
from slidesurv.errors import InputError, name_some
from slidesurv.models.interface import BagBatch
from slidesurv.models.statistics import patient_statistics
from slidesurv.progress import counted
from slidesurv.training.layout import content_digest, is_cached
from slidesurv.training.slide_features import SlideFeatures, Tiles, lay_out_slide, read_unchanged

_HELD_BYTES = 256 * 2**20
_TILES_PER_PASS = 16_384


@dataclass(frozen=True)
class Patients:
    ids: Sequence[str]
    slides: Sequence[Sequence[SlideFeatures]]
    provenance: Provenance
    feature_width: int

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def tile_counts(self) -> np.ndarray:
        return np.array([sum(slide.tile_count for slide in slides) for slides in self.slides])

    @cached_property
    def statistics(self) -> dict[str, np.ndarray]:
        """The pooled statistics that every patient has, each (P, K)."""
        pooled = [
            patient_statistics(
                [{name: torch.tensor(value) for name, value in slide.statistics.items()} for slide in slides],
                [slide.tile_count for slide in slides],
            )
            for slides in self.slides
        ]
        shared = [name for name in pooled[0] if all(name in patient for patient in pooled)]
        return {name: torch.stack([patient[name] for patient in pooled]).numpy() for name in shared}

    @cached_property
    def without_coords(self) -> list[str]:
        return [s.slide_id for slides in self.slides for s in slides if "contrast" not in s.statistics]

    def batches(
        self,
        rows: np.ndarray,
        *,
        device: torch.device,
        most_tiles: int = 0,
        random: np.random.Generator | None = None,
    ) -> Iterator[BagBatch]:
        """The patients at `rows`, in order, in as few passes as fit. With `most_tiles`, a sample of each."""
        waiting: list[list[Tiles]] = []
        longest = 0
        for row in rows:
            count = min(self.tile_counts[row], most_tiles or self.tile_counts[row])
            if waiting and max(longest, count) * (len(waiting) + 1) > _TILES_PER_PASS:
                batch, waiting, longest = pad_bags(waiting, device), [], 0
                yield batch
                del batch
            sampled = random is not None and count < self.tile_counts[row]
            waiting.append(self._sample(row, most_tiles, random) if sampled else self._all(row))
            longest = max(longest, count)
        last = pad_bags(waiting, device)
        del waiting  # A large slide would otherwise be held twice while it is scored.
        yield last

    def _all(self, row: int) -> list[Tiles]:
        return [slide.tiles() for slide in self.slides[row]]

    def _sample(self, row: int, count: int, random: np.random.Generator | None) -> list[Tiles]:
        # Even steps along the hierarchy draw each kind of tissue in proportion, so a focus is not missed.
        edges = np.arange(count + 1) * self.tile_counts[row] // count
        chosen = np.random.default_rng(random).integers(edges[:-1], edges[1:])
        sample = []
        for slide in self.slides[row]:
            on_slide = chosen[(chosen >= 0) & (chosen < slide.tile_count)]
            chosen -= slide.tile_count
            if len(on_slide):
                sample.append(slide.tiles(on_slide))
        return sample


def pad_bags(bags: Sequence[Sequence[Tiles]], device: torch.device) -> BagBatch:
    """One batch from each patient's slides."""
    shape = (len(bags), max(sum(len(features) for features, _ in bag) for bag in bags))
    padded = np.zeros((*shape, bags[0][0][0].shape[1]), np.float32)
    positions = np.zeros((*shape, 2), np.float32)
    slide = np.full(shape, -1)
    for row, bag in enumerate(bags):
        start = 0
        for number, (features, grid) in enumerate(bag):
            span = (row, slice(start, start + len(features)))
            padded[span], slide[span], positions[span] = features, number, 0 if grid is None else grid
            start += len(features)
    placed = all(grid is not None for bag in bags for _, grid in bag)
    return BagBatch(
        features=torch.from_numpy(padded).to(device),
        mask=torch.from_numpy(slide >= 0).to(device),
        slide=torch.from_numpy(slide.clip(0)).to(device),
        grid=torch.from_numpy(positions).to(device) if placed else None,
    )


def load_patients(
    slides: Mapping[str, Sequence[str]],
    files: Mapping[str, Path],
    *,
    device: str,
    check: Callable[[Provenance, int], object] | None = None,
) -> Patients:
    """Check and lay out every slide of these patients, naming all bad files at once.

    Graphs can take hours, so none is built until all files, and `check` on their provenance and width, pass.
    """
    slide_ids = [slide_id for own in slides.values() for slide_id in own]
    loaded: dict[str, SlideFeatures] = {}
    sources, faults, without_graph = {}, [], {}
    room = _HELD_BYTES
    for slide_id in counted(slide_ids, "Checking features", total=len(slide_ids)):
        try:
            bag = read_bag(files[slide_id])
        except InputError as fault:
            faults.append(str(fault))
            continue
        sources[slide_id], hold = (bag.provenance, bag.features.shape[1]), bag.features.nbytes <= room
        room -= hold * bag.features.nbytes
        content = content_digest(bag)
        if is_cached(content):
            loaded[slide_id] = lay_out_slide(
                slide_id, files[slide_id], bag, content, device=device, hold=hold
            )
        else:
            without_graph[slide_id] = content, bag if hold else None
        del bag  # The next slide may be as large.
    if faults:
        listed = name_some((f"\n  {fault}" for fault in faults), most=20)
        raise InputError(f"{len(faults)} of the feature files cannot be used:{listed}")
    provenance, width = common_provenance(sources)
    if check:
        check(provenance, width)
    for slide_id in counted(list(without_graph), "Building tile graphs", total=len(without_graph)):
        path, (content, held) = files[slide_id], without_graph.pop(slide_id)
        loaded[slide_id] = lay_out_slide(
            slide_id, path, held or read_unchanged(path, content), content, device=device, hold=bool(held)
        )
    return Patients(
        list(slides), [[loaded[name] for name in own] for own in slides.values()], provenance, width
    )
