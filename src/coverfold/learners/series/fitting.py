"""Fitting a series together with its noise: reweighted for a link, and whitened for dependent rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_blocks
from coverfold.inputs.design import Design
from coverfold.learners.series.family import Family
from coverfold.learners.series.noise import Noise
from coverfold.learners.series.process import Process, order_evidence, some_runs
from coverfold.learners.series.search import Sample, Selection, retune, select
from coverfold.learners.series.terms import sample_rows
from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.growing import rank

_BLOCK = 2048
_SCREENED_ROWS = 8192
_CLEAR = 2.5, 1.0  # The z-score at which the rows' order counts: as they came, and if it was stated
_LIKELY, _OBVIOUS = 3.0, 4.0  # The same in the responses: before any fit, and when its residuals show nothing
_LONGEST_STEP = 3.0  # Of a level, in one reweighting
_SETTLED = 0.03  # The levels' root mean squared step
_FEWEST_BLOCKS = 8
_LEAST_WORTH = 20  # Rows, to which dependence may reduce a table
_DISAGREEMENT = 0.01  # The chance of refusing a whitened fit that is sound
_CHECKED_FEATURES = 6
# A block's length, over the reach of the correlations. Whitened rows need it only for the model's errors.
_WHITE_REACHES, _PLAIN_REACHES = 4.0, 10.0


class Fitted(NamedTuple):
    """A series, and the rows as it sees them."""

    selection: Selection
    noise: Noise
    levels: Array  # Its `(rows, outputs)` values
    residuals: Array


@dataclass(frozen=True)
class Problem:
    """Rows in the order of their `design`. Without a family, the responses are standardised."""

    features: Array
    responses: Array
    design: Design
    family: Family | None
    relevance: Array
    n_jobs: int | None
    tuning_rows: int = 20_000

    def solve(self) -> tuple[Fitted, Process | None]:
        """The fit, and the correlations that were found in its noise."""
        design, is_binary = self.design, bool(self.family and self.family.has_top and self.family.is_whole)
        least = self.family.least_variance(self.responses) if self.family else 0.0
        noise = Noise(design.weights, units=design.clusters, is_known=is_binary, least_variance=least)
        plain = self._fit(noise, None, quick=design.clusters is not None)
        if design.clusters is None and not (design.is_ordered and self._suspects(plain)):
            return plain, None
        white = self._whitened(plain)
        if white is None or white.noise.process is None:
            return plain, None
        process = white.noise.process
        if design.clusters is None and not (process.shares.any() and self._prefers(white, plain)):
            return plain, None
        if self._is_biased(white, process):
            return self._discounted(white, process)
        return white._replace(noise=replace(white.noise, units=self._units(process, _WHITE_REACHES))), process

    def _units(self, process: Process, reaches: float) -> Array:
        """The clusters, or else blocks of rows that are nearly independent."""
        clusters = self.design.clusters
        return process.blocks(reaches, _FEWEST_BLOCKS) if clusters is None else clusters

    def _fit(self, noise: Noise, start: Fitted | None, *, quick: bool = False) -> Fitted:
        """Choose the terms. With a family, choose them again once the rows' weights have settled."""
        if self.family is None:
            sample = Sample(self.features, self.responses, noise)
            return self._evaluate(
                select(sample, self.relevance, self.tuning_rows, self.n_jobs, quick=quick), noise
            )
        levels = start.levels if start else self.family.level((self.responses + self.responses.mean()) / 2)
        for is_quick in [True] if quick else [True] * (start is None) + [False, False]:
            found = select(
                self._linearised(levels, noise), self.relevance, self.tuning_rows, self.n_jobs, quick=is_quick
            )
            fitted, before = self._settle(found, noise, levels), levels
            levels = fitted.levels
            if not is_quick and self._step(before, levels) < 10 * _SETTLED:
                break
        return fitted

    def _settle(self, found: Selection, noise: Noise, levels: Array) -> Fitted:
        """Reweight the rows, and fit the same terms again, until the fit stays."""
        for step in range(12):
            sample = self._linearised(levels, noise)
            found = retune(found, sample, self.n_jobs)
            fitted = self._evaluate(found, sample.noise)
            if self.family is None or (step and self._step(levels, fitted.levels) < _SETTLED):
                break
            levels = levels + np.clip(fitted.levels - levels, -_LONGEST_STEP, _LONGEST_STEP)
        return fitted

    def _linearised(self, levels: Array, noise: Noise) -> Sample:
        if self.family is None:
            return Sample(self.features, self.responses, noise)
        targets = levels + self.family.residuals(levels, self.responses)
        return Sample(self.features, targets, replace(noise, precisions=self.family.slope(levels[:, 0])))

    def _step(self, before: Array, after: Array) -> float:
        weights = self.family.slope(after) if self.family else None
        return float(np.sqrt(np.average((after - before) ** 2, weights=weights)))

    def _evaluate(self, found: Selection, noise: Noise) -> Fitted:
        def values(block: slice) -> Array:
            return found.terms.sums(
                found.terms.axes.coordinates(self.features[block]), found.fit.coefficients
            )

        levels = map_blocks(values, len(self.features), _BLOCK, self.n_jobs)
        residuals = self.family.residuals(levels, self.responses) if self.family else self.responses - levels
        return Fitted(found, noise, levels, residuals)

    def _standard(self, fitted: Fitted) -> Array:
        """The residuals, each over its standard deviation."""
        return fitted.residuals * fitted.noise.scales[:, None] / np.sqrt(fitted.selection.fit.noise)

    def _suspects(self, plain: Fitted) -> bool:
        """A fit may follow the noise's wander so well that its residuals show none of it."""
        is_plain_to_see = order_evidence(self.design.series, self.responses) > _OBVIOUS
        return is_plain_to_see or _shows_order(self.design, self._standard(plain))

    def _process(self, residuals: Array, parts: int = 2) -> Process:
        return Process.fit(self.design.series, self.design.times, residuals, parts)

    def _whitened(self, plain: Fitted) -> Fitted | None:
        """Fit the series and the process in turn, or give `None` if the residuals turn out independent.

        Slow changes could be either, so this starts both from all of them being noise and from none.
        """
        centred = self.responses - self.responses.mean(axis=0)
        starts = [centred / (centred.std() or 1), self._standard(plain)]
        fitted = max((self._first_round(plain, start) for start in starts), key=_evidence)
        for _ in range(2):
            noise = fitted.noise
            if self.design.clusters is None and not _shows_order(self.design, self._standard(fitted)):
                return None
            fitted = self._fit(noise, fitted)
            process = self._process(self._standard(fitted))
            if noise.process and abs(np.log(process.inflation / noise.process.inflation)) < 0.4:
                break
            fitted = fitted._replace(noise=replace(noise, process=process))
        return self._settle(fitted.selection, replace(noise, process=process), fitted.levels)

    def _first_round(self, plain: Fitted, residuals: Array) -> Fitted:
        """A quick fit on the plain fit's linearisation, on which its evidence can be compared."""
        sample = self._linearised(plain.levels, replace(plain.noise, process=self._process(residuals, 1)))
        found = select(sample, self.relevance, self.tuning_rows, self.n_jobs, quick=True)
        for parts in (1, 2):
            process = self._process(self._standard(self._evaluate(found, sample.noise)), parts)
            sample = sample._replace(noise=replace(sample.noise, process=process))
            found = retune(found, sample, self.n_jobs)
        return self._evaluate(found, sample.noise)

    def _prefers(self, white: Fitted, plain: Fitted) -> bool:
        """Whether correlated noise explains the rows better than a rougher mean does."""
        if _shows_order(self.design, self._standard(plain)):
            return True
        if self.family:  # Evidence compares only on the same linearisation.
            sample = self._linearised(white.levels, plain.noise)
            plain = plain._replace(selection=retune(plain.selection, sample, self.n_jobs))
        return _evidence(white) > _evidence(plain)

    def _is_biased(self, white: Fitted, process: Process) -> bool:
        """Hausman's test: whether the covariates still predict the residuals.

        A whitened fit learns from changes between neighbours. They tell of the mean only if a row's noise
        is unrelated to its neighbours' covariates, which fails if those are measured with error.
        """
        weights, units = white.noise.scales**2, self._units(process, _PLAIN_REACHES)
        columns = self.features[:, np.argsort(-self.relevance, kind="stable")[:_CHECKED_FEATURES]]
        ranks = np.column_stack([np.sort(column).searchsorted(column) for column in columns.T]) / len(units)
        probes = np.c_[white.levels[:, :_CHECKED_FEATURES], ranks, (ranks - ranks.mean(axis=0)) ** 2]
        probes = (probes - np.average(probes, axis=0, weights=weights)) * weights[:, None]
        starts = np.flatnonzero(np.diff(units, prepend=-1))
        if len(starts) < 3:
            return False
        sums = np.hstack([np.add.reduceat(probes * own[:, None], starts) for own in white.residuals.T])
        scores = np.sqrt(len(sums)) * abs(sums.mean(axis=0)) / (sums.std(axis=0, ddof=1) + 1e-9)
        return bool(2 * len(scores) * special.stdtr(len(sums) - 1, -scores.max()) < _DISAGREEMENT)

    def _discounted(self, fitted: Fitted, process: Process) -> tuple[Fitted, Process]:
        """A fit to the rows as they are, with each worth only its share of an independent one."""
        weights = self.design.weights
        for quick in (True, False):
            share = min(max(1 / process.inflation, _LEAST_WORTH / weights.sum()), 1)
            fitted = self._fit(
                replace(fitted.noise, weights=share * weights, process=None), fitted, quick=quick
            )
            process = self._process(self._standard(fitted))
        return fitted._replace(
            noise=replace(fitted.noise, units=self._units(process, _PLAIN_REACHES))
        ), process


def find_units(
    design: Design, features: Callable[[Array], Array], embedded: Array, n_jobs: int | None
) -> Array | None:
    """For each row of the table, the code of a cluster or block, or `None` if the rows are independent.

    `features` gives those of some rows. They are needed only if the responses follow their predecessors.
    """
    units = design.clusters
    if units is None and design.is_ordered:
        some = design.among(design.rows[some_runs(len(design.rows))])
        targets = standardise(embedded[some.rows])[2]
        if order_evidence(some.series, targets) > (_CLEAR[True] if design.has_times else _LIKELY):
            inputs = features(some.rows)
            relevance = relevance_of(inputs, targets, np.random.default_rng(0), n_jobs)
            if process := Problem(inputs, targets, some, None, relevance, n_jobs, _SCREENED_ROWS).solve()[1]:
                whole = replace(process, series=design.series, times=design.times)
                units = whole.blocks(_PLAIN_REACHES, _FEWEST_BLOCKS)
    return None if units is None else units[np.argsort(design.rows)]


def _evidence(fitted: Fitted) -> float:
    """The log marginal likelihood of the rows before they were whitened."""
    volume = sum(run.process.log_determinant for _, run in fitted.noise.runs() if run.process)
    return float(fitted.selection.fit.evidence + volume * fitted.levels.shape[1])


def _shows_order(design: Design, values: Array) -> bool:
    """Whether rows are more like their predecessors than chance explains."""
    return design.is_ordered and order_evidence(design.series, values) > _CLEAR[design.has_times]


def relevance_of(features: Array, targets: Array, rng: np.random.Generator, n_jobs: int | None) -> Array:
    """Each feature's share of what a small forest explains."""
    rows = sample_rows(len(features), _SCREENED_ROWS)
    leaf_size, trees = int(np.clip(len(rows) // 100, 3, 50)), min(features.shape[1], 8)
    data = rank(features[rows]), targets[rows], rng
    return Forest.grow(
        *data, trees=trees, leaf_size=leaf_size, feature_share=0.7, bag_share=0.6, n_jobs=n_jobs
    ).relevance


def standardise(embedded: Array) -> tuple[Array, Array, Array]:
    """Each column's centre and scale, and the standardised columns that vary: or zeros, if none does."""
    centre = embedded[0] + (embedded - embedded[0]).mean(axis=0)  # Exact for a constant.
    offsets = embedded - centre
    scales = abs(offsets).max(axis=0)
    varying = scales > 0
    scales[varying] *= (offsets[:, varying] / scales[varying]).std(axis=0)  # Squares cannot overflow.
    return centre, scales, offsets[:, varying] / scales[varying] if varying.any() else offsets[:, :1]
