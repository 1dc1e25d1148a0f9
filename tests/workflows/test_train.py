import json
import shutil
import subprocess
import sys
import time

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from lifelines.utils import concordance_index
from support.bags import QUICK, cross_validate
from support.browser import open_page
from support.tables import load_frame

import slidesurv
from slidesurv.cli import main
from slidesurv.files import locked_folder
from slidesurv.options import TrainOptions
from slidesurv.simulation.bags import simulate_bag_cohort
from slidesurv.training import cross_validation
from slidesurv.workflows.study_inputs import plan_folds

FLAGS = ["--folds", "2", "--epochs", "2"]


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return simulate_bag_cohort(tmp_path_factory.mktemp("cohort"), patients=70, tiles=20, width=16)


@pytest.fixture(scope="module")
def trained(cohort, tmp_path_factory):
    return slidesurv.train(cohort.features, cohort.clinical, out=tmp_path_factory.mktemp("run"), **QUICK)


def train_command(features, clinical, out, *options):
    return ["train", *map(str, [features, clinical, "--out", out, *options])]


def test_the_run_folder_is_that_of_the_design(cohort, trained):
    table, curves = (pd.read_csv(trained.folder / name) for name in ("predictions.csv", "curves.csv"))
    assert list(table)[:10] == [
        *("patient_id", "fold", "time_months", "event", "risk", "risk_group", "median_months"),
        *("survival_12m", "survival_36m", "survival_60m"),
    ]
    known = ["patient_id", "time_months", "event"]
    pd.testing.assert_frame_equal(table[known], cohort.table[known])
    assert list(curves) == ["patient_id", *map(str, range(int(np.ceil(table["time_months"].max())) + 1))]
    assert (curves["0"] == 1).all()
    np.testing.assert_allclose(curves["36"], table["survival_36m"], rtol=1e-6)

    metrics = json.loads((trained.folder / "metrics.json").read_text())
    by_fold = [concordance_index(f.time_months, -f.risk, f.event) for _, f in table.groupby("fold")]
    assert metrics["harrell"]["folds"] == pytest.approx(by_fold)
    for name in ("tdc", "harrell", "uno", "auc", "ibs"):
        assert set(metrics[name]) == {"mean", "sd", "ci95", "folds"}
    assert "linear" in metrics["comparisons"]
    assert "simulated" in trained.statement
    assert "deaths" not in trained.statement
    assert (trained.folder / "figures" / "kaplan_meier.svg").is_file()


def test_the_saved_model_holds_no_patient(cohort, trained):
    files = sorted((trained.folder / "model").iterdir())
    assert {file.suffix for file in files} == {".json", ".safetensors"}
    content = b"".join(file.read_bytes() for file in files)
    assert b"simulated-0" not in content
    for months in cohort.table["time_months"][cohort.table["time_months"] % 0.25 > 0]:
        assert np.float32(months).tobytes() not in content
        assert f" {months},".encode() not in content


def test_the_seed_decides_the_result_and_the_order_of_tiles_does_not(cohort, trained, tmp_path):
    shutil.copytree(cohort.features, tmp_path / "features")
    for path in (tmp_path / "features").glob("*.h5"):
        with h5py.File(path, "r+") as file:
            rows = np.random.default_rng(0).permutation(len(file["features"]))
            for name in ("features", "coords"):
                file[name][:] = file[name][:][rows]
    torch.manual_seed(99)
    same = cross_validate(tmp_path / "features", cohort.clinical, tmp_path, **QUICK)
    other = cross_validate(cohort.features, cohort.clinical, tmp_path, seed=1, **QUICK)
    np.testing.assert_array_equal(same.forecast().risk, trained.predictions["risk"])
    assert not np.allclose(other.forecast().risk, trained.predictions["risk"])


def test_folds_in_worker_processes_equal_those_in_one(cohort, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(cross_validation, "_WORTH_PROCESSES", 0)
    monkeypatch.setattr(cross_validation, "usable_cores", lambda: 2)
    parallel = cross_validate(cohort.features, cohort.clinical, tmp_path, **QUICK)
    np.testing.assert_allclose(parallel.forecast().risk, trained.predictions["risk"], atol=1e-9)


def test_a_killed_run_resumes_from_its_finished_folds(cohort, tmp_path, monkeypatch):
    options = ["--folds", "6", "--epochs", "2"]
    command = train_command(cohort.features, cohort.clinical, tmp_path / "run", *options)
    script = "import sys; from slidesurv.cli import main; main(sys.argv[1:])"
    with subprocess.Popen([sys.executable, "-c", script, *command]) as process:
        while process.poll() is None and not list(tmp_path.rglob("fold-*.safetensors")):
            time.sleep(0.005)
        process.kill()
    finished = len(list(tmp_path.rglob("fold-*.safetensors")))
    assert finished > 0
    assert not (tmp_path / "run" / "report.html").exists()

    whole = cross_validate(cohort.features, cohort.clinical, tmp_path / "whole", folds=6, epochs=2)
    fitted, run_fold = [], cross_validation._run_fold
    monkeypatch.setattr(cross_validation, "_run_fold", lambda *given: fitted.append(1) or run_fold(*given))
    assert main(command) == 0
    assert len(fitted) == 6 - finished
    resumed = pd.read_csv(tmp_path / "run" / "predictions.csv", float_precision="round_trip")
    np.testing.assert_array_equal(resumed["risk"], whole.forecast().risk)


def test_a_full_disk_is_a_message_and_the_same_command_finishes(
    cohort, trained, tmp_path, monkeypatch, capsys
):
    def full_after_one_fold(descriptor):
        if list(tmp_path.rglob("fold-*.safetensors")):
            raise OSError(28, "No space left on device")

    command = train_command(cohort.features, cohort.clinical, tmp_path, *FLAGS)
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full_after_one_fold)
        assert main(command) == 2
    assert "No space left" in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.partial"))
    assert main(command) == 0
    for name in ("predictions.csv", "model/weights.safetensors"):
        assert (tmp_path / name).read_bytes() == (trained.folder / name).read_bytes()


def test_a_finished_run_is_not_replaced_unasked(cohort, trained, tmp_path, capsys):
    out, features = tmp_path / "run", tmp_path / "features"
    shutil.copytree(trained.folder, out)
    shutil.copytree(cohort.features, features)
    with h5py.File(features / "simulated-0003.h5", "r+") as file:
        file["features"][0, 0] += 1
    for source, options, cause in [(features, [], "features"), (cohort.features, ["--head", "cox"], "head")]:
        assert main(train_command(source, cohort.clinical, out, *FLAGS, *options)) == 2
        assert f"differs in: {cause}." in capsys.readouterr().err
    earlier = (trained.folder / "predictions.csv").read_text()
    assert (out / "predictions.csv").read_text() == earlier
    assert main(train_command(features, cohort.clinical, out, *FLAGS, "--overwrite")) == 0
    assert (out / "predictions.csv").read_text() != earlier


def test_a_second_process_on_one_folder_is_refused(cohort, tmp_path, capsys):
    with locked_folder(tmp_path):
        assert main(train_command(cohort.features, cohort.clinical, tmp_path, *FLAGS)) == 2
    assert "Another slidesurv process" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (None, [], "table.csv"),
        (lambda table: table, ["--time-col", "survival"], "'survival'"),
        (lambda table: table.assign(event=0), [], "event"),
        (lambda table: table.assign(patient_id="x" + table["patient_id"]), [], "match"),
        (lambda table: table.head(9), ["--folds", "2"], "at least 10 patients"),
        (lambda table: table, ["--model", "resnet"], "--model resnet is unknown"),
        (lambda table: table, ["--covariates", "event"], "outcome"),
        (lambda table: table, ["--epochs", "0"], "epochs"),
        (lambda table: table, ["--device", "cuda:9"], "--device cuda:9"),
    ],
)
def test_bad_input_gives_exit_2_and_the_cause(cohort, tmp_path, capsys, change, options, cause):
    if change:
        change(pd.read_csv(cohort.clinical)).to_csv(tmp_path / "table.csv", index=False)
    assert main(train_command(cohort.features, tmp_path / "table.csv", tmp_path / "run", *options)) == 2
    assert cause in capsys.readouterr().err.partition("slidesurv: ")[2]
    assert not (tmp_path / "run").exists()


def test_every_bad_feature_file_is_named_before_training(cohort, tmp_path, capsys):
    shutil.copytree(cohort.features, tmp_path / "features")
    (tmp_path / "features" / "simulated-0001.h5").write_bytes(b"")
    with h5py.File(tmp_path / "features" / "simulated-0002.h5", "r+") as file:
        file["features"][3, 3] = np.nan
    assert main(train_command(tmp_path / "features", cohort.clinical, tmp_path / "run")) == 2
    message = capsys.readouterr().err
    assert "simulated-0001.h5" in message
    assert "simulated-0002.h5" in message


def test_ids_stay_text_and_everyone_left_out_is_counted(cohort, tmp_path):
    table = pd.read_csv(cohort.clinical)
    table["slide_id"] = table["patient_id"]
    table.loc[:3, "patient_id"] = ["=1+1", "007", "<b>bold", "<img src=x onerror=alert(1)>"]
    table.loc[2:3, "time_months"] = [-1, np.nan]
    table.to_csv(tmp_path / "table.csv", index=False)
    result = slidesurv.train(cohort.features, tmp_path / "table.csv", out=tmp_path / "run", model="linear")
    written = pd.read_csv(result.folder / "predictions.csv", dtype=str)["patient_id"]
    assert {"'=1+1", "007"} <= set(written)
    assert len(written) == 68
    assert result.left_out["kind"].value_counts().to_dict() == {"patient": 2, "slide": 2}
    with open_page(result.report) as visit:
        assert "<b>bold" in visit.page.text_content("body")
        assert (visit.errors, visit.requests) == ([], [])


def test_repeats_and_permutations_refit(tmp_path):
    cohort = simulate_bag_cohort(tmp_path / "simulated", patients=150, tiles=10, width=32)
    result = slidesurv.train(
        cohort.features, cohort.clinical, out=tmp_path, model="linear", folds=3, repeats=2, permutations=19
    )
    assert len(set(result.metrics["repeats"]["harrell"]["splits"])) == 2
    assert result.metrics["permutation_p"] == pytest.approx(1 / 20)


def test_kirc_with_no_option(data, tmp_path):
    features, table = data / "tcga/features/KIRC", data / "tcga/TCGA-CDR-SupplementalTableS1.xlsx"
    result = slidesurv.train(features, table, out=tmp_path / "run")
    assert "494 patients with 166 deaths" in result.statement
    assert result.metrics["harrell"]["mean"] > 0.66
    scored = slidesurv.predict(result.folder, features, out=tmp_path / "new").predictions
    paired = result.predictions.merge(scored, on="patient_id")
    assert len(paired) == 494
    assert paired["risk_x"].corr(paired["risk_y"]) > 0.8


def test_a_cohort_too_large_for_its_curves_is_refused_at_once(tmp_path):
    patients = [f"P{number}" for number in range(15_000)]
    table = pd.DataFrame({"patient_id": patients, "time_months": np.linspace(1, 99, 15_000), "event": 1})
    with pytest.raises(slidesurv.InputError, match=r"15,000 patients at 15,\d+ distinct times.*Round"):
        plan_folds(load_frame(tmp_path, table), TrainOptions())
    assert plan_folds(load_frame(tmp_path, table.round(1)), TrainOptions())


def test_a_notebook_shows_the_summary_and_draws_the_figures(trained):
    assert trained._repr_mimebundle_(include=None, exclude=None) == {"text/plain": trained.summary()}
    assert {"kaplan_meier", "experts"} <= set(trained.figures)
    assert all("<svg" in figure._repr_svg_() for figure in trained.figures.values())


def test_running_out_of_memory_is_a_message(cohort, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cross_validation, "fit_fold", lambda *_, **__: np.empty(2**60, bool))
    assert main(train_command(cohort.features, cohort.clinical, tmp_path, *FLAGS)) == 2
    assert "out of memory" in capsys.readouterr().err
