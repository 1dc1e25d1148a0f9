import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from lifelines.utils import concordance_index
from support.bags import QUICK, with_side_inputs

import slidesurv
from slidesurv import InputError
from slidesurv.bags.read import read_bag
from slidesurv.bags.store import write_bag
from slidesurv.simulation.bags import simulate_bag_cohort


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A model in run/, and 40 patients that it never saw in new/ and new.csv."""
    folder = tmp_path_factory.mktemp("study")
    cohort = simulate_bag_cohort(folder / "simulated", patients=120, tiles=20, width=16)
    table = pd.read_csv(with_side_inputs(cohort, folder)[0])
    (folder / "new").mkdir()
    for patient in table["patient_id"][80:]:
        shutil.move(cohort.features / f"{patient}.h5", folder / "new")
    table[80:].to_csv(folder / "new.csv", index=False)
    slidesurv.train(cohort.features, folder / "clinical.csv", out=folder / "run", **QUICK)
    return folder


def rewritten(study, folder, change, count=1):
    for path in sorted((study / "new").glob("*.h5"))[:count]:
        write_bag(folder / path.name, change(read_bag(path)), extra={})
    return folder


def test_a_moved_model_scores_each_patient_alone_as_in_a_group(study, tmp_path):
    together = slidesurv.predict(study / "run", study / "new", out=tmp_path / "a")
    shutil.copytree(study / "run" / "model", tmp_path / "moved")
    alone = slidesurv.predict(tmp_path / "moved", study / "new" / "simulated-0085.h5", out=tmp_path / "b")
    assert "time_months" not in alone.predictions
    assert together.report is None
    pd.testing.assert_frame_equal(
        alone.predictions, together.predictions[5:6].reset_index(drop=True), rtol=1e-4
    )
    low, high = (pd.read_csv(tmp_path / "a" / f"curves_{side}.csv")["36"] for side in ("low", "high"))
    assert together.predictions["survival_36m"].between(low, high, inclusive="neither").all()


def test_one_saved_fold_gives_that_folds_out_of_fold_predictions(study, tmp_path):
    shutil.copytree(study / "run" / "model", tmp_path / "model")
    card = json.loads((tmp_path / "model" / "model.json").read_text())
    (tmp_path / "model" / "model.json").write_text(json.dumps(card | {"folds": card["folds"][:1]}))
    scored = slidesurv.predict(tmp_path / "model", study / "simulated" / "features", out=tmp_path / "out")
    expected = pd.read_csv(study / "run" / "predictions.csv").query("fold == 0")
    for column in ("risk", "survival_36m"):
        np.testing.assert_allclose(scored.predictions[column][expected.index], expected[column], atol=1e-4)


def test_external_validation_uses_the_frozen_model_and_cut_off(study, tmp_path):
    blind = slidesurv.predict(study / "run", study / "new", out=tmp_path / "a").predictions
    result = slidesurv.predict(study / "run", study / "new", out=tmp_path / "b", clinical=study / "new.csv")
    table = result.predictions
    pd.testing.assert_frame_equal(table[blind.columns], blind)
    assert "external validation on 40 patients" in result.statement
    assert result.metrics["harrell"]["mean"] == pytest.approx(
        concordance_index(table["time_months"], -table["risk"], table["event"])
    )


def test_training_patients_are_not_external_even_when_renamed(study, tmp_path):
    features = study / "simulated" / "features"
    with pytest.raises(InputError, match="trained on 80 of these patients"):
        slidesurv.predict(study / "run", features, out=tmp_path / "a", clinical=study / "clinical.csv")
    shutil.copytree(study / "new", tmp_path / "new")
    shutil.copy(features / "simulated-0000.h5", tmp_path / "new" / "simulated-0080.h5")
    with pytest.raises(InputError, match=r"trained on 1 of these patients \(simulated-0080\)"):
        slidesurv.predict(study / "run", tmp_path / "new", out=tmp_path / "b", clinical=study / "new.csv")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda bag: replace(bag, features=bag.features[:, :8]), "width"),
        (lambda bag: replace(bag, provenance=replace(bag.provenance, encoder="uni")), "encoder: uni"),
        (lambda bag: replace(bag, coords=None, tile_side=None), "coordinates"),
    ],
)
def test_other_features_are_refused(study, tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        slidesurv.predict(study / "run", rewritten(study, tmp_path / "new", change), out=tmp_path / "out")


def test_shifted_tissue_is_flagged(study, tmp_path):
    shifted = rewritten(study, tmp_path / "new", lambda bag: replace(bag, features=bag.features + 3), 5)
    assert slidesurv.predict(study / "run", shifted, out=tmp_path / "a").predictions["unfamiliar"].all()
    usual = slidesurv.predict(study / "run", study / "new", out=tmp_path / "b")
    assert usual.predictions["unfamiliar"].sum() <= 2


def test_a_damaged_or_newer_model_and_a_run_folder_as_output_are_refused(study, tmp_path):
    model = shutil.copytree(study / "run" / "model", tmp_path / "model")
    with pytest.raises(InputError, match="holds a training run"):
        slidesurv.predict(model, study / "new", out=study / "run")
    (model / "weights.safetensors").write_bytes((model / "weights.safetensors").read_bytes()[:-1])
    with pytest.raises(InputError, match="does not belong"):
        slidesurv.predict(model, study / "new", out=tmp_path / "out")
    (model / "model.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="newer slidesurv"):
        slidesurv.predict(model, study / "new", out=tmp_path / "out")


def test_bare_tensors_are_checked_for_width_and_it_says_so(study, tmp_path):
    for path in (study / "simulated" / "features").glob("*.h5"):
        torch.save(torch.tensor(read_bag(path).features), tmp_path / f"{path.stem}.pt")
    slidesurv.train(tmp_path, study / "clinical.csv", out=tmp_path / ".run", model="linear", folds=2)
    result = slidesurv.predict(tmp_path / ".run", study / "new", out=tmp_path / ".out")
    assert "no more could be checked" in result.summary()


def test_side_inputs_are_asked_for_and_need_no_outcomes(study, tmp_path):
    omics = study / "omics.csv"
    run = slidesurv.train(
        study / "simulated" / "features",
        study / "clinical.csv",
        out=tmp_path / "run",
        covariates="age,stage",
        omics=[omics],
        guide_with=omics,
        **QUICK,
    )
    assert {"clinical only", "image only", "omics only", "unguided"} <= set(run.metrics["comparisons"])
    assert run.metrics["image_hazard_ratio"]["adjusted"] is not None

    def predict(table, **options):
        table.to_csv(tmp_path / "new.csv", index=False)
        return slidesurv.predict(
            run.folder, study / "new", out=tmp_path / "out", clinical=tmp_path / "new.csv", **options
        )

    table = pd.read_csv(study / "new.csv")[["patient_id", "age", "stage"]]
    with pytest.raises(InputError, match="age"):
        slidesurv.predict(run.folder, study / "new", out=tmp_path / "out", omics=omics)
    with pytest.raises(InputError, match="stage"):
        predict(table.drop(columns="stage"), omics=omics)
    with pytest.raises(InputError, match="--omics"):
        predict(table)
    external = predict(pd.read_csv(study / "new.csv"), omics=omics)
    for statement in (run.statement, external.statement):
        assert "Beside the slide, it uses age, stage, omics." in statement
    with pytest.raises(InputError, match="age has another unit or coding than in training: 40 of 40"):
        predict(table.assign(age=table["age"] * 12), omics=omics)
    risk = predict(table, omics=omics).predictions["risk"]
    assert (predict(table.assign(age=table["age"] + 5), omics=omics).predictions["risk"] > risk).all()

    pd.read_csv(omics)[:-1].to_csv(tmp_path / "fewer.csv", index=False)
    table.loc[:1, "stage"] = [None, "see notes"]
    gaps = predict(table, omics=tmp_path / "fewer.csv")
    assert gaps.predictions["risk"].notna().all()
    np.testing.assert_allclose(gaps.predictions["risk"][2:-1], risk[2:-1])
    assert gaps.predictions["missing_inputs"].tolist() == ["stage", "stage", *[""] * 37, "fewer.csv"]
    assert "stage" in gaps.summary()
    assert "fewer.csv" in gaps.summary()
