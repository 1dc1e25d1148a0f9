"""Patients to be scored by a saved model, from their slides or their feature files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from slidesurv.bags.read import find_feature_files, holds_features
from slidesurv.cohorts.cohort import Cohort, load_new_patients
from slidesurv.compute import device_name, resolve_device
from slidesurv.encoding.encoder import find_encoder
from slidesurv.errors import InputError
from slidesurv.files import locked_folder
from slidesurv.models.interface import Aggregator
from slidesurv.options import ComputeOptions, ScoringOptions, TableOptions, pick, refuse_unknown
from slidesurv.progress import notify
from slidesurv.slides.find import find_slides
from slidesurv.training.forecast import check_curve_size
from slidesurv.training.patients import Patients, load_patients
from slidesurv.training.saved_model import SavedModel, load_model
from slidesurv.training.side_inputs import CodedSide, SideInputs
from slidesurv.workflows.extract import ExtractResult, extract
from slidesurv.workflows.run_folder import RECORD
from slidesurv.workflows.study_inputs import not_extracted, read_omics_tables


@dataclass(frozen=True, kw_only=True)
class NewPatients:
    model: SavedModel
    cohort: Cohort
    patients: Patients
    side: CodedSide
    missing_inputs: np.ndarray | None
    left_out: pd.DataFrame
    notes: list[str]
    failed: int
    """Slides that could not be encoded."""


@contextmanager
def new_patients(
    run: Path,
    source: Path,
    out: Path,
    *,
    clinical: str | Path | None,
    aggregator: type[Aggregator] | None,
    options: Mapping[str, Any],
) -> Iterator[NewPatients]:
    """Hold `out` until the block ends. Slides in `source` are first encoded into `out`/features."""
    refuse_unknown(options, ScoringOptions, TableOptions, ComputeOptions)
    scoring, compute = pick(ScoringOptions, options), pick(ComputeOptions, options)
    if (out / RECORD).exists():
        raise InputError(
            f"--out {out} holds a training run, whose results would be lost. "
            f"Name another folder, such as {out / 'new'}."
        )
    model = load_model(run, device=resolve_device(compute.device), aggregator=aggregator)
    if not source.exists():
        raise InputError(f"{source} does not exist. Give slides or feature files.")
    with locked_folder(out):
        yield _read(model, source, out, clinical, scoring, pick(TableOptions, options), compute)


def _read(
    model: SavedModel,
    source: Path,
    out: Path,
    clinical: str | Path | None,
    scoring: ScoringOptions,
    table: TableOptions,
    compute: ComputeOptions,
) -> NewPatients:
    trained_for = model.card.endpoint or table.endpoint
    if table.endpoint not in (trained_for, TableOptions.endpoint):
        raise InputError(f"The model predicts {trained_for}, so --endpoint {table.endpoint} cannot judge it.")
    table = replace(table, endpoint=trained_for)  # type: ignore[arg-type]
    failed = 0
    if holds_features(source):
        files = find_feature_files(source)
    else:
        extracted = _encode(model, source, out / "features", scoring, compute, clinical, table)
        source, files, failed = extracted.folder, extracted.files, extracted.failed
    cohort = load_new_patients(clinical, list(files), table)
    check_curve_size(cohort.outcomes["time_months"].to_numpy(float))
    side = SideInputs(columns=cohort.columns, omics=read_omics_tables(scoring.omics, cohort))
    coded, side_notes = model.code_side(side, len(cohort.outcomes))
    model.card.folds[0].side.refuse_other_coding(side)
    patients = load_patients(
        cohort.slides, files, device=device_name(compute.device), check=model.check_source
    )
    model.check_coords(patients)
    unchecked = model.check_source(patients.provenance, patients.feature_width)
    return NewPatients(
        model=model,
        cohort=cohort,
        patients=patients,
        side=coded,
        missing_inputs=model.card.folds[0].side.missing_inputs(side),
        left_out=pd.concat([not_extracted(source), cohort.left_out], ignore_index=True),
        notes=[
            *filter(None, [unchecked]),
            *(note for table in side.omics for note in table.notes),
            *side_notes,
        ],
        failed=failed,
    )


def _encode(
    model: SavedModel,
    slides: Path,
    out: Path,
    scoring: ScoringOptions,
    compute: ComputeOptions,
    clinical: str | Path | None,
    table: TableOptions,
) -> ExtractResult:
    trained = model.card.provenance
    settings = {name: getattr(trained, name) for name in ("mpp", "tile_size", "min_tissue")}
    if trained.encoder is None or trained.weights_digest is None or None in settings.values():
        raise InputError(
            f"{slides} holds no feature files, and this model was trained on features that slidesurv did not "
            "extract. Encode the new slides as those were, and give their feature files."
        )
    encoder = scoring.encoder or trained.encoder
    if find_encoder(encoder).digest != trained.weights_digest:
        raise InputError(
            f"The encoder {encoder} has other weights than the model was trained with. See --encoder."
        )
    # A fault in the table should show now, not after hours of encoding.
    load_new_patients(clinical, list(find_slides(slides)), table)
    precision = "int8" if trained.precision == "int8" else "auto"
    extracted = extract(
        slides,
        out=out,
        encoder=encoder,
        precision=precision,
        slide_mpp=scoring.slide_mpp,
        **settings,
        **vars(compute),
    )
    notify(extracted.summary())
    if not extracted.files:
        raise InputError(f"No slide gave features. The reasons are in {out / 'slides.csv'}.")
    return extracted
