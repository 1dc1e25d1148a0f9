"""A finished fold as one file, which is how a run is resumed."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.numpy import save
from torch import Tensor

from slidesurv.training.fold_model import FoldSpec
from slidesurv.training.forecast import Forecast

_WEIGHTS = "weights"


@dataclass(frozen=True)
class FoldResult:
    spec: FoldSpec
    weights: Mapping[str, Tensor]
    forecasts: Mapping[str, Forecast]
    """For the test patients, from the model and from each alternative to it."""
    shares: Mapping[str, float]
    parameters: int
    seconds: float


def pack_fold(result: FoldResult) -> bytes:
    groups = {name: vars(forecast) for name, forecast in result.forecasts.items()}
    groups[_WEIGHTS] = {name: value.cpu().numpy() for name, value in result.weights.items()}
    about = vars(result) | {"spec": result.spec.model_dump(mode="json"), "forecasts": list(result.forecasts)}
    del about["weights"]
    arrays = {
        f"{group}/{name}": np.asarray(value, order="C")
        for group, values in groups.items()
        for name, value in values.items()
    }
    return save(arrays, {"about": json.dumps(about)})


def load_fold(file: Path) -> FoldResult:
    with safe_open(file, "np") as stored:
        about = json.loads(stored.metadata()["about"])
    return FoldResult(
        spec=FoldSpec.model_validate(about.pop("spec")),
        weights={name: torch.from_numpy(value) for name, value in _read_group(file, _WEIGHTS).items()},
        forecasts=_StoredForecasts(file, about.pop("forecasts")),
        **about,
    )


@dataclass(frozen=True)
class _StoredForecasts(Mapping[str, Forecast]):
    """Read when asked for, since a large cohort's curves take hundreds of megabytes."""

    file: Path
    names: Sequence[str]

    def __getitem__(self, name: str) -> Forecast:
        if name not in self.names:
            raise KeyError(name)
        return Forecast(**_read_group(self.file, name))

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def _read_group(file: Path, group: str) -> dict[str, np.ndarray]:
    with safe_open(file, "np") as stored:
        keys = [key for key in stored.keys() if key.startswith(f"{group}/")]  # noqa: SIM118 - not a dict
        return {key.partition("/")[2]: stored.get_tensor(key) for key in keys}
