import numpy as np
import pandas as pd
import pytest
from support.tables import load_frame, simulated_table, write

from slidesurv.cohorts.cohort import load_new_patients
from slidesurv.cohorts.covariate_coding import CovariateCoding
from slidesurv.cohorts.covariates import parse_covariates
from slidesurv.errors import InputError
from slidesurv.options import TableOptions


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("stage", "Stage IIIA|IIIa|3|3b|stage iv|IA1|Stage 0|2.0", "III|III|III|III|IV|I|0|II"),
        ("figo", "IIIC2|Stage X|[Not Available]|'--|IVB", "III||||IV"),
        ("grade", "G2|3|Grade I|GX|poorly differentiated|Moderate", "G2|G3|G1||G3|G2"),
        ("grade", "High Grade|low|[Unknown]", "high|low|"),
        ("path_t_stage", "pT1a|T3|TX|Tis|2", "T1|T3||T0|T2"),
        ("nodes", "N0 (i+)|pN1mi|N2a", "N0|N1|N2"),
    ],
)
def test_ordered_columns_as_people_write_them(tmp_path, name, cells, expected):
    frame = simulated_table(len(cells.split("|"))).assign(event=1, **{name: cells.split("|")})
    values = parse_covariates(load_frame(tmp_path, frame), name)[name]
    assert values.cat.ordered
    assert ["" if pd.isna(level) else level for level in values] == expected.split("|")


def test_numbers_stay_numbers_and_friendly_names_resolve(tmp_path):
    frame = simulated_table(3).assign(
        event=1,
        age_at_diagnosis=[14610, 21915, "--"],
        gleason_grade=[6, 7, 9],
        psa=["<0,1", "4,5", "90+"],
        ajcc_pathologic_stage="[Not Applicable]",
        clinical_stage=["I", "II", "IV"],
    )
    parsed = parse_covariates(load_frame(tmp_path, frame), ["Age, gleason_grade", "psa", "stage"])
    np.testing.assert_array_equal(parsed.iloc[:, :3].T, [[40, 60, np.nan], [6, 7, 9], [0.1, 4.5, 90]])
    assert list(parsed["stage"]) == ["I", "II", "IV"]


@pytest.fixture
def study():
    rng = np.random.default_rng(1)
    return simulated_table().assign(
        age=rng.normal(61, 11, 80).round(4),
        stage=rng.choice(["I", "IIa", "Stage III", "4"], 80),
        subtype=["one of a kind", *rng.choice(["Ductal", "lobular"], 79)],
    )


def test_the_coding_standardises_by_training_rows_and_holds_no_patient(tmp_path, study):
    cohort = load_frame(tmp_path, study)
    coding = CovariateCoding.fit(parse_covariates(cohort, "age,stage,subtype").iloc[:50])
    saved = coding.model_dump_json()
    matrix, _ = CovariateCoding.model_validate_json(saved).encode(cohort.columns)
    assert coding.names == ["age", "stage", "subtype=ductal", "subtype=lobular"]
    age = study["age"]
    np.testing.assert_allclose(matrix[:, 0], (age - age[:50].mean()) / age[:50].std(ddof=0), atol=0.15)
    np.testing.assert_allclose(matrix[:50].mean(axis=0), 0, atol=0.06)
    assert list(pd.Series(matrix[:, 1]).groupby(study["stage"]).mean().sort_values().index) == [
        "I",
        "IIa",
        "Stage III",
        "4",
    ]
    assert not any(str(value) in saved for value in [*age, *study["patient_id"], "one of a kind"])
    study.loc[50:, ["age", "stage", "subtype"]] = [99, "IV", "other"]
    assert (
        CovariateCoding.fit(parse_covariates(load_frame(tmp_path, study), "age,stage,subtype")[:50]) == coding
    )


def test_new_patients_with_gaps_are_encoded_and_counted(tmp_path, study):
    coding = CovariateCoding.fit(parse_covariates(load_frame(tmp_path, study), "age,stage,subtype"))
    text = (
        "id,age_at_index,tumor_stage,Subtype / a,,GX,medullary / b,22000,early,DUCTAL / c,50,I,x / c,51,I,x"
    )
    columns = load_new_patients(write(tmp_path, text), ["a", "b", "c"], TableOptions()).columns
    matrix, notes = coding.encode(columns)
    assert not matrix[0].any() and matrix[1, 0] == 5 and matrix[1, 2] > 0
    for expected in (
        "age: 1 of 3 patients with no value",
        "age: 1 of 3 patients with rows that disagree",
        "age: 1 of 3 patients with a value over 5 SD",
        "stage: 1 of 3 patients with an unreadable value (early)",
        "subtype: 2 of 3 patients with a category that was rare or unseen in training (medullary, x)",
    ):
        assert any(note.startswith(expected) for note in notes), expected
    with pytest.raises(InputError, match="no column 'subtype'"):
        coding.encode(columns.drop(columns="Subtype"))
    with pytest.raises(InputError, match=r"needs the covariates age, stage, subtype.*--clinical"):
        coding.encode(load_new_patients(None, ["a"], TableOptions()).columns)


@pytest.mark.parametrize(
    ("name", "recoded", "trained"),
    [("age", "22000", "a mean of 6"), ("stage", "early", "0, I, II"), ("subtype", "1", "ductal, lobular")],
)
def test_a_column_in_another_unit_or_coding_is_refused_but_a_few_odd_values_are_not(
    tmp_path, study, name, recoded, trained
):
    cohort = load_frame(tmp_path, study)
    (covariate,) = CovariateCoding.fit(parse_covariates(cohort, name)).covariates
    columns = cohort.columns.assign(**{name: recoded})
    with pytest.raises(InputError, match=f"80 of 80 values are like {recoded}, where training had {trained}"):
        covariate.refuse_other_coding(columns)
    mixed = pd.concat([columns[:20], cohort.columns[20:]])
    for accepted in (columns[:4], mixed, columns.assign(**{name: ""})):
        covariate.refuse_other_coding(accepted)


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("x", lambda t: "[Not Available]", "x has no values"),
        ("vital_status", lambda t: "Alive", "vital_status gives the outcome away: its name"),
        ("days_to_death", lambda t: 1, "days_to_death gives the outcome away: its name"),
        ("time_months", lambda t: t.time_months, "time_months gives the outcome away: its name"),
        ("x", lambda t: -np.log(t.time_months), "x gives the outcome away: it ranks"),
        ("x", lambda t: pd.qcut(t.time_months, 4, labels=False), "it ranks"),
        ("x", lambda t: t.time_months.where(t.event == 1, t.age), "it ranks"),
        ("x", lambda t: 2 - t.event, "it separates"),
        ("x", lambda t: np.where(t.event, np.where(t.age > 60, "p", "q"), "r"), "it separates"),
        ("x", lambda t: t.age.where(t.event == 1), "filled in only for patients with the event"),
        ("x", lambda t: t.patient_id, "80 categories for 80 patients"),
        ("x", lambda t: ["sixty", *t.age[1:]], "holds numbers, but 'sixty' for patient P000"),
    ],
)
def test_empty_columns_and_outcomes_in_disguise_are_refused(tmp_path, study, name, make, message):
    with pytest.raises(InputError, match=message):
        parse_covariates(load_frame(tmp_path, study.assign(**{name: make})), name)


@pytest.mark.parametrize("seed", range(5))
def test_a_very_strong_true_predictor_is_not_refused(tmp_path, seed):
    rng = np.random.default_rng(seed)
    marker = rng.normal(size=60)
    death, censoring = rng.exponential(20 * np.exp(-2 * marker)), rng.uniform(0, 90, 60)
    frame = simulated_table(60).assign(
        time_months=np.minimum(death, censoring), event=death < censoring, marker=marker
    )
    np.testing.assert_allclose(parse_covariates(load_frame(tmp_path, frame), "marker")["marker"], marker)
