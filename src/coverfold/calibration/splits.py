"""Which rows learn and which are ranked. The choice reads no value, unless the rows trace a path."""

from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from coverfold.calibration.row_info import RowInfo
from coverfold.compute.arrays import Array, grouped, recoded

SPLITS = ("blocks", "random", "ordered")
BLOCKS = 300
_FEWEST_BLOCKS = 18
FEWEST_TO_LEARN, FEWEST_FOR_MEMBERS = 40, 14  # Members bring a shape with them, so less is left to learn.
_FEWEST_RUNS = 45  # On a sorted file, coverage moves in steps of one over their number.


class Split(NamedTuple):
    """The positions of the rows that learn, and of those that are ranked."""

    learning: Array
    ranked: Array
    clusters: Array  # Codes from 0 that tie learning rows together, when some must be held out in turn

    @classmethod
    def ranking_all(cls, rows: Array) -> "Split":
        """None of these rows learns."""
        return cls(np.arange(0), rows, np.arange(0))

    def among(self, rows: Array) -> "Split":
        """The same split, of the rows at these positions of a larger table."""
        return Split(rows[self.learning], rows[self.ranked], self.clusters)

    def or_learning_all(self) -> "Split":
        """If no row learns, the split in which all do."""
        if len(self.learning):
            return self
        count = len(self.ranked)
        return Split(self.ranked, np.arange(0), np.arange(count) // max(1, count // BLOCKS))


def count_blocks(*tables: Array) -> int:
    """Fewer and longer blocks if the rows of every table trace a path, as a camera's poses do.

    A path is still moving away after a block's length, so short runs would be told by their neighbours.
    Exchangeable rows are as far apart at any lag, and a sorted file makes a path of one table only.
    """

    def moves_on(table: Array, lag: int) -> bool:
        with np.errstate(all="ignore"):
            near, far = (np.nansum((table[step:] - table[:-step]) ** 2, axis=0) for step in (lag, 4 * lag))
            known = np.isfinite(far / near)
        return bool(known.any() and np.median(far[known] / near[known]) > 3)

    blocks, rows = BLOCKS, len(tables[0])
    while rows >= BLOCKS and blocks > _FEWEST_BLOCKS and all(moves_on(t, rows // blocks) for t in tables):
        blocks //= 2
    return blocks


def split_rows(info: RowInfo, size: Any, split: str, rng: np.random.Generator, blocks: int = BLOCKS) -> Split:
    """Hold out `size` rows: a count, a share, or "auto". At least one row is left to learn from.

    "blocks" spreads a few hundred short runs of rows evenly over the file, so that a row's neighbours,
    which often resemble it, mostly stay on its own side. Each stratum is split by itself; groups are
    kept whole, and take the place of runs.
    """
    if split not in SPLITS:
        raise ValueError(f"split must be one of {SPLITS}; got {split!r}")
    count = len(info.strata)
    if info.groups is not None:
        clusters, ranked = info.groups, _hold_groups(info.groups, size, split, rng)
    else:
        ranked = np.zeros(count, bool)
        for rows in grouped(info.strata):
            ranked[rows[_hold(len(rows), ranked_count(size, len(rows), count), split, rng, blocks)]] = True
        clusters = np.arange(count) // (1 if split == "random" else max(1, count // blocks))
    return Split(np.flatnonzero(~ranked), np.flatnonzero(ranked), recoded(clusters[~ranked]))


def split_to_rank_first(
    info: RowInfo, size: Any, split: str, rng: np.random.Generator, blocks: int, fewest: int = FEWEST_TO_LEARN
) -> Split:
    """As `split_rows`, but "auto" ranks more: a model already exists, so less is left to learn."""
    count = len(info)
    if not isinstance(size, str) or size != "auto":
        return split_rows(info, size, split, rng, blocks)
    # With one less than a multiple of 20, ranks meet the usual levels exactly.
    ranked = max(20 * round(min(count / 2, 25 * count**0.5) / 20) - 1, 0)
    parts = split_rows(info, 9 if fewest <= count < 28 else ranked, split, rng, blocks)
    return parts if count >= fewest else Split.ranking_all(np.arange(count))


def ranked_count(size: Any, rows: int, total: int) -> int:
    """How many of a stratum's `rows` to rank, in a file of `total` rows."""
    if isinstance(size, str) and size == "auto":
        # More rows steady the coverage only as their square root, and each is lost to learning.
        wanted = min(max(20, min(rows / 5, 9 * rows**0.5)), max(0.4 * rows, 9 * (rows >= 15)))
        # With one less than a multiple of 20, ranks meet the usual levels exactly and waste no volume.
        count = int(wanted) if wanted < 19 else 20 * round(wanted / 20) - 1
    elif isinstance(size, Integral) and not isinstance(size, bool) and 0 <= int(size) < total:
        count = round(int(size) * rows / total)
    elif isinstance(size, Real) and 0 <= float(size) < 1:
        count = round(float(size) * rows)
    else:
        raise ValueError(
            f'calibration_size must be "auto", a share in [0, 1), or a count below the {total} rows '
            f"(n_samples = {total}); got {size!r}"
        )
    return min(count, rows - 1)


def _hold(rows: int, count: int, split: str, rng: np.random.Generator, blocks: int = BLOCKS) -> Array:
    """The positions of `count` rows."""
    if split == "ordered" or not count:
        return np.arange(rows - count, rows)
    if split == "random":
        return rng.permutation(rows)[:count]
    # One run at a random place in each stretch: a fixed stride could fall in step with the file's own cycle.
    runs = min(count, max(round(blocks * count / rows), _FEWEST_RUNS * blocks // BLOCKS, 5))
    lengths, spare = (np.diff(np.arange(runs + 1) * part // runs) for part in (count, rows - count))
    stretches = lengths + spare
    run = np.repeat(np.arange(runs), lengths)
    offsets = np.arange(count) - (np.cumsum(lengths) - lengths)[run] + rng.integers(stretches)[run]
    return (np.cumsum(stretches) - stretches)[run] + offsets % stretches[run]


def _hold_groups(groups: Array, size: Any, split: str, rng: np.random.Generator) -> Array:
    """A mask of whole groups. They are the independent units, so they are counted as rows would be."""
    count = int(groups.max()) + 1
    if isinstance(size, Integral):
        size = ranked_count(size, len(groups), len(groups)) / len(groups)
    last_rows = np.zeros(count, int)
    np.maximum.at(last_rows, groups, np.arange(len(groups)))
    chosen = _hold(count, ranked_count(size, count, count), split if split == "ordered" else "random", rng)
    return np.isin(groups, np.argsort(last_rows)[chosen])
