"""Learning a `Support` from a model's rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from coverfold.compute.arrays import Array, recoded
from coverfold.inputs.covariates import Covariates
from coverfold.learners.features import YEAR, Features
from coverfold.learners.folds import enough_clusters
from coverfold.learners.scaling import Scaling, winsorise
from coverfold.learners.support.drift import displaced, measure_date_error, measure_drift
from coverfold.learners.support.effects import measure_effects
from coverfold.learners.support.ignorance import NORMAL_90, Support
from coverfold.learners.support.nearest import distances, furthest

MOST_ROWS, _MOST_CELLS = 1024, 2**21
_FEWEST_ROWS = 10
_MOST_OUTPUTS = 8
_GAPS_SHARE, _FEWEST_GAPS, _ENOUGH_GAPS = 0.05, 10, 100  # The rows that teach a model what a gap means


def fit_support(
    covariates: Covariates, values: Array, targets: Array, split: tuple[Array, Array, Array], is_path: bool
) -> Support | None:
    """From the `values` of a whole table, or `None` if its rows are too few to show what matters.

    `split` holds the learning rows, the ranked rows and the learning rows' clusters. `targets` are the
    learning rows' responses, embedded and scaled.
    """
    learning_rows, ranked_rows, clusters = split
    if len(learning_rows) < _FEWEST_ROWS:
        return None
    rng, learning, is_date = np.random.default_rng(0), values[learning_rows], covariates.is_date
    most = np.clip(_MOST_CELLS // max(len(covariates), targets.shape[1]), 128, MOST_ROWS)
    sample = rng.permutation(len(targets))[:most]
    rows = learning[sample]
    targets = targets[sample]
    clusters = recoded(clusters[sample])
    features = Features.learn(covariates, rows)
    source, expanded = features.source, features.expand(rows)
    scaling = Scaling.learn(expanded)
    inputs = scaling.apply(expanded)[:, : len(features)]

    # Time itself is judged apart, and so is the time of year while it is only another name for time.
    ranges, horizons = _ranges(covariates, values)
    is_time, is_season = is_date[source] & features.is_plain, is_date[source] & (features.argument == YEAR)
    is_tried = ~is_time & ~(is_season & ((ranges[1] - ranges[0])[source] < 2 * YEAR))
    tried, groups = inputs * is_tried, enough_clusters(clusters)
    effects, residuals = measure_effects(tried, source, len(covariates), _bulk(targets, rng), groups, rng)
    slopes = effects / np.sqrt(np.bincount(source, tried.var(axis=0), len(covariates)) + 1e-300)
    slow, drifts = np.zeros((2, len(covariates)))
    for j in np.flatnonzero(is_date):
        slow[j], is_drifting = measure_drift(rows[:, j], np.c_[residuals, np.linalg.norm(residuals, axis=1)])
        drifts[j] = slow[j] * is_drifting
    weights = np.where(is_time, drifts[source], slopes[source] * is_tried)

    places = np.ascontiguousarray((inputs * weights)[:, weights > 0], np.float32)
    places[np.isnan(rows[:, source[weights > 0]])] = np.nan
    noise = np.quantile(np.linalg.norm(residuals, axis=1), 0.9) / NORMAL_90
    support = Support(
        covariates,
        effects=np.hypot(effects, slow),
        drifts=drifts,
        seasonal_periods=YEAR * (np.isin(np.arange(len(covariates)), source[is_season]) & (drifts == 0)),
        extrapolation_errors=np.zeros(len(covariates)),
        ranges=ranges,
        horizons=horizons,
        spreads=_spreads(rows),
        learnt_missing=_learnt_gaps(covariates, learning),
        features=features,
        scaling=scaling,
        weights=weights,
        places=places,
        targets=targets.clip(-1e30, 1e30).astype(np.float32),
        novelty=0.0,
        noise=float(np.sqrt(max(noise**2 - slow.max() ** 2, noise**2 / 100))),
    )
    ranked = support.place(values[ranked_rows[:: 1 + len(ranked_rows) // most]])
    # A path has few ranked runs, so their greatest distance is unsteady and a quantile serves.
    if is_path and len(ranked):
        return replace(support, novelty=float(np.quantile(distances(ranked, places, 0), 0.9)))
    # Doubled, the learning rows' own greatest distance is seldom passed even by a small table's new rows.
    return replace(support, novelty=max(furthest(ranked, places), 2 * furthest(places, places, own=True)))


def with_date_errors(support: Support, values: Array, errors: Callable[[Array], Array]) -> Support:
    """Measure how much a model's error grows when the ranked rows are moved to other dates.

    A model that has memorised each date's conditions errs so much more at any date beyond its rows.

    `errors` gives those rows' errors, embedded and scaled, at any `values`.
    """
    dates = np.flatnonzero(support.covariates.is_date & (support.drifts == 0))
    if not len(dates) or len(values) < _FEWEST_ROWS:
        return support
    own, extrapolation_errors = errors(values), support.extrapolation_errors.copy()
    for j in dates[np.isfinite(support.ranges[0, dates])]:
        moved = values.copy()
        moved[:, j] = displaced(values[:, j], *support.ranges[:, j])
        extrapolation_errors[j] = measure_date_error(values[:, j], moved[:, j], own, errors(moved))
    return replace(support, extrapolation_errors=extrapolation_errors)


def including(support: Support, values: Array) -> Support:
    """With rows that were ranked later, which are no longer outside the data."""
    (low, high), horizons = _ranges(support.covariates, values)
    is_wider = np.isfinite(low) & np.array([low < support.ranges[0], high > support.ranges[1]])
    places = support.place(values[:: 1 + len(values) // MOST_ROWS])
    return replace(
        support,
        ranges=np.where(is_wider, [low, high], support.ranges),
        horizons=np.where(is_wider, np.maximum(horizons, support.horizons), support.horizons),
        learnt_missing=support.learnt_missing | _learnt_gaps(support.covariates, values),
        novelty=max(support.novelty, furthest(places, support.places)),
    )


def _learnt_gaps(covariates: Covariates, values: Array) -> Array:
    is_new = covariates.is_new_label(values)
    counts = np.array([(np.isnan(values) & ~is_new).sum(axis=0), is_new.sum(axis=0)])
    return counts >= np.clip(_GAPS_SHARE * len(values), _FEWEST_GAPS, _ENOUGH_GAPS)


def _spreads(values: Array) -> Array:
    """Each covariate's standard deviation, which a few outliers do not move."""
    middles = np.nan_to_num(np.fmin.reduce(values) / 2 + np.fmax.reduce(values) / 2)
    filled = np.where(np.isnan(values), middles, values)
    with np.errstate(over="ignore"):
        plain = filled.std(axis=0)
    return np.fmin(Scaling.learn(filled).spread, np.where(plain > 0, plain, np.inf))


def _ranges(covariates: Covariates, values: Array) -> tuple[Array, Array]:
    """Each covariate's range, and how far beyond either end the rows can say anything at all.

    That is half of a date's range. For a number it is the same if the rows end abruptly, and far more where
    they thin out in a long tail, which new rows will often lengthen.
    """
    ranges, horizons = np.full((2, len(covariates)), [[-np.inf], [np.inf]]), np.ones((2, len(covariates)))
    ordered, counts = np.sort(values, axis=0), np.sum(~np.isnan(values), axis=0)
    has_range = ~covariates.is_label & (np.array(covariates.periods) == 0) & (counts > 4)
    columns, last = np.flatnonzero(has_range), counts[has_range] - 1
    ends, thirds = (ordered[[step + 0 * last, last - step], columns] for step in (0, 2))
    low, middle, high = ordered[[last // 4, last // 2, last - last // 4], columns]
    with np.errstate(all="ignore"):
        tails = np.maximum(abs(ends - middle), high - low)
        is_date = covariates.is_date[columns]
        ranges[:, columns] = np.where(is_date, ends, 2 * ends - thirds)  # Room for the next record value
        bulk = np.where(high > low, high - low, tails / 10)
        reach = np.where(is_date, (ends[1] - ends[0]) / 2, tails * (tails / bulk))
        horizons[:, columns] = np.where(reach > 0, reach, ends[1] - ends[0])
    return ranges, horizons


def _bulk(targets: Array, rng: np.random.Generator) -> Array:
    """Centred and winsorised targets, in a few random directions if there are many."""
    targets = winsorise(targets - np.median(targets, axis=0))
    if targets.shape[1] > _MOST_OUTPUTS:
        targets = targets @ rng.normal(0, _MOST_OUTPUTS**-0.5, (targets.shape[1], _MOST_OUTPUTS))
    return targets - targets.mean(axis=0)
