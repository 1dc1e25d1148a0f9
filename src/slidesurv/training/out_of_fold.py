"""A finished cross-validation, pooled over its folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from slidesurv.evaluation.predictions import Predictions
from slidesurv.evaluation.risk_groups import compare_risk_groups
from slidesurv.training.cross_validation import MODEL, CrossValidation
from slidesurv.training.fold_file import FoldResult, load_fold
from slidesurv.training.forecast import Forecast, curve_months, joined


@dataclass(frozen=True)
class OutOfFold:
    job: CrossValidation

    @cached_property
    def folds(self) -> list[FoldResult]:
        return [load_fold(self.job.file(fold)) for fold in self.job.folds]

    @cached_property
    def rows(self) -> np.ndarray:
        """The tested patients' rows in the cohort, ascending. Forecasts and predictions follow them."""
        return np.sort(np.concatenate([fold.test for fold in self.job.folds]))

    @property
    def alternatives(self) -> list[str]:
        return [name for name in self.folds[0].forecasts if name != MODEL]

    @property
    def side_inputs(self) -> list[str]:
        return self.folds[0].spec.side.input_names

    @property
    def shares(self) -> dict[str, float]:
        return {
            name: float(np.mean([fold.shares[name] for fold in self.folds])) for name in self.folds[0].shares
        }

    def forecast(self, name: str = MODEL) -> Forecast:
        return joined([fold.forecasts[name] for fold in self.folds], [fold.test for fold in self.job.folds])

    def predictions(self, name: str = MODEL) -> Predictions:
        numbers = np.zeros(len(self.job.outcomes), int)
        for fold in self.job.folds:
            numbers[fold.test] = fold.number
        forecast, outcomes = self.forecast(name), self.job.outcomes[self.rows]
        return Predictions(
            time_months=outcomes.time_months,
            event=outcomes.event,
            fold=numbers[self.rows],
            risk=forecast.risk,
            curve_months=curve_months(self.job.outcomes.time_months),
            survival=forecast.survival,
        )


def shuffled(job: CrossValidation, number: int) -> CrossValidation:
    """The same job with the outcomes shuffled within each test fold, which keeps the folds' event counts."""
    random = np.random.default_rng([job.seed, number])
    rows = np.arange(len(job.outcomes))
    for fold in job.folds:
        rows[fold.test] = random.permutation(fold.test)
    return replace(job, outcomes=job.outcomes[rows], folder=job.folder / f"shuffle-{number}")


def permutation_p(job: CrossValidation, shuffles: Sequence[CrossValidation]) -> float:
    """How often refitting on shuffled outcomes separates the risk groups as well, the right way round."""

    def separation(finished: CrossValidation) -> float:
        groups = compare_risk_groups(OutOfFold(finished).predictions())
        if groups.log_rank is None:
            return 0.0
        reversed_groups = groups.hazard_ratio is not None and groups.hazard_ratio.ratio < 1
        return -groups.log_rank.chi2 if reversed_groups else groups.log_rank.chi2

    observed = separation(job)
    return (1 + sum(separation(shuffle) >= observed for shuffle in shuffles)) / (1 + len(shuffles))
