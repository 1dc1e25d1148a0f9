"""Files of format version 1, made from simulated data. They never change: every release must open them."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd

import slidesurv
from slidesurv.bags.bag import Provenance
from slidesurv.bags.read import read_bag
from slidesurv.training.layout import content_digest

V1 = Path(__file__).parent / "v1"
FEATURES = V1 / "simulated-0100.h5"


def test_the_feature_file_opens_whole():
    bag = read_bag(FEATURES)
    with h5py.File(FEATURES) as file:
        assert file.attrs["format_version"] == 1
        np.testing.assert_array_equal(bag.features, file["features"])
        np.testing.assert_array_equal(bag.coords, file["coords"])
    assert (bag.features.shape, bag.tile_side, bag.slide_mpp) == ((100, 8), 224, 0.5)
    assert bag.provenance == Provenance(
        encoder="simulated",
        weights_digest="0123abcd",
        normalisation="none",
        pooling="none",
        precision="fp32",
        mpp=0.5,
        tile_size=224,
        min_tissue=0.5,
    )


def test_the_model_gives_the_same_predictions(tmp_path):
    slidesurv.predict(
        V1 / "model", FEATURES, out=tmp_path, clinical=V1 / "covariates.csv", omics=V1 / "omics.csv"
    )
    for name in ("predictions.csv", "curves.csv"):
        expected = pd.read_csv(V1 / name)
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name)[expected.columns], expected, atol=1e-4)


def test_a_run_folder_still_knows_its_training_slides():
    assert content_digest(read_bag(FEATURES)) == "20a02d7c23677930c4739544"
