import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest

from slidesurv import InputError
from slidesurv.bags.read import find_feature_files, read_bag
from slidesurv.bags.store import write_bag
from slidesurv.simulation.bags import simulate_bag_cohort
from slidesurv.training import layout
from slidesurv.training.patients import load_patients
from slidesurv.training.slide_features import lay_out_slide


@pytest.fixture
def slide(tmp_path, monkeypatch):
    monkeypatch.setenv("SLIDESURV_CACHE", str(tmp_path / "cache"))
    simulate_bag_cohort(tmp_path, patients=2, tiles=20, width=8)
    path = tmp_path / "features" / "simulated-0000.h5"
    bag = read_bag(path)
    return lay_out_slide("a", path, bag, layout.content_digest(bag), device="cpu", hold=False)


def test_the_graph_of_a_small_slide_on_disk_is_built_once(slide, monkeypatch):
    monkeypatch.delattr(layout, "hierarchy_order")
    assert slide.tiles()[0].shape == (20, 8)


def test_deleting_the_cache_during_a_run_changes_nothing(slide, tmp_path):
    before = slide.tiles()
    shutil.rmtree(tmp_path / "cache")
    np.testing.assert_equal(slide.tiles(), before)


def test_a_copy_that_is_laid_out_otherwise_gives_the_same_tiles(slide):
    before, bag = slide.tiles(), read_bag(slide.path)
    with h5py.File(slide.path, "w") as file:
        file["coords"] = bag.coords
        file["coords"].attrs["patch_size_level0"] = bag.tile_side
        file.create_dataset("features", data=bag.features, chunks=(3, 8))
    np.testing.assert_equal(slide.tiles(), before)


def test_a_file_that_changes_during_a_run_is_refused(slide):
    bag = read_bag(slide.path)
    write_bag(slide.path, replace(bag, features=bag.features + 1))
    for read in (slide.tiles, slide.bag):
        with pytest.raises(InputError, match=r"0000\.h5 changed while it was in use"):
            read()


@pytest.mark.parametrize("fault", ["cannot be used", "differ in width", "not for this model"])
def test_bad_features_are_refused_before_any_graph_is_built(tmp_path, monkeypatch, fault):
    monkeypatch.setenv("SLIDESURV_CACHE", str(tmp_path / "cache"))
    monkeypatch.delattr(layout, "hierarchy_order")
    files = find_feature_files(simulate_bag_cohort(tmp_path, patients=3, tiles=20, width=8).features)
    last = files["simulated-0002"]
    if fault == "cannot be used":
        last.write_bytes(last.read_bytes()[:100])
    elif fault == "differ in width":
        write_bag(last, replace(read_bag(last), features=np.ones((20, 4))))

    def check(provenance, width):
        raise InputError(f"{provenance.encoder} features of width {width} are not for this model")

    with pytest.raises(InputError, match=fault):
        load_patients({name: [name] for name in files}, files, device="cpu", check=check)


def test_a_cache_that_cannot_be_written_names_the_way_out(slide, monkeypatch):
    monkeypatch.setenv("SLIDESURV_CACHE", str(slide.path))
    with pytest.raises(InputError, match=r"Cannot write to the cache.*SLIDESURV_CACHE"):
        slide.tiles()
