import h5py
import numpy as np
import pytest

from slidesurv.bags.read import map_rows, read_bag, read_rows

FEATURES = np.random.default_rng(0).integers(-99, 99, (1000, 7)).astype(np.float32)


def grown_in_batches(path, *, userblock_size=None, **storage):
    """As CLAM and TRIDENT write: features and coordinates take turns in the file."""
    with h5py.File(path, "w", userblock_size=userblock_size) as file:
        features = file.create_dataset("features", (0, 7), maxshape=(None, 7), **{"dtype": "f4", **storage})
        coords = file.create_dataset("coords", (0, 2), "i8", maxshape=(None, 2), chunks=(1, 2))
        for start in range(0, 1000, 100):
            for dataset, values in ((features, FEATURES[start : start + 100]), (coords, start)):
                dataset.resize(start + 100, axis=0)
                dataset[start:] = values
            file.flush()
    return path


@pytest.mark.parametrize(
    ("storage", "mapped"),
    [
        ({"chunks": (1, 7)}, True),
        ({"chunks": (32, 7)}, True),
        ({"chunks": (4096, 7)}, True),
        ({"chunks": (3, 7), "dtype": "f2"}, True),
        ({"chunks": (32, 7), "dtype": ">f8"}, True),
        ({"chunks": (32, 7), "dtype": "i1"}, True),
        ({"chunks": (32, 4)}, False),
        ({"chunks": (32, 7), "compression": "gzip"}, False),
        ({"chunks": (32, 7), "shuffle": True}, False),
        ({"chunks": (32, 7), "userblock_size": 512}, False),
    ],
    ids=str,
)
def test_any_rows_equal_those_that_were_written(tmp_path, storage, mapped):
    path = grown_in_batches(tmp_path / "a.h5", **storage)
    row_map = map_rows(path, read_bag(path).features)
    assert (row_map is not None) == mapped
    rows = np.random.default_rng(1).permutation(2000) % 1000
    for read in (read_rows, row_map.read) if mapped else (read_rows,):
        values = read(path, rows)
        assert values.dtype == np.float32
        np.testing.assert_array_equal(values, FEATURES[rows])


@pytest.mark.parametrize("userblock_size", [None, 512])
def test_a_contiguous_file_is_one_run(tmp_path, userblock_size):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=userblock_size) as file:
        file["features"] = FEATURES
    row_map = map_rows(tmp_path / "a.h5", FEATURES)
    assert row_map.first_rows.tolist() == [0]
    np.testing.assert_array_equal(row_map.read(tmp_path / "a.h5", np.array([999, 4])), FEATURES[[999, 4]])


def test_a_map_that_gives_other_values_is_not_used(tmp_path):
    assert map_rows(grown_in_batches(tmp_path / "a.h5", chunks=(1, 7)), FEATURES + 1) is None
