"""What the image adds to clinical covariates: its adjusted hazard ratio, and C within subgroups."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from slidesurv.evaluation.concordance import stratified_harrell
from slidesurv.evaluation.cox import HazardRatio, hazard_ratios
from slidesurv.evaluation.estimate import Estimate
from slidesurv.evaluation.predictions import Predictions
from slidesurv.evaluation.shared_training import SCORE_VARIANCE

MOST_LEVELS = 12
LEAST_SUBGROUP_EVENTS = 10


@dataclass(frozen=True)
class Term:
    covariate: str
    contrast: str
    hazard_ratio: HazardRatio | None


@dataclass(frozen=True)
class AdjustedRisk:
    patients: int
    """Those with every covariate."""
    events: int
    unadjusted: HazardRatio | None
    """For one standard deviation of the risk, in the same patients."""
    adjusted: HazardRatio | None
    terms: list[Term]


@dataclass(frozen=True)
class Subgroup:
    covariate: str
    level: str
    patients: int
    events: int
    harrell: dict[str, Estimate | None]
    """By model; None with under LEAST_SUBGROUP_EVENTS events."""


def adjust_risk(predictions: Predictions, covariates: pd.DataFrame) -> AdjustedRisk:
    """A Cox model of the out-of-fold risk and the covariates, stratified by fold, on complete cases."""
    complete = covariates.notna().all(axis=1).to_numpy()
    if not complete.any():
        return AdjustedRisk(0, 0, None, None, [])
    time, event = predictions.time_months[complete], predictions.event[complete]
    fold, risk = predictions.fold[complete], predictions.risk[complete] / (predictions.risk.std() or 1)
    terms = [
        (str(name), *term) for name, column in covariates[complete].items() for term in _terms(column, event)
    ]
    # The risk goes last, so that it is the term given up if it merely repeats the covariates.
    design = np.column_stack([*(values for _, _, values in terms), risk])
    *others, adjusted = hazard_ratios(time, event, design, strata=fold)
    (unadjusted,) = hazard_ratios(time, event, risk[:, None], strata=fold)
    return AdjustedRisk(
        patients=len(time),
        events=int(event.sum()),
        unadjusted=unadjusted and unadjusted.cross_validated(SCORE_VARIANCE, fold=fold),
        adjusted=adjusted and adjusted.cross_validated(SCORE_VARIANCE, fold=fold),
        terms=[Term(name, contrast, ratio) for (name, contrast, _), ratio in zip(terms, others, strict=True)],
    )


def score_subgroups(
    models: Mapping[str, Predictions], covariates: pd.DataFrame, *, seed: int = 0
) -> list[Subgroup]:
    """Harrell's C of each model within each level of each covariate; numbers are cut at their median."""
    subgroups, outcomes = [], next(iter(models.values()))
    for name, column in covariates.items():
        for level, rows in {**_levels(column), "missing": column.isna().to_numpy()}.items():
            time, event, fold = outcomes.time_months[rows], outcomes.event[rows], outcomes.fold[rows]
            scores = {
                model: stratified_harrell(time, event, predictions.risk[rows], fold=fold, seed=seed)
                if event.sum() >= LEAST_SUBGROUP_EVENTS
                else None
                for model, predictions in models.items()
            }
            if rows.any():
                subgroups.append(Subgroup(str(name), level, len(time), int(event.sum()), scores))
    return subgroups


def _is_measurement(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and column.nunique() > 2


def _levels(column: pd.Series) -> dict[str, np.ndarray]:
    """The rows of each level, in the levels' order. Beyond MOST_LEVELS, the rarest are pooled."""
    if _is_measurement(column):
        cut = column.median()
        if cut == column.max():
            return {f"below {cut:g}": (column < cut).to_numpy(), f"{cut:g}": (column == cut).to_numpy()}
        return {f"up to {cut:g}": (column <= cut).to_numpy(), f"above {cut:g}": (column > cut).to_numpy()}
    column = column.astype("category").cat.remove_unused_categories()
    common = column.value_counts().index[:MOST_LEVELS]
    levels = {
        f"{level:g}" if isinstance(level, float) else str(level): (column == level).to_numpy()
        for level in column.cat.categories
        if level in common
    }
    rare = (column.notna() & ~column.isin(common)).to_numpy()
    return {**levels, "rarer levels": rare} if rare.any() else levels


def _terms(column: pd.Series, event: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    if _is_measurement(column):
        spread = column.std(ddof=0)
        yield f"per SD ({spread:.3g})", column.to_numpy(float) / spread
        return
    levels = _levels(column)
    # Against a level with hardly any events, every ratio would be uninformative or infinite.
    events = {level: event[rows].sum() for level, rows in levels.items()}
    enough = min(LEAST_SUBGROUP_EVENTS, max(events.values()))
    reference = next(level for level in levels if events[level] >= enough)
    for level, rows in levels.items():
        if level != reference:
            yield f"{level} vs {reference}", rows.astype(float)
