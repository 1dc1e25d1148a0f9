"""A folder of explained patients: a page for each, and their index."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from markupsafe import Markup

from slidesurv.errors import name_some
from slidesurv.files import digest, write_csv
from slidesurv.report.explanation import Explanation
from slidesurv.report.patient_index import index_entry, write_index
from slidesurv.report.patient_page import write_patient_page
from slidesurv.training.patients import Patients
from slidesurv.training.saved_model import SavedModel
from slidesurv.training.side_inputs import CodedSide
from slidesurv.workflows.explain_patient import explain_patient
from slidesurv.workflows.explain_tissue import SlideFiles
from slidesurv.workflows.study_inputs import is_simulated


@dataclass(kw_only=True)
class PatientPages:
    model: SavedModel
    patients: Patients
    side: CodedSide
    files: SlideFiles
    out: Path
    entries: list[dict[str, Any]] = field(default_factory=list)
    failed: int = 0
    """Slides that were given and cannot be shown."""
    slide_notes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        self.simulated = self.model.card.simulated or is_simulated(self.patients)
        self._spellings = Counter(patient.casefold() for patient in self.patients.ids)
        # Should this be stopped, an earlier index must not list a mix of two models' pages.
        for name in ("index.html", "patients.csv"):
            (self.out / name).unlink(missing_ok=True)

    def add(self, row: int, *, fold: int | None, trained_on: bool = False) -> Explanation:
        patient = explain_patient(
            self.model,
            self.patients,
            row,
            self.side,
            fold=fold,
            trained_on=trained_on,
            files=self.files,
            out=self.out,
            simulated=self.simulated,
        )
        page = f"patients/{self._file_stem(patient.patient_id)}.html"
        write_patient_page(
            self.out / page, patient, endpoint=self.model.card.endpoint, simulated=self.simulated
        )
        self.entries.append(index_entry(patient, page))
        for slide in patient.slides:
            self.failed += slide.failed
            if slide.note:
                self.slide_notes[slide.note].append(slide.slide_id)
        return patient

    @property
    def notes(self) -> list[str]:
        return [f"{name_some(slides, 1)}: {note}" for note, slides in self.slide_notes.items()]

    def finish(self, *, notes: list[str], phenotypes: Markup) -> tuple[Path, pd.DataFrame]:
        """Write index.html and patients.csv. Returns the first's path and the second's content."""
        table = pd.DataFrame(self.entries).drop(columns="shown").astype({"fold": "Int64"})
        write_csv(self.out / "patients.csv", table)
        index = write_index(
            self.out / "index.html",
            self.entries,
            notes=notes,
            phenotypes=phenotypes,
            endpoint=self.model.card.endpoint,
            simulated=self.simulated,
        )
        return index, table

    def _file_stem(self, patient_id: str) -> str:
        """An id may hold a slash, or differ from another only in letter case."""
        stem = re.sub(r"^\.|[^A-Za-z0-9_.-]", "_", patient_id)[:100]
        twins = self._spellings[patient_id.casefold()]
        return stem if stem == patient_id and twins == 1 else f"{stem}-{digest(patient_id)[:8]}"
