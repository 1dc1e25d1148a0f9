"""Several models, or the paper's ablations, on the same folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from slidesurv.errors import InputError
from slidesurv.models.interface import Aggregator
from slidesurv.models.registry import AGGREGATORS
from slidesurv.options import ComputeOptions, TableOptions, TrainOptions, pick, refuse_unknown
from slidesurv.report.comparison_report import ComparisonRow, write_comparison
from slidesurv.training.network import LINEAR, Architecture, choose_architecture
from slidesurv.training.out_of_fold import OutOfFold
from slidesurv.training.recipe import adjusted
from slidesurv.workflows.model_run import ModelRun, architecture_of, fitted, lacking_coords
from slidesurv.workflows.result import Result
from slidesurv.workflows.study_inputs import is_simulated, read_study

FULL = "default"
ABLATIONS: dict[str, dict[str, Any]] = {
    "quantile-0.5": {"quantile": 0.5},
    "quantile-0.75": {"quantile": 0.75},
    "no-filter": {"filter": False},
    "no-hierarchy": {"hierarchy": False},
    "one-expert": {"experts": 1},
}

Models = str | Sequence[str | type[Aggregator]]


@dataclass(frozen=True, kw_only=True)
class CompareResult(Result):
    folder: Path
    report: Path
    table: pd.DataFrame
    """The rows of comparison.csv."""
    markdown: str
    figures: dict[str, Figure]

    def summary(self) -> str:
        return f"{self.markdown}\nReport: {self.report}"


def compare(
    features: str | Path,
    clinical: str | Path,
    *,
    out: str | Path,
    models: Models | None = None,
    ablations: bool = False,
    **options: Any,
) -> CompareResult:
    """Run `models` (all by default) with one head and recipe, and no linear term.

    `linear` and `default`, which is what `train` does, are two further rows. With `ablations`, the
    paper's model runs beside its five ablations. The other options are those of `train`.
    """
    refuse_unknown(options, TableOptions, TrainOptions, ComputeOptions)
    table, training = pick(TableOptions, options), pick(TrainOptions, options)
    compute = pick(ComputeOptions, options)
    rows = _rows(models, ablations, training, side_inputs=bool(table.covariates or training.omics))
    inputs = read_study(features, clinical, table, training, compute)
    runs = {
        name: ModelRun(inputs, architecture, own_options, Path(out) / name)
        for name, (architecture, own_options) in rows.items()
    }
    not_run = {name: lacking_coords(run.architecture, inputs) for name, run in runs.items()}
    runnable = [run for name, run in runs.items() if not not_run[name]]
    if not runnable:
        raise InputError(f"No model can run: {next(iter(not_run.values()))}. Choose other --models.")
    with fitted(runnable, compute):
        for run in runnable:
            run.report()
        compared = [_compared(name, run, not_run[name]) for name, run in runs.items()]
        report = write_comparison(
            compared,
            out,
            simulated=is_simulated(inputs.patients),
            endpoint=inputs.endpoint,
            side_inputs=OutOfFold(runnable[0].repeats[0]).side_inputs,
        )
    return CompareResult(
        folder=Path(out),
        report=report.path,
        table=report.table,
        markdown=report.markdown,
        figures=report.figures,
    )


def _rows(
    models: Models | None, ablations: bool, options: TrainOptions, *, side_inputs: bool
) -> dict[str, tuple[Architecture, TrainOptions]]:
    if options.model != TrainOptions.model:
        raise InputError("compare takes --models A,B, not --model.")
    paper = architecture_of(options, side_inputs=side_inputs)
    recipe = adjusted(paper.recipe, {"linear_term": False})
    if isinstance(models, str):
        models = [name.strip() for name in models.split(",") if name.strip()]
    models = list(models or ([] if ablations else [*AGGREGATORS, LINEAR, FULL]))
    if ablations:
        models.insert(0, paper.name)

    rows = {}
    for model in models:
        if model == FULL:
            own = options if options.recipe == FULL else replace(options, recipe="default", config=None)
            rows[FULL] = (architecture_of(own, side_inputs=side_inputs), own)
        else:
            architecture = choose_architecture(model, options.head, recipe)
            rows[architecture.name] = (architecture, options)
    for name, settings in ABLATIONS.items() if ablations else ():
        if "experts" not in settings or options.head == "experts":
            rows[name] = (replace(paper, recipe=adjusted(recipe, {"network": settings})), options)
    return rows


def _compared(name: str, run: ModelRun, not_run: str | None) -> ComparisonRow:
    row = ComparisonRow(name, run.architecture.head, run.recipe_name, not_run=not_run)
    if not_run:
        return row
    pooled = OutOfFold(run.repeats[0])
    seconds = sum(fold.seconds for fold in pooled.folds)
    return replace(
        row, predictions=pooled.predictions(), parameters=pooled.folds[0].parameters, seconds=seconds
    )
