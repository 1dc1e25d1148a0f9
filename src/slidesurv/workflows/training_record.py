"""Who a model was trained and tested on. It lies beside the model's folder, which must name no patient."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from slidesurv.files import read_own_csv, write_csv
from slidesurv.training.patients import Patients
from slidesurv.training.saved_model import model_folder

_TRAINING_SLIDES = "training_slides.csv"


def write_training_slides(run: Path, patients: Patients, rows: Iterable[int]) -> None:
    slides = [(patients.ids[row], s.slide_id, s.content) for row in rows for s in patients.slides[row]]
    write_csv(run / _TRAINING_SLIDES, pd.DataFrame(slides, columns=["patient_id", "slide_id", "digest"]))


def training_slides(run: Path) -> Path | None:
    return _beside_model(run, _TRAINING_SLIDES)


def trained_on(run: Path, patients: Patients) -> dict[str, set[str]] | None:
    """Those whom the model has seen, with their ids in training. None if the run folder does not say."""
    if (listing := training_slides(run)) is None:
        return None
    seen = read_own_csv(listing)
    by_id = seen["patient_id"].groupby(seen["patient_id"].str.casefold()).agg(set)
    by_digest = seen["patient_id"].groupby(seen["digest"]).agg(set)
    names = {
        patient: set(by_id.get(patient.casefold(), ())).union(*(by_digest.get(s.content, ()) for s in slides))
        for patient, slides in zip(patients.ids, patients.slides, strict=True)
    }
    return {patient: own for patient, own in names.items() if own}


def tested_in(run: Path) -> dict[str, int]:
    """Each tested patient's fold."""
    if (predictions := _beside_model(run, "predictions.csv")) is None:
        return {}
    return read_own_csv(predictions).set_index("patient_id")["fold"].astype(int).to_dict()


def _beside_model(run: Path, name: str) -> Path | None:
    file = model_folder(run).resolve().parent / name
    return file if file.is_file() else None
