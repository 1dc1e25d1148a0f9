"""Pooled statistics of a bag: the inputs of the linear terms."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

EXTREME_SHARE = 0.01
_FEWEST_FEATURES_PER_BLOCK, _VALUES_PER_BLOCK = 32, 1 << 16


def slide_statistics(features: Tensor, neighbours: Tensor | None) -> dict[str, Tensor]:
    """Statistics, each (D,), of one slide's features (N, D) and its pairs (2, E) of adjacent tiles.

    `high` and `low` see a small focus, and `contrast` sees how tissue is arranged.
    """
    count = math.ceil(EXTREME_SHARE * len(features))
    blocks = []
    for columns in features.split(max(_FEWEST_FEATURES_PER_BLOCK, _VALUES_PER_BLOCK // len(features)), dim=1):
        columns = columns.contiguous()
        by_feature = columns.T.contiguous()
        block = {
            "mean": by_feature.mean(1),
            "variance": by_feature.var(1, correction=0),
            "high": by_feature.topk(count, sorted=False).values.mean(1),
            "low": by_feature.topk(count, largest=False, sorted=False).values.mean(1),
        }
        if neighbours is not None:
            steps = columns.index_select(0, neighbours[0]) - columns.index_select(0, neighbours[1])
            block["contrast"] = steps.square().sum(0) / max(len(steps), 1)
        blocks.append(block)
    return {name: torch.cat([block[name] for block in blocks]) for name in blocks[0]}


def patient_statistics(slides: Sequence[Mapping[str, Tensor]], tiles: Sequence[int]) -> dict[str, Tensor]:
    """A patient's `mean`, `variance`, `extremes` and, if every slide has coordinates, `contrast`."""

    def stacked(name: str) -> Tensor:
        return torch.stack([slide[name] for slide in slides])

    shares = stacked("mean").new_tensor(tiles) / sum(tiles)
    mean = shares @ stacked("mean")
    pooled = {
        "mean": mean,
        "variance": shares @ (stacked("variance") + (stacked("mean") - mean).square()),
        "extremes": torch.cat([stacked("high").amax(0), stacked("low").amin(0)]),
    }
    if all("contrast" in slide for slide in slides):
        pooled["contrast"] = shares @ stacked("contrast")
    return pooled
