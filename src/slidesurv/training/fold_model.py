"""The model of one fold: its members, linear terms, calibration and risk scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from slidesurv.training.blend import NETWORK, Blend
from slidesurv.training.familiarity import Familiarity
from slidesurv.training.forecast import Forecast
from slidesurv.training.linear_term import LinearTerm
from slidesurv.training.network import Architecture, Network
from slidesurv.training.patients import Patients
from slidesurv.training.side_inputs import SideCoding

_PATIENTS_PER_PASS = 128
_RISK_STEPS = 32


class FoldSpec(BaseModel):
    """All of a fold's model but its tensors."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    fold: int
    members: int
    terms: dict[str, int]
    """The width of each linear term's inputs."""
    side: SideCoding
    horizon_months: int
    """Risk is minus the mean survival up to here, less `risk_centre`, over `risk_spread`."""
    follow_up_months: int
    network_offsets: list[float] = []
    """Each member's mean score on the training patients."""
    blend: Blend = Blend()
    risk_centre: float = 0.0
    risk_spread: float = 1.0


@dataclass(frozen=True)
class Evidence:
    """What a fold's model knows of P patients."""

    vectors: Sequence[Tensor]
    """(P, W) from each member's aggregator."""
    inputs: Mapping[str, Tensor]
    """(P, K) for each linear term: pooled statistics and coded side inputs."""

    def __len__(self) -> int:
        return len(self.inputs["mean"])

    def __getitem__(self, rows: slice) -> "Evidence":
        return Evidence([v[rows] for v in self.vectors], {name: x[rows] for name, x in self.inputs.items()})


class FoldModel(nn.Module):
    """Every result is differentiable in the evidence, which is how `explain` attributes risk to tiles."""

    def __init__(
        self,
        spec: FoldSpec,
        networks: Sequence[Network],
        terms: Sequence[LinearTerm],
        familiarity: Familiarity,
    ) -> None:
        super().__init__()
        self.spec = spec
        self.networks, self.terms = list(networks), list(terms)
        self.familiarity = familiarity
        self.network_weights, self.term_weights = nn.ModuleList(networks), nn.ModuleList(terms)

    @classmethod
    def restore(
        cls,
        spec: FoldSpec,
        tensors: Mapping[str, Tensor],
        architecture: Architecture,
        *,
        feature_width: int,
        device: torch.device,
    ) -> "FoldModel":
        with torch.random.fork_rng(devices=[]):
            networks = [Network(architecture, feature_width).to(device) for _ in spec.network_offsets]
        terms = [LinearTerm(spec.members, width) for width in spec.terms.values()]
        model = cls(spec, networks, terms, Familiarity(feature_width))
        model.load_state_dict(tensors)
        return model.eval().requires_grad_(False)

    def changed(self, **spec: object) -> "FoldModel":
        return FoldModel(self.spec.model_copy(update=spec), self.networks, self.terms, self.familiarity)

    @torch.no_grad()
    def observe(self, patients: Patients, rows: np.ndarray, side: Mapping[str, np.ndarray]) -> Evidence:
        """The evidence of the patients at `rows`, from all their tiles and their coded `side` inputs."""
        vectors = []
        if self.networks:
            by_size = patients.tile_counts[rows].argsort(kind="stable")
            first = self.networks[0]  # A fold's members scale the features alike.
            batches = map(first.scaled, patients.batches(rows[by_size], device=first.centre.device))
            passes = [[own.eval().aggregator(bags).vector for own in self.networks] for bags in batches]
            vectors = [torch.cat(member)[by_size.argsort()] for member in zip(*passes, strict=True)]
        inputs = {name: values[rows] for name, values in patients.statistics.items()} | dict(side)
        return Evidence(vectors, {name: torch.tensor(values) for name, values in inputs.items()})

    @property
    def score_months(self) -> Tensor:
        """The network's score is its mean log cumulative hazard at these times."""
        return self.spec.horizon_months * torch.linspace(0.125, 1, 8, dtype=torch.float64)

    def network_log_hazard(self, evidence: Evidence, months: Tensor) -> Tensor:
        """Each member's own log H, (M, P, T)."""
        pairs = zip(self.networks, evidence.vectors, strict=True)
        return torch.stack([network.log_cumulative_hazard(vectors, months) for network, vectors in pairs])

    def scores_and_shape(self, evidence: Evidence, months: Tensor) -> tuple[dict[str, Tensor], Tensor | None]:
        """Each part's score (M, P), and the network's log H about its score, (M, P, T)."""
        terms = zip(self.spec.terms, self.terms, strict=True)
        scores = {name: term(evidence.inputs[name]) for name, term in terms}
        if not self.networks:
            return scores, None
        level = self.network_log_hazard(evidence, self.score_months).mean(-1)
        scores[NETWORK] = level - level.new_tensor(self.spec.network_offsets)[:, None]
        return scores, self.network_log_hazard(evidence, months) - level[..., None]

    def log_cumulative_hazard(self, evidence: Evidence, months: Tensor) -> Tensor:
        """Each member's calibrated log H, (M, P, T). The fold's curve is that of their mean."""
        return self.spec.blend.log_cumulative_hazard(*self.scores_and_shape(evidence, months), months)

    def risk(self, evidence: Evidence) -> Tensor:
        """(P,): minus the restricted mean survival, on the training patients' scale."""
        step = self.spec.horizon_months / _RISK_STEPS
        midpoints = step * (torch.arange(_RISK_STEPS, dtype=torch.float64) + 0.5)
        survival = _survival(self.log_cumulative_hazard(evidence, midpoints).mean(0), midpoints)
        return (-step * survival.sum(1) - self.spec.risk_centre) / self.spec.risk_spread

    @torch.no_grad()
    def forecast(self, evidence: Evidence, curve_months: np.ndarray) -> Forecast:
        months = torch.tensor(curve_months, dtype=torch.float64)
        whole = months == months.round()
        curves, members = [], []
        for start in range(0, len(evidence), _PATIENTS_PER_PASS):
            log_hazard = self.log_cumulative_hazard(evidence[start : start + _PATIENTS_PER_PASS], months)
            curves.append(_survival(log_hazard.mean(0), months))
            members.append(_survival(log_hazard[..., whole], months[whole]))
        return Forecast(
            risk=self.risk(evidence).numpy(),
            survival=torch.cat(curves).numpy(),
            members=torch.cat(members, 1).numpy(),
            distance=self.familiarity(evidence.inputs["mean"]).numpy(),
            follow_up_months=np.full(len(evidence), self.spec.follow_up_months),
        )


def _survival(log_cumulative_hazard: Tensor, months: Tensor) -> Tensor:
    return torch.where(months > 0, (-log_cumulative_hazard.clamp(max=30).exp()).exp(), 1)
