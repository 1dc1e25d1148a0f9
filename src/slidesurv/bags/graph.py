"""The k-nearest-neighbour graph on the similarity S, built in blocks."""

import math
from itertools import combinations

import torch
from torch import Tensor

from slidesurv.bags.kmeans import cluster_means, kmeans
from slidesurv.bags.similarity import (
    BLOCK_PAIRS,
    EXACT_TILES,
    MORPHOLOGY_WEIGHT,
    SPATIAL_WEIGHT,
    Tiles,
    similarity,
    spread_rows,
)

NEIGHBOURS = 10
EVEN_WEIGHT_TILES = 6000
"""The size of bag at which K-means weighs position just as equation 5 does."""

CELL_TILES = 256
MIN_PROBES = 8
TRIAL_TILES = 512
TRIAL_RECALL = 0.94
"""Far enough above the promised 0.9 to cover the sampling error of the trial."""


def nearest_tiles(tiles: Tiles) -> Tensor:
    """Each tile's k = min(10, N - 1) most similar other tiles, best first: (N, k) long."""
    if len(tiles) > EXACT_TILES:
        return approximate_neighbours(tiles)
    rows, side = torch.arange(len(tiles), device=tiles.direction.device), math.isqrt(BLOCK_PAIRS)
    if len(tiles) <= side:
        return exact_neighbours(tiles, rows)
    best, blocks = _BestSoFar(tiles), [slice(start, start + side) for start in range(0, len(tiles), side)]
    for block in blocks:
        best.offer(
            rows[block], rows[block], similarity(tiles[block], tiles[block]).fill_diagonal_(-torch.inf)
        )
    # S is symmetric, so each pair of blocks is scored once.
    for one, other in combinations(blocks, 2):
        scores = similarity(tiles[one], tiles[other])
        best.offer(rows[one], rows[other], scores)
        best.offer(rows[other], rows[one], scores.T)
    return best.rows


class _BestSoFar:
    """Each tile's k best neighbours among those it has been offered, and their scores: both (N, k)."""

    def __init__(self, tiles: Tiles) -> None:
        self.scores = tiles.direction.new_full((len(tiles), NEIGHBOURS), -torch.inf)
        self.rows = torch.arange(len(tiles), device=self.scores.device)[:, None].repeat(1, NEIGHBOURS)

    def offer(self, seekers: Tensor, among: Tensor, scores: Tensor) -> None:
        """`scores` (n, m) are those of the rows `seekers` (n,) with the rows `among` (m,)."""
        improved = (scores.amax(dim=1) > self.scores[seekers, -1]).nonzero()[:, 0]
        seekers = seekers[improved]
        self.scores[seekers], chosen = torch.cat([self.scores[seekers], scores[improved]], 1).topk(NEIGHBOURS)
        candidates = torch.cat([self.rows[seekers], among.expand(len(seekers), -1)], 1)
        self.rows[seekers] = candidates.gather(1, chosen)


def exact_neighbours(tiles: Tiles, rows: Tensor) -> Tensor:
    """The neighbours of `rows` (n,) among all tiles: (n, k) long."""
    found = []
    for block in rows.split(max(32, BLOCK_PAIRS // len(tiles))):
        scores = similarity(tiles[block], tiles).scatter_(1, block[:, None], -torch.inf)
        found.append(scores.topk(min(NEIGHBOURS, len(tiles) - 1)).indices)
    return torch.cat(found)


def joint_points(tiles: Tiles) -> Tensor:
    """(N, D + 2) points for K-means, with morphology and position weighted as in equation 5.

    Equation 4 is flat for tiles that lie far apart, and a squared distance is not. The few groups of a
    small bag each span much of the slide, so position counts for less there, and for more in a large bag.
    """
    if tiles.position is None:
        return tiles.direction
    share = min(2, max(0.1, len(tiles) / EVEN_WEIGHT_TILES))
    weight = math.sqrt(share * SPATIAL_WEIGHT / MORPHOLOGY_WEIGHT)
    return torch.cat([tiles.direction, tiles.position * weight], 1)


def approximate_neighbours(tiles: Tiles) -> Tensor:
    """Split the tiles into cells, and let each tile search the cells that are most similar to it.

    How many it searches is set for each slide, by a trial on tiles whose exact neighbours are known.
    """
    cell = _cells(tiles)
    position = None if tiles.position is None else cluster_means(tiles.position, cell)[1]
    centres = Tiles(cluster_means(tiles.direction, cell)[1], position)
    probes = _probes_needed(tiles, cell, centres)
    members = _rows_by_label(cell, len(centres))

    rows, best = torch.arange(len(tiles), device=cell.device), _BestSoFar(tiles)

    def search(seekers: Tensor, among: Tensor, *, own_cell: bool) -> None:
        candidates = tiles[among]
        for block in seekers.split(max(1, BLOCK_PAIRS // 4 // len(among))):
            scores = similarity(tiles[block], candidates)
            if own_cell:
                scores.masked_fill_(block[:, None] == among, -torch.inf)
            best.offer(block, among, scores)

    # A tile's own cell sets a high bar, so that most later cells need no sorting.
    for among in members:
        search(among, among, own_cell=True)
    for batch in rows.split(max(1, 16 * BLOCK_PAIRS // probes)):
        blocks = batch.split(max(1, BLOCK_PAIRS // len(centres)))
        visited = [_cell_scores(tiles, block, cell, centres).topk(probes).indices[:, 1:] for block in blocks]
        visits = _rows_by_label(torch.cat(visited).flatten(), len(centres))
        for among, visit in zip(members, visits, strict=True):
            search(batch[visit // max(1, probes - 1)], among, own_cell=False)
    return best.rows


def _cells(tiles: Tiles) -> Tensor:
    """(N,) labels of cells of about CELL_TILES tiles, by two levels of K-means."""
    points = joint_points(tiles)
    coarse, centres = kmeans(points, math.ceil(math.sqrt(len(tiles) / CELL_TILES)))
    cell, used = torch.empty_like(coarse), 0
    for rows in _rows_by_label(coarse, len(centres)):
        fine, centres = kmeans(points[rows], math.ceil(len(rows) / CELL_TILES))
        cell[rows] = fine + used
        used += len(centres)
    return cell


def _cell_scores(tiles: Tiles, rows: Tensor, cell: Tensor, centres: Tiles) -> Tensor:
    """(n, cells): how promising each cell is for each row. A tile's own cell comes first."""
    return similarity(tiles[rows], centres).scatter_(1, cell[rows, None], torch.inf)


def _probes_needed(tiles: Tiles, cell: Tensor, centres: Tiles) -> int:
    trial = spread_rows(len(tiles), TRIAL_TILES, cell.device)
    rank = _cell_scores(tiles, trial, cell, centres).argsort(descending=True).argsort()
    needed = rank.gather(1, cell[exact_neighbours(tiles, trial)]) + 1
    return min(len(centres), max(MIN_PROBES, math.ceil(needed.float().quantile(TRIAL_RECALL))))


def _rows_by_label(labels: Tensor, count: int) -> tuple[Tensor, ...]:
    return labels.argsort(stable=True).split(labels.bincount(minlength=count).tolist())
