"""Show why a model gives each patient their risk."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from slidesurv.bags.read import holds_features
from slidesurv.cohorts.cohort import count_left_out
from slidesurv.errors import name_some
from slidesurv.files import write_csv
from slidesurv.models.interface import Aggregator
from slidesurv.workflows.explain_cohort import describe_phenotypes
from slidesurv.workflows.explain_pages import list_pages, slide_notes, write_pages
from slidesurv.workflows.explain_patient import Explainer, Wanted
from slidesurv.workflows.explain_tissue import find_slide_files
from slidesurv.workflows.new_patients import NewPatients, new_patients
from slidesurv.workflows.result import Result
from slidesurv.workflows.study_inputs import is_simulated
from slidesurv.workflows.training_record import tested_in, trained_on, training_slides


@dataclass(frozen=True, kw_only=True)
class ExplainResult(Result):
    folder: Path
    index: Path
    patients: pd.DataFrame
    """The rows of patients.csv."""
    left_out: pd.DataFrame
    notes: list[str]
    failed: int
    """Slides that could not be encoded or shown."""

    def summary(self) -> str:
        return "\n".join([f"Explained {len(self.patients)} patient(s).", *self.notes, f"Index: {self.index}"])


def explain(
    run: str | Path,
    input: str | Path,
    *,
    out: str | Path,
    slides: str | Path | None = None,
    clinical: str | Path | None = None,
    aggregator: type[Aggregator] | None = None,
    **options: Any,
) -> ExplainResult:
    """Write heatmaps, QuPath layers and a page for each patient in `input`, by the model in `run`.

    `slides` holds the slides behind the feature files in `input`. The other arguments are those of `predict`.
    """
    run, source, out = Path(run), Path(input), Path(out)
    if clinical is None and options.get("slide_table") is None:
        # A training patient's slides form one bag, as they did in training.
        options["slide_table"] = training_slides(run)
    with new_patients(run, source, out, clinical=clinical, aggregator=aggregator, options=options) as new:
        model, patients, rows = new.model, new.patients, np.arange(len(new.patients))
        slides = slides or (None if holds_features(source) else source)
        files = find_slide_files(slides, patients, options.get("slide_mpp"))
        folds, seen, fold_notes = _held_out_folds(run, new)

        simulated = model.card.simulated or is_simulated(patients)
        explainer = Explainer(model, patients, new.side, files, out, simulated)
        wanted = [Wanted(row, folds.get(name), name in seen) for row, name in enumerate(patients.ids)]
        pages = write_pages(explainer, wanted)
        notes = [*new.notes, *fold_notes, *slide_notes(pages)]
        notes += [f"Left out: {line}" for line in count_left_out(new.left_out)]
        write_csv(out / "left_out.csv", new.left_out)
        phenotypes = describe_phenotypes(model, patients, new.cohort, rows, files)
        index, listed = list_pages(explainer, pages, notes=notes, phenotypes=phenotypes)
    failed = new.failed + sum(page.failed for page in pages)
    return ExplainResult(
        folder=out, index=index, patients=listed, left_out=new.left_out, notes=notes, failed=failed
    )


def _held_out_folds(run: Path, new: NewPatients) -> tuple[dict[str, int], list[str], list[str]]:
    """The fold that tested each training patient, the training patients with no such fold, and notes."""
    seen = trained_on(run, new.patients)
    if seen is None:
        return (
            {},
            [],
            ["The model came without its run folder, so its training patients cannot be told apart."],
        )
    tested, folds = tested_in(run), {}
    for patient, names in seen.items():
        own = {tested.get(name) for name in names}
        if len(own) == 1 and (fold := own.pop()) is not None:
            folds[patient] = fold
    optimistic = [patient for patient in seen if patient not in folds]
    notes = []
    if folds:
        notes.append(
            f"{len(folds)} patient(s) have a training patient's id or features, and are explained by the "
            "fold model that did not train on them."
        )
    if optimistic:
        notes.append(f"No one fold held out {name_some(optimistic)}: these predictions are optimistic.")
    return folds, optimistic, notes
