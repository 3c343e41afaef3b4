"""A score says how well a point suits a row. A prediction set is all the points that score high enough."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_blocks
from coverfold.learners.mixture import TangentMixture
from coverfold.manifolds import Manifold

_TRIAL_STEPS = 2.0 ** np.arange(-40, 60)


@dataclass(frozen=True, eq=False)
class Rows:
    """What a `Score` knows of m rows. Indexing gives some of them.

    Attributes
    ----------
    predicted : array of m points
        The model's predictions.
    roots : `(m, dim, dim)` array, or None
        The Cholesky roots of `covariance`, if one was given.
    features : `(m, p)` array
        The columns of `X` in order, as finite numbers. An angle gives its cosine and sine, and a label an
        indicator for each level. A gap holds the median, after a column that marks the gaps.
    members, weights : `(m, M, *shape)` and `(m, M)` arrays, or None
        Those of `Samples`, whose mean is then `predicted`. A row's weights sum to 1.

    Examples
    --------
    >>> len(cf.Rows(y, features=X)[:5])
    5
    """

    predicted: Any = None
    roots: Any = None
    features: Any = None
    members: Any = None
    weights: Any = None
    positions: Any = None  # Among the rows of one call, for a score that asks the user's model about them

    def __len__(self) -> int:
        return len(self.features if self.predicted is None else self.predicted)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(None if part is None else part[index] for part in vars(self).values()))

    @classmethod
    def _join(cls, parts: Sequence[Self]) -> Self:
        """The rows of them all, in order."""
        each = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(None if own[0] is None else np.concatenate(own) for own in each))

    @property
    def numbers(self) -> Array:
        """What each row is known by, side by side. The order of its members is no part of it."""
        parts = [part for part in (self.predicted, self.roots, self.features) if part is not None]
        return np.column_stack([part.reshape(len(self), math.prod(part.shape[1:])) for part in parts])


class Domain(NamedTuple):
    """Where a score's sets lie, which may be within edges that its manifold does not have."""

    strict: Manifold
    floor: float  # Only points of `strict` score this much.
    lenient: Manifold  # Where the sets of lower thresholds lie
    slack: float = 0.0  # Those are read at a threshold that is lower by this, so as to leave no point out.


class Reach(NamedTuple):
    """For m sets and each factor, a distance from the centre that no point exceeds; NaN if unknown."""

    most: Array
    least: Array  # What the furthest point is known to attain


class Score(ABC):
    """How well a point suits a row. Pass one as the `shape` of `conformalize` or `ConformalRegressor`.

    A subclass needs only `conformity`. Its sets then have the usual guarantee, with strata, groups,
    likelihood ratios and online levels, and can be measured, read and drawn like any others. What it says of
    a row must not depend on the other rows, and it may be called from several threads.

    Attributes
    ----------
    manifold : Manifold
        Where the points lie. The library sets it on a copy of the score, before anything else is called.
    tie : float, default 0
        Scores that differ by less than this count as equal. Set it if rounding can part equal scores.

    Examples
    --------
    >>> class Relative(cf.Score):
    ...     def conformity(self, rows, points):
    ...         return -abs(points / rows.predicted[:, None] - 1)
    >>> cf.conformalize(None, 5 + 10 * X[:, 0], 5 + y, shape=Relative()).predict_set([10.0]).contains([11.0])
    array([ True])
    """

    manifold: Manifold
    tie = 0.0

    @abstractmethod
    def conformity(self, rows: Rows, points: Array) -> Array:
        """Score k points for each row. It should be continuous, and fall away from the peaks.

        Parameters
        ----------
        rows
            m rows.
        points
            `(m, k, *shape)` points of the manifold, which may be very far from the predictions.

        Returns
        -------
        `(m, k)` numbers, higher where a point suits its row better.

        Examples
        --------
        >>> def conformity(self, rows, points):
        ...     return -self.manifold.distance(rows.predicted[:, None], points)
        """

    def fit(self, rows: Rows, points: Array) -> None:  # noqa: B027
        """Learn from rows that will not be ranked. If a subclass leaves this out, every row is ranked.

        Parameters
        ----------
        rows, points
            The learning rows, and their responses.

        Examples
        --------
        >>> def fit(self, rows, points):
        ...     self.bias = self.manifold.log(rows.predicted, points).mean(axis=0)
        """

    def peaks(self, rows: Rows) -> Array:
        """Where the score is highest: a point in each piece that a set may have. Searches start there.

        Parameters
        ----------
        rows
            m rows.

        Returns
        -------
        `(m, pieces, *shape)` points. By default they are the predictions.

        Examples
        --------
        >>> def peaks(self, rows):
        ...     return np.stack([rows.predicted, -rows.predicted], axis=1)
        """
        return rows.predicted[:, None]

    def at(self, rows: Rows) -> "LocalScore":
        """Prepare to score many points for a block of rows. Override it to do costly work once a row.

        Parameters
        ----------
        rows
            At most `block_size` rows.

        Returns
        -------
        A `coverfold.scores.base.LocalScore`. The default one calls `conformity` and `peaks`.

        Examples
        --------
        >>> score = cf.conformalize(None, y, y, shape="ball").score_
        >>> score.at(cf.Rows(np.zeros(1))).score(np.array([[1.0, 2.0]]))
        array([[-1., -2.]])
        """
        return _Unprepared(self, rows)

    @property
    def block_size(self) -> int:
        """How many rows to take at once."""
        return 256

    @property
    def _domain(self) -> Domain:
        return Domain(self.manifold, -np.inf, self.manifold)

    @property
    def _height_with_atoms(self) -> float | None:
        """For the log-density of a number whose values may hold probability: the usual score at its peak."""
        return None


class PreparedScore(Score):
    """A score that defines `at`, from which its conformity follows."""

    @abstractmethod
    def at(self, rows: Rows) -> "LocalScore": ...

    def conformity(self, rows: Rows, points: Array) -> Array:
        return self.at(rows).score(points)


class LocalScore(ABC):
    """A score made ready for a block of m rows."""

    centre: Array  # (m, *shape) predicted points
    covers_every_peak: ClassVar[bool] = True  # With a component or a site of its `cover`

    @abstractmethod
    def score(self, points: Array) -> Array:
        """`(m, k)` for points `(m, k, *shape)`. Higher conforms better."""

    @abstractmethod
    def cover(self, thresholds: Array) -> Sequence[TangentMixture]:
        """Components that lie roughly where the score exceeds each row's threshold."""

    @abstractmethod
    def take(self, rows: Array) -> Self:
        """The same for the rows at these positions of the block."""

    def exact_log_volume(self, thresholds: Array) -> Array | None:
        """The logarithms of the level sets' volumes, where a formula gives them."""
        return None

    def radii(self, thresholds: Array) -> Reach | None:
        """How far the level sets reach from their centres, where a formula or a bound says."""
        return None

    def box(self, thresholds: Array) -> Array | None:
        """`(m, 2, dim)` steps from the centres, down and up, that bound the level sets along Euclidean axes.

        They are 0 along other axes. It is only for sets in which a search might miss a part.
        """
        return None

    def slices(self, step: int, thresholds: Array) -> tuple[Manifold, "LocalScore", Array]:
        """For a score of paths: the manifold, score and thresholds of the level sets' slices at a step."""
        raise ValueError("these sets are not tubes, so they have no slices")

    @property
    def unit(self) -> Array | float:
        """For a response that is one number: the size of each row's errors, up to a common factor."""
        return 1.0


@dataclass(frozen=True, eq=False)
class Scorer:
    """A score applied to any number of rows, block by block."""

    score: Score
    rows: Rows
    n_jobs: int | None

    def __len__(self) -> int:
        return len(self.rows)

    def map(self, read: Callable[[Any, slice], Array], *shape: int, most: int = 2**20) -> Array:
        """What `read` says of each block of at `most` so many rows: an array of `shape` a row."""
        if not len(self):
            return np.empty((0, *shape))
        size = min(most, self.score.block_size)
        return map_blocks(lambda block: read(self.at(block), block), len(self), size, self.n_jobs)

    def at(self, positions: Array | slice) -> LocalScore:
        """The score, made ready for the rows at these positions."""
        return self.score.at(self.rows[positions])

    def centres(self) -> Array:
        """The predicted points."""
        return self.map(lambda local, _: local.centre, *self.score.manifold.shape)

    def scores(self, points: Array) -> Array:
        """The score of each row's point."""
        return self.map(lambda local, block: local.score(points[block, None])[:, 0])


class _Unprepared(LocalScore):
    """Calls a score's own methods, and finds the extent of its sets by trial."""

    covers_every_peak = False

    def __init__(self, score: Score, rows: Rows) -> None:
        self._score, self._rows, self.centre = score, rows, rows.predicted

    def score(self, points: Array) -> Array:
        with np.errstate(all="ignore"):  # Searches try points so far out that a formula may overflow.
            scores = np.asarray(self._score.conformity(self._rows, points), float)
        if scores.shape != points.shape[:2]:
            raise ValueError(
                f"{type(self._score).__name__}.conformity must return one number for each row and point, "
                f"of shape {points.shape[:2]}; it returned {scores.shape}"
            )
        return np.fmax(scores, -np.inf)

    def cover(self, thresholds: Array) -> Sequence[TangentMixture]:
        peaks = np.asarray(self._score.peaks(self._rows), float).swapaxes(0, 1)
        return [TangentMixture.around(peak, self._roots(peak, thresholds), 1 / len(peaks)) for peak in peaks]

    def take(self, rows: Array) -> Self:
        return type(self)(self._score, self._rows[rows])

    def _roots(self, peak: Array, thresholds: Array) -> Array:
        """A Gaussian's, as wide along each tangent axis as the first step that leaves the set is long."""
        manifold = self._score.manifold
        steps = _TRIAL_STEPS[(_TRIAL_STEPS < 4) | (manifold.volume == np.inf)]
        widths = np.empty((len(peak), manifold.dim))
        for j, axis in enumerate(np.eye(manifold.dim)):
            with np.errstate(all="ignore"):
                trials = manifold.exp(peak[:, None], np.r_[steps, -steps][:, None] * axis)
            is_inside = (self.score(trials) >= thresholds[:, None]).reshape(len(peak), 2, -1)
            reached = np.cumprod(is_inside, axis=2).sum(axis=2).max(axis=1)
            widths[:, j] = np.minimum(
                steps[reached.clip(max=len(steps) - 1)], manifold.tangent_periods[j] / 2
            )
        return widths[..., None] * np.eye(manifold.dim) / math.sqrt(manifold.dim + 2)
