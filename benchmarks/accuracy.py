"""Accuracy and calibration of the default recipe, on TCGA and on simulated cohorts."""

from itertools import product

import numpy as np
import pandas as pd

from benchmarks.studies import (
    COHORTS,
    PAPER_COHORTS,
    SEEDS,
    WORK,
    cross_validate,
    mean_by,
    run_sections,
    score,
    simulated,
    tcga,
    true_concordance,
)
from slidesurv.evaluation.added_value import adjust_risk
from slidesurv.evaluation.calibration import calibration_at
from slidesurv.evaluation.risk_groups import compare_risk_groups
from slidesurv.files import write_csv

SHUFFLES = 120


def six_cohorts() -> pd.DataFrame:
    """TCGA, image only, five folds, mean of three seeds."""
    rows = []
    for seed, cohort in product(SEEDS, COHORTS):
        result = cross_validate(*tcga(cohort), seed=seed)
        rows.append(
            {
                "Cohort": cohort,
                "Harrell": score(result),
                "Ridge Cox": score(result, name="linear"),
                "Difference": score(result) - score(result, name="linear"),
                "Network only": score(result, name="network only"),
                "TDC": score(result, "tdc"),
                "IBS": score(result, "ibs"),
                "IBS of Kaplan-Meier": score(result, "ibs_km"),
            }
        )
    return mean_by(rows, "Cohort")


def paper_recipe() -> pd.DataFrame:
    """TDC of the default recipe (three seeds) and of the paper's (seed 0)."""
    rows = [
        {
            "Cohort": cohort,
            "Default": np.mean([score(cross_validate(*tcga(cohort), seed=seed), "tdc") for seed in SEEDS]),
            "Paper recipe": score(cross_validate(*tcga(cohort), recipe="paper"), "tdc"),
        }
        for cohort in PAPER_COHORTS
    ]
    return mean_by(rows, "Cohort")


def planted_signals() -> pd.DataFrame:
    """Simulated: 400 patients of 600 tiles, five folds, mean of three seeds. Share is of the true C - 0.5."""
    rows = []
    for seed, signal in product(SEEDS, ("amount", "focus", "mixing")):
        cohort = simulated(signal=signal, patients=400, tiles=600, seed=seed)
        result = cross_validate(cohort.features, cohort.clinical, seed=seed)
        rows.append(
            {
                "Signal": signal,
                "True hazard": true_concordance(cohort, result),
                "Default": score(result),
                "Linear term off": score(result, name="network only"),
                "Ridge Cox": score(result, name="linear"),
            }
        )
    table = mean_by(rows, "Signal", total=False)
    for name in ("Default", "Linear term off"):
        table[f"Share, {name.lower()}"] = (table[name] - 0.5) / (table["True hazard"] - 0.5)
    return table


def shuffled_outcomes() -> pd.DataFrame:
    """Simulated: 100 patients of 32 tiles with shuffled outcomes, five folds."""
    cohort, rows = simulated(patients=100, tiles=32, width=32), []
    for seed in range(SHUFFLES):
        outcomes = cohort.table[["time_months", "event"]].sample(frac=1, random_state=seed, ignore_index=True)
        write_csv(WORK / "shuffled.csv", cohort.table[["patient_id"]].join(outcomes))
        result = cross_validate(cohort.features, WORK / "shuffled.csv", seed=seed)
        for name in ("model", "linear"):
            test = compare_risk_groups(result.predictions(name)).log_rank
            rejected = {"Log-rank p < 0.05": test.p < 0.05, "Uncorrected": test.p_uncorrected < 0.05}
            rows.append({"Model": name, "Mean C": score(result, name=name), **rejected})
    spread = pd.DataFrame(rows).groupby("Model")["Mean C"].sem()
    return mean_by(rows, "Model", total=False).assign(**{"Standard error of mean C": spread})


def useless_slides() -> pd.DataFrame:
    """Simulated: 150 patients whose hazard follows their age alone. How often the image's p is under 0.05."""
    cohort, rows = simulated(patients=150, tiles=16, width=32), []
    for seed in range(500):
        random = np.random.default_rng(seed)
        age = random.normal(size=150)
        death, censoring = random.exponential(48 * np.exp(-0.7 * age)), random.uniform(12, 120, 150)
        table = cohort.table[["patient_id"]].assign(
            time_months=np.minimum(death, censoring).round(2),
            event=(death <= censoring).astype(int),
            age=(60 + 10 * age).round(),
        )
        write_csv(WORK / "by-age.csv", table)
        options = {"model": "linear", "covariates": "age", "seed": seed}
        image = cross_validate(cohort.features, WORK / "by-age.csv", **options).predictions("image only")
        test = adjust_risk(image, table[["age"]]).adjusted
        rows.append({"Model": "linear", "p < 0.05": test.p < 0.05, "Uncorrected": test.p_uncorrected < 0.05})
    return mean_by(rows, "Model", total=False)


def calibration() -> pd.DataFrame:
    """Simulated: 1,200 patients of 150 tiles. Gap between predicted and observed three-year survival."""
    rows = []
    for seed in SEEDS:
        cohort = simulated(patients=1200, tiles=150, seed=seed)
        predictions = cross_validate(cohort.features, cohort.clinical, seed=seed).predictions()
        rows.append({"Seed": seed, "Mean gap over quartiles": calibration_at(predictions, 36).mean_gap})
    return mean_by(rows, "Seed")


if __name__ == "__main__":
    sections = (six_cohorts, paper_recipe, planted_signals, shuffled_outcomes, useless_slides, calibration)
    run_sections({section.__name__: section for section in sections}, __doc__)
