"""The patients whom a run's report explains: those with the highest and the lowest risk."""

from pathlib import Path

from markupsafe import Markup

from slidesurv.compute import resolve_device
from slidesurv.options import ComputeOptions
from slidesurv.report.patient_index import example_section
from slidesurv.training.out_of_fold import OutOfFold
from slidesurv.workflows.explain_cohort import describe_phenotypes
from slidesurv.workflows.explain_pages import list_pages, slide_notes, write_pages
from slidesurv.workflows.explain_patient import Explainer, Wanted
from slidesurv.workflows.explain_tissue import find_slide_files
from slidesurv.workflows.model_run import ModelRun
from slidesurv.workflows.run_folder import EXAMPLES

_AT_EACH_END = 3


def explain_examples(run: ModelRun, slides: str | Path, compute: ComputeOptions) -> list[Markup]:
    """Write their pages. Returns the report's sections on them and on the phenotypes."""
    inputs, pooled = run.inputs, OutOfFold(run.repeats[0])
    model, predictions = run.load_model(resolve_device(compute.device)), pooled.predictions()
    files = find_slide_files(slides, inputs.patients)
    side, _ = model.code_side(inputs.side, len(inputs.patients))
    explainer = Explainer(model, inputs.patients, side, files, run.out / EXAMPLES, model.card.simulated)
    ranked = (-predictions.risk).argsort(kind="stable")
    chosen = dict.fromkeys([*ranked[:_AT_EACH_END], *ranked[-_AT_EACH_END:]])
    wanted = [Wanted(pooled.rows[line], int(predictions.fold[line])) for line in chosen]
    pages = write_pages(explainer, wanted, previews=True)
    phenotypes = describe_phenotypes(model, inputs.patients, inputs.cohort, pooled.rows, files)
    list_pages(explainer, pages, notes=slide_notes(pages), phenotypes=phenotypes)
    return [example_section([page.entry | page.preview for page in pages], folder=EXAMPLES), phenotypes]
