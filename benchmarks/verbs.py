"""Every verb on a small input and on ten times the usual one, under a memory cap. All data is simulated."""

import json
import shutil
import sys
from pathlib import Path

import h5py
import pandas as pd

from benchmarks.measure import SLIDESURV, measure
from benchmarks.paving import paved_slide
from benchmarks.studies import run_sections, tcga
from slidesurv.bags.read import read_bag
from slidesurv.simulation.bags import simulate_bag_cohort
from slidesurv.simulation.slides import simulate_slide_cohort

WORK = Path(__file__).parent / "work" / "verbs"
CAP_GB = 3
ENCODER = "timm:vit_small_patch16_224.dino"
# Imports are left out of the Python figure, as in a notebook that has used the verb before.
FROM_PYTHON = """
import time, slidesurv
verb, started = slidesurv.{verb}, time.perf_counter()
verb(*{inputs!r}, **{options!r})
print(time.perf_counter() - started)
"""


def cohort_folder(patients: int, tiles: int) -> Path:
    folder = WORK / f"{patients}x{tiles}"
    if not (folder / "clinical.csv").is_file():
        simulate_bag_cohort(folder, patients=patients, tiles=tiles, width=384)
    return folder


def command_line(verb: str, *inputs: object, cap_gb: float | None = CAP_GB, **options: object):
    _start_afresh(options)
    flags = [part for name, value in options.items() for part in (f"--{name}", value)]
    return measure(SLIDESURV, verb, *inputs, *flags, cache=WORK / "cache", cap_gb=cap_gb)


def _start_afresh(options: dict) -> None:
    shutil.rmtree(WORK / "cache" / "layouts", ignore_errors=True)
    if "out" in options:
        shutil.rmtree(options["out"], ignore_errors=True)


def both_ways(size: str, verb: str, *inputs: object, **options: object) -> dict:
    command = command_line(verb, *inputs, **options)
    _start_afresh(options)
    given = {"inputs": list(map(str, inputs)), "options": json.loads(json.dumps(options, default=str))}
    script = FROM_PYTHON.format(verb=verb, **given)
    python = measure(sys.executable, "-c", script, cache=WORK / "cache", cap_gb=CAP_GB)
    row = {
        "Verb": verb,
        "Input": size,
        "Command, s": f"{command.seconds:.1f}",
        "Python, s": f"{float(python.printed.split()[-1]):.1f}",
        "Peak, GB": f"{max(command.peak_gb, python.peak_gb):.1f}",
    }
    print(*row.values(), file=sys.stderr, flush=True)
    return row


def patients() -> pd.DataFrame:
    """Patients of 50 tiles x 384 features, in two folds. `compare` runs abmil and linear."""
    rows = []
    for count in (500, 5000):
        folder, size = cohort_folder(count, 50), f"{count:,} patients"
        features, clinical, run = folder / "features", folder / "clinical.csv", folder / "run"
        rows += [
            both_ways(size, "cohort", clinical, features=features),
            both_ways(size, "train", features, clinical, out=run, folds=2),
            both_ways(size, "predict", run, features, out=WORK / "out"),
            both_ways(size, "compare", features, clinical, out=WORK / "out", models="abmil,linear", folds=2),
        ]
    return pd.DataFrame(rows).set_index("Verb")


def explained_patients() -> pd.DataFrame:
    """`explain` on every patient, with the runs that `patients` leaves."""
    rows = []
    for count in (500, 5000):
        folder = cohort_folder(count, 50)
        inputs = (folder / "run", folder / "features")
        rows.append(both_ways(f"{count:,} patients", "explain", *inputs, out=WORK / "out"))
    return pd.DataFrame(rows).set_index("Verb")


def slides() -> pd.DataFrame:
    """Slides paved with real pixels, at 0.5 um/px. `predict` and `explain` use the model of `run`."""
    cohort, study = simulate_slide_cohort(WORK / "simulated"), WORK / "study"
    rows = [both_ways("The demo's slides", "run", *cohort, out=study, encoder=ENCODER)]
    for width, height, share in ((4000, 3000, 0.3), (100_000, 80_000, 0.01)):
        size = f"{width:,} x {height:,} px, {share:.0%} tissue"
        slide = paved_slide(WORK / f"{width}.svs", width=width, height=height, mpp=0.5, tissue_share=share)
        rows.append(both_ways(size, "extract", slide, out=WORK / "features", encoder=ENCODER))
        rows.append(both_ways(size, "predict", study, slide, out=WORK / "out"))
        rows.append(both_ways(size, "explain", study, slide, out=WORK / "out"))
    return pd.DataFrame(rows).set_index("Verb")


def larger_than_memory() -> pd.DataFrame:
    """`train --folds 2 --epochs 3` on slides of 4,000 tiles x 384 features, each process capped at 2 GB."""
    rows = []
    for count in (40, 400):
        folder = cohort_folder(count, 4000)
        inputs = (folder / "features", folder / "clinical.csv")
        cost = command_line("train", *inputs, out=folder / "run", folds=2, epochs=3, cap_gb=2)
        on_disk = sum(file.stat().st_size for file in inputs[0].iterdir()) / 1e9
        rows.append([count, f"{on_disk:.1f}", f"{cost.seconds:.0f}", f"{cost.peak_gb:.2f}"])
    return pd.DataFrame(rows, columns=["Slides", "Features, GB", "Seconds", "Peak, GB"]).set_index("Slides")


def trident_files() -> pd.DataFrame:
    """`train`, five folds, on 60 slides of 10,000 tiles x 1,024 features, stored a row to a chunk."""
    cohort = simulate_bag_cohort(WORK / "trident", patients=60, tiles=10_000, width=1024)
    for path in cohort.features.iterdir():
        bag = read_bag(path)
        with h5py.File(path, "w") as file:
            for name, values in (("features", bag.features), ("coords", bag.coords)):
                file.create_dataset(name, data=values, chunks=(1, values.shape[1]))
    command = [SLIDESURV, "train", cohort.features, cohort.clinical, "--out", WORK / "out"]
    _start_afresh({})
    costs = {}
    for case in ("First run", "Graphs cached"):
        shutil.rmtree(WORK / "out", ignore_errors=True)
        cost = measure(*command, cache=WORK / "cache", cap_gb=CAP_GB)
        costs[case] = {"Seconds": f"{cost.seconds:.0f}", "Peak, GB": f"{cost.peak_gb:.1f}"}
    return pd.DataFrame(costs).T.rename_axis("Case")


def recipes() -> pd.DataFrame:
    """`train` on TCGA KIRC, five folds."""
    seconds = {
        recipe: f"{command_line('train', *tcga('KIRC'), out=WORK / 'out', recipe=recipe).seconds:.0f}"
        for recipe in ("default", "paper")
    }
    return pd.DataFrame({"Seconds": seconds}).rename_axis("Recipe")


def start_up() -> pd.DataFrame:
    """The median of nine runs."""
    seconds = {
        " ".join(words): pd.Series(
            [measure(SLIDESURV, *words, cache=WORK).seconds for _ in range(9)]
        ).median()
        for words in (["--help"], ["train", "--help"], ["encoders"])
    }
    return pd.DataFrame({"Seconds": seconds}).rename_axis("Command")


if __name__ == "__main__":
    sections = (start_up, patients, explained_patients, slides, larger_than_memory, trident_files, recipes)
    run_sections({section.__name__: section for section in sections}, __doc__)
