"""The function of the response that a `ConformalBound` is about."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np

from coverfold.compute.arguments import check_lengths
from coverfold.compute.arrays import Array
from coverfold.compute.errors import refuse_rows
from coverfold.learners.trees.quantiles import quantile_and_spread
from coverfold.manifolds import Manifold, edges
from coverfold.manifolds.batches import irregular
from coverfold.manifolds.interval import Line
from coverfold.scores.density import LocalDensity
from coverfold.scores.factors import choose_factor, distances
from coverfold.sets.ranges import values_of


@dataclass(frozen=True)
class BoundedFunction:
    """The user's `f`, negated for a lower bound, so that every bound is an upper one."""

    f: Callable[..., Any] | str
    manifold: Manifold
    sign: int

    @property
    def sees_predictions(self) -> bool:
        """Whether it is the error in a factor, or takes the predictions as a second argument."""
        if isinstance(self.f, str):
            return True
        try:
            signature(self.f).bind(None)
        except TypeError:
            return True
        except ValueError:  # Some built-in functions tell nothing of their arguments.
            return getattr(self.f, "nin", 1) == 2
        return False

    def at(self, points: Array, centres: Array) -> Array:
        """Its signed values. The predicted `centres` are one a point, or one for all."""
        f, manifold = self.f, self.manifold
        if isinstance(f, str):
            return self.sign * distances(manifold, centres, points)[..., choose_factor(manifold, f)]
        if not len(points):
            return np.empty(0)
        seen = [np.broadcast_to(centres, points.shape).copy()] if self.sees_predictions else []
        return self.sign * values_of(lambda own: f(own, *seen), points)

    def at_responses(self, points: Array, centres: Array) -> Array:
        """The same, where it must be finite."""
        check_lengths(X=len(centres), y=len(points))
        values = self.at(points, centres)
        refuse_rows(~np.isfinite(values), "f is not a finite number there", "y")
        return values

    def under_density(self, local: Any, quantiles: tuple[float, float, float], draws: int) -> Array:
        """`(m, 2)`: a high quantile of it, and its spread, under each row's distribution."""
        if not isinstance(local, LocalDensity):
            drawn = zip(local.weighted_points(1024), local.centre, strict=True)
            each = ((self.at(points, centre)[None], weights[None]) for (points, weights), centre in drawn)
            return np.concatenate([quantile_and_spread(*own, quantiles) for own in each])
        manifold, centres = self.manifold, local.centre
        points, weights, rng = [], [], np.random.default_rng(0)
        for chart in local.cover():
            with np.errstate(all="ignore"):  # A Student's tail may leave the range of floats.
                points.append(manifold.exp(chart.base[:, None], chart.sample(draws, rng)))
            weights.append(np.tile((chart.shares.sum(axis=1) * (1 - local.atom) / draws)[:, None], draws))
        for atom in manifold.atoms.values():
            points.append(np.full((len(centres), 1, *manifold.shape), atom))
            weights.append(local.atom[:, None])
        every = np.concatenate(points, axis=1)
        values = self.at(every.reshape(-1, *manifold.shape), centres.repeat(every.shape[1], axis=0))
        return quantile_and_spread(values.reshape(len(centres), -1), np.hstack(weights), quantiles)

    def unsigned(self, bounds: Array, support: Manifold) -> Array:
        """Bounds on `f` from those on the signed function. If `f` just reads a number, they keep its edges.

        A response may break an edge that was only learnt, so such an edge tightens a bound by a tie at most.
        """
        if (line := self._line(support)) is None:
            return self.sign * bounds
        kept = edges.nearest(line, self.sign * (np.floor(bounds) if line.is_whole else bounds))
        if edges.lines_of(self.manifold):
            return kept
        return np.where(self.sign * kept > bounds - 1e-6, kept, self.sign * bounds)

    def _line(self, support: Manifold) -> Line | None:
        """The number with edges that `f` reads, as shown by trying it on some points."""
        if not (lines := edges.lines_of(support)) or isinstance(self.f, str) or self.sees_predictions:
            return None
        vectors = np.geomspace(1e-3, 1e9, 200)[:, None] * irregular(200, support._embedding_size)
        probes = edges.nearest(support, support.project(vectors))
        with np.errstate(all="ignore"):
            values = np.asarray(self.f(probes.copy()))
        columns = probes.reshape(len(probes), -1).T
        return next((line for j, line in lines.items() if np.array_equal(values, columns[j])), None)
