"""`slidesurv extract`: slides to one feature file each."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from slidesurv import cluster
from slidesurv.compute import device_name, map_tasks
from slidesurv.encoding.encoder import Encoder, find_encoder
from slidesurv.encoding.runtime import default_precision
from slidesurv.errors import InputError, SlideError, name_some
from slidesurv.files import locked_folder
from slidesurv.options import ComputeOptions, ExtractOptions, pick, refuse_unknown
from slidesurv.progress import notify
from slidesurv.slides.find import find_slides, slide_fingerprint
from slidesurv.workflows.extract_folder import Entry, FeatureFolder, writing_to
from slidesurv.workflows.extract_options import check_options, given_scales, parse_shard
from slidesurv.workflows.extract_progress import ExtractProgress
from slidesurv.workflows.extract_slides import Job, Outcome, Settings, SlideEncoder, encode_on_worker
from slidesurv.workflows.result import Result


@dataclass(frozen=True, kw_only=True)
class ExtractResult(Result):
    folder: Path
    slides: pd.DataFrame
    """The rows of slides.csv for the slides of this call."""
    files: dict[str, Path]
    """Their feature files, by slide id."""
    reused: int
    """How many of them an earlier run had finished."""
    others: int
    """How many feature files in the folder belong to slides that were not found under `slides`."""

    @property
    def failed(self) -> int:
        return int((self.slides["status"] == "failed").sum())

    def summary(self) -> str:
        table = self.slides
        earlier = f", {self.reused} from an earlier run" if self.reused else ""
        lines = [f"{len(self.files)} of {len(table)} slides done{earlier}: {table['tiles'].sum():,} tiles."]
        if damaged := table["damaged_tiles"].sum():
            lines.append(f"Damaged tiles left out: {damaged:,}.")
        for status in ("empty", "failed"):
            if len(rows := table[table["status"] == status]):
                lines.append(f"{len(rows)} {status}:")
                lines += [f"  {row.slide_id}: {row.reason}" for row in rows.head(5).itertuples()]
                lines += [f"  and {len(rows) - 5} more"] * (len(rows) > 5)
        if self.others:
            lines.append(f"Feature files of other slides in the same folder: {self.others}.")
        if "runtime" in table and (runtimes := sorted(set(table["runtime"].dropna()))):
            lines.append(f"Encoded with {' and '.join(runtimes)}.")
        return "\n".join([*lines, f"Features, previews and slides.csv: {self.folder}"])


def extract(
    slides: str | Path, *, out: str | Path, shard: str | None = None, **options: Any
) -> ExtractResult:
    """Encode the tissue of every slide under `slides`. Slides that are finished in `out` are skipped.

    `shard` is "I/N": every Nth slide, starting with the Ith. The other options are those of
    `ExtractOptions` and `ComputeOptions`.
    """
    refuse_unknown(options, ExtractOptions, ComputeOptions)
    wanted, compute = pick(ExtractOptions, options), pick(ComputeOptions, options)
    check_options(wanted)
    part, parts = parse_shard(shard)
    found = find_slides(slides)
    scales = given_scales(wanted.slide_mpp, list(found))
    mine = {slide_id: found[slide_id] for slide_id in sorted(found)[part - 1 :: parts]}
    out = Path(out)

    with ExitStack() as stack:
        device = _choose_device(compute, wanted.precision, stack)
        encoder = find_encoder(wanted.encoder)
        with writing_to(out):
            stack.enter_context(
                locked_folder(out if parts == 1 else out / ".notes" / f"shard-{part}-of-{parts}")
            )
            folder = FeatureFolder(out)
            entries = folder.entries()
            finished = [entry for entry in entries.values() if entry["row"]["status"] == "done"]
            settings = _settings(encoder, wanted, device, finished)
            for entry in finished:
                folder.refuse_other_settings(entry, settings)
            folder.sweep()
            groups = _plan_work(mine, scales, entries, folder, settings)
        try:
            if compute.ray is None:
                outcomes = _encode_here(groups, encoder, settings, device, folder)
            else:
                outcomes = _encode_on_ray(
                    [job for group in groups for job in group], settings, device, compute.ray
                )
            with closing(outcomes):  # type: ignore[type-var]
                for outcome in outcomes:
                    with writing_to(out):
                        folder.save(outcome, settings)
        finally:
            with writing_to(out):
                table = folder.write_table()

    done = set(table["slide_id"][table["status"] == "done"])
    return ExtractResult(
        folder=out,
        slides=table[table["slide_id"].isin(mine)].reset_index(drop=True),
        files={slide_id: folder.features_of(slide_id) for slide_id in mine if slide_id in done},
        reused=len((done & set(mine)) - {job.slide_id for group in groups for job in group}),
        others=len(done - set(found)),
    )


def _choose_device(compute: ComputeOptions, precision: str, stack: ExitStack) -> str:
    if precision == "int8" and compute.device not in ("auto", "cpu"):
        raise InputError(
            f"--precision int8 runs on a CPU, not on --device {compute.device}. Drop one of the two."
        )
    device = "cpu" if precision == "int8" else compute.device
    if compute.ray is None:
        return device_name(device)
    ray = stack.enter_context(cluster.connected(compute.ray))
    return "cuda" if cluster.task_resources(ray.nodes(), device)["num_gpus"] else "cpu"


def _settings(encoder: Encoder, wanted: ExtractOptions, device: str, finished: Sequence[Entry]) -> Settings:
    precision: str = wanted.precision
    if precision == "auto":
        # A run that moves to other hardware goes on as it began, but int8 is only ever asked for.
        begun = finished[0]["settings"]["precision"] if finished else "int8"
        precision = default_precision(on_gpu=device != "cpu") if begun == "int8" else begun
    return Settings(
        encoder=encoder.name,
        weights_digest=encoder.digest,
        normalisation=encoder.recipe.describe_normalisation(),
        pooling=encoder.recipe.pooling,
        precision=precision,
        mpp=float(wanted.mpp),
        tile_size=int(wanted.tile_size),
        min_tissue=float(wanted.min_tissue),
    )


def _plan_work(
    slides: dict[str, Path],
    scales: dict[str, float],
    entries: dict[str, Entry],
    folder: FeatureFolder,
    settings: Settings,
) -> list[list[Job]]:
    """The slides to encode, in groups that may overlap their work. Stale output is out of use on return."""
    jobs, unreadable, rescaled = {}, [], []
    for slide_id, path in slides.items():
        job = partial(Job, slide_id=slide_id, path=path.absolute(), given_mpp=scales.get(slide_id))
        try:
            fingerprint = slide_fingerprint(path)
        except SlideError as error:
            unreadable.append(Outcome(job=job(fingerprint=""), reason=str(error)))
            continue
        entry = entries.get(slide_id)
        if entry and entry["fingerprint"] == fingerprint and entry["row"]["status"] in ("done", "empty"):
            same_scale = scales.get(slide_id) in (entry["given_mpp"], entry["row"]["slide_mpp"])
            if same_scale and entry["settings"] == vars(settings):
                continue
            if entry["row"]["status"] == "done":
                rescaled.append(f"{slide_id} ({entry['row']['slide_mpp']:g} um/px)")
        jobs[slide_id] = job(fingerprint=fingerprint)
    if rescaled:
        raise InputError(
            f"{folder.path} holds features made with another --slide-mpp: {name_some(rescaled)}. "
            "Give these slides the scale that they had (a table can name only some slides), "
            "delete their feature files, or choose another --out."
        )
    # A slide that an earlier run died on goes last and alone, so it cannot hold up the others.
    suspects = [
        name for name, entry in entries.items() if name in jobs and entry["row"]["status"] == "started"
    ]
    stale = [name for name in (*jobs, *(each.job.slide_id for each in unreadable)) if folder.set_aside(name)]
    if stale:
        folder.write_table()
        notify(
            f"These slides have changed, or they or their features cannot be read: {name_some(stale)}. "
            f"Their old features are now in {folder.path / 'superseded'}."
        )
    for outcome in unreadable:
        folder.save(outcome, settings)
    if suspects:
        notify(
            f"An earlier run ended while these slides were open, so they go last: {name_some(suspects)}. "
            "If one of them ends this run too, take it out of the folder."
        )
    alone = [[jobs.pop(name)] for name in suspects]
    return [group for group in (list(jobs.values()), *alone) if group]


def _encode_here(
    groups: list[list[Job]], encoder: Encoder, settings: Settings, device: str, folder: FeatureFolder
) -> Iterator[Outcome]:
    if not groups:
        return

    def note_start(job: Job) -> None:
        with writing_to(folder.path):
            folder.note_start(job, settings)

    worker = SlideEncoder(encoder, settings, device)
    with ExtractProgress(sum(map(len, groups))) as progress:
        for group in groups:
            for outcome in worker.encode(group, on_start=note_start, advance=progress.advance):
                yield outcome
                progress.finish(outcome)
            with writing_to(folder.path):
                folder.write_table()  # The next group may take the process down.


def _encode_on_ray(jobs: list[Job], settings: Settings, device: str, address: str) -> Iterator[Outcome]:
    waiting = set(jobs)
    with ExtractProgress(len(jobs)) as progress:
        try:
            for outcome in map_tasks(
                partial(encode_on_worker, settings, device), jobs, ray=address, device=device
            ):
                waiting.remove(outcome.job)
                yield outcome
                progress.finish(outcome)
        except cluster.TasksLostError:
            reason = "Its Ray worker died on every try. Check the slide, and the nodes' memory."
            yield from (Outcome(job=job, reason=reason) for job in waiting)
