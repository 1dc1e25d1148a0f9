"""The plain statement that opens a report. It claims no more than the intervals allow."""

from collections.abc import Iterator

from slidesurv.errors import name_some
from slidesurv.evaluation.estimate import Estimate
from slidesurv.evaluation.shared_training import SCORE_VARIANCE
from slidesurv.evaluation.summary import Evaluation
from slidesurv.report.findings import CLINICAL_ONLY, IMAGE_ONLY, LINEAR, Findings
from slidesurv.report.formats import counted, endpoint_words, hazard_ratio, p_value, with_interval
from slidesurv.report.study import Study

LEAST_EVENTS = 30
"""Below this, no verdict is given."""
AMPLE_EVENTS = 100
_SHARED_TRAINING = SCORE_VARIANCE**0.5
"""A verdict on a cross-validation needs an interval this much wider."""
_CI = "95% CI "
_RIVALS = {
    LINEAR: "the linear baseline on the image",
    CLINICAL_ONLY: "the clinical data alone",
    IMAGE_ONLY: "the image alone",
    "omics only": "the omics data alone",
    "unguided": "the same model trained without omics",
}


def statement(study: Study, findings: Findings) -> list[str]:
    """Paragraphs: what was done and the verdict, then comparisons, then cautions."""
    opening = [_design(study, findings), *_verdict(study, findings)]
    if study.side_inputs:
        opening.insert(1, f"Beside the slide, it uses {name_some(study.side_inputs, 10)}.")
    if study.simulated:
        opening.insert(0, "These data are simulated, and say nothing about real patients.")
    judged = findings.counts.events >= LEAST_EVENTS and findings.evaluation["harrell"].mean is not None
    paragraphs = (opening, _comparisons(findings) if judged else (), _cautions(study, findings, judged))
    return [text for sentences in paragraphs if (text := " ".join(sentences))]


def _side(estimate: Estimate, of: float, *, widen: float = 1) -> int:
    """1 when the interval lies above `of`, -1 when below, and 0 when it covers it."""
    if estimate.mean is None or estimate.ci95 is None:
        return 0
    low, high = (end + (widen - 1) * (end - estimate.mean) for end in estimate.ci95)
    return (low > of) - (high < of)


def _design(study: Study, findings: Findings) -> str:
    words, counts = endpoint_words(study.endpoint), findings.counts
    cohort = f"{counted(counts.patients, 'patient')} with {counted(counts.events, words.event)}"
    if study.external:
        return f"A frozen model of {words.name} was tested in an external validation on {cohort}."
    folds = len(findings.evaluation.fold_numbers)
    design = f"{folds}-fold cross-validation" if folds > 1 else "one held-out set"
    return f"A model of {words.name} was tested by {design} on {cohort}."


def _verdict(study: Study, findings: Findings) -> Iterator[str]:
    harrell, tdc = findings.evaluation["harrell"], findings.evaluation["tdc"]
    if harrell.mean is None:
        yield "There are too few events to score it: no pair of patients can be compared."
        return
    figures = (
        f"Harrell's C is {with_interval(harrell, lead=_CI)} and the time-dependent C is "
        f"{with_interval(tdc)}, where 0.5 is chance."
    )
    sides, permutation_p = {_side(harrell, 0.5), _side(tdc, 0.5)}, study.permutation_p
    weak = "The evidence that it ranks patients better than chance is weak"
    cross_validated = len(findings.evaluation.fold_numbers) > 1
    if findings.counts.events < LEAST_EVENTS:
        yield f"These are too few events to judge the model (under {LEAST_EVENTS}), so draw no conclusion."
        if sides == {0}:
            yield "The interval covers 0.5."
    elif sides == {-1}:
        yield "It ranked patients worse than chance, and should not be used."
    elif sides == {0, -1}:
        yield "There is no evidence that it ranks patients better than chance."
    elif sides == {0}:
        yield "There is no evidence that it ranks patients better than chance: the interval covers 0.5."
    elif sides != {1}:
        yield f"{weak}: only one of the two intervals is above 0.5."
    elif permutation_p is not None and permutation_p > 0.05:
        yield "The intervals are above 0.5, but the permutation test does not rule out chance."
    elif permutation_p is None and cross_validated and _side(harrell, 0.5, widen=_SHARED_TRAINING) < 1:
        yield f"{weak}: the interval only just clears 0.5, and a permutation test would settle it."
    else:
        yield "It ranked patients better than chance."
    yield figures
    if permutation_p is not None:
        yield f"Refitting on shuffled outcomes gave a permutation {p_value(permutation_p)}."


def _comparisons(findings: Findings) -> Iterator[str]:
    clauses, widen = [], _SHARED_TRAINING if len(findings.evaluation.fold_numbers) > 1 else 1
    for name, comparison in findings.comparisons.items():
        if name == "network only":  # A part of this model, not a rival to it.
            continue
        difference = comparison.difference["harrell"]
        verdict = {1: "better than", 0: "not clearly different from", -1: "worse than"}[_side(difference, 0)]
        if _side(difference, 0, widen=widen) != _side(difference, 0):
            verdict = f"possibly {verdict}"
        clauses.append(f"{verdict} {_RIVALS.get(name, name)}, {with_interval(difference, signed=True)}")
    if clauses:
        yield f"By the paired difference in Harrell's C, it was {'; '.join(clauses)}."
    if findings.image_hazard_ratio and (ratio := findings.image_hazard_ratio.adjusted):
        yield (
            f"Adjusted for the covariates, the image risk has a hazard ratio of {hazard_ratio(ratio)} "
            f"per SD, with {p_value(ratio.p)}."
        )
        if ratio.p_uncorrected < 0.05 <= ratio.p:
            yield "That interval only just clears 1, so the evidence that the image adds anything is weak."


def _cautions(study: Study, findings: Findings, judged: bool) -> Iterator[str]:
    evaluation, hospital, counts = findings.evaluation, findings.hospital, findings.counts
    if judged:
        if counts.events < AMPLE_EVENTS:
            yield f"With fewer than {AMPLE_EVENTS} events, every figure is imprecise."
        if unscored := evaluation["harrell"].folds.count(None):
            yield f"{counted(unscored, 'fold')} had no comparable pair and could not be scored."
        yield from _uneven_folds(evaluation)
        if _side(evaluation["ibs"].minus(evaluation["ibs_km"]), 0) > 0:
            yield "Its survival probabilities were less accurate than one Kaplan-Meier curve for everyone."
        if findings.d_calibration.p is not None and findings.d_calibration.p < 0.05:
            yield f"Its probabilities are miscalibrated (D-calibration {p_value(findings.d_calibration.p)})."
        if hospital and _side(hospital.alone, 0.5, widen=_SHARED_TRAINING) > 0:
            yield (
                f"The hospital alone also predicts the outcome, with C {with_interval(hospital.alone)}; "
                f"within hospitals the model's C is {with_interval(hospital.within)}."
            )
    if counts.unfamiliar:
        yield f"Slides of {counted(counts.unfamiliar, 'patient')} are unlike the training data."
    if study.endpoint == "dss":
        yield "Other deaths are censored, so the curves show net survival."


def _uneven_folds(evaluation: Evaluation) -> Iterator[str]:
    """Holding out whole hospitals can leave a fold with next to no events."""
    fold, event = evaluation.predictions.fold, evaluation.predictions.event
    scores = zip(evaluation.fold_numbers, evaluation["harrell"].folds, strict=True)
    events = [int(event[fold == number].sum()) for number, score in scores if score is not None]
    if thin := [count for count in events if count < sum(events) / len(events) / 3]:
        yield (
            f"The folds are uneven: {len(thin) / len(events):.0%} of each mean rests on only "
            f"{counted(sum(thin), 'event')}. Fewer folds would even them out."
        )
