import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from support.bags import with_side_inputs
from support.browser import open_page

import slidesurv
from slidesurv.bags.store import write_bag
from slidesurv.cli import main
from slidesurv.compute import map_tasks
from slidesurv.simulation.pyramid import write_pyramid
from slidesurv.workflows import explain_pages

COLUMNS = ["x", "y", "kept", "group", "phenotype", "attention", "contribution"]
LAYERS = ["attention.png", "contribution.png", "groups.png", "kept.png", "phenotypes.png"]


def copied(trained, folder, *patterns):
    folder.mkdir()
    for pattern in patterns:
        for file in trained.cohort.features.glob(pattern):
            shutil.copy(file, folder)
    return folder


def bare(trained, path, number):
    """A patient's features as a tensor with no coordinates."""
    path.parent.mkdir(exist_ok=True)
    torch.save(torch.from_numpy(trained.bag(number).features), path)
    return path


def test_training_patients_get_their_out_of_fold_risk_under_any_name(default, tmp_path):
    given = copied(default, tmp_path / "given", "simulated-0000-*")
    shutil.copy(default.cohort.features / "simulated-0007.h5", given / "renamed.h5")
    result = slidesurv.explain(default.run, given, out=tmp_path / "out")

    explained, expected = result.patients, default.predictions.loc[["simulated-0007", "simulated-0000"]]
    assert explained["patient_id"].tolist() == ["renamed", "simulated-0000"]
    assert explained["fold"].tolist() == expected["fold"].tolist()
    assert explained["risk"].tolist() == pytest.approx(expected["risk"].tolist(), abs=1e-4)
    parts = [pd.read_csv(tmp_path / "out" / f"simulated-0000-{name}" / "tiles.csv") for name in "ab"]
    assert [(list(part), len(part)) for part in parts] == [(COLUMNS, 60), (COLUMNS, 40)]
    assert sum(part["attention"].sum() for part in parts) == pytest.approx(1, abs=1e-4)
    for part in parts:
        assert part["kept"].mean() == pytest.approx(0.75)
        assert (part["kept"] == (part["group"] >= 0)).all()
    assert sorted(file.name for file in (tmp_path / "out" / "renamed").glob("*.png")) == LAYERS


def test_a_new_patient_gets_the_risk_of_predict_whatever_the_order_of_their_rows(default, tmp_path):
    bag = default.bag(3)
    bag = replace(bag, features=bag.features + 0.1)
    order = np.random.default_rng(0).permutation(100)
    write_bag(tmp_path / "new" / "one.h5", bag)
    write_bag(
        tmp_path / "new" / "two.h5", replace(bag, features=bag.features[order], coords=bag.coords[order])
    )
    explained = slidesurv.explain(default.run, tmp_path / "new", out=tmp_path / "out").patients
    predicted = slidesurv.predict(default.run, tmp_path / "new", out=tmp_path / "predicted").predictions

    figures = ["risk", "survival_12m", "survival_36m"]
    assert explained[figures].to_numpy() == pytest.approx(predicted[figures].to_numpy(), abs=1e-4)
    assert explained["fold"].isna().all()
    one, two = (pd.read_csv(tmp_path / "out" / name / "tiles.csv") for name in ("one", "two"))
    assert (one[["x", "y"]].to_numpy() == bag.coords).all()
    pd.testing.assert_frame_equal(one.iloc[order].reset_index(drop=True), two, atol=1e-5)


def test_a_slide_of_one_tile_and_one_without_coordinates_can_be_one_patient(linear, tmp_path):
    bag = linear.bag(5)
    write_bag(tmp_path / "given" / "one.h5", replace(bag, features=bag.features[:1], coords=bag.coords[:1]))
    write_bag(tmp_path / "given" / "bare.h5", replace(bag, coords=None))
    (tmp_path / "owners.csv").write_text("patient_id,slide_id\nnew,one\nnew,bare\n")
    result = slidesurv.explain(
        linear.run, tmp_path / "given", out=tmp_path / "out", slide_table=tmp_path / "owners.csv"
    )
    assert result.patients[["slides", "tiles"]].to_numpy().tolist() == [[2, 101]]
    with open_page(tmp_path / "out" / "patients" / "new.html") as visit:
        assert visit.page.locator("#map .layer").is_visible()
        assert "bare: Its feature file has no coordinates" in visit.text
        assert (visit.errors, visit.requests, visit.overflows) == ([], [], False)


def test_without_coordinates_there_is_a_table_and_no_earlier_map(linear, tmp_path):
    write_bag(tmp_path / "placed" / "new.h5", linear.bag(4))
    slidesurv.explain(linear.run, tmp_path / "placed", out=tmp_path / "out")
    result = slidesurv.explain(
        linear.run, bare(linear, tmp_path / "bare" / "new.pt", 4), out=tmp_path / "out"
    )

    assert [file.name for file in (tmp_path / "out" / "new").iterdir()] == ["tiles.csv"]
    tiles = pd.read_csv(tmp_path / "out" / "new" / "tiles.csv")
    assert tiles[["x", "y", "group", "attention"]].isna().all(axis=None)
    harmful = linear.cohort.phenotypes["simulated-0004"] == 0
    assert tiles["contribution"][harmful].mean() > 0 > tiles["contribution"][~harmful].mean()
    assert "no coordinates" in result.summary()


def test_a_training_patient_whom_no_fold_held_out_is_marked_optimistic(linear, tmp_path):
    first, second = (linear.predictions.index[linear.predictions["fold"] == fold][1] for fold in (0, 1))
    given = copied(linear, tmp_path / "given", f"{first}.h5", f"{second}.h5")
    pd.DataFrame({"patient_id": "both", "slide_id": [first, second]}).to_csv(
        tmp_path / "owners.csv", index=False
    )
    result = slidesurv.explain(linear.run, given, out=tmp_path / "out", slide_table=tmp_path / "owners.csv")
    assert result.patients["trained_on"].tolist() == [True]
    assert "No one fold held out both" in result.summary()
    assert "optimistic" in (tmp_path / "out" / "patients" / "both.html").read_text(encoding="utf-8")


def test_a_model_without_its_run_folder_says_what_it_cannot_know(linear, tmp_path):
    model = shutil.copytree(linear.run / "model", tmp_path / "sent")
    result = slidesurv.explain(model, bare(linear, tmp_path / "simulated-0004.pt", 4), out=tmp_path / "out")
    assert result.patients["fold"].isna().all()
    assert "without its run folder" in result.summary()


def test_covariates_and_omics_are_parts_of_the_risk_beside_the_tiles(small, tmp_path):
    table, random = small.table, np.random.default_rng(0)
    truth = table["true_log_hazard"].to_numpy()
    clinical = table.drop(columns="true_log_hazard").assign(
        age=(60 + 8 * truth + random.normal(0, 4, 60)).round()
    )
    clinical.to_csv(tmp_path / "clinical.csv", index=False)
    genes = pd.DataFrame(
        truth[:, None] + random.normal(size=(60, 4)), columns=["TP53", "EGFR", "MYC", "KRAS"]
    )
    table[["patient_id"]].join(genes).to_csv(tmp_path / "rna.csv", index=False)
    side = {"clinical": tmp_path / "clinical.csv", "omics": [str(tmp_path / "rna.csv")]}
    run = slidesurv.train(
        small.features, **side, out=tmp_path / "run", model="linear", folds=2, covariates="age"
    )
    patient = table["patient_id"][1:][truth[1:] == truth[1:].max()].item()
    features = small.features / f"{patient}.h5"

    with pytest.raises(slidesurv.InputError, match="needs the covariates age"):
        slidesurv.explain(run.folder, features, out=tmp_path / "out")
    risk = slidesurv.explain(run.folder, features, out=tmp_path / "out", **side).patients["risk"].item()
    assert risk == pytest.approx(run.predictions.set_index("patient_id")["risk"][patient], abs=1e-4)
    with open_page(tmp_path / "out" / "patients" / f"{patient}.html") as visit:
        rows = [row.split("\t") for row in visit.page.locator(".beside tbody tr").all_inner_texts()]
    parts = {row[0]: float(row[-1]) for row in rows}
    assert parts["Clinical inputs"] > 0
    assert parts["Omics inputs"] > 0
    assert parts.pop("This patient") == pytest.approx(risk, abs=0.006)
    assert sum(parts.values()) == pytest.approx(risk, abs=0.005 * len(parts))


def test_a_slide_that_is_damaged_or_not_the_features_own_is_reported(linear, tmp_path, capsys):
    given = copied(linear, tmp_path / "given", "simulated-000[12].h5")
    write_pyramid(tmp_path / "slides" / "simulated-0001.svs", np.full((512, 512, 3), 200, np.uint8), mpp=0.5)
    (tmp_path / "slides" / "simulated-0002.svs").write_text("not a slide")
    command = ["explain", linear.run, given, "--out", tmp_path / "out", "--slides", tmp_path / "slides"]
    assert main(list(map(str, command))) == 1
    printed = capsys.readouterr().out
    assert "simulated-0001: The slide is not shown. It has 512 x 512 px" in printed
    assert "simulated-0002: The slide is not shown. Cannot be read" in printed
    assert printed.endswith(f"Index: {tmp_path / 'out' / 'index.html'}\n")
    assert (tmp_path / "out" / "simulated-0002" / "contribution.png").is_file()


def test_unrelated_slides_and_a_run_as_the_output_are_refused(linear, tmp_path):
    features = linear.cohort.features / "simulated-0001.h5"
    (tmp_path / "other.svs").touch()
    with pytest.raises(
        slidesurv.InputError, match=r"Slides are named like other, and features like simulated"
    ):
        slidesurv.explain(linear.run, features, out=tmp_path / "out", slides=tmp_path)
    with pytest.raises(slidesurv.InputError, match="holds a training run"):
        slidesurv.explain(linear.run, features, out=linear.run)


def test_ids_stay_text_and_never_become_paths(linear, tmp_path):
    ids = ["../<img src=x>", "=A", "case", "CASE"]
    for number in range(1, 5):
        bare(linear, tmp_path / "given" / f"slide #{number}.pt", number)
    owners = pd.DataFrame({"patient_id": ids, "slide_id": [f"slide #{number}" for number in range(1, 5)]})
    owners.to_csv(tmp_path / "owners.csv", index=False)
    result = slidesurv.explain(
        linear.run, tmp_path / "given", out=tmp_path / "out", slide_table=tmp_path / "owners.csv"
    )

    assert len({page.name.casefold() for page in (tmp_path / "out" / "patients").iterdir()}) == 4
    assert "\n'=A," in (tmp_path / "out" / "patients.csv").read_text()
    by_risk = result.patients.sort_values("risk")["patient_id"].tolist()
    with open_page(result.index) as visit:
        names = visit.page.locator("#patients tbody a")
        assert names.all_inner_texts() == by_risk[::-1]
        visit.page.get_by_role("button", name="Risk").click()
        assert names.all_inner_texts() == by_risk
        assert "Hazard ratios need outcomes" in visit.text
        assert (visit.errors, visit.requests, visit.overflows) == ([], [], False)


def test_patients_explained_by_several_processes_keep_their_own_inputs_and_order(
    small, tmp_path, monkeypatch
):
    clinical, _ = with_side_inputs(small, tmp_path)
    run = slidesurv.train(small.features, clinical, out=tmp_path / "run", covariates="age", folds=2, epochs=1)
    (given := tmp_path / "given").mkdir()
    for number in range(1, 20):
        shutil.copy(small.features / f"simulated-{number:04d}.h5", given)
    monkeypatch.setattr(explain_pages, "_processes", lambda *_: 2)
    assert sorted(map_tasks(abs, [-1, -2], processes=2)) == [1, 2]  # These workers keep this working folder.
    monkeypatch.chdir(tmp_path)
    result = slidesurv.explain(run.folder, given, out="out", clinical=clinical)
    expected = run.predictions[1:20]
    assert result.patients["patient_id"].tolist() == expected["patient_id"].tolist()
    assert result.patients["risk"].tolist() == pytest.approx(expected["risk"].tolist(), abs=1e-4)
    assert all((tmp_path / "out" / page).is_file() for page in result.patients["page"])
    assert "simulated-0001 and 18 more: The slide is not at hand" in result.summary()
