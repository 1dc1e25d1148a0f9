"""The model folder: JSON and safetensors, with nothing of any one patient."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from safetensors.torch import load, save
from torch import Tensor

from slidesurv.bags.bag import Provenance
from slidesurv.bags.provenance import check_compatible
from slidesurv.errors import InputError, name_some
from slidesurv.files import read_json, whole_file, write_json
from slidesurv.models.interface import Aggregator
from slidesurv.models.registry import AGGREGATORS
from slidesurv.training.cohort_summary import CohortSummary
from slidesurv.training.fold_model import FoldModel, FoldSpec
from slidesurv.training.forecast import Forecast, averaged
from slidesurv.training.network import LINEAR, choose_architecture
from slidesurv.training.patients import Patients
from slidesurv.training.recipe import Recipe
from slidesurv.training.side_inputs import CodedSide, SideInputs

FORMAT_VERSION = 1


class ModelCard(BaseModel):
    """The content of model.json."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    model: str
    head: str
    recipe_name: str
    recipe: Recipe
    endpoint: str
    simulated: bool
    provenance: Provenance
    feature_width: int
    folds: list[FoldSpec]
    weights_sha256: str = ""


@dataclass(frozen=True)
class SavedModel:
    card: ModelCard
    folds: Sequence[FoldModel]
    cohort: CohortSummary

    @property
    def follow_up_months(self) -> int:
        return max(spec.follow_up_months for spec in self.card.folds)

    def check_source(self, provenance: Provenance, width: int) -> str | None:
        """Refuse features of another kind. Returns a note on what could not be checked."""
        return check_compatible(self.card.provenance, self.card.feature_width, provenance, width)

    def check_coords(self, patients: Patients) -> None:
        fold = self.folds[0]
        needs_coords = "contrast" in fold.spec.terms or any(n.aggregator.needs_coords for n in fold.networks)
        if needs_coords and patients.without_coords:
            raise InputError(
                f"The model uses tile coordinates, and {name_some(patients.without_coords)} has none. "
                "Give feature files with coords."
            )

    def code_side(self, side: SideInputs, patients: int) -> tuple[CodedSide, list[str]]:
        """The side inputs as each fold codes them, and notes on those that are missing."""
        coded = {fold.spec.fold: fold.spec.side.encode(side, np.arange(patients)) for fold in self.folds}
        notes = dict.fromkeys(note for _, own in coded.values() for note in own)
        return {fold: inputs for fold, (inputs, _) in coded.items()}, list(notes)

    def forecast(self, patients: Patients, side: CodedSide, months: np.ndarray) -> Forecast:
        """The mean of the folds' curves and standardised risks."""
        rows = np.arange(len(patients))
        return averaged(
            [fold.forecast(fold.observe(patients, rows, side[fold.spec.fold]), months) for fold in self.folds]
        )


def save_model(
    folder: Path, card: ModelCard, weights: Sequence[Mapping[str, Tensor]], cohort: CohortSummary
) -> None:
    """`weights` are the state of each fold in the card."""
    content = save(
        {f"{index}/{name}": value for index, fold in enumerate(weights) for name, value in fold.items()}
        | {f"cohort/{name}": torch.tensor(value) for name, value in vars(cohort).items()}
    )
    with whole_file(folder / "weights.safetensors") as scratch:
        scratch.write_bytes(content)
    card = card.model_copy(update={"weights_sha256": hashlib.sha256(content).hexdigest()})
    write_json(folder / "model.json", card.model_dump(mode="json"))


def model_folder(run: Path) -> Path:
    for folder in (run / "model", run):
        if (folder / "model.json").is_file():
            return folder
    raise InputError(
        f"{run} holds no saved model. Give the --out folder of a finished train, or its model folder."
    )


def load_model(run: Path, *, device: torch.device, aggregator: type[Aggregator] | None = None) -> SavedModel:
    """Open a run folder or its model folder. A model of the user's own class needs that `aggregator`."""
    folder = model_folder(run)
    try:
        described = read_json(folder / "model.json")
        if described["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} was saved by a newer slidesurv. Upgrade to open it.")
        card = ModelCard.model_validate(described)
        content = (folder / "weights.safetensors").read_bytes()
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"The model in {folder} is damaged ({str(error)[:200]}). Copy it again.") from None
    if hashlib.sha256(content).hexdigest() != card.weights_sha256:
        raise InputError(
            f"{folder / 'weights.safetensors'} does not belong to its model.json. Copy both again."
        )
    if aggregator is None and card.model not in (*AGGREGATORS, LINEAR):
        raise InputError(f"This model uses your own aggregator. From Python, pass aggregator={card.model}.")

    architecture = choose_architecture(aggregator or card.model, card.head, card.recipe)
    tensors = load(content)
    folds = []
    for index, spec in enumerate(card.folds):
        own = {key.partition("/")[2]: value for key, value in tensors.items() if key.startswith(f"{index}/")}
        folds.append(
            FoldModel.restore(spec, own, architecture, feature_width=card.feature_width, device=device)
        )
    cohort = CohortSummary(tensors["cohort/phenotypes"].numpy(), tensors["cohort/survival"].numpy())
    return SavedModel(card, folds, cohort)
