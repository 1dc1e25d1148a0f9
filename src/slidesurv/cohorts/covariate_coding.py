"""Covariates as model inputs, coded by summaries of the training patients."""

import math
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from slidesurv.cohorts.cells import CONFLICT, is_missing
from slidesurv.cohorts.covariates import (
    FEWEST_PATIENTS,
    as_categories,
    as_levels,
    as_numbers,
    covariate_column,
)
from slidesurv.cohorts.scales import NOT_ASSESSED, SCALES
from slidesurv.errors import InputError, name_some

MOST_SDS = 5.0
_MOST_ODD_SHARE = 0.9


def rounded_summary(mean: float, sd: float) -> tuple[float, float]:
    """A mean and SD cut to two digits of the SD: enough to scale by, and too few to recover a value."""
    digits = 1 - math.floor(math.log10(sd))
    return round(float(mean), digits), round(float(sd), digits)


class Term(BaseModel):
    """One model input: a number, a rank on a scale, or whether the patient is in one category."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    category: str | None = None
    mean: float = 0.0
    sd: float | None = None
    """None if the training patients did not vary, which makes the input zero."""

    @classmethod
    def fit(cls, values: pd.Series, category: str | None = None) -> Self:
        if values.count() < FEWEST_PATIENTS or values.nunique() < 2:
            return cls(category=category)
        mean, sd = rounded_summary(values.mean(), values.std(ddof=0))
        return cls(category=category, mean=mean, sd=sd)

    def standardise(self, values: pd.Series) -> np.ndarray:
        return ((values - self.mean) / (self.sd or np.inf)).fillna(0).to_numpy(float)


class Covariate(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")
    name: str
    kind: Literal["number", "ordered", "category"]
    scale: str | None = None
    terms: list[Term]

    @classmethod
    def fit(cls, name: str, values: pd.Series) -> Self:
        if not isinstance(values.dtype, pd.CategoricalDtype):
            return cls(name=name, kind="number", terms=[Term.fit(values)])
        if values.cat.ordered:
            levels = list(values.cat.categories)
            scale = next(key for key, scale in SCALES.items() if list(scale.levels.values()) == levels)
            return cls(name=name, kind="ordered", scale=scale, terms=[Term.fit(_ranks(values))])
        counts = values.value_counts()
        common = sorted(counts.index[counts >= FEWEST_PATIENTS])
        terms = [Term.fit(_indicator(values, category, common), category) for category in common]
        return cls(name=name, kind="category", terms=terms or [Term()])

    def missing(self, columns: pd.DataFrame) -> pd.Series:
        cells = columns[covariate_column(columns, self.name)]
        missing = cells.map(is_missing).astype(bool)
        return missing | cells.str.fullmatch(NOT_ASSESSED) if self.scale else missing

    def _read(self, columns: pd.DataFrame) -> tuple[pd.Series, np.ndarray, pd.Series]:
        """The cells, their standardised inputs (patients, terms), and which cells were not understood."""
        column = covariate_column(columns, self.name)
        cells = columns[column]
        if self.kind == "category":
            known, categories = [term.category for term in self.terms], as_categories(cells)
            inputs = [_indicator(categories, category, known) for category in known]
        else:
            inputs = [_ranks(as_levels(cells, self.scale)) if self.scale else as_numbers(columns, column)]
        matrix = np.column_stack(
            [t.standardise(values) for t, values in zip(self.terms, inputs, strict=True)]
        )
        return cells, matrix, inputs[0].isna() & ~self.missing(columns)

    def lacking(self, columns: pd.DataFrame) -> pd.Series:
        """Who has no usable value. A rare category is a value, though it may have no effect."""
        return self.missing(columns) | (self._read(columns)[2] & (self.kind != "category"))

    def refuse_other_coding(self, columns: pd.DataFrame) -> None:
        """A few odd values are odd patients. If nearly all are odd, the column means something else."""
        cells, matrix, unread = self._read(columns)
        odd = unread | ((np.abs(matrix[:, 0]) > MOST_SDS) & (self.kind == "number"))
        given, first = (~self.missing(columns)).sum(), self.terms[0]
        if first.sd is None or given < FEWEST_PATIENTS or odd.sum() < _MOST_ODD_SHARE * given:
            return
        trained = {
            "number": f"a mean of {first.mean:g} and an SD of {first.sd:g}",
            "ordered": name_some(SCALES[self.scale].levels.values() if self.scale else ()),
            "category": name_some(term.category for term in self.terms),
        }[self.kind]
        raise InputError(
            f"The covariate {self.name} has another unit or coding than in training: {odd.sum()} of {given} "
            f"values are like {name_some(cells[odd].unique(), 3)}, where training had {trained}. "
            "Convert the column, or leave its cells empty to take everyone as average."
        )

    def encode(self, columns: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
        (cells, matrix, unread), missing = self._read(columns), self.missing(columns)
        unknown = (
            "a category that was rare or unseen in training"
            if self.kind == "category"
            else "an unreadable value"
        )
        counts = {
            "no value, taken as average": (missing & (cells != CONFLICT)).sum(),
            "rows that disagree, taken as average": (cells == CONFLICT).sum(),
            f"{unknown} ({name_some(cells[unread].unique(), 3)}), taken as average": unread.sum(),
        }
        if self.kind == "number":
            counts[f"a value over {MOST_SDS:g} SD from the training mean, capped (check the unit)"] = (
                np.abs(matrix) > MOST_SDS
            ).sum()
        notes = [f"{self.name}: {n} of {len(cells)} patients with {what}" for what, n in counts.items() if n]
        return matrix.clip(-MOST_SDS, MOST_SDS), notes


def _ranks(levels: pd.Series) -> pd.Series:
    return levels.cat.codes.astype(float).where(levels.notna())


def _indicator(values: pd.Series, category: str | None, known: Sequence[str | None]) -> pd.Series:
    return (values == category).astype(float).where(values.isin(known) & values.notna())


class CovariateCoding(BaseModel):
    """How covariates become numbers. It holds rounded summaries of the training patients, and no more."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    covariates: list[Covariate]

    @classmethod
    def fit(cls, frame: pd.DataFrame) -> Self:
        """From the training rows of `parse_covariates`."""
        return cls(covariates=[Covariate.fit(name, frame[name]) for name in frame])

    @property
    def names(self) -> list[str]:
        """A name for each column of the matrix."""
        return [
            f"{covariate.name}={term.category}" if term.category else covariate.name
            for covariate in self.covariates
            for term in covariate.terms
        ]

    def encode(self, columns: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
        """A standardised float32 (patients, names) matrix from `cohort.columns`, and what was filled in."""
        if self.covariates and columns.columns.empty:
            needed = ", ".join(covariate.name for covariate in self.covariates)
            raise InputError(
                f"The model needs the covariates {needed}. Give a table of them with --clinical."
            )
        encoded = [covariate.encode(columns) for covariate in self.covariates]
        matrix = np.column_stack([np.empty((len(columns), 0)), *(block for block, _ in encoded)])
        return matrix.astype(np.float32), [note for _, notes in encoded for note in notes]
