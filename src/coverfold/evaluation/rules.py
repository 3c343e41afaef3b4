"""The proper scores, and their names. Each gives one number a row, and lower is better."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from coverfold.compute.arguments import check_count, check_lengths, check_level
from coverfold.compute.arrays import Array, packed
from coverfold.compute.errors import refuse_rows
from coverfold.compute.jit import kernel
from coverfold.compute.threads import map_blocks
from coverfold.evaluation.ensembles import Ruler, histogram_shares
from coverfold.inputs.responses import read_responses
from coverfold.inputs.samples import Samples, aligned, as_samples, read_samples
from coverfold.manifolds import Circle, Euclidean, Manifold
from coverfold.manifolds.edges import without_edges
from coverfold.manifolds.reading import as_floats
from coverfold.manifolds.units import Unit, Units
from coverfold.scores.distribution import is_number

LOG, CRPS, ENERGY, INTERVAL, VOLUME = "log_score", "crps", "energy_score", "interval_score", "volume"
TITLES = {
    LOG: "Log score",
    CRPS: "CRPS",
    ENERGY: "Energy score",
    INTERVAL: "Interval score",
    VOLUME: "Mean volume",
}
_NUMBERS_AT_ONCE = 2**16  # A block stays in the cache.
_NOT_FINITE = "a value is missing or infinite"


def crps(
    observed: Any,
    members: Any,
    *,
    period: float | None = None,
    weights: Any = None,
    fair: bool = False,
    n_jobs: int | None = -1,
) -> Array:
    """The continuous ranked probability score of an ensemble of numbers or angles, in their own unit.

    Parameters
    ----------
    observed
        One number a row.
    members
        `(rows, members)`, or `Samples`. With one number a row, the score is the absolute error.
    period
        A whole turn, if they are angles. Distances are then measured round the circle.
    weights, fair, n_jobs
        As for `energy_score`.

    Returns
    -------
    One score a row. Lower is better.

    Examples
    --------
    >>> cf.crps([0], [[350, 10]], period=360)
    array([5.])
    """
    manifold, members = Euclidean() if period is None else Circle(period), as_samples(members, ())
    observed = as_floats(aligned(members, observed, "observed"), ())
    if prod(observed.shape[1:]) != 1:
        raise ValueError(f"the CRPS needs one number a row; for shape {observed.shape}, use energy_score")
    return energy_score(observed, members, manifold, weights=weights, fair=fair, n_jobs=n_jobs)


def energy_score(
    observed: Any,
    members: Any,
    manifold: Manifold | None = None,
    *,
    weights: Any = None,
    fair: bool = False,
    n_jobs: int | None = -1,
) -> Array:
    """The members' mean distance from the observation, less half their mean distance from each other.

    It is proper on every manifold, and in the response's own units. For a number or an angle it is the CRPS.

    Parameters
    ----------
    observed
        One point a row.
    members
        `(rows, members, *shape)` points, `Samples`, or one point a row.
    manifold
        Where they lie. `None` is Euclidean.
    weights
        `(rows, members)`, or `(members,)` for every row. A member of weight 0 may be missing.
    fair
        Score the distribution that the members were drawn from, so that more members bring no advantage.
    n_jobs
        Threads; -1 is every core.

    Returns
    -------
    One score a row. Lower is better.

    Examples
    --------
    >>> cf.energy_score([[0, 0]], [[[3, 4], [-3, -4]]])
    array([2.5])
    """
    ensemble = _Ensemble(manifold, observed, members, weights)
    error, spread = ensemble.map(ensemble.ruler.terms, n_jobs).T
    if fair:
        chance = 1 / ensemble.count if ensemble.weights is None else np.square(ensemble.weights).sum(axis=1)
        is_alone = np.broadcast_to(chance, error.shape) >= 1
        refuse_rows(is_alone, "a fair score needs two members or more", "members")
        spread = spread / (1 - chance)
    if not np.isfinite(scores := error - spread).all():
        ensemble.check_members()
    return scores


def rank_histogram(
    observed: Any,
    members: Any,
    manifold: Manifold | None = None,
    *,
    weights: Any = None,
    bins: int | None = None,
) -> Array:
    """How often the observation takes each rank among the members. Honest ensembles give a flat histogram.

    Numbers rank from low to high, and other points from the middle of the members outwards. A row that ties
    with members is shared among the ranks that it could take.

    Parameters
    ----------
    observed, members, manifold, weights
        As for `energy_score`.
    bins
        By default, one more than there are members.

    Returns
    -------
    Each bin's share of the rows.

    Examples
    --------
    >>> cf.rank_histogram([0, 5], [[0, 1, 2], [0, 1, 2]])
    array([0.25, 0.25, 0.  , 0.5 ])
    """
    ensemble = _Ensemble(manifold, observed, members, weights)
    bins = ensemble.count + 1 if bins is None else check_count("bins", bins)
    if not len(ensemble.observed):
        raise ValueError("there are no rows to rank")
    ensemble.check_members()

    def counts(observed: Array, members: Array, weights: Array | None) -> Array:
        ranks = ensemble.ruler.ranks(observed, members, weights)
        return histogram_shares(ranks, bins).sum(axis=0, keepdims=True)

    return ensemble.map(counts, -1).sum(axis=0) / len(ensemble.observed)


def interval_score(observed: Any, intervals: Any, confidence_level: float = 0.9) -> Array:
    """Winkler's score: an interval's width, plus 2 / (1 − level) times the distance by which it misses.

    Parameters
    ----------
    observed
        One number a row.
    intervals
        `(rows, 2)`: the low and high ends, as `predict_interval` gives them.
    confidence_level
        The level that the intervals claim.

    Returns
    -------
    One score a row. Lower is better.

    Examples
    --------
    >>> cf.interval_score([1, 3], [[0, 2], [0, 2]], 0.9)
    array([ 2., 22.])
    """
    observed, ends = as_floats(observed, ()), as_floats(intervals, ())
    if ends.shape[1:] != (2,) or prod(observed.shape[1:]) != 1 or not observed.ndim:
        raise ValueError(
            f"observed needs one number a row, and intervals two; got {observed.shape} and {ends.shape}"
        )
    check_lengths(observed=len(observed), intervals=len(ends))
    observed, ends = (packed(part).ravel() for part in (observed, ends))
    scores = np.empty(len(observed))
    if _winkler(observed, ends, 2 / (1 - check_level(confidence_level)), scores):
        refuse_rows(~np.isfinite(observed), _NOT_FINITE, "observed")
        refuse_rows(~(ends[::2] <= ends[1::2]), "an end is missing, or low is above high", "intervals")
    return scores


class _Ensemble:
    """Checked arguments. Members that are plain numbers are checked only if a score shows the need."""

    def __init__(self, manifold: Manifold | None, observed: Any, members: Any, weights: Any) -> None:
        members = as_samples(members, manifold.shape if manifold else None)
        manifold, self.observed = read_responses(manifold, aligned(members, observed, "observed"))
        manifold = without_edges(manifold)
        if isinstance(members, Samples):
            if weights is not None:
                raise ValueError("Samples hold their own weights; give the weights to them")
            members, weights = read_samples(manifold, members)
        members = as_floats(members, ())
        given, size = members.shape, prod(manifold.shape)
        if members.ndim and prod(given[1:]) == size:
            members = members.reshape(len(members), 1, *manifold.shape)
        elif size == 1 and members.ndim > 1 and prod(given[2:]) == 1:
            members = members.reshape(*given[:2], *manifold.shape)
        if members.ndim < 2 or members.shape[2:] != manifold.shape or not members.shape[1]:
            needed = ", ".join(map(str, ("rows", "members", *manifold.shape)))
            raise ValueError(f"members must have shape ({needed}), with one member or more; got {given}")
        check_lengths(observed=len(self.observed), members=len(members))
        self.ruler, self.count = Ruler(manifold), members.shape[1]
        self.weights = None if weights is None else _read_weights(weights, members.shape[:2])
        if self.weights is not None and not self.weights.all():
            members = np.where((self.weights > 0).T, members.T, self.observed[:, None].T).T
        self.members = members
        if not manifold.is_euclidean:
            self.check_members()
            self.members = manifold.validate(members)

    def check_members(self) -> None:
        """Refuse a member that is not finite."""
        is_finite = np.isfinite(self.members).all(axis=tuple(range(1, self.members.ndim)))
        refuse_rows(~is_finite, f"{_NOT_FINITE}; give such a member a weight of 0", "members")

    def map(self, work: Callable[[Array, Array, Array | None], Array], n_jobs: int | None) -> Array:
        """What `work` says of each block's observations, members and weights."""
        observed, members, weights = self.observed, self.members, self.weights
        return map_blocks(
            lambda at: work(observed[at], members[at], None if weights is None else weights[at]),
            len(observed),
            1 + _NUMBERS_AT_ONCE // prod(members.shape[1:]),
            n_jobs,
        )


def _read_weights(weights: Any, shape: tuple[int, ...]) -> Array:
    weights = as_floats(weights, ())
    if weights.shape not in (shape, shape[1:]):
        raise ValueError(f"weights must have shape {shape} or {shape[1:]}; got {weights.shape}")
    weights = np.ascontiguousarray(np.broadcast_to(weights, shape))
    totals = np.einsum("ij->i", weights)
    is_bad = ~np.isfinite(totals) | (totals == 0) | (weights.min(initial=0) < 0 and (weights < 0).any(axis=1))
    refuse_rows(is_bad, "they must be finite, none negative, and not all zero", "weights")
    return weights / totals[:, None]


@kernel
def _winkler(observed: Array, ends: Array, penalty: float, scores: Array) -> int:
    """It counts the rows that are wrong, which spares the usual case a second pass."""
    wrong = 0
    for i in range(len(observed)):
        value, low, high = observed[i], ends[2 * i], ends[2 * i + 1]
        scores[i] = high - low + penalty * max(low - value, value - high, 0.0)
        wrong += not ((low <= high) & (abs(value) < np.inf))
    return wrong


def distance_score(manifold: Manifold) -> str:
    """The name that the energy score has on this manifold."""
    return CRPS if Ruler(manifold).is_scalar else ENERGY


def check_name(name: str | None, manifold: Manifold | None = None) -> None:
    """Refuse what is no score, or none on this manifold."""
    if name is not None and name not in tuple(TITLES):
        raise ValueError(f"score must be one of {list(TITLES)}; got {name!r}")
    if manifold and name == CRPS != distance_score(manifold):
        raise ValueError(f"the CRPS is for one number or angle; on {manifold!r}, use {ENERGY!r}")
    if manifold and name == INTERVAL and not is_number(manifold):
        raise ValueError(f"the interval score is for one plain number; on {manifold!r}, use {VOLUME!r}")


def unit_of(name: str, units: Units) -> str:
    """The unit in which a score is given."""
    return {LOG: Unit(), VOLUME: units.volume}.get(name, units.length).name
