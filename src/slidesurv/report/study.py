"""Everything that a report is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from slidesurv.evaluation.predictions import Predictions


@dataclass(frozen=True, kw_only=True)
class Study:
    """Every per-patient value is in the row order of `patients`."""

    patients: pd.DataFrame
    """The rows of predictions.csv."""
    predictions: Predictions
    endpoint: str
    slide_count: int
    left_out: pd.DataFrame
    """Columns kind (patient or slide), id and reason."""
    reading: Mapping[str, str]
    """How the table was understood."""
    settings: Mapping[str, str]
    """Model, head, recipe, encoder, scale, folds and seed, as text."""
    side_inputs: Sequence[str] = ()
    """What the model uses beside the slide."""
    alternatives: Mapping[str, Predictions] = field(default_factory=dict)
    """Other models on the same folds: linear, and with side inputs image only and clinical only."""
    repeats: Sequence[Predictions] = ()
    """The same model on further splits."""
    shares: Mapping[str, float] = field(default_factory=dict)
    """How much of the variation in risk comes from the network and from each linear term."""
    site: pd.Series | None = None
    covariates: pd.DataFrame | None = None
    """Parsed covariates: float or categorical (ordered where they have an order), NaN where missing."""
    permutation_p: float | None = None
    external: bool = False
    simulated: bool = False
    notes: Sequence[str] = ()
    """Plain sentences on what was counted or could not be checked."""
