"""A feature file's tiles, placed on their slide if it is at hand."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from slidesurv.cohorts.ids import IdIndex
from slidesurv.errors import InputError, SlideError, name_some
from slidesurv.report.tile_map import TileMap
from slidesurv.slides.find import find_slides
from slidesurv.slides.open import open_picture, open_slide
from slidesurv.slides.slide import Picture
from slidesurv.training.patients import Patients
from slidesurv.training.slide_features import SlideFeatures
from slidesurv.workflows.extract_options import given_scales

_CROP_PX = 224


@dataclass(frozen=True)
class SlideFiles:
    paths: Mapping[str, Path] = field(default_factory=dict)
    scales: Mapping[str, float] = field(default_factory=dict)
    """Microns per pixel, where the user gave them."""

    def only(self, slide_ids: Iterable[str]) -> "SlideFiles":
        wanted = list(slide_ids)
        return SlideFiles(
            {name: self.paths[name].absolute() for name in wanted if name in self.paths},
            {name: self.scales[name] for name in wanted if name in self.scales},
        )


def find_slide_files(
    slides: str | Path | None, patients: Patients, slide_mpp: str | float | Path | None = None
) -> SlideFiles:
    """The slides under `slides` from which these patients' features came, going by their names."""
    wanted = [slide.slide_id for own in patients.slides for slide in own]
    paths = {}
    if slides is not None:
        found = find_slides(slides)
        index = IdIndex(found)
        # Other tools name the features of x.ome.tif x.ome.
        names = {name: index.find(name) or index.find(name.removesuffix(".ome")) for name in wanted}
        paths = {name: found[match] for name, match in names.items() if match}
        if not paths:
            raise InputError(
                f"No slide in {slides} has the name of a feature file. Slides are named like "
                f"{name_some(found, 2)}, and features like {name_some(wanted, 2)}. Check --slides."
            )
    return SlideFiles(paths, given_scales(slide_mpp, wanted))


@dataclass(kw_only=True)
class Tissue:
    order: np.ndarray
    """The feature file's rows in hierarchy order."""
    tile_map: TileMap | None = None
    """In the file's row order. None without coordinates."""
    in_microns: bool = False
    origin: Sequence[int] | None = None
    """The level-0 corner of the scanned area, if it is known."""
    picture: Picture | None = None
    fault: str | None = None
    """Why a slide that was given cannot be shown."""
    remark: str | None = None
    """What else is missing."""

    def overview(self) -> Image.Image | None:
        return self._read(self.tile_map.box, self.tile_map.size) if self.tile_map else None

    def crop(self, row: int) -> Image.Image | None:
        if self.tile_map is None:
            return None
        side = self.tile_map.side
        return self._read((*self.tile_map.corners[row], side, side), (_CROP_PX, _CROP_PX))

    def _read(self, box: tuple[float, ...], size: tuple[int, int]) -> Image.Image | None:
        try:
            return Image.fromarray(self.picture.read(*box, size=size)) if self.picture else None
        except SlideError as error:
            self.fault = f"Part of the slide cannot be read ({error})."
            return None


@contextmanager
def open_tissue(slide: SlideFeatures, files: SlideFiles) -> Iterator[Tissue]:
    bag = slide.bag()
    tissue = Tissue(order=slide.layout().order, origin=bag.scan_origin)
    corners, side, in_microns, swapped = (
        bag.coords,
        bag.tile_side,
        bag.coords_in_microns,
        bag.axes_may_be_swapped,
    )
    path, mpp = files.paths.get(slide.slide_id), files.scales.get(slide.slide_id) or bag.slide_mpp
    del bag
    if corners is None or side is None:
        tissue.remark = "Its feature file has no coordinates, so there is a table and no map."
        yield tissue
        return
    if swapped:
        path = mpp = None
        tissue.remark = "Its feature file does not say which axis comes first, so the map may be mirrored."
    elif path is None:
        tissue.remark = "The slide is not at hand, so the map shows the tiles alone. See --slides."
    if path and not mpp:
        with suppress(SlideError), open_slide(path) as measured:
            mpp = measured.mpp
    if in_microns and mpp:
        corners, side, in_microns = np.rint(corners / mpp).astype(np.int64), side / mpp, False
    with ExitStack() as stack:
        try:
            if path:
                tissue.picture = _matching(stack.enter_context(open_picture(path)), corners, in_microns)
                tissue.origin = tissue.picture.bounds[:2]
        except SlideError as error:
            tissue.fault = f"The slide is not shown. {error}"
        tissue.in_microns = in_microns
        tissue.tile_map = TileMap.around(
            corners, side, microns_per_unit=1 if in_microns else mpp, detailed=tissue.picture is not None
        )
        yield tissue


def _matching(picture: Picture, corners: np.ndarray, in_microns: bool) -> Picture:
    if in_microns:
        raise SlideError("Its tiles are placed in microns, and its scale is unknown. Give --slide-mpp.")
    if (corners.max(0) >= (picture.width, picture.height)).any():
        x, y = corners.max(0)
        raise SlideError(
            f"It has {picture.width:,} x {picture.height:,} px, but its tiles start as far out as "
            f"{x:,.0f}, {y:,.0f}. Give the slide that the features came from."
        )
    return picture
