"""Learning a `Support` from a model's rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.inputs.covariates import Covariates
from coverfold.learners.features import YEAR, Features
from coverfold.learners.scaling import Scaling
from coverfold.learners.support.drift import displaced, measure_memory, measure_wander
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

    `split` holds the learning rows, the ranked rows and the learning rows' units. `targets` are the learning
    rows' responses, embedded and scaled.
    """
    learning_rows, ranked_rows, units = split
    if len(learning_rows) < _FEWEST_ROWS:
        return None
    rng, learning, is_date = np.random.default_rng(0), values[learning_rows], covariates.is_date
    most = np.clip(_MOST_CELLS // max(len(covariates), targets.shape[1]), 128, MOST_ROWS)
    sample = rng.permutation(len(targets))[:most]
    rows, targets, units = (
        learning[sample],
        targets[sample],
        np.unique(units[sample], return_inverse=True)[1],
    )
    features = Features.learn(covariates, rows)
    source, expanded = features.source, features.expand(rows)
    scaling = Scaling.learn(expanded)
    inputs = scaling.apply(expanded)[:, : len(features)]

    # Time itself is judged apart, and so is the time of year while it is only another name for time.
    ranges, reaches = _ranges(covariates, values)
    is_time, is_season = is_date[source] & features.is_plain, is_date[source] & (features.argument == YEAR)
    is_tried = ~is_time & ~(is_season & ((ranges[1] - ranges[0])[source] < 2 * YEAR))
    tried, groups = inputs * is_tried, units if units.max() >= _FEWEST_ROWS else None
    effects, residuals = measure_effects(tried, source, len(covariates), _bulk(targets, rng), groups, rng)
    slopes = effects / np.sqrt(np.bincount(source, tried.var(axis=0), len(covariates)) + 1e-300)
    slow, wanders = np.zeros((2, len(covariates)))
    for j in np.flatnonzero(is_date):
        slow[j], drifts = measure_wander(rows[:, j], np.c_[residuals, np.linalg.norm(residuals, axis=1)])
        wanders[j] = slow[j] * drifts
    weights = np.where(is_time, wanders[source], slopes[source] * is_tried)

    places = np.ascontiguousarray((inputs * weights)[:, weights > 0], np.float32)
    places[np.isnan(rows[:, source[weights > 0]])] = np.nan
    noise = np.quantile(np.linalg.norm(residuals, axis=1), 0.9) / NORMAL_90
    support = Support(
        covariates,
        effects=np.hypot(effects, slow),
        wanders=wanders,
        turns=YEAR * (np.isin(np.arange(len(covariates)), source[is_season]) & (wanders == 0)),
        surprises=np.zeros(len(covariates)),
        ranges=ranges,
        reaches=reaches,
        spreads=_spreads(rows),
        knows_gaps=_learnt_gaps(covariates, learning),
        features=features,
        scaling=scaling,
        weights=weights,
        places=places,
        targets=targets.clip(-1e30, 1e30).astype(np.float32),
        novelty=0.0,
        noise=float(np.sqrt(max(noise**2 - slow.max() ** 2, noise**2 / 100))),
    )
    ranked = support.place(values[ranked_rows[:: 1 + len(ranked_rows) // most]])
    if is_path and len(ranked):  # Its few ranked runs show little of their furthest rows.
        return replace(support, novelty=float(np.quantile(distances(ranked, places, 0), 0.9)))
    # Doubled, the learning rows' own greatest distance is seldom passed even by a small table's new rows.
    return replace(support, novelty=max(furthest(ranked, places), 2 * furthest(places, places, own=True)))


def with_memories(support: Support, values: Array, errors: Callable[[Array], Array]) -> Support:
    """Measure what a model recalls of each date's weather, by asking it about ranked rows at other dates.

    `errors` gives those rows' errors, embedded and scaled, at any `values`.
    """
    dates = np.flatnonzero(support.covariates.is_date & (support.wanders == 0))
    if not len(dates) or len(values) < _FEWEST_ROWS:
        return support
    own, surprises = errors(values), support.surprises.copy()
    for j in dates[np.isfinite(support.ranges[0, dates])]:
        moved = values.copy()
        moved[:, j] = displaced(values[:, j], *support.ranges[:, j])
        surprises[j] = measure_memory(values[:, j], moved[:, j], own, errors(moved))
    return replace(support, surprises=surprises)


def including(support: Support, values: Array) -> Support:
    """With rows that were ranked later, which are no longer outside the data."""
    (low, high), reaches = _ranges(support.covariates, values)
    is_wider = np.isfinite(low) & np.array([low < support.ranges[0], high > support.ranges[1]])
    places = support.place(values[:: 1 + len(values) // MOST_ROWS])
    return replace(
        support,
        ranges=np.where(is_wider, [low, high], support.ranges),
        reaches=np.where(is_wider, np.maximum(reaches, support.reaches), support.reaches),
        knows_gaps=support.knows_gaps | _learnt_gaps(support.covariates, values),
        novelty=max(support.novelty, furthest(places, support.places)),
    )


def _learnt_gaps(covariates: Covariates, values: Array) -> Array:
    is_new = covariates.is_new_label(values)
    counts = np.array([(np.isnan(values) & ~is_new).sum(axis=0), is_new.sum(axis=0)])
    return counts >= np.clip(_GAPS_SHARE * len(values), _FEWEST_GAPS, _ENOUGH_GAPS)


def _spreads(values: Array) -> Array:
    """Each covariate's standard deviation, which a few wild values do not move."""
    filled = np.where(
        np.isnan(values), np.nan_to_num(np.fmin.reduce(values) / 2 + np.fmax.reduce(values) / 2), values
    )
    with np.errstate(over="ignore"):
        plain = filled.std(axis=0)
    return np.fmin(Scaling.learn(filled).spread, np.where(plain > 0, plain, np.inf))


def _ranges(covariates: Covariates, values: Array) -> tuple[Array, Array]:
    """Each covariate's range, and how far beyond either end the rows can say anything at all.

    That is half of a date's range. For a number it is the same if the rows end abruptly, and far more where
    they thin out in a long tail, which new rows will often lengthen.
    """
    ranges, reaches = np.full((2, len(covariates)), [[-np.inf], [np.inf]]), np.ones((2, len(covariates)))
    ordered, counts = np.sort(values, axis=0), np.sum(~np.isnan(values), axis=0)
    has_range = ~covariates.is_label & (np.array(covariates.periods) == 0) & (counts > 4)
    columns, last = np.flatnonzero(has_range), counts[has_range] - 1
    ends, thirds = (ordered[[step + 0 * last, last - step], columns] for step in (0, 2))
    low, middle, high = ordered[[last // 4, last // 2, last - last // 4], columns]
    with np.errstate(all="ignore"):
        tails = np.maximum(abs(ends - middle), high - low)
        is_date = covariates.is_date[columns]
        ranges[:, columns] = np.where(is_date, ends, 2 * ends - thirds)  # The next record is no surprise.
        bulk = np.where(high > low, high - low, tails / 10)
        reach = np.where(is_date, (ends[1] - ends[0]) / 2, tails * (tails / bulk))
        reaches[:, columns] = np.where(reach > 0, reach, ends[1] - ends[0])
    return ranges, reaches


def _bulk(targets: Array, rng: np.random.Generator) -> Array:
    """Centred targets with the wildest drawn in, in a few random directions if there are many."""
    low, high = np.quantile(targets, [0.02, 0.98], axis=0)
    targets = targets.clip(2 * low - high, 2 * high - low)
    if targets.shape[1] > _MOST_OUTPUTS:
        targets = targets @ rng.normal(0, _MOST_OUTPUTS**-0.5, (targets.shape[1], _MOST_OUTPUTS))
    return targets - targets.mean(axis=0)
