"""Expert-guided mixture density modelling (equations 10 to 16), in log space throughout."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from slidesurv.models.interface import Head, ModelSettings
from slidesurv.models.layers import mlp


def inverse_softplus(time: Tensor) -> Tensor:
    """The unconstrained y of a time t > 0, in a form that does not overflow."""
    return time + torch.log(-torch.expm1(-time))


class ExpertsHead(Head):
    """E experts, each a mixture of K Gaussians over y, and a gate that weighs them."""

    def __init__(self, input_width: int, settings: ModelSettings) -> None:
        super().__init__(input_width, settings)
        experts, components, hidden = settings.experts, settings.components, settings.width or 256
        self.entropy_weight = settings.entropy_weight
        self.gate = mlp(input_width, hidden, hidden, experts, dropout=0.1)
        self.experts = nn.ModuleList(
            mlp(input_width, hidden, hidden, components, dropout=0.1) for _ in range(experts)
        )
        self.prior = nn.Parameter(torch.zeros(components))
        # Rows 0 and 1 hold P_mu and P_sigma. W is stored as I + deviation / K, so that one
        # optimiser step moves a mean by about the learning rate and not K times that.
        self.anchors = nn.Parameter(torch.zeros(2, components))
        self.deviation = nn.Parameter(0.1 * torch.randn(2, experts, components, components))

    @torch.no_grad()
    def prepare(self, time: Tensor, event: Tensor) -> None:
        """Spread anchors over the training times, weighted as a constant hazard would weigh them."""
        # They reach past the follow-up, where the survivors' mass must lie.
        end = 1.5 * math.ceil(4 * float(time.max())) / 4
        edges = end * torch.linspace(0, 1, len(self.prior) + 1, device=time.device) ** 2
        means = inverse_softplus((edges[1:] + edges[:-1]) / 2)
        self.anchors.copy_(torch.stack([means, inverse_softplus(torch.gradient(means)[0])]))
        rate = event.sum().clamp(min=1) / time.sum()
        within_bin = torch.log(-torch.expm1(-rate * edges.diff()))
        within_bin[-1] = 0
        self.prior.copy_(within_bin - rate * edges[:-1])

    def gaussians(self) -> tuple[Tensor, Tensor]:
        """Equation 11: mu = W_mu P_mu and sigma = softplus(W_sigma P_sigma), each (E, K)."""
        shift = torch.einsum("pejk,pk->pej", self.deviation, self.anchors) / len(self.prior)
        mean, raw_width = self.anchors[:, None] + shift
        return mean, functional.softplus(raw_width)

    def log_weights(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """log G (B, E) and log lambda (B, E, K) of equation 10."""
        logits = torch.stack([expert(vectors) for expert in self.experts], 1) + self.prior
        return self.gate(vectors).log_softmax(-1), logits.log_softmax(-1)

    def log_likelihoods(self, log_gate: Tensor, log_lambda: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """Equations 12 and 13: log f and log S, each (B,), at each patient's own time (B,)."""
        mean, width = self.gaussians()
        log_mass = log_gate[..., None] + log_lambda
        # Far in a tail, the gradient of log_ndtr is lost in single precision.
        z = (inverse_softplus(time.double())[:, None, None] - mean) / width
        log_normal = -0.5 * z**2 - width.log() - 0.5 * math.log(2 * math.pi)
        log_jacobian = -torch.log(-torch.expm1(-time))
        log_density = (log_mass + log_normal).logsumexp((1, 2)) + log_jacobian
        return log_density, (log_mass + torch.special.log_ndtr(-z)).logsumexp((1, 2))

    def loss(self, vectors: Tensor, time: Tensor, event: Tensor) -> Tensor:
        """Equations 14 to 16. The entropy is subtracted, which keeps every expert in use."""
        log_gate, log_lambda = self.log_weights(vectors)
        log_density, log_survival = self.log_likelihoods(log_gate, log_lambda, time)
        entropy = -(log_gate.exp() * log_gate).sum(-1)
        return (-torch.where(event, log_density, log_survival) - self.entropy_weight * entropy).mean()

    def mixture(self, vectors: Tensor, times: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """In float64: G (B, E), lambda (B, E, K), and each Gaussian's log S (E, K, T) at times (T,)."""
        gate, weights = (part.double().softmax(-1) for part in self.log_weights(vectors))
        mean, width = self.gaussians()
        z = (inverse_softplus(times.double()) - mean[..., None]) / width[..., None]
        return gate, weights, torch.special.log_ndtr(-z)

    def log_survival(self, vectors: Tensor, times: Tensor) -> Tensor:
        gate, weights, log_tails = self.mixture(vectors, times)
        # The tails are the same for every patient, so the mixture is one matrix product.
        largest = log_tails.detach().amax((0, 1))
        mixed = (gate[..., None] * weights).flatten(1) @ (log_tails - largest).exp().flatten(0, 1)
        return (mixed.log() + largest).clamp(max=0)
