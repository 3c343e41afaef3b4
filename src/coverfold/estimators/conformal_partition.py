"""Full conformal prediction within the cells of a partition (Cholaquidis, Gamboa and Moreno)."""

from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np

from coverfold.calibration.cells import CellQuery
from coverfold.calibration.row_info import RowInfo
from coverfold.calibration.splits import Split
from coverfold.calibration.widening import Widening
from coverfold.compute.arguments import generator
from coverfold.compute.arrays import Array, require, require_array
from coverfold.compute.threads import thread_count
from coverfold.estimators.base import all_or_nothing
from coverfold.estimators.lazy import by_partition, gathers
from coverfold.estimators.set_estimator import SetEstimator
from coverfold.inputs.copies import originals
from coverfold.learners.cells import Boxes, Grid, Occupied
from coverfold.learners.kernels.bandwidths import choose_bandwidths
from coverfold.manifolds import Manifold
from coverfold.scores.cells import CellDensities, cell_means

_PILOT_SHARE, _MOST_PILOT_ROWS = 0.2, 50_000


class ConformalPartition(SetEstimator):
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

    Examples
    --------
    >>> model = cf.ConformalPartition(bins=[4, 1], bandwidth=0.5).fit(X, y)
    >>> model.predict_set([[0.1, 0.5]], 0.9).contains([1.0])
    array([ True])
    """

    shares_sets = True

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
        """Fit each cell's density.

        Parameters
        ----------
        X, y
            Covariates and responses, one a row.
        strata
            One label a row. Coverage then holds in each cell of each stratum.

        Returns
        -------
        The estimator itself.

        Examples
        --------
        >>> cf.ConformalPartition().fit(X, y, strata=X[:, 1] > 0.5).strata_
        ('False', 'True')
        """
        bandwidth = self._checked_bandwidth()
        thread_count(self.n_jobs)
        values, points = self._read_training(X, y)
        manifold, rng = self.manifold_, generator(self.random_state)
        info = RowInfo.learn(manifold.embed(points), strata)
        self.strata_, codes = info.labels, _codes(info)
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
            split = Split.ranking_all(np.arange(len(values)))
            self.widening_ = Widening.learn(manifold, self.covariates_, values, points, split)
        if self.widening_:
            centres = partial(self._centres, strata=None)
            self.widening_ = self.widening_.with_date_errors(values[ranked], points[ranked], centres)
        return self

    def ask(self, X: Any, **per_row: Any) -> CellQuery:
        values = self._read_queries(X)
        return CellQuery(
            manifold=self.manifold_,
            names=self.response_names_,
            n_jobs=self.n_jobs,
            widenings=((self.widening_, values),) if self.widening_ else (),
            densities=self.densities_,
            values=values,
            cells=self._cells(values, **per_row),
        )

    @by_partition
    def predict(self, X: Any, *, strata: Any = None) -> Array:
        """The Fréchet mean of each row's cell, or of all rows if the cell is empty.

        Parameters
        ----------
        X
            Covariates, one row a query.
        strata
            One label a row. Here alone it may be left out.

        Returns
        -------
        One point a row.

        Examples
        --------
        >>> cf.ConformalPartition(bins=[2, 1]).fit(X, y).predict([[0.9, 0.5]]) > 7
        array([ True])
        """
        return self._centres(self._read_queries(X), strata)

    @by_partition
    def apply(self, X: Any, *, strata: Any = None) -> Array:
        """The number of each row's cell.

        Parameters
        ----------
        X
            Covariates, one row a query.
        strata
            One label a row, if `fit` had them.

        Returns
        -------
        Whole numbers. All cells without a ranked row share the last.

        Examples
        --------
        >>> cf.ConformalPartition(bins=[2, 1]).fit(X, y).apply([[0.1, 0.5], [0.9, 0.5]])
        array([0, 1])
        """
        return self.ask(X, strata=strata).cells

    @by_partition
    def density(self, X: Any, y: Any, *, strata: Any = None) -> Array:
        """The kernel density of each response in its row's cell: the paper's equation 4, normalised.

        Parameters
        ----------
        X, y
            Covariates and responses, one a row.
        strata
            One label a row, if `fit` had them.

        Returns
        -------
        One density a row, by volume.

        Examples
        --------
        >>> cf.ConformalPartition(bins=[2, 1], bandwidth=1).fit(X, y).density([[0.1, 0.5]], [2.5]).round(1)
        array([0.2])
        """
        return self.ask(X, strata=strata).density(y)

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
        values = self.widening_.support.folded(values) if self.widening_ else values
        return self.partition_.factors(values, codes)

    def _cells(self, values: Array, strata: Any = None) -> Array:
        codes = _codes(RowInfo.read(len(values), self.strata_, strata))
        return self.cells_.find(self._factors(values, codes))


def _codes(info: RowInfo) -> Array:
    """The partition counts strata from 1, and keeps 0 for all rows together. A new label stays −1."""
    return info.strata if info.labels is None else info.strata + (info.strata >= 0)
