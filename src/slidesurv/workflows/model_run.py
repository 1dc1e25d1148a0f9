"""One model on one study: its folds to fit, and the run folder that they become."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from markupsafe import Markup
from matplotlib.figure import Figure

from slidesurv.errors import InputError, name_some
from slidesurv.files import digest
from slidesurv.options import ComputeOptions, TrainOptions
from slidesurv.report.study import Study
from slidesurv.report.study_report import write_study_report
from slidesurv.training.cohort_summary import summarise_cohort
from slidesurv.training.cross_validation import CrossValidation, run_folds
from slidesurv.training.network import Architecture, choose_architecture
from slidesurv.training.out_of_fold import OutOfFold, permutation_p, shuffled
from slidesurv.training.recipe import Recipe, adjusted, load_recipe
from slidesurv.training.saved_model import ModelCard, SavedModel, load_model, save_model
from slidesurv.workflows.explain_cohort import describe_experts, describe_phenotypes
from slidesurv.workflows.explain_tissue import SlideFiles
from slidesurv.workflows.prediction_files import write_predictions
from slidesurv.workflows.result import Result
from slidesurv.workflows.run_folder import claimed, work_folder
from slidesurv.workflows.study_inputs import StudyInputs, describe_features, is_simulated
from slidesurv.workflows.training_record import write_training_slides


@dataclass(frozen=True, kw_only=True)
class TrainResult(Result):
    folder: Path
    report: Path
    statement: str
    predictions: pd.DataFrame
    curves: pd.DataFrame
    metrics: dict[str, Any]
    left_out: pd.DataFrame
    figures: dict[str, Figure]
    failed: int = 0
    """Slides that `run` could not encode."""

    def summary(self) -> str:
        failed = f"{self.failed} slide(s) failed: see features/slides.csv.\n" * bool(self.failed)
        return f"{self.statement}\n\n{failed}Report: {self.report}"


def architecture_of(options: TrainOptions, *, side_inputs: bool) -> Architecture:
    recipe = load_recipe(options.recipe, config=options.config, epochs=options.epochs)
    if side_inputs and recipe.members == 1:
        # Only held-out patients can say how to weigh the image against the other inputs.
        recipe = adjusted(recipe, {"members": Recipe().members})
    architecture = choose_architecture(options.model, options.head, recipe)
    if options.guide_with and architecture.aggregator is None:
        raise InputError("--guide-with trains a network, and --model linear has none. Choose another model.")
    return architecture


def lacking_coords(architecture: Architecture, inputs: StudyInputs) -> str | None:
    """Why this model cannot run on these features, if it cannot."""
    if architecture.aggregator and architecture.aggregator.needs_coords and inputs.patients.without_coords:
        return (
            f"it needs tile coordinates, and these have none: {name_some(inputs.patients.without_coords, 2)}"
        )
    return None


@dataclass(frozen=True)
class ModelRun:
    inputs: StudyInputs
    architecture: Architecture
    options: TrainOptions
    out: Path

    @cached_property
    def identity(self) -> dict[str, str]:
        return self.inputs.identity() | {
            "model": self.architecture.identity(),
            "head": self.architecture.head,
            "recipe": digest(self.architecture.recipe.model_dump()),
            "seed": str(self.options.seed),
            "slidesurv version": version("slidesurv"),
        }

    @cached_property
    def repeats(self) -> list[CrossValidation]:
        return [
            CrossValidation(
                architecture=self.architecture,
                patients=self.inputs.patients,
                outcomes=self.inputs.outcomes,
                side=self.inputs.side,
                folds=plan.folds,
                seed=self.options.seed + number,
                folder=work_folder(self.out, self.identity) / f"repeat-{number}",
            )
            for number, plan in enumerate(self.inputs.plans)
        ]

    @cached_property
    def shuffles(self) -> list[CrossValidation]:
        return [shuffled(self.repeats[0], number) for number in range(self.options.permutations)]

    @property
    def jobs(self) -> list[CrossValidation]:
        return [*self.repeats, *self.shuffles]

    @property
    def recipe_name(self) -> str:
        if self.architecture.aggregator is None:
            return "ridge"
        changed = self.architecture.recipe.changes_from(self.options.recipe)
        return self.options.recipe + f" ({', '.join(changed)})" * bool(changed)

    def save_model(self) -> None:
        """Write the model folder from the finished folds, and beside it who was trained on."""
        patients, folds = self.inputs.patients, OutOfFold(self.repeats[0]).folds
        card = ModelCard(
            model=self.architecture.name,
            head=self.architecture.head,
            recipe_name=self.recipe_name,
            recipe=self.architecture.recipe,
            endpoint=self.inputs.endpoint,
            simulated=is_simulated(patients),
            provenance=patients.provenance,
            feature_width=patients.feature_width,
            folds=[fold.spec for fold in folds],
        )
        trained = sorted({row for fold in self.repeats[0].folds for row in fold.train})
        write_training_slides(self.out, patients, trained)
        cohort = summarise_cohort(patients, self.inputs.outcomes, np.array(trained))
        save_model(self.out / "model", card, [fold.weights for fold in folds], cohort)

    def load_model(self, device: torch.device) -> SavedModel:
        return load_model(self.out, device=device, aggregator=self.architecture.aggregator)

    def report(self, sections: Sequence[Markup] = ()) -> TrainResult:
        """Write the predictions, the metrics and the report from the finished folds and the saved model.

        `sections` take the place of the one on phenotypes, for a caller that has the slides.
        """
        inputs, pooled = self.inputs, OutOfFold(self.repeats[0])
        predictions, rows = pooled.predictions(), pooled.rows
        known = inputs.cohort.outcomes.iloc[rows].astype({"event": int}).reset_index()
        known.insert(1, "fold", predictions.fold)
        months = predictions.curve_months
        missing = pooled.folds[0].spec.side.missing_inputs(inputs.side)
        table, curves = write_predictions(
            self.out,
            known,
            pooled.forecast(),
            months,
            last_month=int(months[-1]),
            missing_inputs=None if missing is None else missing[rows],
        )
        study = Study(
            patients=table,
            predictions=predictions,
            endpoint=inputs.endpoint,
            slide_count=sum(len(inputs.patients.slides[row]) for row in rows),
            left_out=inputs.left_out,
            reading=inputs.cohort.reading,
            settings=self._settings(),
            side_inputs=pooled.side_inputs,
            alternatives={name: pooled.predictions(name) for name in pooled.alternatives},
            repeats=[OutOfFold(job).predictions() for job in self.repeats[1:]],
            shares=pooled.shares,
            site=None if inputs.cohort.site is None else inputs.cohort.site.iloc[rows],
            covariates=None if inputs.side.covariates is None else inputs.side.covariates.iloc[rows],
            permutation_p=permutation_p(self.repeats[0], self.shuffles) if self.shuffles else None,
            simulated=is_simulated(inputs.patients),
            notes=self._notes(pooled),
        )
        model, folds = self.load_model(torch.device("cpu")), self.repeats[0].folds
        if not sections:
            sections = [describe_phenotypes(model, inputs.patients, inputs.cohort, rows, SlideFiles())]
        experts, expert_figures = describe_experts(model, inputs.patients, folds, self.out / "figures")
        report = write_study_report(study, self.out, sections=[*sections, experts])
        return TrainResult(
            folder=self.out,
            report=report.path,
            statement=report.statement,
            predictions=table,
            curves=curves,
            metrics=report.metrics,
            left_out=inputs.left_out,
            figures=report.figures | expert_figures,
        )

    def _settings(self) -> dict[str, str]:
        side, patients = self.inputs.side, self.inputs.patients
        settings = {
            "Model": self.architecture.name,
            "Head": self.architecture.head,
            "Recipe": self.recipe_name,
            **describe_features(patients.provenance, patients.feature_width),
            "Covariates": "" if side.covariates is None else ", ".join(side.covariates),
            "Omics": ", ".join(table.name for table in side.omics),
            "Guided in training by": f"{side.guide.name} (slidesurv's own method)" if side.guide else "",
            "Folds": self.inputs.plans[0].description,
            "Seed": str(self.options.seed),
            "slidesurv": version("slidesurv"),
        }
        return {name: value for name, value in settings.items() if value}

    def _notes(self, pooled: OutOfFold) -> list[str]:
        side, patients = self.inputs.side, self.inputs.patients
        notes = [note for table in (*side.omics, side.guide) if table for note in table.notes]
        for fold, result in zip(pooled.job.folds, pooled.folds, strict=True):
            notes += [f"Fold {fold.number}, {note}" for note in result.spec.side.encode(side, fold.test)[1]]
        if 0 < len(patients.without_coords) < sum(map(len, patients.slides)):
            notes.append(
                f"Neighbour contrast is not used: no coordinates in {name_some(patients.without_coords)}."
            )
        return notes


@contextmanager
def fitted(runs: Sequence[ModelRun], compute: ComputeOptions) -> Iterator[None]:
    """Fit and save each run's model. Their folders are held, and unfinished, until the block ends."""
    jobs = [job for run in runs for job in run.jobs]  # A fold that is too small is refused before any write.
    with ExitStack() as claims:
        for run in runs:
            claims.enter_context(claimed(run.out, run.identity, overwrite=run.options.overwrite))
        run_folds(jobs, compute)
        for run in runs:
            run.save_model()
        yield
