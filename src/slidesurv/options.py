"""The options that several verbs share. The command line and the Python functions both take these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from slidesurv.errors import InputError

Options = TypeVar("Options")


@dataclass(frozen=True, kw_only=True)
class ExtractOptions:
    encoder: str = "lunit-dino"
    """A name from `slidesurv encoders`, timm:ID, or a folder."""
    mpp: float = 0.5
    """Scale of the tiles in microns per pixel. The paper's 40x is 0.25."""
    tile_size: int = 224
    """Side of a tile in pixels."""
    slide_mpp: str | float | Path | None = None
    """The slides' own scale, in place of what their files say: a number, or a table of slide_id and mpp."""
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto"
    """Arithmetic of the encoder."""
    min_tissue: float = 0.5
    """Share of a tile that must be tissue."""


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    endpoint: Literal["os", "dss", "pfi"] = "os"
    """Overall survival, disease-specific survival or progression-free interval."""
    patient_col: str | None = None
    """Column of patient ids."""
    time_col: str | None = None
    """Column of follow-up times."""
    event_col: str | None = None
    """Column that is 1 when the event was seen."""
    censored_col: str | None = None
    """Column that is 1 when the patient was censored."""
    time_unit: Literal["days", "weeks", "months", "years"] | None = None
    """Unit of the time column."""
    event_value: str | None = None
    """The status that is the event, such as 2 in a 1/2 column. Every other status is censoring."""
    start_col: str | None = None
    """Column of dates on which follow-up began, in place of a time column."""
    end_col: str | None = None
    """Column of dates on which follow-up ended."""
    death_col: str | None = None
    """Column of dates that replace the end date for patients with the event."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether the day or the month comes first, where the dates do not show it."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark of the time column, where its values do not show it."""
    sheet: str | None = None
    """Sheet of a workbook, in place of the first that holds a table."""
    tcga_slides: Literal["diagnostic", "frozen", "primary", "all"] = "diagnostic"
    """TCGA slides to use: the primary tumour's diagnostic or frozen ones, both (primary), or all."""
    keep_redacted: bool = False
    """Keep the patients whom TCGA has redacted."""
    slide_table: Path | None = None
    """A table of patient_id and slide_id."""
    covariates: str | Sequence[str] = ()
    """Clinical columns to use beside the slide, as A,B."""

    def __post_init__(self) -> None:
        for field in fields(self):
            kinds = [kind for kind in (field.type, *get_args(field.type)) if get_origin(kind) is Literal]
            if kinds and getattr(self, field.name) not in (*get_args(kinds[0]), field.default):
                choices = ", ".join(get_args(kinds[0]))
                raise InputError(f"--{field.name.replace('_', '-')} must be one of {choices}.")


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    model: str = "graph-cluster"
    """The architecture: graph-cluster (the paper's), linear, or a baseline such as abmil."""
    head: Literal["experts", "cox", "discrete"] = "experts"
    """What turns a patient's vector into a survival curve."""
    recipe: Literal["default", "paper"] = "default"
    """How to train."""
    folds: int = 5
    """Number of cross-validation folds."""
    repeats: int = 1
    """Repeat the cross-validation with other splits."""
    splits: Path | None = None
    """Your own folds: a table of patient_id and fold, or a folder of published splits."""
    group_by: str | None = None
    """Hold out whole groups: site, or a column of the table."""
    epochs: int | None = None
    """Passes over the training patients, in place of the recipe's."""
    seed: int = 0
    """The same seed gives the same result."""
    config: Path | None = None
    """A TOML file of further recipe settings."""
    omics: Sequence[str] = ()
    """A molecular table to use beside the slide, as TABLE or TABLE:PATTERN. Repeatable."""
    guide_with: str | None = None
    """A molecular table, as TABLE or TABLE:PATTERN, used in training only."""
    permutations: int = 0
    """Refit this many times on shuffled outcomes, for a permutation p-value."""
    overwrite: bool = False
    """Replace a finished run in --out that had other inputs or settings."""


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    omics: Sequence[str] = ()
    """The kinds of molecular table that the model was trained with."""
    slide_mpp: str | float | Path | None = None
    """The slides' own scale: a number or a table."""
    encoder: str | None = None
    """Where the model's encoder is now, if it moved."""


@dataclass(frozen=True, kw_only=True)
class ComputeOptions:
    device: str = "auto"
    """cpu, cuda, cuda:N, or auto for the best one present."""
    ray: str | None = None
    """Address of your Ray cluster, or local to start one on this machine."""


def pick(kind: type[Options], given: Mapping[str, Any]) -> Options:
    """One group of options, from a verb's keyword arguments."""
    names = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in given.items() if name in names})


def refuse_unknown(given: Mapping[str, Any], *kinds: type) -> None:
    known = {field.name for kind in kinds for field in fields(kind)}
    if unknown := sorted(set(given) - known):
        raise InputError(f"Unknown option {', '.join(unknown)}. The options are {', '.join(sorted(known))}.")
