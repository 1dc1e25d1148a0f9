import dataclasses
import html
import json
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from markupsafe import Markup
from scipy.stats import rankdata
from support.browser import open_page
from support.predictions import simulate_predictions, take
from support.studies import full_study, plain_study

from slidesurv.evaluation.summary import evaluate
from slidesurv.report.findings import analyse
from slidesurv.report.statement import statement
from slidesurv.report.study_report import write_study_report

AWKWARD = "<img src=x onerror=alert(1)> $\\frac$ 年齢\x01"


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    study = full_study()
    return study, write_study_report(
        study, tmp_path_factory.mktemp("run"), sections=[Markup("<h2>More</h2>")]
    )


def page_of(report):
    return " ".join(html.unescape(report.path.read_text(encoding="utf-8")).split())


def said(predictions, **changes):
    study = plain_study(predictions, **changes)
    return " ".join(statement(study, analyse(study)))


def test_metrics_json_holds_the_page_s_figures(full):
    study, report = full
    metrics, page = json.loads((report.path.parent / "metrics.json").read_text()), page_of(report)
    assert metrics == report.metrics
    for name in ("tdc", "harrell", "uno", "auc", "ibs", "ibs_km"):
        assert set(metrics[name]) == {"mean", "sd", "ci95", "folds"}
        assert metrics[name]["mean"] == pytest.approx(np.mean(metrics[name]["folds"]))
        assert "{:.3f} to {:.3f}".format(*metrics[name]["ci95"]) in page
    for name, other in study.alternatives.items():
        own, comparison = evaluate(other, resamples=0)["harrell"].mean, metrics["comparisons"][name]
        assert comparison["harrell"]["mean"] == pytest.approx(own)
        assert comparison["difference"]["harrell"]["mean"] == pytest.approx(metrics["harrell"]["mean"] - own)
        assert f"{metrics['harrell']['mean'] - own:+.3f}" in page
    assert f"<b>{metrics['image_hazard_ratio']['adjusted']['ratio']:.2f} (" in page
    assert f"{metrics['hospital']['within']['mean']:.3f}" in page
    assert f"{metrics['subgroups'][0]['harrell']['image only']['mean']:.3f}" in page
    assert metrics["repeats"]["tdc"]["splits"][0] == pytest.approx(metrics["tdc"]["mean"])
    counts = metrics["counts"]
    assert (counts["patients"], counts["events"], counts["slides"]) == (
        400,
        study.predictions.event.sum(),
        403,
    )
    assert (counts["patients_left_out"], counts["slides_left_out"], counts["unfamiliar"]) == (10_001, 1, 3)


def test_the_page_works_offline_and_folds_the_ids_away(full):
    _, report = full
    with open_page(report.path) as visit:
        assert (visit.errors, visit.requests, visit.overflows) == ([], [], False)
        assert visit.page.locator("img").count() == len(report.figures) == 5
        for words in ("For research use only", "conditional on the fitted models", "More", "45%"):
            assert words in visit.text
        assert "Q999" not in visit.text
        visit.page.get_by_text("10,000 patients").click()
        assert "Q999 and 9,000 more" in visit.text
    assert len(pd.read_csv(report.path.parent / "left_out.csv")) == 10_002


def test_simulated_data_is_labelled_in_the_page_and_on_every_figure(full):
    _, report = full
    assert report.statement.startswith("These data are simulated")
    assert "<title>Survival model report (simulated data)" in page_of(report)
    for name in report.figures:
        assert "Simulated data" in (report.path.parent / "figures" / f"{name}.svg").read_text(
            encoding="utf-8"
        )


def test_a_second_report_leaves_no_stale_figure_and_is_the_same_byte_for_byte(tmp_path):
    write_study_report(full_study(80), tmp_path)
    study = plain_study(simulate_predictions(80))
    first = write_study_report(study, tmp_path).path.read_bytes()
    with matplotlib.rc_context({"font.size": 30}):
        report = write_study_report(study, str(tmp_path))
        assert matplotlib.rcParams["font.size"] == 30
    assert report.path.read_bytes() == first
    assert {path.stem for path in (tmp_path / "figures").iterdir()} == set(report.figures)
    assert "imulated" not in page_of(report)
    assert "No patient or slide was left out." in page_of(report)


def test_the_statement_follows_the_evidence():
    good, noisy = simulate_predictions(300), simulate_predictions(300, noise=1.5)
    other = take(good, np.random.default_rng(0).permutation(300))
    backwards = dataclasses.replace(good, risk=-good.risk, survival=1 - good.survival)
    assert "It ranked patients better than chance." in said(good)
    assert "the interval covers 0.5" in said(
        dataclasses.replace(good, risk=other.risk, survival=other.survival)
    )
    assert "worse than chance" in said(backwards)
    assert "only one of the two intervals" in said(dataclasses.replace(good, risk=np.zeros(300)))
    assert "does not rule out chance" in said(good, permutation_p=0.2)
    assert "every figure is imprecise" in said(simulate_predictions(100))
    assert "was worse than the linear baseline" in said(noisy, alternatives={"linear": good})
    assert "not clearly different from the linear" in said(good, alternatives={"linear": good})
    assert "hospital alone also predicts" in said(good, site=pd.Series(good.risk > 0))
    gloomy = said(dataclasses.replace(good, survival=good.survival**8))
    assert "miscalibrated" in gloomy
    assert "less accurate than one Kaplan-Meier" in gloomy


def test_few_events_get_no_verdict_however_good_the_score():
    cohort = simulate_predictions(40, effect=3)
    text = said(cohort, alternatives={"linear": simulate_predictions(40, effect=3, noise=5)})
    assert evaluate(cohort)["harrell"].ci95[0] > 0.5
    assert "too few events" in text
    assert "better" not in text


def test_a_marginal_cross_validated_score_needs_the_permutation_test():
    study = plain_study(simulate_predictions(300))
    findings = analyse(study)
    marginal = dataclasses.replace(findings.evaluation["harrell"], mean=0.56, ci95=(0.51, 0.61))
    findings.evaluation.metrics["harrell"] = marginal
    assert "only just clears 0.5" in statement(study, findings)[0]
    assert (
        "It ranked patients better" in statement(dataclasses.replace(study, permutation_p=0.02), findings)[0]
    )


def test_an_external_validation_of_net_survival_is_worded_so(tmp_path):
    cohort = simulate_predictions(150, folds=1)
    report = write_study_report(plain_study(cohort, external=True, endpoint="dss"), tmp_path)
    page = page_of(report)
    assert (
        "frozen model of disease-specific survival was tested in an external validation" in report.statement
    )
    assert "net survival" in page
    assert "Net survival" in (tmp_path / "figures" / "kaplan_meier.svg").read_text(encoding="utf-8")
    assert "fold" not in page
    assert report.metrics["tdc"]["sd"] is None


def test_users_text_stays_text(tmp_path):
    cohort = simulate_predictions(80)
    study = plain_study(
        cohort,
        alternatives={"image only": cohort, AWKWARD: cohort},
        covariates=pd.DataFrame({AWKWARD: pd.Categorical([AWKWARD, "b"] * 40)}),
        left_out=pd.DataFrame(
            [("slide", "=1+1", f"{AWKWARD}{row}") for row in range(99)], columns=["kind", "id", "reason"]
        ),
        reading={AWKWARD: AWKWARD},
        notes=[AWKWARD],
    )
    page = write_study_report(study, tmp_path).path.read_text(encoding="utf-8")
    assert "<img src=x" not in page
    assert "<b>79 slides</b>: other reasons" in page
    assert "$\\frac$ 年齢" in "".join(
        ElementTree.parse(tmp_path / "figures" / "differences.svg").getroot().itertext()
    )
    assert pd.read_csv(tmp_path / "left_out.csv")["id"][0] == "'=1+1"


@pytest.mark.parametrize(
    ("count", "folds", "change"),
    [
        (1, 1, lambda p: {}),
        (4, 4, lambda p: {}),
        (12, 3, lambda p: {}),
        (40, 5, lambda p: {"event": p.event & False}),
        (40, 5, lambda p: {"event": p.event & (p.fold == 0)}),
        (40, 2, lambda p: {"risk": p.risk * 0, "survival": p.survival * 0 + 1}),
        (40, 2, lambda p: {"time_months": p.time_months * 0}),
        (40, 2, lambda p: {"time_months": p.time_months / 300, "curve_months": p.curve_months / 300}),
    ],
)
def test_degenerate_cohorts_get_a_report_without_made_up_numbers(tmp_path, count, folds, change):
    study = full_study(count, folds=folds)
    cohort = dataclasses.replace(study.predictions, **change(study.predictions))
    report = write_study_report(
        dataclasses.replace(study, predictions=cohort, alternatives={"image only": cohort, "linear": cohort}),
        tmp_path,
    )
    page = page_of(report)
    assert "too few events" in report.statement
    assert ">nan" not in page
    assert "None" not in page.split("<body>")[1].split("base64")[0]
    assert ("no comparable pair" in page) == (None in report.metrics["harrell"]["folds"])


def test_reports_need_no_slow_import():
    code = (
        "import sys, slidesurv.report.study_report, slidesurv.report.comparison_report;"
        "print(sorted({'torch', 'lifelines', 'sklearn', 'matplotlib.pyplot'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_model_cross_validated_on_noise_is_rarely_called_better_than_chance():
    claims = clear_of_chance = 0
    for seed in range(150):
        cohort, rng = simulate_predictions(120, seed=seed), np.random.default_rng([seed, 1])
        noise, target = rng.normal(size=(120, 30)), rankdata(-cohort.time_months) - 60.5
        risk = (noise @ noise.T * (cohort.fold[:, None] != cohort.fold)) @ target / 2000
        curves = np.exp(-np.exp(risk[:, None]) * cohort.curve_months / 70)
        study = plain_study(dataclasses.replace(cohort, risk=risk, survival=curves))
        findings = analyse(study)
        clear_of_chance += findings.evaluation["harrell"].ci95[0] > 0.5
        claims += "It ranked patients better" in statement(study, findings)[0]
    assert claims <= 6
    assert claims < clear_of_chance


@pytest.mark.parametrize(("folds", "verdict"), [(5, "was possibly better than"), (1, "was better than")])
def test_a_narrow_win_in_a_cross_validation_is_only_possible(folds, verdict):
    study = full_study(folds=folds)
    findings = analyse(study)
    linear = findings.comparisons["linear"]
    linear.difference["harrell"] = dataclasses.replace(
        linear.difference["harrell"], mean=0.02, ci95=(0.002, 0.038)
    )
    assert f"{verdict} the linear baseline on the image, +0.020" in statement(study, findings)[1]


def test_an_image_that_only_just_adds_to_the_covariates_is_weak_evidence(full):
    study, _ = full
    findings = analyse(study)
    assert "is weak" not in statement(study, findings)[1]
    risk = findings.image_hazard_ratio
    risk = dataclasses.replace(risk, adjusted=dataclasses.replace(risk.adjusted, p=0.12, p_uncorrected=0.03))
    words = statement(study, dataclasses.replace(findings, image_hazard_ratio=risk))[1]
    assert "with p = 0.12. That interval only just clears 1" in words


def test_folds_with_next_to_no_events_are_pointed_out():
    even = simulate_predictions(300, folds=2)
    assert "uneven" not in said(even)
    uneven = dataclasses.replace(even, fold=(np.arange(300) < 15).astype(int))
    assert f"50% of each mean rests on only {even.event[:15].sum()} events" in said(uneven)
