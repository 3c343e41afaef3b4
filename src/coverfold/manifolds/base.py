"""The interface that every manifold offers."""

from abc import ABC, abstractmethod
from typing import Any, Self

from coverfold.compute.arrays import Array


class Manifold(ABC):
    """Immutable geometry on plain arrays. Every method broadcasts over leading batch axes."""

    @property
    @abstractmethod
    def dim(self) -> int:
        """The number of tangent coordinates."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of one point: `()` for an angle or a plain number."""

    @property
    @abstractmethod
    def volume(self) -> float:
        """The total volume; infinite unless the manifold is compact."""

    @abstractmethod
    def validate(self, points: Any) -> Array:
        """A new float64 array of points on the manifold, or a `ValueError` naming the row and the cause."""

    @abstractmethod
    def embed(self, points: Array) -> Array:
        """Flat vectors, `(..., D)`, that are equal just when the points are."""

    @abstractmethod
    def project(self, embedded: Array) -> Array:
        """The points nearest to any vectors `(..., D)` of the embedding space."""

    @abstractmethod
    def exp(self, base: Array, v: Array) -> Array:
        """The points at orthonormal tangent coordinates `v`, `(..., dim)`."""

    @abstractmethod
    def log(self, base: Array, point: Array) -> Array:
        """The tangent coordinates of `point`, which `exp` undoes."""

    @abstractmethod
    def volume_density(self, base: Array, v: Array) -> Array:
        """Volume per unit of tangent coordinates; zero past the cut locus or a boundary."""

    @abstractmethod
    def distance(self, a: Array, b: Array) -> Array:
        """The distance, in radians where it is an angle."""

    @abstractmethod
    def mean(self, points: Array, weights: Any = None) -> Array:
        """The Fréchet mean of n points; for `(m, n)` weights, dense or sparse, m means."""

    @abstractmethod
    def sample_uniform(self, n: int, random_state: Any = None) -> Array:
        """Points drawn uniformly by volume, where that is finite."""

    @property
    @abstractmethod
    def tangent_periods(self) -> Array:
        """`(dim,)`: 2π for a tangent coordinate that simply wraps, as an angle does, else infinity."""

    @abstractmethod
    def adapt(self, points: Any) -> Self:
        """The manifold that answers in the conventions of the user's raw `points`."""

    @abstractmethod
    def embedding_scale(self, points: Array) -> Array:
        """`(D,)` divisors that free the embedding of these points from their units."""

    @abstractmethod
    def tangent_scale(self, points: Array) -> Array:
        """`(dim,)` divisors that do the same for tangent coordinates."""

    @abstractmethod
    def embedding_jacobian(self, base: Array) -> Array:
        """`(..., D, dim)`: the derivative of `embed(exp(base, v))` at v = 0."""

    @abstractmethod
    def is_atom(self, points: Array) -> Array:
        """Which points are the one outcome, such as a calm, that has a probability but no volume."""
