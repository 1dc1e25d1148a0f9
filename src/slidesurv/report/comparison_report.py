"""Several models on the same folds: one table as CSV, Markdown and LaTeX, and a page."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from slidesurv.errors import name_some
from slidesurv.evaluation.estimate import Estimate
from slidesurv.evaluation.predictions import Predictions
from slidesurv.evaluation.risk_groups import compare_risk_groups
from slidesurv.evaluation.summary import Evaluation, evaluate, paired_difference
from slidesurv.files import write_csv, write_text
from slidesurv.report import formats
from slidesurv.report.forest import ForestRow, forest_plot
from slidesurv.report.page import write_page
from slidesurv.report.statement import LEAST_EVENTS
from slidesurv.report.style import save_figures
from slidesurv.report.survival_figures import risk_group_figure

_SHOWN = {"tdc": "TDC", "harrell": "Harrell's C", "ibs": "IBS"}
_HEADINGS = [
    "Model",
    "Head",
    "Recipe",
    "TDC",
    "TDC difference (95% CI)",
    "Harrell's C",
    "IBS",
    "Parameters",
    "Seconds",
]
_TEXT_COLUMNS = 3
_LATEX = str.maketrans(
    {
        **{letter: f"\\{letter}" for letter in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # After a line break, LaTeX would read these two as its options.
        "*": "{*}",
        "±": r"$\pm$",
    }
)


@dataclass(frozen=True)
class ComparisonRow:
    model: str
    head: str
    recipe: str
    predictions: Predictions | None = None
    parameters: int | None = None
    seconds: float | None = None
    not_run: str | None = None
    """Why there are no predictions."""


@dataclass(frozen=True)
class ComparisonReport:
    table: pd.DataFrame
    """The rows of comparison.csv."""
    path: Path
    figures: dict[str, Figure]
    markdown: str


@dataclass(frozen=True)
class _Scored:
    row: ComparisonRow
    scores: Evaluation
    difference: dict[str, Estimate]
    is_reference: bool


def write_comparison(
    rows: Sequence[ComparisonRow],
    out: str | Path,
    *,
    simulated: bool = False,
    endpoint: str = "",
    side_inputs: Sequence[str] = (),
) -> ComparisonReport:
    """Write comparison.csv, .md, .tex and .html. A difference is a row minus the first row that ran."""
    out, words = Path(out), formats.endpoint_words(endpoint)
    scored = _score(rows)
    ran = list(scored.values())
    table = pd.DataFrame([_record(row, scored.get(index)) for index, row in enumerate(rows)])
    table = table.astype({"parameters": "Int64"}).assign(**({"simulated": True} if simulated else {}))
    cells = [_cells(row, scored.get(index)) for index, row in enumerate(rows)]
    notes = [
        *(["Simulated data."] if simulated else []),
        *(_notes(ran[0]) if ran else []),
        *([f"Beside the slide, every model uses {name_some(side_inputs, 10)}."] if side_inputs else []),
        *([words.caveat] if words.caveat else []),
        *(f"{row.model} was not run: {_reason(row).rstrip('.')}." for row in rows if row.predictions is None),
    ]
    figures = _figures(ran, words.curve) if ran else {}
    markdown = _markdown(cells, notes)
    write_csv(out / "comparison.csv", table, float_format="%.6g")
    write_text(out / "comparison.md", markdown)
    write_text(out / "comparison.tex", _latex(cells, notes))
    path = write_page(
        out / "comparison.html",
        "comparison.html",
        title="Comparison of models",
        simulated=simulated,
        headings=_HEADINGS,
        cells=cells,
        notes=notes,
        ran=ran,
        words=words,
        images=save_figures(figures, out / "figures", simulated=simulated),
    )
    return ComparisonReport(table, path, figures, markdown)


def _score(rows: Sequence[ComparisonRow]) -> dict[int, _Scored]:
    scores = {index: evaluate(row.predictions) for index, row in enumerate(rows) if row.predictions}
    first = min(scores, default=0)
    return {
        index: _Scored(rows[index], own, paired_difference(own, scores[first]), index == first)
        for index, own in scores.items()
    }


def _reason(row: ComparisonRow) -> str:
    return row.not_run or "no reason was given"


def _record(row: ComparisonRow, scored: _Scored | None) -> dict[str, Any]:
    record: dict[str, Any] = {"model": row.model}
    for metric in _SHOWN:
        values: Sequence[float | None] = [None] * 7
        if scored:
            own, gain = scored.scores[metric], scored.difference[metric]
            values = [own.mean, own.sd, *(own.ci95 or [None] * 2), gain.mean, *(gain.ci95 or [None] * 2)]
        ends = ("", "_sd", "_low", "_high", "_difference", "_difference_low", "_difference_high")
        for end, value in zip(ends, values, strict=True):
            record[metric + end] = float("nan") if value is None else value
    described = {name: getattr(row, name) for name in ("head", "recipe", "parameters", "seconds")}
    return {**record, **described, "not_run": "" if scored else _reason(row)}


def _cells(row: ComparisonRow, scored: _Scored | None) -> list[str]:
    """One row under _HEADINGS."""
    figures = ["not run", "", "", ""]
    if scored:
        figures = [formats.with_sd(scored.scores[metric]) for metric in _SHOWN]
        figures.insert(1, _difference_text(scored, "tdc"))
    parameters = "" if row.parameters is None else f"{row.parameters:,}"
    seconds = "" if row.seconds is None else f"{row.seconds:,.{int(row.seconds < 10)}f}"
    return [row.model, row.head, row.recipe, *figures, parameters, seconds]


def _difference_text(scored: _Scored, metric: str) -> str:
    return (
        "reference" if scored.is_reference else formats.with_interval(scored.difference[metric], signed=True)
    )


def _notes(reference: _Scored) -> list[str]:
    scores = reference.scores
    event = scores.predictions.event
    notes = [
        f"Mean ± SD over {formats.counted(len(scores.fold_numbers), 'fold')}, the same for every model, "
        f"of {formats.counted(len(event), 'patient')} with {formats.counted(event.sum(), 'event')}.",
        f"A difference is the row minus {reference.row.model}, with a paired bootstrap interval that is "
        "conditional on the fitted models and not corrected for the number of rows.",
    ]
    if scores.window_months:
        notes.append(
            f"The IBS covers 0 to {scores.window_months:.3g} months, and lower is better; "
            f"the Kaplan-Meier curve scores {formats.number(scores['ibs_km'].mean)}."
        )
    if event.sum() < LEAST_EVENTS:
        notes.append("These are too few events to tell the models apart.")
    return [*notes, *scores.notes]


def _figures(ran: list[_Scored], survival_label: str) -> dict[str, Figure]:
    figures = {}
    for metric in ("tdc", "harrell"):
        rows = [
            ForestRow(
                scored.row.model,
                scored.difference[metric].mean,
                scored.difference[metric].ci95,
                _difference_text(scored, metric),
                emphasis=scored.is_reference,
            )
            for scored in ran
        ]
        label = f"Difference in {_SHOWN[metric]} (above 0 is better than the reference)"
        figures[f"{metric}_differences"] = forest_plot(rows, axis_label=label, reference=0)
    groups = [(scored.row.model, compare_risk_groups(scored.scores.predictions)) for scored in ran]
    return {**figures, "risk_groups": risk_group_figure(groups, survival_label=survival_label)}


def _markdown(cells: list[list[str]], notes: list[str]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_|<>\[\]&~$]", r"\\\g<0>", " ".join(text.split()))

    rule = [":--"] * _TEXT_COLUMNS + ["--:"] * (len(_HEADINGS) - _TEXT_COLUMNS)
    lines = [f"| {' | '.join(map(escape, line))} |" for line in (_HEADINGS, rule, *cells)]
    return "\n".join([*lines, "", " ".join(map(escape, notes)), ""])


def _latex(cells: list[list[str]], notes: list[str]) -> str:
    """A table float that needs no package."""

    def escape(text: str) -> str:
        return re.sub(r"(?<![^ (])-(?=\d)", "$-$", " ".join(text.split()).translate(_LATEX))

    heading, *body = (" & ".join(map(escape, line)) + r" \\" for line in (_HEADINGS, *cells))
    columns = "l" * _TEXT_COLUMNS + "r" * (len(_HEADINGS) - _TEXT_COLUMNS)
    caption = f"\\caption{{{' '.join(map(escape, notes))}}}"
    opening = [r"\begin{table*}", r"\centering\scriptsize", caption, f"\\begin{{tabular}}{{{columns}}}"]
    closing = [r"\end{tabular}", r"\end{table*}", ""]
    return "\n".join([*opening, r"\hline", heading, r"\hline", *body, r"\hline", *closing])
