"""Per-patient inputs beside the slide, and their coding as fitted on one fold's training patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from slidesurv.cohorts.covariate_coding import Covariate, CovariateCoding
from slidesurv.cohorts.omics import Omics, OmicsCoding
from slidesurv.errors import InputError, name_some
from slidesurv.training.linear_term import principal_axes

CLINICAL = "clinical"
OMICS = "omics"
_GUIDE_WIDTH = 16

CodedSide = Mapping[int, Mapping[str, np.ndarray]]
"""By fold number, the inputs (P, K) of each linear term beside the slide."""


@dataclass(frozen=True)
class SideInputs:
    """Each has a row for every patient of the cohort."""

    columns: pd.DataFrame | None = None
    """The clinical table's text."""
    covariates: pd.DataFrame | None = None
    omics: Sequence[Omics] = ()
    guide: Omics | None = None

    def guide_embedding(self, rows: np.ndarray, *, most: int) -> np.ndarray | None:
        """The leading principal components (n, K) of the guiding omics, NaN for a patient without them."""
        if self.guide is None:
            return None
        present = self.guide.present[rows]
        values = OmicsCoding.fit(self.guide, rows, most=most).encode(self.guide)[rows].astype(float)
        axes, variances = principal_axes(values[present], _GUIDE_WIDTH)
        return np.where(present[:, None], values @ axes / np.sqrt(variances.mean()), np.nan)


class SideCoding(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    covariates: CovariateCoding | None = None
    omics: list[OmicsCoding] = []

    @classmethod
    def fit(cls, side: SideInputs, rows: np.ndarray, *, most: int) -> "SideCoding":
        return cls(
            covariates=None if side.covariates is None else CovariateCoding.fit(side.covariates.iloc[rows]),
            omics=[OmicsCoding.fit(table, rows, most=most) for table in side.omics],
        )

    @property
    def _each_covariate(self) -> list[Covariate]:
        return self.covariates.covariates if self.covariates else []

    @property
    def input_names(self) -> list[str]:
        """What a model with this coding needs beside the slide."""
        return [covariate.name for covariate in self._each_covariate] + [OMICS] * bool(self.omics)

    def encode(self, side: SideInputs, rows: np.ndarray) -> tuple[dict[str, np.ndarray], list[str]]:
        """The inputs (n, K) of each linear term for these patients, and notes on what was missing."""
        inputs: dict[str, np.ndarray] = {}
        notes: list[str] = []
        if self.covariates is not None:
            assert side.columns is not None
            inputs[CLINICAL], notes = self.covariates.encode(side.columns.iloc[rows])
        if len(side.omics) != len(self.omics):
            raise InputError(
                f"The model was trained with {len(self.omics)} --omics table(s), and {len(side.omics)} "
                "were given. Give the same kinds of table, in the same order."
            )
        for number, (coding, table) in enumerate(zip(self.omics, side.omics, strict=True), 1):
            inputs[OMICS if number == 1 else f"{OMICS} {number}"] = coding.encode(table)[rows]
            if missing := coding.missing_features(table):
                notes.append(f"{table.name} lacks {name_some(missing)}, taken as average")
        return inputs, notes

    def refuse_other_coding(self, side: SideInputs) -> None:
        for covariate in self._each_covariate:
            covariate.refuse_other_coding(side.columns)

    def missing_inputs(self, side: SideInputs) -> np.ndarray | None:
        """The covariates and omics tables that each patient lacks. None if the model uses neither."""
        lacks = {
            covariate.name: covariate.lacking(side.columns).to_numpy() for covariate in self._each_covariate
        }
        lacks |= {table.name: ~table.present for table in side.omics}
        if not lacks:
            return None
        return np.array(["; ".join(compress(lacks, row)) for row in zip(*lacks.values(), strict=True)])
