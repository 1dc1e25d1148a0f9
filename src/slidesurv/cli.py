"""The command line: parse, call a workflow, print its summary."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter

import slidesurv
from slidesurv.errors import InputError
from slidesurv.options import ComputeOptions, ExtractOptions, ScoringOptions, TableOptions, TrainOptions

app = App(
    name="slidesurv",
    help="Validated survival models from whole-slide pathology images. For research use.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)

Extraction = Annotated[ExtractOptions | None, Parameter(name="*", group="Extraction")]
Table = Annotated[TableOptions | None, Parameter(name="*", group="Table")]
Training = Annotated[TrainOptions | None, Parameter(name="*", group="Training")]
Scoring = Annotated[ScoringOptions | None, Parameter(name="*", group="Scoring")]
Compute = Annotated[ComputeOptions | None, Parameter(name="*", group="Compute")]
Slides = Annotated[Path, Parameter(help="A slide, or a folder tree of slides.")]
Features = Annotated[Path, Parameter(help="A folder of feature files.")]
Clinical = Annotated[Path, Parameter(help="The table of outcomes.")]
Run = Annotated[Path, Parameter(help="The folder that train wrote, or its model folder.")]
Out = Annotated[Path, Parameter(help="The folder to write to.")]
NewTable = Annotated[Path | None, Parameter(help="A table of the patients' covariates, outcomes or slides.")]


def _given(*groups: object) -> dict[str, Any]:
    return {name: value for group in groups if group for name, value in vars(group).items()}


@app.command(sort_key=0)
def demo(*, out: Out = Path("slidesurv-demo"), compute: Compute = None) -> Any:
    """Simulate a small cohort of slides, and run the main job on it."""
    return slidesurv.demo(out=out, **_given(compute))


@app.command(sort_key=1)
def run(
    slides: Slides,
    clinical: Clinical,
    /,
    *,
    out: Out,
    extraction: Extraction = None,
    table: Table = None,
    training: Training = None,
    compute: Compute = None,
) -> Any:
    """The main job: extract, then train."""
    return slidesurv.run(slides, clinical, out=out, **_given(extraction, table, training, compute))


@app.command(sort_key=2)
def extract(
    slides: Slides,
    /,
    *,
    out: Out,
    shard: Annotated[str | None, Parameter(help="I/N: every Nth slide, starting with the Ith.")] = None,
    extraction: Extraction = None,
    compute: Compute = None,
) -> Any:
    """Turn slides into one feature file each."""
    return slidesurv.extract(slides, out=out, shard=shard, **_given(extraction, compute))


@app.command(sort_key=3)
def cohort(
    clinical: Clinical,
    /,
    *,
    features: Annotated[Path | None, Parameter(help="A folder of feature files to match.")] = None,
    out: Annotated[Path | None, Parameter(help="A CSV file for the table in its plain form.")] = None,
    table: Table = None,
) -> Any:
    """Show how a table is understood and matched, without training."""
    return slidesurv.cohort(clinical, features=features, out=out, **_given(table))


@app.command(sort_key=4)
def train(
    features: Features,
    clinical: Clinical,
    /,
    *,
    out: Out,
    table: Table = None,
    training: Training = None,
    compute: Compute = None,
) -> Any:
    """Cross-validate a model, save it and write the report."""
    return slidesurv.train(features, clinical, out=out, **_given(table, training, compute))


@app.command(sort_key=5)
def predict(
    run: Run,
    input: Annotated[Path, Parameter(help="Slides or feature files: one, or a folder.")],
    /,
    *,
    out: Out,
    clinical: NewTable = None,
    scoring: Scoring = None,
    table: Table = None,
    compute: Compute = None,
) -> Any:
    """Score new patients. With outcomes in --clinical, it is an external validation."""
    return slidesurv.predict(run, input, out=out, clinical=clinical, **_given(scoring, table, compute))


@app.command(sort_key=6)
def compare(
    features: Features,
    clinical: Clinical,
    /,
    *,
    out: Out,
    models: Annotated[str | None, Parameter(help="Models as A,B. All of them by default.")] = None,
    ablations: Annotated[bool, Parameter(help="Run the paper's model beside its ablations.")] = False,
    table: Table = None,
    training: Training = None,
    compute: Compute = None,
) -> Any:
    """Run several models on the same folds."""
    given = _given(table, training, compute)
    return slidesurv.compare(features, clinical, out=out, models=models, ablations=ablations, **given)


@app.command(sort_key=7)
def explain(
    run: Run,
    input: Annotated[Path, Parameter(help="Feature files, or slides to encode first: one, or a folder.")],
    /,
    *,
    out: Out,
    slides: Annotated[Path | None, Parameter(help="The slides behind the feature files.")] = None,
    clinical: NewTable = None,
    scoring: Scoring = None,
    table: Table = None,
    compute: Compute = None,
) -> Any:
    """Heatmaps, phenotypes, QuPath layers and a page for each patient."""
    given = _given(scoring, table, compute)
    return slidesurv.explain(run, input, out=out, slides=slides, clinical=clinical, **given)


@app.command(sort_key=8)
def encoders() -> Any:
    """List the tile encoders."""
    return slidesurv.encoders()


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 done, 1 finished but some slides failed, 2 input refused."""
    # Torch's idle threads otherwise spin, which doubles the run's time when another program wants a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        result = app(arguments, exit_on_error=False)
    except CycloptsError:
        return 2
    except (InputError, OSError) as refusal:
        print(f"slidesurv: {refusal}", file=sys.stderr)
        return 2
    except MemoryError:
        print(
            "slidesurv: out of memory. With more, the same command resumes from the finished work.",
            file=sys.stderr,
        )
        return 2
    except KeyboardInterrupt:
        print("slidesurv: stopped. The same command resumes from the finished work.", file=sys.stderr)
        return 130
    if result is not None:
        print(result.summary())
    return 1 if getattr(result, "failed", 0) else 0
