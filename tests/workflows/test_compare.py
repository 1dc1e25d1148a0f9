import numpy as np
import pandas as pd
import pytest
import torch
from support.bags import cross_validate, with_side_inputs

import slidesurv
from slidesurv.bags.read import read_bag
from slidesurv.models.registry import AGGREGATORS, HEADS
from slidesurv.simulation.bags import simulate_bag_cohort
from slidesurv.training import cross_validation
from slidesurv.training.fold_model import FoldModel
from slidesurv.training.forecast import curve_months

QUICKEST = {"folds": 2, "epochs": 1}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return simulate_bag_cohort(tmp_path_factory.mktemp("cohort"), patients=30, tiles=12, width=16)


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize(("number", "model"), list(enumerate(AGGREGATORS)))
def test_every_model_trains_and_predicts_the_same_once_restored(cohort, tmp_path, number, model, recipe):
    head = list(HEADS)[(number + len(recipe)) % len(HEADS)]
    # The published widths are checked in tests/models, and are slow to train.
    options = {"model": model, "head": head, "recipe": recipe, "config": {"network": {"width": 32}}}
    result = cross_validate(cohort.features, cohort.clinical, tmp_path, **options, **QUICKEST)
    job, fold = result.job, result.folds[0]
    restored = FoldModel.restore(
        fold.spec, fold.weights, job.architecture, feature_width=16, device=torch.device("cpu")
    )
    evidence = restored.observe(job.patients, job.folds[0].test, {})
    forecast = restored.forecast(evidence, curve_months(job.outcomes.time_months))
    assert np.isfinite(forecast.risk).all()
    assert (np.diff(forecast.survival) <= 1e-12).all()
    np.testing.assert_allclose(forecast.survival, fold.forecasts["model"].survival, atol=1e-5)


def test_compare_pairs_models_on_the_same_folds_and_resumes(cohort, tmp_path, monkeypatch):
    bare = tmp_path / "bare"
    bare.mkdir()
    for path in cohort.features.glob("*.h5"):
        torch.save(torch.tensor(read_bag(path).features), bare / f"{path.stem}.pt")
    out, models = tmp_path / "out", "abmil,patchgcn,linear,default"
    result = slidesurv.compare(bare, cohort.clinical, out=out, models=models, **QUICKEST)
    table = pd.read_csv(out / "comparison.csv", index_col="model")
    assert list(table.index) == models.split(",")
    assert "coordinates" in table.loc["patchgcn", "not_run"]
    assert "linear_term=false" in table.loc["abmil", "recipe"]
    assert "linear_term" not in table.loc["default", "recipe"]
    gain = table.loc["linear", "tdc"] - table.loc["abmil", "tdc"]
    assert table.loc["linear", "tdc_difference"] == pytest.approx(gain, abs=1e-4)
    folds = [pd.read_csv(out / name / "predictions.csv")["fold"] for name in ("abmil", "linear", "default")]
    assert folds[0].equals(folds[1])
    assert folds[0].equals(folds[2])
    assert all((out / f"comparison.{kind}").is_file() for kind in ("md", "tex", "html"))
    assert len(slidesurv.predict(out / "abmil", bare, out=tmp_path / "new").predictions) == 30

    monkeypatch.setattr(cross_validation, "_run_fold", None)
    again = slidesurv.compare(bare, cohort.clinical, out=out, models="abmil", **QUICKEST)
    assert again.table["tdc"][0] == result.table["tdc"][0]


def test_each_ablation_is_an_ordinary_setting(cohort, tmp_path):
    result = slidesurv.compare(cohort.features, cohort.clinical, out=tmp_path, ablations=True, **QUICKEST)
    assert list(result.table["model"]) == [
        *("graph-cluster", "quantile-0.5", "quantile-0.75", "no-filter", "no-hierarchy", "one-expert")
    ]
    config = {"linear_term": False, "network": {"filter": False}}
    ordinary = cross_validate(cohort.features, cohort.clinical, tmp_path / "own", config=config, **QUICKEST)
    written = pd.read_csv(tmp_path / "no-filter" / "predictions.csv")
    np.testing.assert_allclose(written["risk"], ordinary.forecast().risk)


def test_the_table_says_what_the_models_use_beside_the_slide(cohort, tmp_path):
    clinical, _ = with_side_inputs(cohort, tmp_path)
    result = slidesurv.compare(
        cohort.features, clinical, out=tmp_path / "out", models="linear", covariates="age", folds=2
    )
    assert "Beside the slide, every model uses age." in result.markdown
