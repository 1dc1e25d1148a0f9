"""A folder of explained patients: a page for each, and their index."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from markupsafe import Markup

from slidesurv.compute import map_tasks, usable_cores
from slidesurv.errors import name_some
from slidesurv.files import digest, write_csv
from slidesurv.progress import counted
from slidesurv.report.patient_index import index_entry, preview, write_index
from slidesurv.report.patient_page import write_patient_page
from slidesurv.training.patients import Patients
from slidesurv.workflows.explain_patient import Explainer, Wanted, explain_patient

_PATIENTS_PER_TASK = 8
# Each process holds the libraries, and several copies of one patient's features.
_MOST_PROCESSES, _MOST_VALUES_AT_ONCE = 8, 50_000_000


class Page(NamedTuple):
    entry: dict[str, Any]
    """The patient's line in the index."""
    preview: dict[str, Any]
    notes: dict[str, str]
    """By slide id."""
    failed: int
    """Slides that were given and cannot be shown."""


def write_pages(explainer: Explainer, wanted: Sequence[Wanted], *, previews: bool = False) -> list[Page]:
    """Write these patients' pages and files, several at once where that is worth it."""
    # Should this be stopped, an earlier index must not list a mix of two models' pages.
    for name in ("index.html", "patients.csv"):
        (explainer.out / name).unlink(missing_ok=True)
    ids, paths = explainer.patients.ids, _page_paths(explainer.patients)
    processes = _processes(explainer, len(wanted))
    step, tasks = _PATIENTS_PER_TASK if processes > 1 else 1, []
    for start in range(0, len(wanted), step):
        some = wanted[start : start + step]
        rows = [each.row for each in some]
        tasks.append(_Task(explainer.for_rows(rows), some, [paths[row] for row in rows], previews))
    done = chain.from_iterable(map_tasks(_Task.run, tasks, processes=processes))
    pages = {
        page.entry["patient_id"]: page for page in counted(done, "Explaining patients", total=len(wanted))
    }
    return [pages[ids[each.row]] for each in wanted]


def slide_notes(pages: Sequence[Page]) -> list[str]:
    slides = defaultdict(list)
    for slide_id, note in (item for page in pages for item in page.notes.items()):
        slides[note].append(slide_id)
    return [f"{name_some(ids, 1)}: {note}" for note, ids in slides.items()]


def list_pages(
    explainer: Explainer, pages: Sequence[Page], *, notes: list[str], phenotypes: Markup
) -> tuple[Path, pd.DataFrame]:
    """Write index.html and patients.csv. Returns the first's path and the second's content."""
    entries = [page.entry for page in pages]
    table = pd.DataFrame(entries).drop(columns="shown").astype({"fold": "Int64"})
    write_csv(explainer.out / "patients.csv", table)
    index = write_index(
        explainer.out / "index.html",
        entries,
        notes=notes,
        phenotypes=phenotypes,
        endpoint=explainer.model.card.endpoint,
        simulated=explainer.simulated,
    )
    return index, table


@dataclass(frozen=True)
class _Task:
    explainer: Explainer
    """Of the wanted patients alone, so that it is quick to send to another process."""
    wanted: Sequence[Wanted]
    paths: Sequence[str]
    previews: bool

    def run(self) -> list[Page]:
        explainer, pages = self.explainer, []
        for row, (wanted, path) in enumerate(zip(self.wanted, self.paths, strict=True)):
            patient = explain_patient(explainer, replace(wanted, row=row))
            write_patient_page(
                explainer.out / path,
                patient,
                endpoint=explainer.model.card.endpoint,
                simulated=explainer.simulated,
            )
            notes = {slide.slide_id: slide.note for slide in patient.slides if slide.note}
            failed = sum(slide.failed for slide in patient.slides)
            pages.append(
                Page(index_entry(patient, path), preview(patient) if self.previews else {}, notes, failed)
            )
        return pages


def _processes(explainer: Explainer, count: int) -> int:
    if any(network.centre.is_cuda for fold in explainer.model.folds for network in fold.networks):
        return 1
    largest = int(explainer.patients.tile_counts.max()) * explainer.patients.feature_width
    return min(
        usable_cores(), _MOST_PROCESSES, _MOST_VALUES_AT_ONCE // largest, count // (2 * _PATIENTS_PER_TASK)
    )


def _page_paths(patients: Patients) -> list[str]:
    """An id may hold a slash, or differ from another only in letter case."""
    spellings, paths = Counter(patient.casefold() for patient in patients.ids), []
    for patient in patients.ids:
        stem = re.sub(r"^\.|[^A-Za-z0-9_.-]", "_", patient)[:100]
        if stem != patient or spellings[patient.casefold()] > 1:
            stem = f"{stem}-{digest(patient)[:8]}"
        paths.append(f"patients/{stem}.html")
    return paths
