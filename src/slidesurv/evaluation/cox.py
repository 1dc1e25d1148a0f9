"""Hazard ratios from a stratified Cox model with Efron's rule for ties."""

import math
from dataclasses import dataclass, replace

import numpy as np

from slidesurv.evaluation.concordance import time_order
from slidesurv.evaluation.estimate import tail_sums
from slidesurv.evaluation.kaplan_meier import Z95
from slidesurv.evaluation.shared_training import corrected_p

_MOST_STEPS = 50


@dataclass(frozen=True)
class HazardRatio:
    ratio: float
    ci95: tuple[float, float]
    p: float
    p_uncorrected: float
    """Wald's test. `p` differs only for a term that is a cross-validated prediction."""

    def cross_validated(self, variance: float, *, fold: np.ndarray) -> "HazardRatio":
        return replace(self, p=corrected_p(self.p_uncorrected, variance, fold=fold))


def hazard_ratios(
    time: np.ndarray, event: np.ndarray, terms: np.ndarray, *, strata: np.ndarray
) -> list[HazardRatio | None]:
    """One for each column of `terms` (patients, K). None where the data give no finite estimate: a column
    that is constant or follows from earlier ones, or one that separates the events completely."""
    results: list[HazardRatio | None] = [None] * terms.shape[1]
    if not event.any():
        return results
    order = time_order(time, event)
    groups = [order[strata[order] == name] for name in np.unique(strata[event])]
    ranges = np.ptp(terms, axis=0)
    scaled = (terms - terms.mean(axis=0)) / np.where(ranges > 0, ranges, 1)

    def likelihood(columns: list[int], beta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        parts = [_efron(time[rows], event[rows], scaled[np.ix_(rows, columns)], beta) for rows in groups]
        value, gradient, information = (np.sum(part, axis=0) for part in zip(*parts, strict=True))
        return value, gradient, information

    kept = _independent(likelihood(list(range(len(ranges))), np.zeros(len(ranges)))[2])
    beta, ridge = np.zeros(len(kept)), 1e-12 * np.eye(len(kept))
    value, gradient, information = likelihood(kept, beta)
    for _ in range(_MOST_STEPS):
        step = np.linalg.solve(information + ridge, gradient)
        # Halve a step that overshoots, or that would take exp() out of range.
        while np.abs(beta + step).sum() > 300 or (trial := likelihood(kept, beta + step))[0] < value - 1e-10:
            step /= 2
        gain, beta = trial[0] - value, beta + step
        value, gradient, information = trial
        if gain < 1e-9:
            break

    covariance = np.linalg.inv(information + ridge)
    for column, effect, variance, step_left in zip(
        kept, beta, covariance.diagonal(), covariance @ gradient, strict=True
    ):
        # A coefficient that is still moving once the likelihood has settled is on its way to infinity.
        if abs(step_left) < 0.01 and 0 < variance < 100**2:
            error = math.sqrt(variance)
            ratio, low, high = np.exp((effect + np.array([0, -Z95, Z95]) * error) / ranges[column]).tolist()
            p = math.erfc(abs(effect) / error / math.sqrt(2))
            results[column] = HazardRatio(ratio, (low, high), p, p)
    return results


def _independent(information: np.ndarray) -> list[int]:
    """The columns that carry information beyond those before them."""
    kept: list[int] = []
    for column in range(len(information)):
        if np.linalg.eigvalsh(information[np.ix_([*kept, column], [*kept, column])])[0] > 1e-8:
            kept.append(column)
    return kept


def _efron(
    time: np.ndarray, event: np.ndarray, terms: np.ndarray, beta: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Log partial likelihood, gradient and information of one stratum in `time_order`."""
    score = terms @ beta
    hazard, cases = np.exp(score), np.flatnonzero(event)
    first = np.searchsorted(time, time[cases], side="left")
    tied = np.bincount(first)[first]
    gone = (cases - first) / tied  # The share of the tied events taken to have left the risk set.

    sums = tail_sums(hazard[:, None] * np.column_stack([np.ones(len(time)), terms]))
    at_risk = (1 - gone[:, None]) * sums[first] + gone[:, None] * sums[first + tied]
    total, means = at_risk[:, 0], at_risk[:, 1:] / at_risk[:, :1]
    exposure = np.bincount(first, (1 - gone) / total, len(time) + 1)
    exposure += np.bincount(first + tied, gone / total, len(time) + 1)
    expected = hazard * np.cumsum(exposure)[:-1]
    information = (terms.T * expected) @ terms - means.T @ means
    return score[cases].sum() - np.log(total).sum(), terms.T @ (event - expected), information
