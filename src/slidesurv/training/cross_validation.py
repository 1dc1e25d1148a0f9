"""Cross-validation: every fold of every model as one independent, resumable task."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from slidesurv.cohorts.folds import Fold
from slidesurv.compute import device_name, map_tasks, resolve_device, usable_cores
from slidesurv.errors import InputError
from slidesurv.files import whole_file
from slidesurv.options import ComputeOptions
from slidesurv.progress import counted
from slidesurv.training.fit import TrainingSet
from slidesurv.training.fit_fold import fit_fold
from slidesurv.training.fold_file import FoldResult, pack_fold
from slidesurv.training.forecast import curve_months
from slidesurv.training.network import LINEAR, Architecture, choose_architecture
from slidesurv.training.outcomes import Outcomes
from slidesurv.training.patients import Patients
from slidesurv.training.side_inputs import SideInputs

MODEL = "model"
_FEWEST_PATIENTS, _FEWEST_EVENTS = 10, 3
# Below this many tile passes, starting worker processes takes longer than the work.
_WORTH_PROCESSES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class CrossValidation:
    """One model on one set of folds."""

    architecture: Architecture
    patients: Patients
    outcomes: Outcomes
    side: SideInputs
    folds: Sequence[Fold]
    seed: int
    folder: Path
    """Finished folds are kept here. It must be particular to everything above."""

    def __post_init__(self) -> None:
        fewest = max(_FEWEST_PATIENTS, self.architecture.recipe.members)
        for fold in self.folds:
            if len(fold.train) < fewest or self.outcomes.event[fold.train].sum() < _FEWEST_EVENTS:
                raise InputError(
                    f"Fold {fold.number} would train on {len(fold.train)} patients with "
                    f"{self.outcomes.event[fold.train].sum()} events. It needs at least {fewest} patients "
                    f"and {_FEWEST_EVENTS} events: add patients, or use more folds."
                )

    def file(self, fold: Fold) -> Path:
        return self.folder / f"fold-{fold.number}.safetensors"


def run_folds(jobs: Sequence[CrossValidation], compute: ComputeOptions) -> None:
    """Fit every fold that is not finished yet."""
    waiting = [(job, fold) for job in jobs for fold in job.folds if not job.file(fold).is_file()]
    # Threads follow from all of a job's folds, so a resumed fold does the same arithmetic.
    cores = usable_cores()
    threads = max(1, cores // len(jobs[0].folds))
    tasks = [(index, job, fold, compute.device, threads) for index, (job, fold) in enumerate(waiting)]
    work = sum(job.patients.tile_counts.sum() * job.architecture.recipe.epochs for job, _ in waiting)
    on_cpu = compute.ray is None and device_name(compute.device) == "cpu"
    processes = cores // threads if on_cpu and work > _WORTH_PROCESSES else 1
    results = map_tasks(_run_task, tasks, ray=compute.ray, processes=processes, device=compute.device)
    for index, content in counted(results, "Training folds", total=len(tasks)):
        job, fold = waiting[index]
        with whole_file(job.file(fold)) as scratch:
            scratch.write_bytes(content)


def _run_task(task: tuple[int, CrossValidation, Fold, str, int]) -> tuple[int, bytes]:
    index, job, fold, device, threads = task
    with _threads(threads):
        return index, pack_fold(_run_fold(job, fold, resolve_device(device)))


def _run_fold(job: CrossValidation, fold: Fold, device: torch.device) -> FoldResult:
    started = time.perf_counter()
    recipe = job.architecture.recipe
    months = curve_months(job.outcomes.time_months)
    seed = int(np.random.SeedSequence([job.seed, abs(fold.number)]).generate_state(1)[0])
    unguided = TrainingSet(job.patients, fold.train, job.outcomes[fold.train])
    training = replace(unguided, guide=job.side.guide_embedding(fold.train, most=recipe.omics_features))

    fitted = fit_fold(job.architecture, training, job.side, fold=fold.number, seed=seed, device=device)
    side_inputs, _ = fitted.model.spec.side.encode(job.side, fold.test)
    evidence = fitted.model.observe(job.patients, fold.test, side_inputs)
    models = {MODEL: fitted.model, **fitted.reduced}
    forecasts = {name: model.forecast(evidence, months) for name, model in models.items()}
    seconds = time.perf_counter() - started

    others = {}
    if job.architecture.aggregator is not None:
        others[LINEAR] = (choose_architecture(LINEAR, "cox", recipe), SideInputs())
        if training.guide is not None:
            others["unguided"] = (job.architecture, job.side)
    for name, (architecture, side) in others.items():
        other = fit_fold(architecture, unguided, side, fold=fold.number, seed=seed, device=device).model
        forecasts[name] = other.forecast(other.observe(job.patients, fold.test, side_inputs), months)

    parameters = sum(fitted.model.spec.terms.values())
    parameters += sum(p.numel() for network in fitted.model.networks[:1] for p in network.parameters())
    return FoldResult(
        fitted.model.spec, fitted.model.state_dict(), forecasts, fitted.shares, parameters, seconds
    )


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(before)
