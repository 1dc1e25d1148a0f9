"""Clinical columns, read as numbers, ordered scales or categories."""

import re
from collections.abc import Sequence

import pandas as pd

from slidesurv.cohorts.cells import is_missing, parse_numbers
from slidesurv.cohorts.cohort import Cohort
from slidesurv.cohorts.leaks import outcome_in_disguise
from slidesurv.cohorts.names import (
    ALIASES,
    find_column,
    name_key,
    require_column,
    source_of,
    tells_outcome,
    words,
)
from slidesurv.cohorts.scales import SCALES, find_scale
from slidesurv.errors import InputError, name_some

FEWEST_PATIENTS = 5  # A saved summary stands for at least this many.
MOST_CATEGORIES = 60
_SYNONYMS = {"f": "female", "m": "male", "true": "yes", "y": "yes", "false": "no", "n": "no"}


def covariate_names(names: str | Sequence[str]) -> list[str]:
    listed = names.split(",") if isinstance(names, str) else [p for name in names for p in name.split(",")]
    return list(dict.fromkeys(filter(None, map(str.strip, listed))))


def covariate_column(columns: pd.DataFrame, name: str) -> str:
    """The column that a name means. `age`, `stage`, `grade` and `sex` take the fullest of their aliases."""
    if name in columns or find_column(columns, [name]) or name_key(name) not in ALIASES:
        return require_column(columns, name, option="--covariates")
    found = [column for alias in ALIASES[name_key(name)] if (column := find_column(columns, [alias]))]
    found = found or [require_column(columns, name, option="--covariates")]
    return min(found, key=lambda column: columns[column].map(is_missing).sum())


def parse_covariates(cohort: Cohort, names: str | Sequence[str]) -> pd.DataFrame:
    """A float, categorical or ordered categorical column for each name, NaN where missing."""
    parsed = {}
    for name in covariate_names(names):
        column = covariate_column(cohort.columns, name)
        label = name if column == name else f"{name} (column {column})"
        if column in cohort.outcome_columns or tells_outcome(column):
            how: str | None = "its name is that of an outcome, or of something learned during follow-up"
        else:
            parsed[name] = _parse(cohort.columns, column, label)
            how = outcome_in_disguise(parsed[name], cohort.outcomes)
        if how:
            raise InputError(
                f"--covariates: {label} gives the outcome away: {how}. Use what was known at diagnosis."
            )
    return pd.DataFrame(parsed, index=cohort.columns.index)


def _parse(columns: pd.DataFrame, column: str, label: str) -> pd.Series:
    cells = columns[column]
    given = cells[~cells.map(is_missing)]
    scale = find_scale(" ".join(words(column)), list(given))
    if scale:
        values = as_levels(cells, scale)
    elif (numbers := as_numbers(columns, column)).count() > len(given) / 2:
        for patient, cell in given[numbers[given.index].isna()].items():
            raise InputError(
                f"--covariates: {label} holds numbers, but {cell!r} for patient {patient}. Correct it."
            )
        values = numbers
    else:
        values = as_categories(cells).astype("category")
        if values.nunique() > min(MOST_CATEGORIES, max(len(given) / 2, FEWEST_PATIENTS)):
            raise InputError(
                f"--covariates: {label} has {values.nunique()} categories for {len(given)} patients "
                f"({name_some(given, 3)}). Merge them into a few, or leave it out."
            )
    if values.count() == 0:
        raise InputError(f"--covariates: {label} has no values for these patients. Leave it out.")
    return values


def as_levels(cells: pd.Series, scale: str) -> pd.Series:
    levels = pd.CategoricalDtype(list(SCALES[scale].levels.values()), ordered=True)
    return cells.map(SCALES[scale].level).astype(levels)


def as_numbers(columns: pd.DataFrame, column: str) -> pd.Series:
    # Registries write old ages as >89 or 90+.
    texts = [re.sub(r"^[<>\u2264\u2265]=? ?|\+$| ?%$", "", cell) for cell in columns[column]]
    values = pd.Series(parse_numbers(texts, where=f"{source_of(columns)}, column {column!r}"), columns.index)
    in_days = name_key(column).endswith("ageatdiagnosis") and values.max() > 1000  # As GDC gives it.
    return values / 365.25 if in_days else values


def as_categories(cells: pd.Series) -> pd.Series:
    return cells.map(
        lambda cell: None if is_missing(cell) else _SYNONYMS.get(cell.casefold(), cell.casefold())
    )
