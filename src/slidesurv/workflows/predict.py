"""Score new patients with a saved model and, where their outcomes are known, validate it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from slidesurv.cohorts.cohort import count_left_out
from slidesurv.errors import InputError, name_some
from slidesurv.evaluation.predictions import Predictions
from slidesurv.files import write_csv
from slidesurv.models.interface import Aggregator
from slidesurv.report.study import Study
from slidesurv.report.study_report import StudyReport, write_study_report
from slidesurv.training.forecast import Forecast, curve_months
from slidesurv.workflows.new_patients import NewPatients, new_patients
from slidesurv.workflows.prediction_files import write_predictions
from slidesurv.workflows.result import Result
from slidesurv.workflows.study_inputs import describe_features, is_simulated
from slidesurv.workflows.training_record import trained_on


@dataclass(frozen=True, kw_only=True)
class PredictResult(Result):
    folder: Path
    predictions: pd.DataFrame
    curves: pd.DataFrame
    left_out: pd.DataFrame
    notes: list[str]
    failed: int
    """Slides that could not be encoded."""
    report: Path | None = None
    """This and the rest are there after an external validation."""
    statement: str | None = None
    metrics: dict[str, Any] | None = None
    figures: dict[str, Figure] | None = None

    def summary(self) -> str:
        lines = [f"Scored {len(self.predictions)} patient(s).", *self.notes]
        lines += [f"Left out: {line}" for line in count_left_out(self.left_out)]
        lines.append(f"Predictions: {self.folder / 'predictions.csv'}")
        if self.report:
            lines += ["", str(self.statement), "", f"Report: {self.report}"]
        return "\n".join(lines)


def predict(
    run: str | Path,
    input: str | Path,
    *,
    out: str | Path,
    clinical: str | Path | None = None,
    aggregator: type[Aggregator] | None = None,
    **options: Any,
) -> PredictResult:
    """Score the slides or feature files in `input` with the model in `run`, which stays frozen.

    `clinical` gives covariates, and outcomes for an external validation. `aggregator` is your own class
    if the model was trained with one. The other options are those of `ScoringOptions` (omics, slide_mpp,
    encoder), `TableOptions` and `ComputeOptions`.
    """
    run, out = Path(run), Path(out)
    with new_patients(
        run, Path(input), out, clinical=clinical, aggregator=aggregator, options=options
    ) as new:
        model, outcomes = new.model, new.cohort.outcomes
        followed = outcomes["time_months"].notna()
        notes = [*new.notes, *_training_overlap(run, new, followed)]
        months = curve_months(outcomes["time_months"].to_numpy(float), at_least=model.follow_up_months)
        forecast = model.forecast(new.patients, new.side, months)
        if unfamiliar := list(outcomes.index[forecast.distance > 1]):
            notes.append(f"Tissue unlike the training data, so take care: {name_some(unfamiliar)}.")

        for earlier in ("report.html", "metrics.json"):
            (out / earlier).unlink(missing_ok=True)
        known = outcomes.assign(event=outcomes["event"].astype("Int64").where(followed))
        known = (known if followed.any() else known[[]]).reset_index()
        table, curves = write_predictions(
            out, known, forecast, months, last_month=model.follow_up_months, missing_inputs=new.missing_inputs
        )
        write_csv(out / "left_out.csv", new.left_out)
        result = PredictResult(
            folder=out,
            predictions=table,
            curves=curves,
            left_out=new.left_out,
            notes=notes,
            failed=new.failed,
        )
        if not followed.any():
            return result
        report = _validate(new, forecast, months, result)
    return replace(
        result, report=report.path, statement=report.statement, metrics=report.metrics, figures=report.figures
    )


def _training_overlap(run: Path, new: NewPatients, followed: pd.Series) -> list[str]:
    """Refuse to validate on training patients. Returns notes."""
    seen = trained_on(run, new.patients)
    if seen is None:
        unchecked = (
            "The model came without its run folder, so overlap with its training patients was not checked."
        )
        return [unchecked] if followed.any() else []
    if judged := [patient for patient in seen if followed[patient]]:
        raise InputError(
            f"This is no external validation: the model was trained on {len(judged)} of these patients "
            f"({name_some(judged)}), going by their ids or features. Leave them out, or rename ids that "
            "match by chance. The run's own predictions.csv holds their out-of-fold predictions."
        )
    return [f"The model was trained on {name_some(seen)}: these predictions are optimistic."] if seen else []


def _validate(new: NewPatients, forecast: Forecast, months: np.ndarray, result: PredictResult) -> StudyReport:
    rows = np.flatnonzero(result.predictions["time_months"].notna())
    outcomes, card = new.cohort.outcomes.iloc[rows], new.model.card
    study = Study(
        patients=result.predictions.iloc[rows],
        predictions=Predictions(
            time_months=outcomes["time_months"].to_numpy(float),
            event=outcomes["event"].to_numpy(bool),
            fold=np.zeros(len(rows), int),
            risk=forecast.risk[rows],
            curve_months=months,
            survival=forecast.survival[rows],
        ),
        endpoint=card.endpoint,
        slide_count=sum(len(new.patients.slides[row]) for row in rows.tolist()),
        left_out=new.left_out,
        reading=new.cohort.reading,
        settings={
            "Model": card.model,
            "Head": card.head,
            "Recipe": card.recipe_name,
            **describe_features(card.provenance, card.feature_width),
            "Training follow-up": f"{new.model.follow_up_months} months",
        },
        site=None if new.cohort.site is None else new.cohort.site.iloc[rows],
        side_inputs=card.folds[0].side.input_names,
        external=True,
        simulated=card.simulated or is_simulated(new.patients),
        notes=result.notes,
    )
    return write_study_report(study, result.folder)
