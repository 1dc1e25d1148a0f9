"""How a network's gate shares patients among its experts, and what each expert predicts."""

from dataclasses import dataclass

import numpy as np
import torch

from slidesurv.models.heads.experts import ExpertsHead
from slidesurv.training.fold_model import FoldModel
from slidesurv.training.patients import Patients

SAMPLED_TILES = 1024
_MONTHS = 49


@dataclass(frozen=True)
class ExpertUse:
    """One network on P patients. Its E experts are ordered from the shortest survival to the longest."""

    fold: int
    gate: np.ndarray
    """(P, E), with the patients ordered from the highest risk to the lowest."""
    months: np.ndarray
    survival: np.ndarray
    """(E, months): each expert's mean curve over the patients, weighted by the gate."""


@torch.no_grad()
def expert_use(fold: FoldModel, patients: Patients, rows: np.ndarray) -> ExpertUse | None:
    """For the fold's first member: another member's experts are other experts. None if it has none."""
    if not fold.networks or not isinstance(head := fold.networks[0].head, ExpertsHead):
        return None
    network, random = fold.networks[0], np.random.default_rng(0)
    batches = patients.batches(rows, device=network.centre.device, most_tiles=SAMPLED_TILES, random=random)
    months = torch.linspace(0, fold.spec.horizon_months, _MONTHS, dtype=torch.float64)
    gate, weights, log_tails = head.mixture(network.vectors(batches), network.scaled_time(months))
    survival = torch.einsum("pek,ekt->pet", weights, log_tails.exp())
    curves = torch.einsum("pe,pet->et", gate / gate.sum(0), survival)
    by_survival = curves.mean(1).argsort()
    by_risk = torch.einsum("pe,pet->p", gate, survival).argsort()
    gate = gate[by_risk][:, by_survival]
    return ExpertUse(fold.spec.fold, gate.cpu().numpy(), months.numpy(), curves[by_survival].cpu().numpy())
