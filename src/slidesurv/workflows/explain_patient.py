"""One patient explained: a folder of tables and overlays for each slide, and what their page shows."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from slidesurv.files import whole_file, write_csv
from slidesurv.report.explanation import Explanation, SlideView, TopTile
from slidesurv.report.layers import LAYER_NAMES, slide_layers
from slidesurv.report.overlay import overlay_png
from slidesurv.report.qupath import write_geojson
from slidesurv.training.attribution import attribute
from slidesurv.training.forecast import patient_figures
from slidesurv.training.patients import Patients
from slidesurv.training.phenotypes import assign_phenotypes
from slidesurv.training.saved_model import SavedModel
from slidesurv.training.side_inputs import CodedSide
from slidesurv.workflows.explain_tissue import SlideFiles, Tissue, open_tissue

_TOP_TILES = 6
_TABLE, _GEOJSON = "tiles.csv", "tiles.geojson"
_UNKNOWN_ORIGIN = " QuPath crops some formats (MIRAX, Leica): their GeoJSON lines up only with --slides."


@dataclass(frozen=True)
class Wanted:
    row: int
    fold: int | None
    """The fold whose model explains the patient. None is all of them."""
    trained_on: bool = False


@dataclass(frozen=True)
class Explainer:
    """A model, the patients that it can explain, and where their files go."""

    model: SavedModel
    patients: Patients
    side: CodedSide
    files: SlideFiles
    out: Path
    simulated: bool

    def for_rows(self, rows: list[int]) -> "Explainer":
        """For another process, which may have another working folder."""
        ids, slides = [self.patients.ids[row] for row in rows], [self.patients.slides[row] for row in rows]
        return replace(
            self,
            patients=replace(self.patients, ids=ids, slides=slides),
            side={
                fold: {name: own[rows] for name, own in coded.items()} for fold, coded in self.side.items()
            },
            out=self.out.absolute(),
            files=self.files.only(slide.slide_id for own in slides for slide in own),
        )


def explain_patient(explainer: Explainer, wanted: Wanted) -> Explanation:
    """Each slide's files go to a folder of its name."""
    model, patients, row = explainer.model, explainer.patients, wanted.row
    folds = [own for own in model.folds if wanted.fold in (None, own.spec.fold)]
    found, slides = attribute(folds, patients, row, explainer.side), patients.slides[row]
    phenotypes = [assign_phenotypes(slide.tiles()[0], model.cohort.phenotypes) for slide in slides]
    scores = pd.DataFrame(
        {
            "kept": True if found.kept is None else found.kept,
            "group": pd.array(
                [None] * len(found.contribution) if found.group is None else found.group, "Int64"
            ),
            "phenotype": np.concatenate(phenotypes) + 1,
            "attention": np.nan if found.attention is None else found.attention,
            "contribution": found.contribution.astype(np.float32),
        }
    )
    ranked = scores["contribution"].sort_values(kind="stable")
    lowering, raising = ranked[ranked < 0].index[:_TOP_TILES], ranked[ranked > 0].index[::-1][:_TOP_TILES]

    views, top, start = [], {}, 0
    for number, slide in enumerate(slides):
        with open_tissue(slide, explainer.files) as tissue:
            tiles = scores[start : start + slide.tile_count].set_axis(tissue.order).sort_index()
            for place in (*lowering, *raising):
                if 0 <= place - start < slide.tile_count:
                    own = int(tissue.order[place - start])
                    top[place] = TopTile(
                        slide=number,
                        row=own,
                        contribution=scores.at[place, "contribution"],
                        phenotype=scores.at[place, "phenotype"],
                        picture=tissue.crop(own),
                    )
            views.append(_write_slide(explainer, slide.slide_id, tiles, scores, tissue))
        start += slide.tile_count

    forecast = found.forecast
    return Explanation(
        patient_id=patients.ids[row],
        figures=patient_figures(forecast, np.arange(forecast.survival.shape[1])).to_dict("records")[0],
        fold=wanted.fold,
        trained_on=wanted.trained_on,
        survival=forecast.survival[0],
        members=forecast.members[:, 0],
        cohort_survival=model.cohort.survival,
        start=found.start,
        side_parts=found.side_parts,
        tiles=scores,
        slides=views,
        raising=[top[place] for place in raising],
        lowering=[top[place] for place in lowering],
    )


def _write_slide(
    explainer: Explainer, slide_id: str, tiles: pd.DataFrame, patient: pd.DataFrame, tissue: Tissue
) -> SlideView:
    """`tiles` are the slide's scores in the feature file's row order, and `patient` those of all slides."""
    folder, tile_map, remark = explainer.out / slide_id, tissue.tile_map, tissue.remark
    # Another model's layers must not pass for this one's.
    for name in (_GEOJSON, *(f"{layer}.png" for layer in LAYER_NAMES)):
        (folder / name).unlink(missing_ok=True)
    table = tiles.reindex(columns=["x", "y", *tiles.columns])
    if tile_map:
        table[["x_um", "y_um"] if tissue.in_microns else ["x", "y"]] = tile_map.corners
    write_csv(folder / _TABLE, table)

    written, overview = [_TABLE], tissue.overview()
    layers = slide_layers(tiles, patient) if tile_map else []
    if tile_map:
        if not tissue.in_microns:
            origin = tissue.origin or (0, 0)
            write_geojson(folder / _GEOJSON, table, layers[-1], side=tile_map.side, origin=origin)
            written.append(_GEOJSON)
            remark = remark and remark + _UNKNOWN_ORIGIN * (tissue.origin is None)
        for layer in layers:
            with whole_file(folder / f"{layer.name}.png") as scratch:
                scratch.write_bytes(
                    overlay_png(layer, tile_map, overview, slide_id=slide_id, simulated=explainer.simulated)
                )
            written.append(f"{layer.name}.png")
    return SlideView(
        slide_id=slide_id,
        files=written,
        tile_map=tile_map,
        layers=layers,
        tissue=overview,
        note=tissue.fault or remark,
        failed=tissue.fault is not None,
    )
