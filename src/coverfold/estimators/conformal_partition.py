"""Full conformal prediction within the cells of a partition (Cholaquidis, Gamboa and Moreno)."""

from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np

from coverfold.calibration.cells import CellShapes, cell_densities
from coverfold.calibration.ranks import p_from_counts, rows_needed, warn_too_few
from coverfold.calibration.splits import Split
from coverfold.calibration.widening import Widening
from coverfold.compute.arrays import Array, require, require_array
from coverfold.compute.errors import InputWarning
from coverfold.compute.outcomes import warn
from coverfold.compute.threads import thread_count
from coverfold.estimators.base import ManifoldEstimator, all_or_nothing
from coverfold.estimators.lazy import by_partition, gathers, sets_by_partition
from coverfold.inputs.checks import check_level, generator
from coverfold.inputs.copies import originals
from coverfold.inputs.labels import learn_kinds, read_labels
from coverfold.learners.cells import Boxes, Grid, Occupied
from coverfold.learners.kernels.bandwidths import choose_bandwidths
from coverfold.manifolds import Manifold
from coverfold.scores.cells import CellDensities, cell_means
from coverfold.sets.prediction_sets import PredictionSets

_PILOT_SHARE, _MOST_PILOT_ROWS = 0.2, 50_000


class ConformalPartition(ManifoldEstimator):
    """Prediction sets from a kernel density in each cell of the covariates, with coverage in every cell.

    Parameters
    ----------
    manifold
        Where the responses lie. `None` is Euclidean.
    bins
        A count of equal widths for every column, or a list with each column's count or edges, the outer two
        included. Cells are [a, b); rows beyond the edges join the end cells, and periodic cells wrap.
        `None` chooses boxes on pilot rows.
    bandwidth
        The Gaussian kernel's h, in the manifold's embedding. `None` chooses one for each cell on pilot rows.
    periodic
        Maps a covariate's name or position to its period.
    random_state
        Draws the pilot: a fifth of the rows, at most 50,000, which are never ranked. With both `bins` and
        `bandwidth` there is no pilot, and every row is ranked.
    n_jobs
        Threads; -1 is every core. No answer depends on it.
    """

    strata_: tuple[str, ...] | None
    partition_: Grid | Boxes
    cells_: Occupied
    pooled_: tuple[Occupied, Array] | None  # Cells and their means, for `predict` without strata
    densities_: CellDensities
    widening_: Widening | None = None

    def __init__(
        self,
        manifold: Manifold | None = None,
        *,
        bins: Any = None,
        bandwidth: float | None = None,
        periodic: Mapping[Any, float] | None = None,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.manifold, self.bins, self.bandwidth = manifold, bins, bandwidth
        self.periodic, self.random_state, self.n_jobs = periodic, random_state, n_jobs

    @gathers
    @all_or_nothing
    def fit(self, X: Any, y: Any, *, strata: Any = None) -> Self:
        """Fit each cell's density. With `strata`, one label a row, coverage holds in each cell of each."""
        bandwidth = self._checked_bandwidth()
        thread_count(self.n_jobs)
        values, points = self._read_training(X, y)
        manifold, rng = self.manifold_, generator(self.random_state)
        self.strata_, codes = None, np.zeros(len(values), np.int64)
        if strata is not None:
            self.strata_, codes = learn_kinds(strata, len(values), "strata", manifold.embed(points))
            codes = codes + 1
        if self.bins is None or bandwidth is None:
            kept = originals(values, manifold.embed(points), codes, self.covariates_.is_label)
            values, points, codes = values[kept], points[kept], codes[kept]
        pilot, ranked = self._split(len(values), rng)
        embedded = manifold.embed(points[pilot])
        scale = manifold.embedding_scale(points[pilot]) if len(pilot) else np.ones(embedded.shape[1])

        if self.bins is None:
            strata_count = len(self.strata_ or ())
            self.partition_ = Boxes.learn(
                values[pilot], embedded / scale, codes[pilot], strata_count, self.covariates_, len(ranked)
            )
        else:
            self.partition_ = Grid.from_bins(self.bins, self.covariates_, values)
        self.cells_, cells = Occupied.learn(self.partition_.factors(values[ranked], codes[ranked]))
        counts = np.bincount(cells, minlength=len(self.cells_) + 1)

        if bandwidth is None:
            pilot_cells = self.cells_.find(self.partition_.factors(values[pilot], codes[pilot]))
            bandwidths = choose_bandwidths(manifold, scale, points[pilot], pilot_cells, counts, rng)
        else:
            scale, bandwidths = np.ones_like(scale), np.full(len(counts), bandwidth)

        self.pooled_ = None
        if strata is not None:
            pooled, pooled_cells = Occupied.learn(self.partition_.factors(values, np.zeros_like(codes)))
            self.pooled_ = pooled, cell_means(manifold, points, pooled_cells)
        self.densities_ = CellDensities.fit(manifold, scale, bandwidths, points[ranked], cells, self.n_jobs)
        self.widening_ = None
        if self.bins is None:  # Otherwise the cells are the user's own word on which rows are alike.
            self.widening_ = Widening.learn(
                manifold, self.covariates_, values, points, Split.all_learning(len(values))
            )
        if self.widening_:
            centres = partial(self._centres, strata=None)
            self.widening_ = self.widening_.with_memories(values[ranked], points[ranked], centres)
        return self

    @by_partition
    def predict(self, X: Any, *, strata: Any = None) -> Array:
        """The Fréchet mean of each row's cell, or of all rows if it is empty. `strata` may be left out."""
        return self._centres(self._read_queries(X), strata)

    @by_partition
    def apply(self, X: Any, *, strata: Any = None) -> Array:
        """The number of each row's cell. All cells without a ranked row share the last number."""
        return self._cells(self._read_queries(X), strata)

    @by_partition
    def density(self, X: Any, y: Any, *, strata: Any = None) -> Array:
        """The density of each response in its row's cell, by volume: equation 4, normalised."""
        values, points = self._read_pairs(X, y)
        cells = self._cells(values, strata)
        self._warn_of_empty_cells(cells, "the density is uniform")
        return cell_densities(self.densities_, cells, points, self.n_jobs)

    @by_partition
    def p_value(self, X: Any, y: Any, *, strata: Any = None) -> Array:
        """The conformal p-value of each response in its row's cell: equation 6."""
        values, points = self._read_pairs(X, y)
        cells = self._cells(values, strata)
        self._warn_of_empty_cells(cells, "p is 1 on the whole manifold")
        p = p_from_counts(
            self.densities_.count_no_better(cells, points, self.n_jobs), self.densities_.counts[cells]
        )
        if not self.widening_:
            return p
        return self.widening_.p_values(
            p, values, points, lambda rows: CellShapes(self.densities_, 0.5, cells[rows]).centre, self.n_jobs
        )

    @sets_by_partition
    def predict_set(self, X: Any, confidence_level: float = 0.9, *, strata: Any = None) -> PredictionSets:
        """Each row's set {y: p > 1 − `confidence_level`}: equation 7. A thin cell's is whole."""
        level, values = check_level(confidence_level), self._read_queries(X)
        cells = self._cells(values, strata)
        shapes, counts = partial(CellShapes, self.densities_, level), self.densities_.counts[cells]
        whole, thin = shapes(cells).whole, counts < rows_needed(level)
        if thin.any():
            warn_too_few(counts[thin][0], level, _cell_of(thin), int(thin.argmax()))
        if (narrow := whole & ~thin).any():
            cause = (
                "the bandwidth is so narrow that many responses are out of every other's reach: "
                "the set is the whole manifold"
            )
            warn(InputWarning(cause, int(narrow.argmax()), template=f"in {_cell_of(narrow)}, {{cause}}"))
        sets = PredictionSets(
            self.manifold_,
            level,
            shapes,
            cells,
            n_jobs=self.n_jobs,
            block_size=4096,
            names=self.response_names_,
        )
        return self.widening_.sets(sets, values, self.n_jobs) if self.widening_ else sets

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # The prediction is constant over about a hundred rows.
        return tags

    def _check_state(self) -> None:
        super()._check_state()
        require(self.densities_.manifold == self.manifold_, "densities on the model's manifold")
        require(len(self.cells_) + 1 == len(self.densities_.counts), "a density for each cell")
        if self.widening_:
            self.widening_.check(self.manifold_, self.covariates_)
        width, factors = len(self.covariates_), 1
        if isinstance(self.partition_, Grid):
            require(len(self.partition_.cuts) == width, "cuts for each covariate")
            factors += width
        else:
            require(self.partition_.columns.max() < width, "boxes cut on the covariates")
            require(len(self.strata_ or ()) < len(self.partition_.columns), "a box for each stratum")
        require(len(self.cells_.keys) == factors, "cells of the partition")
        if self.pooled_ is not None:
            pooled, means = self.pooled_
            require(len(pooled.keys) == factors, "pooled cells of the partition")
            require_array("means", means, np.float64, len(pooled) + 1, *self.manifold_.shape)

    def _checked_bandwidth(self) -> float | None:
        if self.bandwidth is None:
            return None
        if not isinstance(self.bandwidth, Real) or not 1e-150 < float(self.bandwidth) < 1e150:
            raise ValueError(f"bandwidth must be a positive number; got {self.bandwidth!r}")
        return float(self.bandwidth)

    def _split(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """The pilot's rows, in random order, and the rows to rank."""
        if count < 4 or (self.bins is not None and self.bandwidth is not None):
            return np.arange(0), np.arange(count)
        order, size = rng.permutation(count), int(np.clip(count * _PILOT_SHARE, 2, _MOST_PILOT_ROWS))
        return order[:size], np.sort(order[size:])

    def _centres(self, values: Array, strata: Any) -> Array:
        if self.pooled_ is None or strata is not None:
            return self.densities_.means[self._cells(values, strata)]
        pooled, means = self.pooled_
        return means[pooled.find(self._factors(values, np.zeros(len(values), np.int64)))]

    def _factors(self, values: Array, codes: Array) -> Any:
        return self.partition_.factors(
            self.widening_.support.folded(values) if self.widening_ else values, codes
        )

    def _cells(self, values: Array, strata: Any) -> Array:
        if (strata is None) != (self.strata_ is None):
            raise ValueError("strata must be given here if, and only if, they were given to fit")
        codes = np.zeros(len(values), np.int64)
        if self.strata_ is not None:
            codes = read_labels(strata, self.strata_, len(values), "strata")
            if len(unseen := np.flatnonzero(codes < 0)):
                cause = "fit did not see the label, so its set is the whole manifold"
                warn(InputWarning(cause, unseen[0], "strata"))
            codes = np.where(codes < 0, -1, codes + 1)
        return self.cells_.find(self._factors(values, codes))

    def _warn_of_empty_cells(self, cells: Array, consequence: str) -> None:
        if (empty := cells == len(self.cells_)).any():
            cause = f"has no ranked rows: {consequence}"
            warn(InputWarning(cause, int(empty.argmax()), template=_cell_of(empty) + " {cause}"))


def _cell_of(rows: Array) -> str:
    """The part of a warning's template that names the cell of the first row in a mask."""
    others = f" (one of {rows.sum()} such rows)" if rows.sum() > 1 else ""
    return "the cell of {place}" + others
