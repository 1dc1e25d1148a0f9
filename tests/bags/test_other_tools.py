from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from support.feature_files import tiles, write_clam, write_h5, write_stamp_1, write_stamp_2, write_trident

from slidesurv.bags.bag import Bag, Provenance
from slidesurv.bags.read import find_feature_files, holds_features, map_rows, read_bag, read_rows
from slidesurv.bags.store import read_attributes, write_bag
from slidesurv.errors import InputError

FEATURES, COORDS = tiles()
OURS = Bag(
    features=FEATURES,
    coords=COORDS,
    tile_side=448,
    slide_mpp=0.25,
    scan_origin=[30, 40],
    provenance=Provenance(
        encoder="lunit-dino",
        weights_digest="ab12",
        normalisation="lunit",
        pooling="cls",
        precision="bf16",
        mpp=0.5,
        tile_size=224,
        min_tissue=0.0,
    ),
)


def compressed(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("features", data=FEATURES, compression="gzip")


def big_endian_after_a_user_block(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["features"] = FEATURES.astype(">f8")


WRITERS = {
    "ours": lambda root, slide: write_bag(root / f"{slide}.h5", OURS),
    "plain": lambda root, slide: write_h5(root / "deep" / f"{slide}.HDF5", {"features": FEATURES}),
    "compressed": lambda root, slide: compressed(root / f"{slide}.h5"),
    "big-endian": lambda root, slide: big_endian_after_a_user_block(root / f"{slide}.h5"),
    "tensor": lambda root, slide: torch.save(torch.from_numpy(FEATURES).half(), root / f"{slide}.pt"),
    "old tensor": lambda root, slide: torch.save(
        torch.tensor(FEATURES.T.copy(), requires_grad=True).T,
        root / f"{slide}.pt",
        _use_new_zipfile_serialization=False,
    ),
    "clam": lambda root, slide: write_clam(root, slide, FEATURES, COORDS),
    "trident": lambda root, slide: write_trident(root, slide, FEATURES, COORDS),
    "stamp 1": lambda root, slide: write_stamp_1(root, slide, FEATURES, COORDS, copies=9),
    "stamp 2": lambda root, slide: write_stamp_2(root, slide, FEATURES, COORDS, minor=5),
}


@pytest.mark.parametrize("tool", WRITERS)
def test_a_read_only_folder_gives_each_slide_once_and_is_left_as_it_was(tmp_path, tool):
    slides = ["TCGA-AB-1234-01Z-00-DX1.0a1b", "é 2"]
    for slide in slides:
        WRITERS[tool](tmp_path, slide)
    (tmp_path / "._é 2.h5").write_bytes(b"left by macOS")
    before = {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.rglob("*")]}
    for path in before:
        path.chmod(0o555)
    files = find_feature_files(tmp_path)
    assert list(files) == slides
    assert holds_features(tmp_path)
    for file in files.values():
        features = read_bag(file).features
        assert features.dtype == np.float32
        assert features.flags.c_contiguous
        np.testing.assert_array_equal(features, FEATURES)
        for rows in ([69, 0, 5, 5], [], np.arange(70)[::-1]):
            np.testing.assert_array_equal(read_rows(file, np.array(rows)), FEATURES[rows])
            if row_map := map_rows(file, features):
                np.testing.assert_array_equal(row_map.read(file, np.array(rows, int)), FEATURES[rows])
    assert {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.rglob("*")]} == before


def test_our_file_keeps_everything_and_opens_with_plain_h5py(tmp_path):
    write_bag(tmp_path / "a.h5", OURS, extra={"mpp_source": "the file"})
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["coords"].attrs["patch_size_level0"] == 448
        np.testing.assert_array_equal(file["features"], FEATURES)
        bag = read_bag(tmp_path / "a.h5")  # while the user has it open
    np.testing.assert_array_equal(bag.coords, COORDS)
    assert replace(bag, features=None, coords=None) == replace(OURS, features=None, coords=None)
    assert (
        read_attributes(tmp_path / "a.h5").items() >= {"format_version": 1, "mpp_source": "the file"}.items()
    )


def test_a_failed_write_leaves_the_old_file(tmp_path):
    write_bag(tmp_path / "a.h5", OURS)
    with pytest.raises(ValueError, match="could not convert"):
        write_bag(tmp_path / "a.h5", replace(OURS, features=np.array([["x"]])))
    assert [path.name for path in tmp_path.iterdir()] == ["a.h5"]
    np.testing.assert_array_equal(read_bag(tmp_path / "a.h5").features, FEATURES)


@pytest.mark.parametrize(
    ("coords", "side"),
    [(COORDS, 256), ([[5, 5]], 1), ([[0, 0], [300, 10], [900, 700]], 300), ([[1, 1]] * 2, 1)],
)
def test_a_plain_file_takes_its_tile_side_from_the_usual_step(tmp_path, coords, side):
    datasets = {"features": FEATURES[: len(coords)], "coords": np.array(coords)}
    bag = read_bag(write_h5(tmp_path / "a.h5", datasets, root={"format_version": "another tool's"}))
    assert (bag.tile_side, bag.provenance) == (side, Provenance())


def test_real_clam_output(data):
    (file,) = find_feature_files(data / "clam").values()
    bag = read_bag(file)
    assert (file.suffix, bag.features.shape, bag.tile_side) == (".h5", (195, 1024), 256)
    assert bag.coords[0].tolist() == [5937, 6550]
    np.testing.assert_array_equal(read_bag(file.with_suffix(".pt")).features, bag.features)
    np.testing.assert_array_equal(read_rows(file, np.array([194, 3])), bag.features[[194, 3]])


def test_real_hipt_tensors(data):
    files = find_feature_files(data / "tcga" / "features" / "KIRC")
    bag = read_bag(next(iter(files.values())))
    assert (len(files), bag.features.shape[1], bag.coords) == (500, 192, None)


def test_clam_states_the_tile_side_in_its_patches_file(tmp_path):
    assert read_bag(write_clam(tmp_path, "a", FEATURES, COORDS)).tile_side == 512


def test_a_killed_clam_run_is_named_by_either_sign(tmp_path):
    short = write_clam(tmp_path, "short", FEATURES, COORDS, finished=False)
    with pytest.raises(InputError, match=r"short\.h5 is unfinished: it has 32 of the 70 tiles"):
        read_bag(short)
    write_clam(tmp_path, "whole", FEATURES, COORDS)
    (tmp_path / "patches" / "short.h5").unlink()
    with pytest.raises(InputError, match=r"short\.h5 is unfinished: CLAM wrote no short\.pt"):
        read_bag(short)


def test_trident_names_its_encoder_and_scale(tmp_path):
    path = write_trident(tmp_path, "a", FEATURES, COORDS)
    bag = read_bag(path)
    assert (bag.tile_side, bag.provenance) == (
        512,
        Provenance(encoder="trident:uni_v1", mpp=0.5, tile_size=256),
    )
    np.testing.assert_array_equal(bag.coords, COORDS)
    path.with_name("a.h5.lock").touch()
    with pytest.raises(InputError, match=r"a\.h5 is unfinished: a\.h5\.lock"):
        read_bag(path)


def test_two_encoders_in_one_job_are_refused_with_the_way_out(tmp_path):
    write_trident(tmp_path, "a", FEATURES, COORDS)
    conch = write_trident(tmp_path, "a", FEATURES, COORDS, encoder="conch")
    with pytest.raises(InputError, match=r"Slide a has 2 feature files.*folder of one encoder"):
        find_feature_files(tmp_path)
    assert find_feature_files(conch.parent) == find_feature_files(conch) == {"a": conch}


def test_stamp_1_is_converted_to_microns_and_its_axes_are_not_trusted(tmp_path):
    path = write_stamp_1(tmp_path, "a", *tiles(step=224), microns=112, macenko=True, copies=3)
    bag = read_bag(path)
    np.testing.assert_array_equal(bag.coords, tiles(step=224)[1] / 2)
    assert (bag.tile_side, bag.coords_in_microns, bag.axes_may_be_swapped) == (112, True, True)
    encoder = "stamp:xiyuewang-ctranspath-7c998680"
    assert bag.provenance == Provenance(encoder=encoder, normalisation="Macenko", mpp=0.5, tile_size=224)
    path.with_name("info.json").write_text("{")
    with pytest.raises(InputError, match=r"info\.json is truncated or damaged"):
        read_bag(path)
    path.with_name("info.json").unlink()
    assert read_bag(path).provenance == Provenance(encoder=encoder, tile_size=224)


@pytest.mark.parametrize("minor", range(6))
def test_every_stamp_2_release(tmp_path, minor):
    bag = read_bag(write_stamp_2(tmp_path, "a", FEATURES, COORDS, minor=minor))
    np.testing.assert_array_equal(bag.coords, COORDS)
    assert (bag.tile_side, bag.coords_in_microns, bag.axes_may_be_swapped) == (256, True, False)
    assert (bag.provenance.encoder, bag.provenance.mpp) == ("stamp:uni2", 256 / 224)


def test_stamp_slide_vectors_are_not_taken_for_tiles(tmp_path):
    with pytest.raises(InputError, match="holds slide features"):
        read_bag(write_stamp_2(tmp_path, "a", FEATURES[:1], COORDS[:1], minor=5, feat_type="slide"))


def test_slides_and_tilings_are_not_features(tmp_path):
    (tmp_path / "a.svs").touch()
    (tmp_path / "a.zarr" / "shapes").mkdir(parents=True)
    (tmp_path / "loop").symlink_to(tmp_path)
    write_h5(tmp_path / "patches" / "a.h5", {"coords": COORDS})
    assert not holds_features(tmp_path)
    assert not holds_features(tmp_path / "a.svs")
    with pytest.raises(InputError, match=r"No feature files.*slidesurv extract"):
        find_feature_files(tmp_path)
    with pytest.raises(InputError, match="missing does not exist"):
        find_feature_files(tmp_path / "missing")
