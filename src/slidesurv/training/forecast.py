"""Predicted curves, and the figures for each patient that are read off them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from slidesurv.errors import InputError

_REPORTED_MONTHS = (12, 36, 60)
_MOST_CURVE_VALUES = 200_000_000


@dataclass(frozen=True, kw_only=True)
class Forecast:
    risk: np.ndarray
    """(P,)."""
    survival: np.ndarray
    """(P, T), at the curve months."""
    members: np.ndarray
    """(M, P, months): each member's curve at the whole months."""
    distance: np.ndarray
    """(P,): above 1, the patient's tissue is unlike the training patients'."""
    follow_up_months: np.ndarray
    """(P,): the end of the training patients' follow-up. No figure is given beyond it."""


def curve_months(observed_months: np.ndarray, *, at_least: int = 1) -> np.ndarray:
    """Every whole month to the end of follow-up, and every observed time."""
    observed = observed_months[np.isfinite(observed_months)]
    return np.union1d(np.arange(np.ceil(observed.max(initial=at_least)) + 1), observed)


def check_curve_size(observed_months: np.ndarray) -> None:
    """The time-dependent C needs every patient's curve at every observed time."""
    patients, times = len(observed_months), len(curve_months(observed_months))
    if patients * times > _MOST_CURVE_VALUES:
        raise InputError(
            f"{patients:,} patients at {times:,} distinct times make {patients * times:,} points of survival "
            f"curves, and the limit is {_MOST_CURVE_VALUES:,}. Round the times to weeks or months."
        )


def joined(forecasts: Sequence[Forecast], rows: Sequence[np.ndarray]) -> Forecast:
    """Forecasts for separate patients as one, in the order of their rows."""
    ordered = np.sort(np.concatenate(rows))

    def join(name: str, axis: int = 0) -> np.ndarray:
        parts = [getattr(forecast, name).swapaxes(0, axis) for forecast in forecasts]
        whole = np.empty((len(ordered), *parts[0].shape[1:]), parts[0].dtype)
        for own, part in zip(rows, parts, strict=True):
            whole[ordered.searchsorted(own)] = part
        return whole.swapaxes(0, axis)

    return Forecast(
        risk=join("risk"),
        survival=join("survival"),
        members=join("members", 1),
        distance=join("distance"),
        follow_up_months=join("follow_up_months"),
    )


def averaged(forecasts: Sequence[Forecast]) -> Forecast:
    """Several models' forecasts for the same patients as one."""

    def mean(name: str) -> np.ndarray:
        return np.asarray(sum(getattr(forecast, name) for forecast in forecasts)) / len(forecasts)

    return Forecast(
        risk=mean("risk"),
        survival=mean("survival"),
        members=np.concatenate([forecast.members for forecast in forecasts]),
        distance=mean("distance"),
        follow_up_months=np.max([forecast.follow_up_months for forecast in forecasts], axis=0),
    )


def monthly(forecast: Forecast, months: np.ndarray) -> np.ndarray:
    return forecast.survival[:, months == months.round()]


def patient_figures(forecast: Forecast, months: np.ndarray) -> pd.DataFrame:
    """The predicted columns of predictions.csv. An empty median was not reached within the follow-up."""
    curves, limit = monthly(forecast, months), forecast.follow_up_months
    spread = forecast.members if len(forecast.members) > 1 else np.full_like(forecast.members, np.nan)
    median = _median_months(curves, limit)
    figures = {
        "risk": forecast.risk,
        "risk_group": np.where(forecast.risk > 0, "high", "low"),
        "median_months": median,
    }
    for month in _REPORTED_MONTHS:
        figures[f"survival_{month}m"] = np.where(month <= limit, curves.take(month, 1, mode="clip"), np.nan)
    return pd.DataFrame(
        {
            **figures,
            "median_status": np.where(np.isnan(median), "not reached", "reached"),
            "median_low_months": _median_months(spread.min(0), limit),
            "median_high_months": _median_months(spread.max(0), limit),
            "unfamiliar": forecast.distance > 1,
        }
    )


def _median_months(curves: np.ndarray, limit: np.ndarray) -> np.ndarray:
    below = (curves <= 0.5) & (np.arange(curves.shape[1]) <= limit[:, None])
    reached = np.flatnonzero(below.any(1))
    month = below[reached].argmax(1)
    before, after = curves[reached, month - 1], curves[reached, month]
    median = np.full(len(curves), np.nan)
    median[reached] = month - (0.5 - after) / (before - after)
    return median
