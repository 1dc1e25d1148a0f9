from dataclasses import replace

import numpy as np
import pytest
import torch

from slidesurv.bags.read import find_feature_files, read_bag
from slidesurv.bags.store import write_bag
from slidesurv.models.registry import AGGREGATORS, HEADS
from slidesurv.models.statistics import patient_statistics, slide_statistics
from slidesurv.simulation.bags import FOCUS, simulate_bag_cohort
from slidesurv.training import attribution
from slidesurv.training.attribution import attribute, pooled_shares
from slidesurv.training.fit import TrainingSet
from slidesurv.training.fit_fold import fit_fold
from slidesurv.training.layout import adjacent_tiles, cached_layout
from slidesurv.training.network import choose_architecture
from slidesurv.training.outcomes import Outcomes
from slidesurv.training.patients import load_patients, pad_bags
from slidesurv.training.recipe import RECIPES, Recipe, adjusted
from slidesurv.training.side_inputs import SideInputs

CPU = torch.device("cpu")


def patients_in(folder):
    files, slides = find_feature_files(folder), {}
    for name in files:
        slides.setdefault(name.removesuffix("-a").removesuffix("-b"), []).append(name)
    return load_patients(slides, files, device="cpu")


def fitted(cohort, patients, rows, *, model="graph-cluster", head="experts", recipe=RECIPES["default"]):
    outcomes = Outcomes(cohort.table["time_months"].to_numpy(), cohort.table["event"].to_numpy(bool))
    training = TrainingSet(patients, rows, outcomes[rows])
    architecture = choose_architecture(model, head, recipe)
    return fit_fold(architecture, training, SideInputs(), fold=0, seed=0, device=CPU).model


def risks(model, patients, rows):
    return model.risk(model.observe(patients, np.asarray(rows), {})).detach().numpy()


def test_the_highest_contributions_lie_on_a_planted_focus_whose_removal_lowers_the_risk(tmp_path):
    cohort = simulate_bag_cohort(tmp_path / "cohort", signal="focus", patients=300, tiles=600)
    patients = patients_in(cohort.features)
    model = fitted(cohort, patients, np.arange(260))
    rows = [row for row in range(260, 300) if FOCUS in cohort.phenotypes[patients.ids[row]]]
    random, on_focus = np.random.default_rng(0), []
    for row in rows:
        (slide,), focus = patients.slides[row], cohort.phenotypes[patients.ids[row]] == FOCUS
        assert focus.sum() == 9
        contribution = attribute([model], patients, row, {0: {}}).contribution
        highest = cached_layout(slide.content).order[np.argsort(-contribution)[:9]]
        on_focus.append(focus[highest].mean())
        bag = read_bag(slide.path)
        for name, removed in {"highest": highest, "random": random.choice(600, 9, replace=False)}.items():
            features, coords = np.delete(bag.features, removed, 0), np.delete(bag.coords, removed, 0)
            write_bag(tmp_path / name / slide.path.name, replace(bag, features=features, coords=coords))

    falls = {
        name: risks(model, patients, rows) - risks(model, patients_in(tmp_path / name), range(len(rows)))
        for name in ("highest", "random")
    }
    assert len(rows) >= 15
    assert np.mean(on_focus) >= 0.8
    assert falls["highest"].mean() > max(0.5, 10 * np.abs(falls["random"]).mean())


@pytest.fixture(scope="module")
def patients(small):
    return patients_in(small.features)


QUICK = adjusted(Recipe(), {"epochs": 1, "members": 2, "linear_term": False})
CASES = [(name, list(HEADS)[number % len(HEADS)], QUICK) for number, name in enumerate(AGGREGATORS)]
CASES += [("linear", "cox", QUICK), ("graph-cluster", "experts", adjusted(RECIPES["paper"], {"epochs": 1}))]


@pytest.mark.parametrize(("name", "head", "recipe"), CASES, ids=[case[0] for case in CASES])
def test_every_model_shares_out_the_risk_that_it_predicts(small, patients, monkeypatch, name, head, recipe):
    monkeypatch.setattr(attribution, "_PASSES", 2)
    model = fitted(small, patients, np.arange(1, 17), model=name, head=head, recipe=recipe)
    found = attribute([model], patients, 0, {0: {}})
    assert found.start + found.contribution.sum() == pytest.approx(risks(model, patients, [0])[0], abs=1e-3)
    assert found.contribution.shape == (100,)
    assert np.ptp(found.contribution) > 0
    assert found.attention is None or found.attention.sum() == pytest.approx(1, abs=1e-4)


def test_a_networks_shares_sum_to_its_score_above_a_slide_of_average_tiles(small, patients):
    model = fitted(small, patients, np.arange(1, 17), model="abmil", recipe=QUICK)
    network, bags = model.networks[0], pad_bags([[slide.tiles() for slide in patients.slides[0]]], CPU)
    average = replace(bags, features=model.familiarity.centre.float().expand_as(bags.features))
    with torch.no_grad():
        own, usual = (
            network.log_cumulative_hazard(network(b).vector, model.score_months) for b in (bags, average)
        )
    shares = attribution._network_shares(network, model, bags, 32)
    assert shares.sum() == pytest.approx(float((own - usual).mean()), rel=0.02)


def statistics_of(slides):
    own = [slide_statistics(torch.from_numpy(features), adjacent_tiles(grid)) for features, grid in slides]
    return patient_statistics(own, [len(features) for features, _ in slides])


@pytest.mark.parametrize("name", ["mean", "contrast"])
@pytest.mark.parametrize("sizes", [(1,), (2,), (70, 1, 30)])
def test_the_shares_of_an_average_are_exact(name, sizes):
    random = np.random.default_rng(len(sizes))
    slides = [
        (random.normal(size=(size, 5)).astype("f4"), np.stack(np.divmod(np.arange(size), 8), 1).astype("f4"))
        for size in sizes
    ]
    value, (slope, usual) = statistics_of(slides)[name], torch.tensor(random.normal(size=(2, 5))).float()
    shares = pooled_shares(name, slides, value=value, slope=slope, usual=usual)
    assert float(shares.sum()) == pytest.approx(float(slope @ (value - usual)), abs=1e-4)


@pytest.mark.parametrize("end", [1, -1])
@pytest.mark.parametrize("usual_extreme", [2.0, 9.0])
def test_the_tile_behind_a_harmful_extreme_raises_the_risk_even_if_other_slides_have_worse(
    end, usual_extreme
):
    features = np.zeros((40, 1), "f4")
    features[7] = 5 * end
    slides, slope = [(features, None)], torch.tensor([1.0, 0] if end > 0 else [0, -1.0])
    usual = usual_extreme * torch.tensor([1.0, -1])
    shares = pooled_shares(
        "extremes", slides, value=statistics_of(slides)["extremes"], slope=slope, usual=usual
    )
    assert shares.tolist() == [5 * (tile == 7) for tile in range(40)]
