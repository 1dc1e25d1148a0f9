"""Show how a clinical table is understood and matched, without training."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from slidesurv.cohorts.cohort import Cohort, count_left_out, load_cohort
from slidesurv.cohorts.covariates import covariate_column, parse_covariates
from slidesurv.errors import InputError
from slidesurv.files import write_csv
from slidesurv.options import TableOptions, pick, refuse_unknown
from slidesurv.workflows.result import Result


@dataclass(frozen=True, kw_only=True)
class CohortResult(Result):
    table: pd.DataFrame
    """The plain clinical table: a row a patient, or a row a slide where slides are known."""
    patients: int
    events: int
    slides: int
    left_out: pd.DataFrame
    reading: dict[str, str]
    out: Path | None

    def summary(self) -> str:
        width = max(map(len, self.reading))
        lines = [f"{name:<{width}}  {value}" for name, value in self.reading.items()]
        times = self.table.drop_duplicates("patient_id")["time_months"]
        lines += [
            "",
            f"{self.patients} patients, {self.events} events" + f", {self.slides} slides" * bool(self.slides),
            f"Times run from {times.min():.1f} to {times.max():.1f} months (median {times.median():.1f}).",
        ]
        if len(self.left_out):
            lines += ["Left out:", *(f"  {line}" for line in count_left_out(self.left_out))]
        if self.out:
            lines.append(f"Wrote {self.out}, and everything left out to {_left_out_path(self.out).name}")
        return "\n".join(lines)


def cohort(
    clinical: str | Path, *, features: str | Path | None = None, out: str | Path | None = None, **options: Any
) -> CohortResult:
    """Read `clinical` as `train` would, matched to the files in `features`, and write it plainly to `out`."""
    refuse_unknown(options, TableOptions)
    table_options = pick(TableOptions, options)
    slide_ids = None
    if features is not None:
        from slidesurv.bags.read import find_feature_files  # Slow to import.

        slide_ids = list(find_feature_files(Path(features)))
    loaded = load_cohort(clinical, slide_ids, table_options)
    covariates = parse_covariates(loaded, table_options.covariates)
    columns = {name: covariate_column(loaded.columns, name) for name in covariates}
    reading = loaded.reading | {
        f"covariate {name}": f"{column} ({_describe(covariates[name])})" for name, column in columns.items()
    }
    table = _plain_table(loaded, [*columns.values(), loaded.reading.get("site", "")])
    if out is not None:
        out = Path(out)
        inputs = [Path(path).resolve() for path in (clinical, table_options.slide_table) if path]
        if out.resolve() in inputs or out.is_dir() or out.suffix.lower() != ".csv":
            raise InputError(f"--out {out} must name a .csv file, and not one of the input tables.")
        write_csv(out, table)
        write_csv(_left_out_path(out), loaded.left_out)
    return CohortResult(
        table=table,
        patients=len(loaded.outcomes),
        events=int(loaded.outcomes["event"].sum()),
        slides=sum(map(len, loaded.slides.values())),
        left_out=loaded.left_out,
        reading=reading,
        out=out,
    )


def _left_out_path(out: Path) -> Path:
    return out.with_name(f"{out.stem}-left-out.csv")


def _describe(values: pd.Series) -> str:
    if isinstance(values.dtype, pd.CategoricalDtype):
        seen = values.cat.remove_unused_categories().cat.categories
        kind = (" < " if values.cat.ordered else ", ").join(seen)
    else:
        kind = f"numbers from {values.min():g} to {values.max():g}"
    return f"{kind}; {values.isna().sum()} missing"


def _plain_table(loaded: Cohort, further: list[str]) -> pd.DataFrame:
    table = loaded.outcomes.astype({"event": int})
    if any(loaded.slides.values()):
        table["slide_id"] = [slides or [""] for slides in loaded.slides.values()]
    kept = [name for name in loaded.columns if name in further and name not in ("patient_id", *table)]
    table = table.join(loaded.columns[kept]).reset_index()
    return table.explode("slide_id", ignore_index=True) if "slide_id" in table else table
