"""Slide to features, as whole commands: slidesurv beside its peers, all with the same ViT-S/16.

Every command first runs untimed on a small slide, so weights are downloaded and caches are warm.
The row `first-run` shows slidesurv with an empty cache of its own. The plain loop is slow, so its table
has a quarter of the tiles. Peers are installed in .peers/. TRIDENT has no release to install.
"""

import argparse
import math
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from benchmarks.measure import SLIDESURV, measure
from benchmarks.paving import paved_slide
from slidesurv.compute import usable_cores
from slidesurv.encoding.runtime import cosines

MODEL = "vit_small_patch16_224.dino"
HERE = Path(__file__).resolve().parent
WORK = HERE / "work" / "extraction"
PEERS = HERE.parent / ".peers"
TISSUE_SHARE = 0.5

# Row: its label, its peer script (None is slidesurv), and further arguments.
ROWS = {
    "plain": ("OpenSlide + timm, fp32", "plain_loop.py", []),
    "lazyslide": ("LazySlide, default", "run_lazyslide.py", []),
    "lazyslide-tuned": ("LazySlide, bf16 and batch 8", "run_lazyslide.py", ["tuned"]),
    "first-run": ("slidesurv, first run", None, []),
    "default": ("slidesurv, default", None, []),
    "int8": ("slidesurv, --precision int8", None, ["--precision", "int8"]),
}
AGAINST_LAZYSLIDE = ["lazyslide", "lazyslide-tuned", "default", "int8"]
AGAINST_PLAIN = ["plain", "first-run", "default", "int8"]


def peers_python():
    python, requirements = PEERS / "bin" / "python", HERE / "peers" / "requirements.txt"
    installed = PEERS / "installed.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        venv.create(PEERS, with_pip=True, symlinks=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", requirements], check=True)
        shutil.copy(requirements, installed)
    return python


def pave(name, tiles, options):
    side = round(math.ceil(math.sqrt(tiles / TISSUE_SHARE) + 1) * 224 * 0.5 / options.slide_mpp)
    shape = {"width": side, "height": side, "tissue_share": TISSUE_SHARE}
    return paved_slide(WORK / f"{name}.svs", mpp=options.slide_mpp, codec=options.codec, **shape)


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    features: np.ndarray
    coords: np.ndarray | None

    @property
    def rate(self):
        return len(self.features) / self.seconds


def run(row, slide, device, **variables):
    _, script, further = ROWS[row]
    out = WORK / row
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    if script:
        command = [peers_python(), HERE / "peers" / script, slide, out, MODEL, device]
    else:
        command = [SLIDESURV, "extract", slide, "--out", out]
        command += ["--encoder", f"timm:{MODEL}", "--device", device]
    cache = (out if row == "first-run" else WORK) / "cache"
    cost = measure(*command, *further, cache=cache, HF_HUB_DISABLE_TELEMETRY="1", **variables)
    with np.load(out / "features.npz") if script else h5py.File(out / f"{slide.stem}.h5") as saved:
        return Run(
            cost.seconds,
            cost.cpu_seconds,
            saved["features"][:],
            saved["coords"][:] if "coords" in saved else None,
        )


def agreement(result, plain):
    """The least and the mean cosine to the plain loop, over the tiles that both took."""
    row_of = {tuple(corner): row for row, corner in enumerate(plain.coords.tolist())}
    rows = np.array([row_of.get(tuple(corner), -1) for corner in result.coords.tolist()])
    values = cosines(result.features[rows >= 0], plain.features[rows[rows >= 0]])
    return f"{values.min():.4f}, {values.mean():.4f}"


def compare(rows, slide, device):
    results = {}
    for row in rows:
        results[row] = run(row, slide, device, HF_HUB_OFFLINE="1")
        print(f"{row}: {results[row].seconds:.1f} s", file=sys.stderr)
    peers = [row for row in rows if ROWS[row][1]]
    header = ["Command", "Tiles", "Seconds", "CPU seconds", "Tiles/s", *(f"x {peer}" for peer in peers)]
    header += ["Cosine to plain: least, mean"] * ("plain" in rows)
    table = [header, ["---"] * len(header)]
    for row, result in results.items():
        cells = [ROWS[row][0], f"{len(result.features):,}"]
        cells += [f"{value:.1f}" for value in (result.seconds, result.cpu_seconds, result.rate)]
        cells += [f"{result.rate / results[peer].rate:.2f}" for peer in peers]
        table.append([*cells, agreement(result, results["plain"])] if "plain" in rows else cells)
    print("", *(f"| {' | '.join(cells)} |" for cells in table), sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--tiles", type=int, default=4000, help="the least number of tissue tiles")
    parser.add_argument("--slide-mpp", type=float, default=0.5, help="0.5 is 20x and 0.25 is 40x")
    parser.add_argument("--codec", choices=["jpeg", "jpeg-rgb", "jpeg2000"], default="jpeg")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    device = options.device
    rows = [row for row in options.rows if row != "int8" or device == "cpu"]

    WORK.mkdir(parents=True, exist_ok=True)
    small = pave("small", 8, options)
    for row in rows:
        run(row, small, device)
    print(f"{MODEL}; {options.codec} at {options.slide_mpp} um/px; {device}, {usable_cores()} cores")
    for tiles, table in ((options.tiles, AGAINST_LAZYSLIDE), (options.tiles // 4, AGAINST_PLAIN)):
        compare([row for row in table if row in rows], pave("large", tiles, options), device)


if __name__ == "__main__":
    main()
