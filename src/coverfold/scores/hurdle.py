"""A number that takes a few values with probabilities of their own, and otherwise has a density."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit, log_expit, ndtri

from coverfold.compute.arrays import Array
from coverfold.learners.mixture import TangentMixture
from coverfold.manifolds import edges
from coverfold.scores.distribution import LocalDistribution, Numbers
from coverfold.scores.folded import LocalFoldedNumber, log_between

_FALL = ndtri(0.95) ** 2 / 2  # Of a Gaussian log-density, from its peak to the edge of its 90% set


@dataclass(frozen=True, eq=False)
class LocalHurdle(LocalDistribution):
    """A block of rows.

    Each part's score rises with a `power` of its probability, such that all rows miss about equally often.
    """

    rest: LocalFoldedNumber
    atoms: Array  # Ascending
    chances: Array  # (m, atoms + 1): those of the atoms, and then of the rest
    height: float  # The usual score at the rest's peak
    favour: float  # An atom scores as if it were so many times likelier, since it costs no volume.
    power: float
    is_apart: bool  # Whether the rest's score leaves out its probability

    @cached_property
    def centre(self) -> Array:  # type: ignore[override]
        """Someone else's predictions, or else the mean."""
        if self.rest.predicted is not None:
            return self.rest.predicted
        means = (self.chances[:, :-1] * self.atoms).sum(axis=1) + self.chances[:, -1] * self.rest.mean.ravel()
        return self.rest.manifold.project(means[:, None])

    def score(self, points: Array) -> Array:
        logs, values = self.power * np.log(self.chances), points.reshape(points.shape[:2])
        edge, stretch = self._rescaling
        scores = edge + (self.rest.score(points) - edge) / stretch + self.is_apart * logs[:, -1:]
        # The likeliest outcome is in every set, which would otherwise be empty for the hardest rows.
        logs[self.chances == self.chances.max(axis=1, keepdims=True)] = 0
        for k, atom in enumerate(self.atoms):
            # An atom that the rest of a set reaches belongs to it.
            own = self.height + self.power * np.log(self.favour) + logs[:, k, None]
            scores = np.where(values == atom, np.maximum(own, scores), scores)
        return scores

    def cover(self, thresholds: Array) -> Sequence[TangentMixture]:
        edge, stretch = self._rescaling
        charts = list(self.rest.cover(edge + (thresholds - edge) * stretch[:, 0]))
        (m, count) = self.chances[:, :-1].shape
        if not self._is_whole:
            return charts
        means = (self.atoms - charts[0].base.reshape(m, 1))[..., None]
        cells = TangentMixture(
            charts[0].base, np.full((m, count), 0.2), means, np.full((m, count, 1, 1), 0.1)
        )
        return [*charts, cells]

    def take(self, rows: Array) -> Self:
        return replace(self, rest=self.rest.take(rows), chances=self.chances[rows])

    def log_likelihood(self, points: Array) -> Array:
        values = points.reshape(-1, 1)
        masses = log_between(*self.numbers.log_odds(values))[:, 0]
        spread = self.rest.log_likelihood(points) + np.log(self.chances[:, -1])
        return np.where(np.isin(values[:, 0], self.atoms), masses, spread)

    def sample(self, n: int, seeds: Sequence[int]) -> Array:
        draws = self.rest.sample(n, seeds)
        for own, seed, sums in zip(draws.reshape(-1, n), seeds, self.chances.cumsum(axis=1), strict=True):
            parts = sums[:-1].searchsorted(np.random.default_rng([seed, 1]).random(n))
            own[parts < len(self.atoms)] = self.atoms[parts[parts < len(self.atoms)]]
        return draws

    def weighted_points(self, count: int) -> Iterator[tuple[Array, Array]]:
        atoms = self.atoms.reshape(-1, *self.rest.manifold.shape)
        for chances, (points, weights) in zip(self.chances, self.rest.weighted_points(count), strict=True):
            yield np.r_[atoms, points], np.r_[chances[:-1], chances[-1] * weights]

    @cached_property
    def numbers(self) -> Numbers:
        return HurdleNumbers(self.rest.numbers, self.atoms, self.chances)

    @property
    def _rescaling(self) -> tuple[float, Array]:
        """The score at the edge of the rest's 90% set, and by what factor skew has put its peak higher."""
        return self.height - _FALL, np.maximum(1 - np.diff(self.rest.profile) / _FALL, 1)

    @cached_property
    def _is_whole(self) -> bool:
        return bool(edges.whole_axes(self.rest.manifold).all())


class HurdleNumbers:
    """Atoms, mixed with other numbers."""

    def __init__(self, rest: Numbers, atoms: Array, chances: Array) -> None:
        self._rest, self._atoms, self._log_share = rest, atoms, np.log(chances[:, -1:])
        # Column k holds the probability of the first k atoms, and that of all the others.
        own = np.pad(chances[:, :-1], ((0, 0), (1, 1)))
        self._before, self._after = own[:, :-1].cumsum(axis=1), own[:, :0:-1].cumsum(axis=1)[:, ::-1]

    def log_odds(self, values: Array) -> tuple[Array, Array]:
        below, through = self._rest.log_odds(values)
        passed = self._atoms.searchsorted(values), self._atoms.searchsorted(values, "right")
        return self._mixed(below, passed[0]), self._mixed(through, passed[1])

    def quantiles(self, log_odds: Array) -> Array:
        starts, ends = self._steps
        passed = (log_odds[..., None] > ends[:, None]).sum(axis=2)
        before, after = (np.take_along_axis(sums, passed, axis=1) for sums in (self._before, self._after))
        below, above = (
            np.log(np.maximum(part, 1e-300)) for part in (expit(log_odds) - before, expit(-log_odds) - after)
        )
        found, following = self._rest.quantiles(below - above), np.minimum(passed, len(self._atoms) - 1)
        is_atom = (passed < len(self._atoms)) & (log_odds > np.take_along_axis(starts, following, axis=1))
        return np.where(is_atom, self._atoms[following], found)

    @cached_property
    def _steps(self) -> tuple[Array, Array]:
        return self.log_odds(np.tile(self._atoms, (len(self._before), 1)))

    def _mixed(self, log_odds: Array, passed: Array) -> Array:
        with np.errstate(divide="ignore"):
            before, after = (
                np.log(np.take_along_axis(sums, passed, 1)) for sums in (self._before, self._after)
            )
        below = np.logaddexp(before, self._log_share + log_expit(log_odds))
        above = np.logaddexp(after, self._log_share + log_expit(-log_odds))
        return np.asarray(below - above)
