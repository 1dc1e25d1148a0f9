import numpy as np
import pytest
import torch
from support import dense_reference as dense
from support.tissue_features import tissue_features

from slidesurv.bags import graph, similarity
from slidesurv.bags.hierarchy import hierarchy_order
from slidesurv.bags.read import read_bag
from slidesurv.models.graph_cluster.groups import cut_groups
from slidesurv.simulation.bags import simulate_bag_cohort

with_and_without_coords = pytest.mark.parametrize("placed", [True, False], ids=["coords", "no coords"])


def bag(tiles, placed=True, width=24):
    features, coords = tissue_features(tiles, width, seed=tiles)
    return features, coords if placed else None


def our_neighbours(features, coords, device="cpu"):
    tiles = similarity.standardise(features, coords, np.arange(len(features)), device=device)
    return graph.nearest_tiles(tiles).cpu()


def dense_scores(features, coords, dtype=torch.float64):
    places = None if coords is None else torch.tensor(coords)
    return dense.dense_similarity(torch.tensor(features, dtype=dtype), places)[0]


def group_labels(order, selected):
    """The group of each selected row, in the file's order."""
    chosen = torch.from_numpy(selected[order])[None]
    groups = cut_groups(chosen, torch.zeros_like(chosen, dtype=torch.long), group_size=64)
    labels = np.empty(len(order), int)
    labels[order[groups.index[groups.mask]]] = groups.mask.nonzero()[:, 0].numpy()
    return labels[selected]


@with_and_without_coords
@pytest.mark.parametrize("tiles", [1, 2, 3, 11, 63, 64, 65, 1025, 2500])
def test_the_graph_equals_the_dense_one(tiles, placed):
    features, coords = bag(tiles, placed)
    features = features * np.geomspace(0.01, 100, 24, dtype=np.float32) + 3
    features[:, 5] = 0.125
    ours, scores = our_neighbours(features, coords), dense_scores(features, coords)
    expected = dense.dense_neighbours(scores)
    assert ours.shape == (tiles, min(10, tiles - 1))
    # Only neighbours that tie to within float32's rounding may change places.
    torch.testing.assert_close(scores.gather(1, ours), scores.gather(1, expected), rtol=0, atol=1e-5)
    assert (ours != expected).sum() <= 0.001 * ours.numel()
    assert sorted(hierarchy_order(features, coords)) == list(range(tiles))


@pytest.mark.parametrize("kind", ["coords", "no coords", "pure noise"])
def test_the_approximate_search_finds_nine_in_ten(monkeypatch, kind):
    monkeypatch.setattr(graph, "EXACT_TILES", 500)
    monkeypatch.setattr(similarity, "EXACT_TILES", 500)
    monkeypatch.setattr(graph, "CELL_TILES", 32)
    features, coords = bag(3000, kind == "coords", width=64)
    if kind == "pure noise":
        features = np.random.default_rng(0).standard_normal(features.shape, np.float32)
    ours, expected = our_neighbours(features, coords), dense.dense_neighbours(dense_scores(features, coords))
    assert 0.9 <= (expected[:, :, None] == ours[:, None]).any(dim=2).float().mean() < 1
    with_itself = torch.cat([torch.arange(3000)[:, None], ours], dim=1)
    assert with_itself.sort().values.diff().min() > 0


def awkward(kind, features, coords):
    if kind == "duplicate tiles":
        rows = np.arange(len(features)) % 7
        return features[rows], None if coords is None else coords[rows]
    if kind == "ties":
        return (features > 0).astype(np.float32)[:, :4], None if coords is None else coords // 2000
    if kind == "all alike":
        return np.ones_like(features), coords
    if kind == "one place":
        return features, None if coords is None else np.ones_like(coords)
    return features, coords


@with_and_without_coords
@pytest.mark.parametrize("kind", ["ordinary", "duplicate tiles", "ties", "all alike", "one place"])
@pytest.mark.parametrize("tiles", [2, 65, 400, 900])
def test_the_order_does_not_depend_on_the_files_rows(monkeypatch, tiles, kind, placed):
    monkeypatch.setattr(graph, "EXACT_TILES", 500)
    monkeypatch.setattr(graph, "CELL_TILES", 32)
    features, coords = awkward(kind, *bag(tiles, placed))
    whole_rows = features if coords is None else np.hstack([features, coords])
    untouched = features.copy()
    order = hierarchy_order(features, coords)
    assert sorted(order) == list(range(tiles))
    np.testing.assert_array_equal(features, untouched)
    shuffle = np.random.default_rng(0).permutation(tiles)
    again = shuffle[hierarchy_order(features[shuffle], None if coords is None else coords[shuffle])]
    np.testing.assert_array_equal(whole_rows[again], whole_rows[order])


def test_groups_are_about_as_coherent_as_the_dense_readings():
    features, coords = bag(4000, width=96)
    selected = features[:, 0] > np.quantile(features[:, 0], 0.25)
    ours = group_labels(hierarchy_order(features, coords), selected)
    features, coords = features[selected], coords[selected]
    points = dense.graph_averages(torch.tensor(features), torch.tensor(coords))
    even = dense.even_clusters(points, dense.free_clusters(points))
    scores = dense_scores(features, coords, torch.float32)
    chance, found, reference = (
        dense.within_group_similarity(scores, labels)
        for labels in (np.random.default_rng(0).permutation(ours), ours, even)
    )
    assert found - chance >= 0.95 * (reference - chance) > 0.2


@pytest.mark.parametrize("tiles", [150, 600])
def test_groups_are_far_purer_in_phenotype_than_random_ones(tmp_path, tiles):
    cohort = simulate_bag_cohort(tmp_path, patients=20, tiles=tiles)
    random, purity = np.random.default_rng(0), []
    for patient, phenotypes in cohort.phenotypes.items():
        slide, selected = read_bag(cohort.features / f"{patient}.h5"), random.random(tiles) < 0.75
        ours = group_labels(hierarchy_order(slide.features, slide.coords), selected)
        groupings = ours, random.permutation(ours), group_labels(phenotypes.argsort(), selected)
        counts = [
            np.histogram2d(labels, phenotypes[selected], [np.arange(11)] * 2)[0] for labels in groupings
        ]
        purity.append([table.max(axis=1).sum() / table.sum() for table in counts])
    ours, chance, sorted_by_the_truth = np.mean(purity, axis=0)
    assert ours - chance >= 0.85 * (sorted_by_the_truth - chance) > 0.15


@pytest.mark.parametrize("seed", range(20))
def test_groups_hold_each_selected_tile_once_and_never_cross_slides_or_patients(seed):
    random = np.random.default_rng(seed)
    slide = torch.from_numpy(np.sort(random.integers(1 + seed % 3, size=(4, 200))))
    selected = torch.from_numpy(random.random((4, 200)) < random.random((4, 1)))
    size = int(random.choice([2, 7, 64]))
    groups = cut_groups(selected, slide, group_size=size)
    assert groups.index[groups.mask].tolist() == selected.flatten().nonzero()[:, 0].tolist()
    assert (groups.index // 200 == groups.patient[:, None]).all()
    owner = (slide + 3 * torch.arange(4)[:, None]).flatten()[groups.index]
    assert (owner == owner[:, :1]).all()
    for one in owner.unique():
        sizes = groups.mask[owner[:, 0] == one].sum(dim=1)
        assert len(sizes) == -(-sizes.sum() // size)
        assert sizes.max() <= min(size, sizes.min() + 1)


@pytest.mark.parametrize(("tiles", "sizes"), [(1, [1]), (2, [2]), (63, [63]), (64, [64]), (65, [33, 32])])
def test_group_sizes_around_64(tiles, sizes):
    groups = cut_groups(torch.ones(1, tiles, dtype=torch.bool), torch.zeros(1, tiles).long(), group_size=64)
    assert groups.mask.sum(dim=1).tolist() == sizes


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("tiles", [600, 20_000])
def test_cuda_builds_the_same_graph(tiles):
    features, coords = bag(tiles)
    ours, expected = our_neighbours(features, coords, "cuda"), our_neighbours(features, coords)
    assert (expected[:, :, None] == ours[:, None]).any(dim=2).float().mean() > 0.9
    assert sorted(hierarchy_order(features, coords, device="cuda")) == list(range(tiles))
