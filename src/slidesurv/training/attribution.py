"""One patient's risk, shared out among their tiles.

A fold's log hazard is a weighted sum of scores that are 0 for the average training patient. A pooled
statistic's score goes to the tiles that make it, and a network's by integrated gradients. What is no one
tile's doing, such as the absence of a focus, is spread evenly.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from slidesurv.models.interface import BagBatch
from slidesurv.models.statistics import EXTREME_SHARE
from slidesurv.training.blend import NETWORK
from slidesurv.training.fold_model import Evidence, FoldModel
from slidesurv.training.forecast import Forecast, averaged
from slidesurv.training.layout import adjacent_tiles
from slidesurv.training.network import Network
from slidesurv.training.patients import Patients, pad_bags
from slidesurv.training.side_inputs import CodedSide
from slidesurv.training.slide_features import Tiles

# Gradient passes for one patient. Members average each other's errors, so each of many takes fewer steps.
_PASSES, _FEWEST_STEPS, _MOST_STEPS = 24, 2, 8
_FEATURES_PER_BLOCK = 64


@dataclass(frozen=True, kw_only=True)
class Attribution:
    """The tile arrays follow the patient's slides, each in the order of its hierarchy."""

    forecast: Forecast
    """At each whole month of the training follow-up."""
    start: float
    """The risk when every score is the training average. With the next two it sums to the patient's."""
    side_parts: dict[str, float]
    """The risk from the covariates and from each omics table."""
    contribution: np.ndarray
    attention: np.ndarray | None
    """The members' mean."""
    kept: np.ndarray | None
    group: np.ndarray | None
    """Both from the first member: another's groups are other sets of tiles."""


def attribute(folds: Sequence[FoldModel], patients: Patients, row: int, side: CodedSide) -> Attribution:
    """Explain the mean of these folds' risks for the patient at `row`."""
    slides = [slide.tiles() for slide in patients.slides[row]]
    networks = [network for fold in folds for network in fold.networks]
    bags = pad_bags([slides], networks[0].centre.device if networks else torch.device("cpu"))
    months = np.arange(max(fold.spec.follow_up_months for fold in folds) + 1.0)
    steps = int(np.clip(_PASSES // max(len(networks), 1), _FEWEST_STEPS, _MOST_STEPS))
    pooled = {name: values[[row]] for name, values in patients.statistics.items()}

    contribution = np.zeros(patients.tile_counts[row])
    parts: dict[str, float] = defaultdict(float)
    lines: dict[str, list[Tensor]] = defaultdict(list)
    forecasts, views = [], []
    for fold in folds:
        inputs = pooled | {name: values[[row]] for name, values in side[fold.spec.fold].items()}
        with torch.no_grad():
            own = [replace(network(bags), extra_loss=None) for network in fold.networks]
            evidence = Evidence(
                [view.vector for view in own], {k: torch.tensor(v) for k, v in inputs.items()}
            )
            scores, _ = fold.scores_and_shape(evidence, fold.score_months)
        views += own
        forecasts.append(fold.forecast(evidence, months))
        rates = {name: rate / len(folds) for name, rate in _risk_per_score(fold, evidence, scores).items()}
        for name, rate in rates.items():
            parts[name] += rate * float(scores[name].mean())
        for name, term in zip(fold.spec.terms, fold.terms, strict=True):
            if name in pooled and rates.get(name):
                lines[name].append(torch.stack([rates[name] * term.coefficients.mean(0), term.centre]))
        if rates.get(NETWORK):
            shares = [_network_shares(network, fold, bags, steps) for network in fold.networks]
            contribution += rates[NETWORK] * np.mean(shares, axis=0)

    for name, by_fold in lines.items():
        slopes, centres = torch.stack(by_fold, 1).float()
        value = torch.tensor(pooled[name][0])
        contribution += pooled_shares(
            name, slides, value=value, slope=slopes.sum(0), usual=centres.mean(0)
        ).numpy()
    side_parts = {name: part for name, part in parts.items() if name not in (NETWORK, *pooled)}
    contribution += (sum(parts.values()) - sum(side_parts.values()) - contribution.sum()) / len(contribution)
    forecast = averaged(forecasts)
    attention = [view.attention[0] for view in views if view.attention is not None]
    kept, group = (views[0].kept, views[0].group) if views else (None, None)
    return Attribution(
        forecast=forecast,
        start=float(forecast.risk[0]) - sum(parts.values()),
        side_parts=side_parts,
        contribution=contribution,
        attention=torch.stack(attention).mean(0).cpu().numpy() if attention else None,
        kept=None if kept is None else kept[0].cpu().numpy(),
        group=None if group is None or group.max() < 0 else group[0].cpu().numpy(),
    )


@torch.no_grad()
def _risk_per_score(fold: FoldModel, evidence: Evidence, scores: Mapping[str, Tensor]) -> dict[str, float]:
    """The risk that one unit of each score is worth, on the way from the average patient to this one."""
    blend = fold.spec.blend
    total = sum(weight * float(scores[name].mean()) for name, weight in blend.weights.items())
    total = total if abs(total) > 1e-6 else 1e-6
    average = fold.changed(blend=blend.model_copy(update={"offset": blend.offset - blend.power * total}))
    rate = float(fold.risk(evidence) - average.risk(evidence)) / total
    return {name: rate * weight for name, weight in blend.weights.items()}


@torch.enable_grad()
def _network_shares(network: Network, fold: FoldModel, bags: BagBatch, steps: int) -> np.ndarray:
    """Integrated gradients (N,) of one member's score, from a slide made of the average training tile."""
    tile = fold.familiarity.centre.to(bags.features)[None, None]
    average = network.scaled(replace(bags, features=tile, mask=bags.mask[:, :1])).features
    # In place, since on a large slide fresh memory costs as much as the network.
    departure = network.scaled(bags).features.sub_(average)
    point = torch.empty_like(departure)
    shares = torch.zeros(departure.shape[1], dtype=torch.float64)
    for node, weight in zip(*np.polynomial.legendre.leggauss(steps), strict=True):
        features = torch.add(average, departure, alpha=(node + 1) / 2, out=point).detach().requires_grad_()
        vector = network.aggregator(replace(bags, features=features)).vector
        score = network.log_cumulative_hazard(vector, fold.score_months).mean()
        (gradient,) = torch.autograd.grad(score, features)
        shares += weight / 2 * torch.mul(gradient, departure, out=point).sum(-1)[0].cpu()
    return shares.numpy()


def pooled_shares(
    name: str, slides: Sequence[Tiles], *, value: Tensor, slope: Tensor, usual: Tensor
) -> Tensor:
    """Each tile's share (N,) of slope @ (value - usual), for a name of `patient_statistics`."""
    features = [torch.from_numpy(own) for own, _ in slides]
    count = sum(map(len, features))
    if name == "mean":
        return (torch.cat([own @ slope for own in features]) - usual @ slope) / count
    if name == "contrast":
        own_slides = zip(features, slides, strict=True)
        return torch.cat([_contrast_shares(own, grid, slope, usual) for own, (_, grid) in own_slides]) / count
    if name == "extremes":
        ends = zip((1, -1), value.chunk(2), slope.chunk(2), usual.chunk(2), strict=True)
        return torch.stack([_extreme_shares(features, *end) for end in ends]).sum(0)
    raise NotImplementedError(f"The statistic {name} has no rule to share it among tiles.")


def _contrast_shares(features: Tensor, grid: np.ndarray | None, slope: Tensor, usual: Tensor) -> Tensor:
    """Half of each adjacent pair's score for each of its tiles, scaled so that their mean is the slide's."""
    pairs = adjacent_tiles(grid)
    if pairs is None or not pairs.numel():
        return (-usual @ slope).expand(len(features))
    steps = torch.cat([(features[a] - features[b]).square() @ slope for a, b in pairs.split(4096, dim=1)])
    halves = pairs.flatten().bincount((steps - usual @ slope).repeat(2), minlength=len(features))
    return halves * len(features) / pairs.numel()


def _extreme_shares(
    features: Sequence[Tensor], sign: int, value: Tensor, slope: Tensor, usual: Tensor
) -> Tensor:
    """For the high end (`sign` 1) or the low one. Tiles share an extreme by how far they pass a threshold.

    That is the cohort's usual extreme or, if it is lower, the next tile on the slide: a tile that makes
    an extreme must not be blamed because other slides have a greater one.
    """
    count = sum(map(len, features))
    shares = torch.zeros(count)
    for start in range(0, len(slope), _FEATURES_PER_BLOCK):
        block = slice(start, start + _FEATURES_PER_BLOCK)
        tiles = torch.cat([own[:, block].T for own in features], 1).mul_(sign)
        following = tiles.topk(min(math.ceil(EXTREME_SHARE * count) + 1, count), sorted=False).values.amin(1)
        threshold = following.minimum(sign * usual[block]).minimum(sign * value[block])
        excess = tiles.sub_(threshold[:, None]).clamp_(min=0)
        shares += (slope[block] * (value[block] - sign * threshold) / excess.sum(1).clamp(min=1e-12)) @ excess
    return shares
