import dataclasses

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.statistics import logrank_test
from support.predictions import simulate_predictions, take
from support.studies import full_study

from slidesurv.evaluation.added_value import adjust_risk, score_subgroups
from slidesurv.evaluation.cox import hazard_ratios
from slidesurv.evaluation.kaplan_meier import kaplan_meier
from slidesurv.evaluation.risk_groups import compare_risk_groups, log_rank


def lifelines_cox(cohort, terms):
    table = pd.DataFrame(terms).assign(time=cohort.time_months, event=cohort.event, fold=cohort.fold)
    fit = CoxPHFitter().fit(table, "time", "event", strata="fold", fit_options={"precision": 1e-10})
    return fit.summary[["exp(coef)", "exp(coef) lower 95%", "exp(coef) upper 95%", "p"]].to_numpy()


def as_rows(ratios):
    return np.array([(ratio.ratio, *ratio.ci95, ratio.p_uncorrected) for ratio in ratios])


@pytest.mark.parametrize("tied", [False, True])
def test_kaplan_meier_and_its_band_agree_with_lifelines(tied):
    cohort = simulate_predictions(200, tied=tied)
    ours = kaplan_meier(cohort.time_months, cohort.event)
    theirs = KaplanMeierFitter().fit(cohort.time_months, cohort.event)
    assert ours.survival == pytest.approx(theirs.survival_function_.to_numpy().ravel())
    assert np.c_[ours.low, ours.high] == pytest.approx(theirs.confidence_interval_.to_numpy())
    assert ours.median_months == theirs.median_survival_time_


def test_log_rank_agrees_with_lifelines():
    cohort = simulate_predictions(200, tied=True, effect=0.2)
    time, event, high = cohort.time_months, cohort.event, cohort.risk > 0
    theirs = logrank_test(time[high], time[~high], event[high], event[~high])
    ours = log_rank(time, event, high, fold=np.zeros(200))
    assert (ours.chi2, ours.p) == pytest.approx((theirs.test_statistic, theirs.p_value))


def test_log_rank_compares_only_within_strata():
    # Worked by hand. Stratum 0: O - E = 1/2, V = 1/4. Stratum 1: O - E = 2/3, V = 2/9.
    time, strata = np.array([1.0, 2, 10, 20, 30]), np.array([0, 0, 1, 1, 1])
    high = np.array([True, False, True, False, False])
    assert log_rank(time, np.ones(5, bool), high, fold=strata).chi2 == pytest.approx((7 / 6) ** 2 / (17 / 36))
    assert log_rank(time, np.ones(5, bool), strata == 0, fold=strata) is None


def test_cross_validated_groups_with_no_signal_are_rejected_at_the_nominal_rate():
    random, fold, results = np.random.default_rng(0), np.arange(150) % 5, []
    for _ in range(1000):
        inputs, time = random.normal(size=(150, 30)), random.exponential(size=150)
        kernel = inputs @ inputs.T * (fold[:, None] != fold)
        results.append(log_rank(time, np.ones(150, bool), kernel @ (1 - time) > 0, fold=fold))
    assert np.mean([result.p_uncorrected < 0.05 for result in results]) > 0.09
    assert 0.03 < np.mean([result.p < 0.05 for result in results]) < 0.07


def test_a_cross_validated_risk_with_no_signal_is_rarely_called_prognostic():
    random, cohort, ratios = np.random.default_rng(0), simulate_predictions(150, folds=5), []
    for _ in range(500):
        inputs, time = random.normal(size=(150, 30)), random.exponential(size=150)
        risk = inputs @ inputs.T * (cohort.fold[:, None] != cohort.fold) @ (1 - time)
        null = dataclasses.replace(cohort, time_months=time, event=np.ones(150, bool), risk=risk)
        ratios.append(adjust_risk(null, pd.DataFrame({"age": random.normal(size=150)})).adjusted)
    assert np.mean([ratio.p_uncorrected < 0.05 for ratio in ratios]) > 0.12
    assert 0.025 < np.mean([ratio.p < 0.05 for ratio in ratios]) < 0.075


def test_one_held_out_set_needs_no_correction():
    ratio = compare_risk_groups(simulate_predictions(150, folds=1)).hazard_ratio
    assert 0 < ratio.p == ratio.p_uncorrected


def test_risk_groups_are_cut_at_zero_and_counted():
    cohort = simulate_predictions(200, tied=True)
    groups, high = compare_risk_groups(cohort), cohort.risk > 0
    assert (cohort.risk == 0).any()
    assert (groups.high.patients, groups.high.events) == (high.sum(), cohort.event[high].sum())
    assert groups.low.at_risk == [(cohort.time_months[~high] >= t).sum() for t in groups.at_risk_months]
    assert as_rows([groups.hazard_ratio]) == pytest.approx(lifelines_cox(cohort, {"high": high}), rel=1e-3)


@pytest.mark.parametrize("tied", [False, True])
def test_hazard_ratios_agree_with_lifelines(tied):
    cohort, rng = simulate_predictions(240, folds=3, tied=tied), np.random.default_rng(9)
    terms = {"risk": cohort.risk, "days": rng.normal(20_000, 4000, 240), "flag": rng.random(240) < 0.2}
    ours = hazard_ratios(
        cohort.time_months, cohort.event, np.column_stack([*terms.values()]), strata=cohort.fold
    )
    assert as_rows(ours) == pytest.approx(lifelines_cox(cohort, terms), rel=1e-3)


def test_terms_without_a_finite_estimate_are_none_and_spare_the_rest():
    cohort = simulate_predictions(200)
    no_events = ~cohort.event & (np.arange(200) < 40)
    terms = np.column_stack([cohort.risk, 2 * cohort.risk, np.ones(200), cohort.fold, no_events])
    first, *rest = hazard_ratios(cohort.time_months, cohort.event, terms, strata=cohort.fold)
    others = take(cohort, ~no_events)
    assert rest == [None] * 4
    assert as_rows([first]) == pytest.approx(lifelines_cox(others, {"risk": others.risk}), rel=1e-3)
    perfect = -cohort.time_months[:, None]
    assert hazard_ratios(cohort.time_months, cohort.event, perfect, strata=cohort.fold) == [None]


def test_the_adjusted_hazard_ratio_agrees_with_lifelines_on_complete_cases():
    study = full_study(300)
    cohort, covariates = study.predictions, study.covariates
    complete = covariates["stage"].notna().to_numpy()
    terms = pd.get_dummies(covariates, drop_first=True).assign(risk=cohort.risk / cohort.risk.std())[complete]
    terms["age"] /= terms["age"].std(ddof=0)
    result = adjust_risk(cohort, covariates)
    ours = as_rows([*(term.hazard_ratio for term in result.terms), result.adjusted])
    assert ours == pytest.approx(lifelines_cox(take(cohort, complete), terms), rel=1e-3)
    assert result.patients == 285
    assert [term.contrast for term in result.terms[1:]] == [
        "II vs I",
        "III vs I",
        "IV vs I",
        "male vs female",
    ]


def test_an_image_risk_that_only_echoes_a_covariate_adds_nothing():
    truth, echo = simulate_predictions(1500), simulate_predictions(1500, noise=0.7)
    covariates = pd.DataFrame({"marker": truth.risk})
    result = adjust_risk(echo, covariates)
    assert result.adjusted.ci95[0] < 1 < result.adjusted.ci95[1] < result.unadjusted.ci95[0]
    assert adjust_risk(truth, covariates).adjusted is None


def test_subgroups_cover_everyone_and_find_where_the_model_fails():
    cohort, rows = simulate_predictions(400), np.arange(400)
    cohort = dataclasses.replace(cohort, risk=np.where(rows < 200, cohort.risk, 0))
    covariates = pd.DataFrame(
        {
            "row": np.where(rows < 398, rows + 0.0, np.nan),
            "mostly top": np.minimum(rows // 50, 2.0),
            "many": pd.Categorical(rows % 40),
        }
    )
    found = score_subgroups({"model": cohort}, covariates)
    for name in covariates:
        assert sum(group.patients for group in found if group.covariate == name) == 400
    assert [group.level for group in found[:5]] == ["up to 198.5", "above 198.5", "missing", "below 2", "2"]
    assert found[0].harrell["model"].mean > 0.65
    assert found[1].harrell["model"].mean == pytest.approx(0.5, abs=0.02)
    assert found[2].harrell["model"] is None
    assert found[-1].level == "rarer levels"
