"""Orthonormal frames."""

from dataclasses import dataclass
from functools import cached_property
from math import exp, log, sqrt
from typing import Any

import numpy as np

from coverfold.compute.arguments import check_count
from coverfold.compute.arrays import Array, packed
from coverfold.compute.jit import kernel
from coverfold.manifolds.balls import log_area
from coverfold.manifolds.base import Manifold, ProjectedMean
from coverfold.manifolds.batches import flatten, for_each_base, irregular, norm, over_rows
from coverfold.manifolds.coordinates import Coordinate, entries
from coverfold.manifolds.layout import Layout
from coverfold.manifolds.matrices import complete, invert, polar, skewness, transpose
from coverfold.manifolds.reading import refuse_far, set_fields

_FARTHEST = 1e7  # Much longer steps would round the retraction's matrix to a singular one.


@dataclass(frozen=True)
class Frames(Manifold):
    """What manifolds of `p` orthonormal columns in ℝⁿ share."""

    n: int
    p: int

    _needs_square_matrices = True

    def __post_init__(self) -> None:
        set_fields(self, n=check_count("n", self.n, least=2), p=check_count("p", self.p))
        if self.p >= self.n:
            raise ValueError(
                f"p must be less than n; got n={self.n}, p={self.p}. "
                "Leave out a full frame's last column, or use Rotations() if it has three"
            )

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (self.n, self.p)

    @property
    def coordinates(self) -> list[Coordinate]:
        return entries(self.shape, has_range=False)

    @property
    def _log_frame_volume(self) -> float:
        return sum(log_area(self.n - column) for column in range(self.p))

    def _snap(self, points: Array) -> Array:
        nearest, gaps = points.copy(), np.zeros(points.shape[:-2])
        if (rough := skewness(points) > 1e-14).any():
            nearest[rough] = polar(np.clip(points[rough], -2, 2))
            gaps[rough] = norm(flatten(points[rough] - nearest[rough], 2))
        refuse_far(gaps, "a matrix with orthonormal columns")
        return nearest

    def _sample(self, n: int, rng: np.random.Generator) -> Array:
        return polar(rng.standard_normal((n, *self.shape)))


@dataclass(frozen=True)
class Stiefel(Frames, ProjectedMean):
    """`(n, p)` matrices with orthonormal columns, with the distance and volume that ℝⁿˣᵖ gives them.

    `exp` is the Cayley retraction, which reaches all but a set of no volume, and `log` is its inverse.
    The coordinates are turns within the frame, then turns out of it.

    Parameters
    ----------
    n, p : int
        The dimension of the space, and the number of columns, which is less.

    Examples
    --------
    >>> cf.Stiefel(3, 2).dim
    3
    """

    record_kind = "stiefel/1"

    @property
    def dim(self) -> int:
        return self.n * self.p - self.p * (self.p + 1) // 2

    @property
    def volume(self) -> float:
        return exp(self._log_frame_volume + self.p * (self.p - 1) / 4 * log(2))

    @property
    def picture(self) -> str:
        return "cones" if self.n == 3 else "ranges"

    def embed(self, points: Any) -> Array:
        return flatten(self._points(points), 2).copy()

    def project(self, embedded: Any) -> Array:
        return polar(self._points(self._vectors(embedded)))

    def exp(self, base: Any, v: Any) -> Array:
        v = np.clip(self._tangents(v), -_FARTHEST, _FARTHEST)
        rows, local = packed(v.reshape(-1, self.dim)), np.empty(v.shape[:-1] + self.shape)
        _fill_frame(rows, invert(self._core(rows))[0], local.reshape(-1, *self.shape))
        return complete(self._points(base)) @ local

    def log(self, base: Any, point: Any) -> Array:
        local = transpose(complete(self._points(base))) @ self._points(point)
        half = invert(local[..., : self.p, :] + np.eye(self.p))[0]
        if (unreached := np.logical_not(norm(flatten(half, 2)) < 1e12)).any():
            local[unreached] = self._nudge @ local[unreached]
            half = invert(local[..., : self.p, :] + np.eye(self.p))[0]
        rows, columns = self._pairs
        within = 2 * sqrt(2) * (half[..., columns, rows] - half[..., rows, columns])
        return np.concatenate([within, 2 * flatten(local[..., self.p :, :] @ half, 2)], axis=-1)

    def volume_density(self, base: Any, v: Any) -> Array:
        size = np.fmax(invert(self._core(self._tangents(v)))[1], 1)
        return for_each_base(size ** (1.0 - self.n), self._points(base), 2)

    def distance(self, a: Any, b: Any) -> Array:
        return norm(flatten(self._points(a) - self._points(b), 2))

    @cached_property
    def _pairs(self) -> tuple[Array, ...]:
        return np.triu_indices(self.p, 1)

    @cached_property
    def _nudge(self) -> Array:
        """A tiny turn in no special direction, which brings into the chart a point that it misses."""
        entries = irregular(self.n, self.n)
        return polar(np.eye(self.n) + 3e-5 * (entries - entries.T))

    def _core(self, v: Array) -> Array:
        """I − A/2 + BᵀB/4, for the skew turn A within the frame and the turn B out of it."""
        return over_rows(_fill_core, v, (self.p, self.p), self.p)


class FrameLayout(Layout, name="stiefel"):
    takes = "the entries of --vectors orthonormal vectors, one after another, each longer than their number"
    has_turns = True
    options = ("vectors",)
    frames: type[Frames] = Stiefel

    def build(self) -> Frames:
        if (vectors := self.given.vectors or 0) < 1:
            raise ValueError(f"--manifold {self.given.name} needs --vectors, the number of vectors in a row")
        self.require_count(self.count % vectors == 0 and self.count > vectors**2)
        return self.frames(self.count // vectors, vectors)

    def to_points(self, values: Array) -> Array:
        return values.reshape(len(values), *self.manifold.shape[::-1]).mT

    def to_values(self, points: Array) -> Array:
        return super().to_values(points.mT)


@kernel
def _fill_core(v: Array, out: Array, p: int) -> None:
    for i in range(len(v)):
        pair = 0
        for a in range(p):
            for b in range(a, p):
                product = 0.0
                for row in range(p * (p - 1) // 2, v.shape[1], p):
                    product += v[i, row + a] * v[i, row + b] / 4
                if a == b:
                    out[i, a * p + a] = 1 + product
                else:
                    within = v[i, pair] * sqrt(0.125)
                    out[i, a * p + b], out[i, b * p + a] = product - within, product + within
                    pair += 1


@kernel
def _fill_frame(v: Array, inverse: Array, out: Array) -> None:
    """The end of the retraction in the base's completed basis: 2M⁻¹ − I above BM⁻¹, where M is the core."""
    n, p = out.shape[1], out.shape[2]
    for i in range(len(v)):
        for b in range(p):
            for a in range(p):
                out[i, a, b] = 2 * inverse[i, a, b] - (a == b)
            for a in range(p, n):
                entry, row = 0.0, v.shape[1] - (n - a) * p
                for c in range(p):
                    entry += v[i, row + c] * inverse[i, c, b]
                out[i, a, b] = entry
