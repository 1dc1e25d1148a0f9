"""Time `slidesurv explain` on one slide of 50,000 tiles: python -m benchmarks.explaining

The slide is paved with real H&E pixels. Its 384 features a tile, and the default model's training cohort,
are simulated. A new patient is explained by all five fold models, which is the slowest case.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import slidesurv
from benchmarks.measure import SLIDESURV, measure
from benchmarks.paving import paved_slide
from slidesurv.bags.read import read_bag
from slidesurv.bags.store import write_bag
from slidesurv.compute import usable_cores
from slidesurv.simulation.bags import TILE_SIDE, simulate_bag_cohort

WORK = Path(__file__).parent / "work" / "explaining"
TILES, WIDTH, MPP = 50_000, 384, 0.5


def prepare():
    cohort = simulate_bag_cohort(WORK / "cohort", patients=100, tiles=100, width=WIDTH)
    slidesurv.train(cohort.features, cohort.clinical, out=WORK / "run", overwrite=True)
    if not (WORK / "slides" / "large.svs").is_file():
        large = simulate_bag_cohort(WORK / "large", patients=2, tiles=TILES, width=WIDTH)
        bag = read_bag(min(large.features.iterdir()))
        write_bag(WORK / "features" / "large.h5", replace(bag, slide_mpp=MPP))
        shutil.rmtree(WORK / "large")
        width, height = (bag.coords.max(0) + TILE_SIDE).tolist()
        paved_slide(WORK / "slides" / "large.svs", width=width, height=height, mpp=MPP)


def main():
    prepare()
    shutil.rmtree(WORK / "cache", ignore_errors=True)
    print(f"| {TILES:,} tiles on {usable_cores()} cores | Seconds | Peak GB |\n|---|---|---|")
    command = [SLIDESURV, "explain", WORK / "run", WORK / "features", "--slides", WORK / "slides"]
    for case in ("A slide seen for the first time", "After train or predict, which cache its graph"):
        cost = measure(*command, "--out", WORK / "out", cache=WORK / "cache")
        print(f"| {case} | {cost.seconds:.1f} | {cost.peak_gb:.1f} |")


if __name__ == "__main__":
    main()
