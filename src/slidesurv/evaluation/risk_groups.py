"""The low- and high-risk groups, and the test of whether their survival differs."""

import math
from dataclasses import dataclass, field

import numpy as np

from slidesurv.evaluation.cox import HazardRatio, hazard_ratios
from slidesurv.evaluation.estimate import ratio
from slidesurv.evaluation.kaplan_meier import KaplanMeier, count_at, count_from, kaplan_meier
from slidesurv.evaluation.predictions import Predictions
from slidesurv.evaluation.shared_training import GROUP_VARIANCE, corrected_p
from slidesurv.evaluation.summary import round_months


@dataclass(frozen=True)
class LogRank:
    chi2: float
    p: float
    """Allows for shared training patients, if the groups come from several folds."""
    p_uncorrected: float


@dataclass(frozen=True)
class RiskGroup:
    patients: int
    events: int
    median_months: float | None
    at_risk: list[int]
    curve: KaplanMeier = field(repr=False)


@dataclass(frozen=True)
class RiskGroups:
    low: RiskGroup
    high: RiskGroup
    at_risk_months: list[float]
    log_rank: LogRank | None
    hazard_ratio: HazardRatio | None
    """High against low."""


def log_rank(time: np.ndarray, event: np.ndarray, high: np.ndarray, *, fold: np.ndarray) -> LogRank | None:
    """The test of two groups, stratified by fold. None when no event happens with both groups at risk."""
    excess = variance = 0.0
    for name in np.unique(fold):
        rows = fold == name
        months = np.unique(time[rows & event])
        at_risk, events = count_from(time[rows], months), count_at(time[rows & event], months)
        share = count_from(time[rows & high], months) / at_risk
        excess += (rows & event & high).sum() - events @ share
        variance += (events * share * (1 - share)) @ ratio(at_risk - events, at_risk - 1, undefined=0)
    if not variance:
        return None
    chi2 = float(excess**2 / variance)
    p = math.erfc(math.sqrt(chi2 / 2))
    return LogRank(chi2, corrected_p(p, GROUP_VARIANCE, fold=fold), p)


def compare_risk_groups(predictions: Predictions) -> RiskGroups:
    """Pool the folds' groups, cut at a risk of 0; the test and the hazard ratio are stratified by fold."""
    time, event, high = predictions.time_months, predictions.event, predictions.risk > 0
    months = np.r_[0, round_months(time.max(), most=7)]

    def group(rows: np.ndarray) -> RiskGroup:
        curve, at_risk = kaplan_meier(time[rows], event[rows]), count_from(time[rows], months).tolist()
        return RiskGroup(int(rows.sum()), int(event[rows].sum()), curve.median_months, at_risk, curve)

    (contrast,) = hazard_ratios(time, event, high[:, None].astype(float), strata=predictions.fold)
    return RiskGroups(
        low=group(~high),
        high=group(high),
        at_risk_months=months.tolist(),
        log_rank=log_rank(time, event, high, fold=predictions.fold),
        hazard_ratio=contrast and contrast.cross_validated(GROUP_VARIANCE, fold=predictions.fold),
    )
