"""Features, outcomes, side inputs and folds, read and checked once for `train` and `compare`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from slidesurv.bags.bag import Provenance
from slidesurv.bags.read import find_feature_files
from slidesurv.cohorts.cohort import Cohort, load_cohort
from slidesurv.cohorts.covariates import parse_covariates
from slidesurv.cohorts.folds import FoldPlan, make_folds
from slidesurv.cohorts.omics import Omics, read_omics
from slidesurv.compute import device_name
from slidesurv.errors import InputError
from slidesurv.files import digest, read_own_csv
from slidesurv.options import ComputeOptions, TableOptions, TrainOptions
from slidesurv.progress import notify
from slidesurv.training.forecast import check_curve_size
from slidesurv.training.outcomes import Outcomes
from slidesurv.training.patients import Patients, load_patients
from slidesurv.training.side_inputs import SideInputs


@dataclass(frozen=True, kw_only=True)
class StudyInputs:
    cohort: Cohort
    patients: Patients
    outcomes: Outcomes
    side: SideInputs
    plans: Sequence[FoldPlan]
    """One for each repeat."""
    endpoint: str
    """Empty when neither the table nor the options say what the event is."""
    left_out: pd.DataFrame

    def identity(self) -> dict[str, str]:
        """A digest of each thing that the results depend on, by the name that a refusal gives it."""
        covariates = self.side.covariates
        tables = [*self.side.omics, self.side.guide]
        return {
            "features": digest([[(s.slide_id, s.content) for s in own] for own in self.patients.slides]),
            "outcomes": digest([self.endpoint, self.cohort.outcomes.to_csv()]),
            "covariates": digest(None if covariates is None else covariates.to_csv()),
            "omics": digest([table and table.fingerprint for table in tables]),
            "folds": digest(
                [[(f.number, f.train.tolist(), f.test.tolist()) for f in plan.folds] for plan in self.plans]
            ),
        }


def read_study(
    features: str | Path,
    clinical: str | Path,
    table: TableOptions,
    training: TrainOptions,
    compute: ComputeOptions,
    *,
    files: Mapping[str, Path] | None = None,
) -> StudyInputs:
    """`files` are the feature files to use, by default all those in `features`."""
    device = device_name(compute.device)
    files = files or find_feature_files(Path(features))
    cohort = load_cohort(clinical, list(files), table)
    plans = plan_folds(cohort, training)
    side = read_side_inputs(cohort, table, training)
    outcomes = Outcomes(
        cohort.outcomes["time_months"].to_numpy(float), cohort.outcomes["event"].to_numpy(bool)
    )
    notify(f"{len(outcomes)} patients, {outcomes.event.sum()} events; {plans[0].description}")
    return StudyInputs(
        cohort=cohort,
        patients=load_patients(cohort.slides, files, device=device),
        outcomes=outcomes,
        side=side,
        plans=plans,
        endpoint=cohort.reading.get("endpoint", ""),
        left_out=pd.concat(
            [not_extracted(Path(features)), cohort.left_out, plans[0].left_out], ignore_index=True
        ),
    )


def plan_folds(cohort: Cohort, options: TrainOptions) -> list[FoldPlan]:
    for name, least in {"seed": 0, "repeats": 1, "permutations": 0}.items():
        if getattr(options, name) < least:
            raise InputError(f"--{name} must be {least} or more, not {getattr(options, name)}.")
    if options.repeats > 1 and options.splits is not None:
        raise InputError("--repeats draws other folds, which --splits rules out. Give only one of them.")
    check_curve_size(cohort.outcomes["time_months"].to_numpy(float))
    return [
        make_folds(cohort, folds=options.folds, seed=seed, splits=options.splits, group_by=options.group_by)
        for seed in range(options.seed, options.seed + options.repeats)
    ]


def read_side_inputs(cohort: Cohort, table: TableOptions, training: TrainOptions) -> SideInputs:
    guides = read_omics_tables(training.guide_with or (), cohort)
    return SideInputs(
        columns=cohort.columns if table.covariates else None,
        covariates=parse_covariates(cohort, table.covariates) if table.covariates else None,
        omics=read_omics_tables(training.omics, cohort),
        guide=guides[0] if guides else None,
    )


def read_omics_tables(tables: str | Path | Iterable[str | Path], cohort: Cohort) -> list[Omics]:
    listed = [tables] if isinstance(tables, str | Path) else tables
    return [read_omics(table, list(cohort.outcomes.index), outcomes=cohort.outcomes) for table in listed]


def not_extracted(features: Path) -> pd.DataFrame:
    """The slides for which `extract` wrote no feature file, as rows of a left-out table."""
    rows = []
    if (listing := features / "slides.csv").is_file():
        slides = read_own_csv(listing)
        if {"slide_id", "status", "reason"} <= set(slides):
            rows = [
                ("slide", slide.slide_id, f"{slide.status} in extraction: {slide.reason}")
                for slide in slides[slides["status"] != "done"].itertuples()
            ]
    return pd.DataFrame(rows, columns=["kind", "id", "reason"], dtype=object)


def is_simulated(patients: Patients) -> bool:
    return all(patient.startswith("simulated-") for patient in patients.ids)


def describe_features(provenance: Provenance, width: int) -> dict[str, str]:
    scale = f"{provenance.tile_size} px at {provenance.mpp:g} um/px" if provenance.mpp else "not recorded"
    return {"Encoder": f"{provenance.encoder or 'not recorded'}, {width} features", "Tiles": scale}
