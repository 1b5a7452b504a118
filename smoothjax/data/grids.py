"""Knowing a table's rows again after they were rounded, without keeping them.

A grid is laid over the features, as coarse as it can be while it tells the rows apart. Only hashes
of some occupied cells are kept. A rounded row nearly always stays in its cell, and a fresh row
seldom falls into one. Where rows repeat by nature, Good-Turing's estimate says how seldom.
"""

import math

import numpy as np
from scipy import special

from smoothjax._schemas import Grid

_ROWS, _COLUMNS, _CELLS = 20_000, 64, 512  # The most of each that a grid is made from.
_FEW = 12  # columns, which are enough if they tell the rows apart
_FALSE_ALARM = 1e-4
_OFFSET = (3 - math.sqrt(5)) / 2  # It keeps round numbers off the cells' borders.


def hash_rows(numbers: np.ndarray) -> np.ndarray:
    """A 48-bit hash of each row of integers."""
    factors = np.random.RandomState(0).randint(2**63, size=numbers.shape[1], dtype=np.uint64)
    mixed = numbers.astype(np.uint64) * (2 * factors + 1)
    mixed = (mixed ^ (mixed >> 32)) * np.uint64(0x9E3779B97F4A7C15)
    return mixed.sum(1, dtype=np.uint64) >> 16


def _cells(values: np.ndarray, widths: np.ndarray) -> np.ndarray:
    places = np.floor(values / widths + _OFFSET)
    return hash_rows(places.clip(-(2.0**62), 2.0**62).astype(np.int64))


def of_rows(x: np.ndarray) -> Grid:
    """The grid of a table, (rows, features)."""
    x = x[:: -(-len(x) // _ROWS)]
    spread = x.std(0, dtype=np.float64) * (np.ptp(x, axis=0) > 0)
    # Rounding to some decimals can wipe out a small feature, so the large ones come first.
    columns = np.argsort(-spread, kind="stable")[: min(_COLUMNS, np.count_nonzero(spread))]
    values = x[:, columns].astype(np.float64)
    widths = 2 ** np.ceil(np.log2(spread[columns]))  # They show only the size of each feature.
    distinct = len(np.unique(_cells(values, widths / 2**24)))
    if len(np.unique(_cells(values[:, :_FEW], widths[:_FEW] / 2**24))) == distinct:
        columns, values, widths = columns[:_FEW], values[:, :_FEW], widths[:_FEW]
    while len(np.unique(_cells(values, widths))) < 0.998 * distinct:
        widths /= 2
    widths /= 2  # These rows chose the width, so fresh ones would collide more often than they do.

    cells, counts = np.unique(_cells(values, widths), return_counts=True)
    # Cells with one row are the least likely to get a fresh one, unless all rows were copied.
    with_count = np.bincount(counts, minlength=5)
    count = 1 + int(with_count[1:4].argmax())
    next_up = with_count[count + 1] + 2 * math.sqrt(with_count[count + 1]) + 1  # A high estimate.
    chance = (count + 1) * next_up / (max(1, int(with_count[count])) * len(x))
    marked = tuple(f"{cell:012x}" for cell in cells[counts == count][:_CELLS])
    return Grid(tuple(columns.tolist()), tuple(widths.tolist()), marked, min(1.0, float(chance)))


def holds_its_rows(grid: Grid, x: np.ndarray) -> bool:
    """Whether more of the grid's cells are occupied in the table `x` than fresh rows explain."""
    if max(grid.columns, default=0) >= x.shape[1]:
        return False
    marked = np.array([int(cell, 16) for cell in grid.cells], np.uint64)
    hits = np.isin(marked, _cells(x[:, list(grid.columns)], np.array(grid.widths))).sum()
    by_chance = 1 - (1 - grid.chance) ** len(x)
    return bool(hits > 1 and special.bdtrc(hits - 1, len(marked), by_chance) < _FALSE_ALARM)
