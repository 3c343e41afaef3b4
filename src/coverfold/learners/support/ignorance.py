"""Where a model's rows lay, and how much less is known of a response at a row that is unlike them all."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, require_constants
from coverfold.compute.threads import map_blocks
from coverfold.inputs.covariates import Covariates
from coverfold.learners.features import DAY, Features
from coverfold.learners.scaling import Scaling
from coverfold.learners.support.nearest import distances

NORMAL_90 = 1.645
_CELLS_AT_ONCE = 2**17


@dataclass(frozen=True, eq=False)
class Support:
    """The rows that a model saw, as far as the covariates that matter tell them apart.

    A new row's *ignorance* is the standard deviation of an error that calibration cannot have met, in the
    unit of `targets`. It is 0 for a row like these, and has three sources: a covariate beyond its range, a
    combination of covariates far from any row's, and a gap or a label that the model did not learn.
    """

    covariates: Covariates
    effects: Array  # How far each covariate moves the response; 0 if it does not matter
    drifts: Array  # How far the response drifts over each date's range; 0 if it does not
    seasonal_periods: Array  # A year for each date that has seasons and no drift, else 0
    extrapolation_errors: Array  # The model's own added error anywhere beyond each range
    ranges: Array  # (2, covariates)
    horizons: Array  # (2, covariates): so far below or above its range, nothing is known
    spreads: Array
    learnt_missing: Array  # (2, covariates): whether the model learnt missing values, and new labels
    features: Features
    scaling: Scaling
    weights: Array  # Of the features, in the distance between rows
    places: Array  # Some rows' weighted features
    targets: Array  # Their responses, embedded and scaled
    novelty: float  # The distance from `places` that rows of the same table reach
    noise: float
    range_factor: float = 6.0  # The ignorance halfway to the horizon, in effects
    drift_factor: float = 2.5  # The same for drift, which at first grows as a random walk does
    distance_factor: float = 3.0
    ramp_share: float = 0.1  # Of a number's horizon, over which its extrapolation error sets in
    min_error: float = 0.05  # Of the noise: any less would not show in a set
    neighbours: int = 64
    local_neighbours: int = 20  # So many rows with the same gap show what it means.
    gap_quantile: float = 0.95
    onset_factor: float = 3.0  # Multiplies an ignorance that is small beside the noise

    def __post_init__(self) -> None:
        width, used = len(self.covariates), int(np.count_nonzero(self.weights))
        for name in ("effects", "drifts", "seasonal_periods", "extrapolation_errors", "spreads"):
            require_array(name, getattr(self, name), np.float64, width)
        for name in ("ranges", "horizons"):
            require_array(name, getattr(self, name), np.float64, 2, width)
        require_array("known gaps", self.learnt_missing, np.bool_, 2, width)
        require(self.features.width == width, "features of these covariates")
        require(len(self.scaling.middle) == len(self.features), "a scale for each feature")
        require_array("weights", self.weights, np.float64, len(self.features))
        require_array("places", self.places, np.float32, None, used)
        require_array("targets", self.targets, np.float32, len(self.places), None)
        require(len(self.places) and self.gap_quantile <= 1, "rows, and a quantile of them")
        factors = "range_factor", "drift_factor", "distance_factor", "onset_factor"
        require_constants(
            self, *factors, "ramp_share", "min_error", "neighbours", "local_neighbours", "gap_quantile"
        )

    @cached_property
    def extrapolates(self) -> Array:
        """Which covariates a model may follow beyond their range: numbers that matter, and never time."""
        return (self.effects > 0) & ~self.covariates.is_date & ~self.covariates.is_label

    def folded(self, values: Array) -> Array:
        """With each date that has seasons moved to the same day of the nearest year that the rows saw."""
        if not len(dates := np.flatnonzero(self.seasonal_periods)):
            return values
        times, seasonal_periods, values = values[:, dates], self.seasonal_periods[dates], values.copy()
        beyond = times - times.clip(*self.ranges[:, dates])
        years = np.sign(beyond) * np.ceil(abs(beyond) / seasonal_periods)
        values[:, dates] -= np.round(years * seasonal_periods / DAY) * DAY
        return values

    def is_outside(self, values: Array, n_jobs: int | None) -> Array:
        """Which rows have any ignorance."""

        def test(block: slice) -> Array:
            return (self._excess(values[block]) > 0) | (self._gap_effects(values[block]) > 0)

        return map_blocks(test, len(values), max(1, _CELLS_AT_ONCE // len(self.features)), n_jobs)

    def is_unknown(self, values: Array) -> Array:
        """Which rows are so far outside that nothing is known of them."""
        return self._excess(values) == np.inf

    def ignorance(self, values: Array, predictions: Array) -> Array:
        """For rows with these `predictions`, embedded and scaled. Infinite if nothing is known."""
        excess, gaps = self._excess(values), self._gap_effects(values)
        ignorance = np.minimum(np.hypot(self.noise, excess), self.onset_factor * excess)
        for row in np.flatnonzero(gaps):
            # The response is then that of any row that is alike in the other covariates.
            place = self.place(values[row : row + 1])
            squares = np.nansum((self.places - place) ** 2, axis=1)
            near = np.argsort(squares, kind="stable")[: min(self.neighbours, 1 + len(squares) // 2)]
            shares_gaps = np.isnan(self.places[:, np.isnan(place[0])]).all(axis=1)
            if (
                np.isnan(place).any()
                and not self.covariates.is_new_label(values[row]).any()
                and shares_gaps.sum() >= self.local_neighbours
            ):
                near = np.flatnonzero(shares_gaps)  # They show what such a gap means.
            errors = np.linalg.norm(self.targets[near] - predictions[row], axis=1)
            spread = np.quantile(errors, self.gap_quantile) / NORMAL_90
            ignorance[row] = np.hypot(ignorance[row], min(spread, self.onset_factor * gaps[row]))
        return ignorance

    def _gap_effects(self, values: Array) -> Array:
        is_known = np.where(
            self.covariates.is_new_label(values), self.learnt_missing[1], self.learnt_missing[0]
        )
        return np.sqrt(((np.isnan(values) & ~is_known) * self.effects**2).sum(axis=1))

    def _excess(self, values: Array) -> Array:
        """How far the response may have moved, on the way from the nearest rows to these."""
        nearest = distances(self.place(values), self.places, self.novelty)
        steps = np.clip(self.onset_factor * (nearest - self.novelty), 0, nearest)
        squares = (self.distance_factor * steps) ** 2
        if len(rows := np.unique(np.nonzero((values < self.ranges[0]) | (values > self.ranges[1]))[0])):
            squares[rows] += self._beyond_ranges(values[rows])
        return np.sqrt(squares * (squares > (self.min_error * self.noise) ** 2))

    def _beyond_ranges(self, values: Array) -> Array:
        """The square of what the covariates add by leaving their ranges."""
        (low, high), (down, up) = self.ranges, self.horizons
        with np.errstate(all="ignore"):
            share = np.fmax(np.fmax((low - values) / down, (values - high) / up), 0).clip(max=1e300)
            left = np.maximum(1 - share, 0)
            steps = np.fmax(np.fmax(low - values, values - high) / self.spreads, 0).clip(max=1e300)
            # A column that moves the response less than noise does never makes the ignorance infinite.
            strong = np.maximum(self.range_factor * share / left, steps)
            weak = self.range_factor * np.arcsinh(np.maximum(share, steps / self.range_factor))
            moves = np.where(
                self.extrapolates, self.effects * np.where(self.effects > self.noise, strong, weak), 0
            )
            moves += np.where(self.drifts > 0, self.drift_factor * self.drifts * np.sqrt(share) / left, 0)
            squares = (moves**2).sum(axis=1)
        onsets = np.where(self.covariates.is_date, share > 0, np.minimum(share / self.ramp_share, 1))
        return squares + ((self.extrapolation_errors * onsets) ** 2).sum(axis=1)

    def place(self, values: Array) -> Array:
        """Weighted features, NaN at a gap. They stop at the edge of `places`, where the ranges take over."""
        with np.errstate(over="ignore"):
            scaled = self.scaling.apply(self.features.expand(values))[:, : len(self.features)]
        is_used = self.weights > 0
        places = (scaled[:, is_used] * self.weights[is_used]).clip(*self._edges)
        places[np.isnan(values[:, self.features.source[is_used]])] = np.nan
        return np.ascontiguousarray(places, np.float32)

    @cached_property
    def _edges(self) -> Array:
        """A feature that follows a cycle has no range, and so no edge."""
        edges = np.array([np.fmin.reduce(self.places), np.fmax.reduce(self.places)])
        return np.where(self.features.is_plain[self.weights > 0], edges, [[-np.inf], [np.inf]])
