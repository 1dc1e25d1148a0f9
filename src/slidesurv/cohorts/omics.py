"""Molecular tables as model inputs, in bounded memory."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from slidesurv.cohorts.covariate_coding import MOST_SDS, rounded_summary
from slidesurv.cohorts.covariates import FEWEST_PATIENTS
from slidesurv.cohorts.leaks import outcome_in_disguise
from slidesurv.cohorts.omics_table import Spill, spill_table
from slidesurv.cohorts.tables import require_file
from slidesurv.errors import InputError, name_some
from slidesurv.files import cache_folder, digest, whole_file, write_text, writing_cache

BLOCK_VALUES = 2_000_000
MOST_MISSING_SHARE = 0.2
_SPILL_VERSION = 2  # Raise it when the reading changes, so that cached tables are read again.
_COUNT_LIKE = 50  # Log expression, z-scores, copy numbers and beta values all stay below this.


@dataclass(frozen=True, kw_only=True)
class Omics:
    """One table's values for some patients. They stay in the cache folder, so this is cheap to pickle."""

    name: str
    fingerprint: str
    """Changes with the file's content, the pattern and the patients."""
    present: np.ndarray
    """(patients,) bool: who has a sample."""
    notes: list[str]
    file: Path

    @property
    def features(self) -> list[str]:
        spill = _load_spill(self.file)
        return [name for name, usable in zip(spill.features, spill.usable, strict=True) if usable]

    def blocks(self, positions: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Consecutive (patients, some features) float32 blocks, NaN where missing.

        `positions` are ascending positions in `features`, and all of them by default.
        """
        spill = _load_spill(self.file)
        stored = np.flatnonzero(spill.usable)
        stored = stored if positions is None else stored[positions]
        step = max(1, BLOCK_VALUES // max(len(spill.owners), len(self.present)))
        for wanted in np.split(stored, np.flatnonzero(np.diff(stored // step)) + 1):
            if len(wanted):
                samples = self._read(spill, wanted[0], wanted[-1] + 1)[:, wanted - wanted[0]]
                yield self._by_patient(samples, spill.owners)

    def _read(self, spill: Spill, start: int, stop: int) -> np.ndarray:
        samples, features = len(spill.owners), len(spill.features)
        with self.file.open("rb") as stream:

            def values(first: int, count: int) -> np.ndarray:
                stream.seek(4 * int(first))
                return np.frombuffer(stream.read(4 * count), np.float32)

            if spill.by_sample:
                return np.stack([values(row * features + start, stop - start) for row in range(samples)])
            return values(start * samples, (stop - start) * samples).reshape(-1, samples).T

    def _by_patient(self, samples: np.ndarray, owners: list[int]) -> np.ndarray:
        block = np.full((len(self.present), samples.shape[1]), np.nan, np.float32)
        block[owners] = samples
        for owner in np.flatnonzero(np.bincount(owners) > 1):
            block[owner] = _moments(samples[np.equal(owners, owner)])[0]
        return block


@lru_cache(maxsize=4)
def _load_spill(file: Path) -> Spill:
    return Spill.model_validate_json(file.with_suffix(".json").read_bytes())


def read_omics(
    spec: str | Path, patient_ids: Sequence[str], *, outcomes: pd.DataFrame | None = None
) -> Omics:
    """Read `TABLE` or `TABLE:PATTERN`. With `outcomes` (the same patients), a copy of them is refused."""
    table, colon, pattern = str(spec).rpartition(":")
    if Path(spec).is_file() or not colon or pattern.startswith(("\\", "/")):  # A drive letter's colon.
        table, pattern = str(spec), ""
    path, patients = require_file(table), list(patient_ids)
    with path.open("rb") as stream:
        fingerprint = digest(
            [_SPILL_VERSION, hashlib.file_digest(stream, "sha256").hexdigest(), pattern, patients]
        )
    file = cache_folder("omics") / f"{fingerprint}.f32"
    if not (file.is_file() and file.with_suffix(".json").is_file()):
        with writing_cache(file.parent):
            with whole_file(file) as scratch, scratch.open("wb") as out:
                spill = spill_table(path, pattern or None, patients, out)
            write_text(file.with_suffix(".json"), spill.model_dump_json())
    spill = _load_spill(file)
    present = np.bincount(spill.owners, minlength=len(patients)) > 0
    absent = [patient for patient, has in zip(patients, present, strict=True) if not has]
    notes = [f"{len(absent)} of {len(patients)} patients have no sample ({name_some(absent, 3)})"] * bool(
        absent
    )
    name = f"{path.name}:{pattern}" if pattern else path.name
    notes = [f"{name}: {note}" for note in notes + spill.notes]
    omics = Omics(name=name, fingerprint=fingerprint, present=present, notes=notes, file=file)
    if outcomes is not None:
        _refuse_outcomes(omics, outcomes)
    return omics


def _refuse_outcomes(omics: Omics, outcomes: pd.DataFrame) -> None:
    rows = omics.present & outcomes["time_months"].notna().to_numpy()
    if rows.sum() < 50:  # Among fewer, one of very many features could match by chance.
        return
    targets = _unit_columns(outcomes[["time_months", "event"]].to_numpy(np.float32)[rows])
    features, start = omics.features, 0
    for block in omics.blocks():
        correlation = np.abs(targets.T @ _unit_columns(block[rows])).max(axis=0)
        for at in np.flatnonzero(correlation > 0.8):
            values = pd.Series(block[rows, at], outcomes.index[rows])
            if how := outcome_in_disguise(values, outcomes[rows]):
                raise InputError(
                    f"{omics.name}: feature {features[start + at]} gives the outcome away: {how}. "
                    "Remove it, or select the features with TABLE:PATTERN."
                )
        start += block.shape[1]


def _unit_columns(block: np.ndarray) -> np.ndarray:
    centred = np.nan_to_num(block - _moments(block)[0])
    return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-30)


def _moments(block: np.ndarray) -> np.ndarray:
    """(3, features): the mean, variance and count of each column's values, NaN aside."""
    count = (~np.isnan(block)).sum(axis=0)
    with np.errstate(invalid="ignore"):
        mean = np.nansum(block, axis=0, dtype=float) / count
        return np.stack([mean, np.nansum((block - mean) ** 2, axis=0) / count, count])


def _log(values: np.ndarray) -> np.ndarray:
    return np.log2(1 + np.maximum(values, 0))


class OmicsCoding(BaseModel):
    """The chosen features and their rounded summaries over the training patients."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    features: list[str]
    logged: list[bool]
    mean: list[float]
    sd: list[float]

    @classmethod
    def fit(cls, omics: Omics, train_rows: np.ndarray, *, most: int) -> Self:
        """The `most` features that vary most among the training patients. No outcome is used."""
        rows = np.arange(len(omics.present))[train_rows]
        rows = rows[omics.present[rows]]
        if len(rows) < FEWEST_PATIENTS:
            raise InputError(
                f"{omics.name} has only {len(rows)} of a fold's training patients. Leave it out."
            )
        plain, lowest, highest = [], [], []
        for block in omics.blocks():
            plain.append(_moments(training := block[rows]))
            lowest.append(np.fmin.reduce(training))
            highest.append(np.fmax.reduce(training))
        mean, variance, count = np.hstack(plain)
        low, high = np.hstack(lowest), np.hstack(highest)
        # Counts are logged as a table, not one by one, so that their variances stay comparable.
        logged = low >= 0
        logged &= (logged & (high > _COUNT_LIKE)).sum() > 0.05 * len(low)
        if logged.any():
            blocks = omics.blocks(np.flatnonzero(logged))
            mean[logged], variance[logged], _ = np.hstack([_moments(_log(block[rows])) for block in blocks])
        eligible = np.flatnonzero(
            (high > low) & (variance > 0) & (count >= max(FEWEST_PATIENTS, len(rows) / 2))
        )
        if not len(eligible):
            raise InputError(
                f"{omics.name} has no feature that varies among the training patients. Leave it out."
            )
        chosen = np.sort(eligible[np.argsort(-variance[eligible], kind="stable")[:most]])
        summaries = [rounded_summary(mean[at], np.sqrt(variance[at])) for at in chosen]
        features = omics.features
        return cls(
            features=[features[at] for at in chosen],
            logged=logged[chosen].tolist(),
            mean=[centre for centre, _ in summaries],
            sd=[spread for _, spread in summaries],
        )

    def missing_features(self, omics: Omics) -> list[str]:
        """The chosen features that a table lacks. `encode` takes them as average."""
        available = set(omics.features)
        return [name for name in self.features if name not in available]

    def encode(self, omics: Omics) -> np.ndarray:
        """(patients, features) float32, standardised, and zero wherever a value or a patient is missing."""
        positions = pd.Index(omics.features).get_indexer(self.features)
        if (positions < 0).mean() > MOST_MISSING_SHARE:
            missing = self.missing_features(omics)
            raise InputError(
                f"{omics.name} lacks {len(missing)} of the model's {len(self.features)} features: "
                f"{name_some(missing)}. Give a table with the feature names used in training."
            )
        values = np.full((len(omics.present), len(positions)), np.nan, np.float32)
        found = np.argsort(positions)[(positions < 0).sum() :]
        values[:, found] = np.hstack(list(omics.blocks(positions[found])))
        values[:, self.logged] = _log(values[:, self.logged])
        standard = (values - self.mean) / self.sd
        if (np.abs(standard) > MOST_SDS).sum() > 0.25 * np.isfinite(standard).sum():
            raise InputError(
                f"{omics.name} is on another scale than the training table: over a quarter of its values are "
                f"more than {MOST_SDS:g} SD from the training mean. Normalise it in the same way."
            )
        return np.nan_to_num(standard).clip(-MOST_SDS, MOST_SDS).astype(np.float32)
