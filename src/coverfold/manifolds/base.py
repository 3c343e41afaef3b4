"""The interface that every manifold offers."""

from abc import ABC, abstractmethod
from math import isfinite, prod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from coverfold.compute.arguments import check_count, generator
from coverfold.compute.arrays import Array
from coverfold.manifolds.averages import dense_groups, descend, weight_matrix, weight_vector, weighted_sums
from coverfold.manifolds.batches import batch_shape, flatten, norm
from coverfold.manifolds.coordinates import Coordinate, entries
from coverfold.manifolds.reading import as_floats, as_rows, refuse_far, refuse_non_finite


class Factor(NamedTuple):
    """The part of some points that is measured in one unit."""

    manifold: "Manifold"
    points: Array
    at_atom: Array | bool = False  # Where the points are an atom of the manifold that this factor is part of
    is_free: Array | bool = False  # Where this part says nothing, as a calm's direction does not


class Manifold(ABC):
    """The space in which a response lies. Its methods take plain arrays, and broadcast over leading axes.

    A subclass needs `dim`, `shape`, `volume`, `embed`, `project`, `exp`, `log` and `volume_density`.
    A manifold is immutable. Only `validate` and `mean` check that points lie on it.

    Examples
    --------
    >>> sphere = cf.Sphere(2)
    >>> sphere.dim, sphere.shape, sphere.picture
    (2, (3,), 'globe')
    """

    is_euclidean: ClassVar[bool] = False  # Whether points add like vectors, with no boundary
    has_edges: ClassVar[bool] = False  # Whether its ends or faces may hold probability
    radius_in_degrees: ClassVar[bool] = False  # Whether tables also give a set's radius in degrees
    radius_by_factor: ClassVar[bool] = False  # Whether tables also give it in each factor
    is_homogeneous: ClassVar[bool] = False  # Whether all points are alike, and curvature is never negative
    _needs_square_matrices: ClassVar[bool] = (
        False  # If it works with n × n matrices, a model file limits `n`.
    )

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
    def embed(self, points: Any) -> Array:
        """Flat vectors that are equal just when the points are.

        Parameters
        ----------
        points : array-like of shape (..., *shape)

        Returns
        -------
        array of shape (..., D)

        Examples
        --------
        >>> cf.Circle(360).embed(90).round(6)
        array([0., 1.])
        """

    @abstractmethod
    def project(self, embedded: Any) -> Array:
        """The points nearest to any vectors of the embedding space.

        Parameters
        ----------
        embedded : array-like of shape (..., D)

        Returns
        -------
        array of shape (..., *shape)

        Examples
        --------
        >>> cf.Sphere(2).project([0, 3, 4])
        array([0. , 0.6, 0.8])
        """

    @abstractmethod
    def exp(self, base: Any, v: Any) -> Array:
        """The points that are reached from `base` by steps `v`, in orthonormal tangent coordinates.

        Parameters
        ----------
        base : array-like of shape (..., *shape)
        v : array-like of shape (..., dim)

        Returns
        -------
        array of shape (..., *shape)

        Examples
        --------
        >>> float(cf.Circle(360).exp(300, [np.pi / 2]))
        30.0
        """

    @abstractmethod
    def log(self, base: Any, point: Any) -> Array:
        """The tangent coordinates of `point` at `base`, which `exp` undoes.

        Parameters
        ----------
        base, point : array-like of shape (..., *shape)

        Returns
        -------
        array of shape (..., dim)

        Examples
        --------
        >>> np.degrees(cf.Circle(360).log(350, 10))
        array([20.])
        """

    @abstractmethod
    def volume_density(self, base: Any, v: Any) -> Array:
        """The volume per unit of tangent coordinates at `exp(base, v)`: 0 past the cut locus or a boundary.

        Parameters
        ----------
        base : array-like of shape (..., *shape)
        v : array-like of shape (..., dim)

        Returns
        -------
        array of shape (...)

        Examples
        --------
        >>> cf.Circle(360).volume_density(0, [[3], [4]])
        array([1., 0.])
        """

    def validate(self, points: Any) -> Array:
        """A new float64 array of the points, or a `ValueError` that names a wrong row and the cause.

        Parameters
        ----------
        points : array-like of shape (..., *shape)
            Those within 0.002 of the manifold are moved onto it.

        Returns
        -------
        array of shape (..., *shape)

        Examples
        --------
        >>> cf.Circle(360).validate([-10, 370])
        array([350.,  10.])
        """
        values = self._rows(points)
        refuse_non_finite(values, len(self.shape))
        with np.errstate(all="ignore"):  # Whatever overflows is far from the manifold, and is refused.
            return np.asarray(self._snap(values), order="C")

    def distance(self, a: Any, b: Any) -> Array:
        """The distances between points, in radians where they are angles.

        Parameters
        ----------
        a, b : array-like of shape (..., *shape)

        Returns
        -------
        array of shape (...)

        Examples
        --------
        >>> np.degrees(cf.Circle(360).distance(350, [10, 80]))
        array([20., 90.])
        """
        return norm(self.log(self._points(a), self._points(b)))

    def mean(self, points: Any, weights: Any = None) -> Array:
        """The Fréchet mean: the point with the least sum of squared distances.

        Parameters
        ----------
        points : array-like of shape (n, *shape)
        weights : array-like of shape (n,) or (m, n), optional
            A matrix, dense or sparse, gives m means.

        Returns
        -------
        array of shape `shape` or (m, *shape)

        Examples
        --------
        >>> round(cf.Circle(360).mean([340, 10]))
        355
        """
        points = self.validate(as_rows(points, self.shape))
        if points.ndim != len(self.shape) + 1 or not len(points):
            raise ValueError(f"a mean needs one or more rows of shape {self.shape}; got shape {points.shape}")
        if np.ndim(weights) == 2:
            return self._sparse_means(points, weight_matrix(weights, len(points)))
        return self._means(points[None], weight_vector(weights, len(points))[None])[0]

    def sample_uniform(self, n: int, random_state: Any = None) -> Array:
        """`n` points drawn uniformly by volume, where that is finite.

        Parameters
        ----------
        n : int
        random_state : int or numpy.random.Generator, optional

        Returns
        -------
        array of shape (n, *shape)

        Examples
        --------
        >>> cf.Rotations().sample_uniform(5, random_state=0).shape
        (5, 3, 3)
        """
        if not isfinite(self.volume):
            raise ValueError(f"{self!r} has infinite volume, so it has no uniform distribution")
        return self._sample(check_count("n", n, least=0), generator(random_state))

    @property
    def tangent_periods(self) -> Array:
        """`(dim,)`: 2π for a tangent coordinate that simply wraps, as an angle does, else infinity."""
        return np.full(self.dim, np.inf)

    def adapt(self, points: Any) -> Self:
        """The manifold that answers in the conventions of the user's raw `points`.

        Parameters
        ----------
        points : array-like of shape (..., *shape)

        Returns
        -------
        Manifold
            Its angles are centred on zero if any given one is negative, its shares are in per cent if most
            given rows are, and its numbers come in a column if they were given in one.

        Examples
        --------
        >>> cf.Circle(360).adapt([-20, 10])
        Circle(period=360.0, centred=True)
        """
        return self

    def embedding_scale(self, points: Any) -> Array:
        """Divisors that free the embedding of these points from their units.

        Parameters
        ----------
        points : array-like of shape (n, *shape)

        Returns
        -------
        array of shape (D,)

        Examples
        --------
        >>> cf.Circle(360).embedding_scale([10, 20, 40])
        array([1., 1.])
        """
        return np.ones(self.embed(self._points(points).reshape(-1, *self.shape)[:1]).shape[-1])

    def tangent_scale(self, points: Any) -> Array:
        """Divisors that free the tangent coordinates of these points from their units.

        Parameters
        ----------
        points : array-like of shape (n, *shape)

        Returns
        -------
        array of shape (dim,)

        Examples
        --------
        >>> cf.Euclidean().tangent_scale(1000 * y) / cf.Euclidean().tangent_scale(y)
        array([1000.])
        """
        return np.ones(self.dim)

    def embedding_jacobian(self, base: Any) -> Array:
        """The derivative of `embed(exp(base, v))` at v = 0.

        Parameters
        ----------
        base : array-like of shape (..., *shape)

        Returns
        -------
        array of shape (..., D, dim)

        Examples
        --------
        >>> cf.Sphere(2).embedding_jacobian([1, 0, 0]).shape
        (3, 2)
        """
        step = 1e-5
        bases = np.expand_dims(self._points(base), -len(self.shape) - 1)
        ahead, behind = (self.embed(self.exp(bases, h * np.eye(self.dim))) for h in (step, -step))
        return (ahead - behind).swapaxes(-1, -2) / (2 * step)

    @property
    def is_flat(self) -> bool:
        """Whether each tangent coordinate simply adds to one named coordinate, in radians to an angle."""
        return self.is_euclidean

    @property
    def diameter(self) -> float:
        """A distance that no two points exceed."""
        return np.inf

    @property
    def bend(self) -> float | None:
        """1 over the radius of the geodesics, if in the embedding they are all equal circles, or lines."""
        return None

    @property
    def kilometres(self) -> float | None:
        """The length of a unit of distance, if the points may be places on the Earth."""
        return None

    def factor_names(self) -> list[str]:
        """What the factors of `split_by_unit` are called, as `sets.radius` knows them.

        Returns
        -------
        list of str

        Examples
        --------
        >>> cf.Poses().factor_names(), cf.Cylinder(360).factor_names()
        (['position', 'rotation'], ['direction', 'speed'])
        """
        return [type(own).__name__.lower() for own, *_ in self.split_by_unit(np.empty((0, *self.shape)))]

    @property
    def coordinates(self) -> list[Coordinate]:
        """The named numbers of a point, for ranges, tables and pictures. By default they are its entries."""
        return entries(self.shape)

    def coordinates_about(self, centre: Array) -> list[Coordinate]:
        """Numbers that show a set about `centre`, however its points are written. By default, `coordinates`.

        Parameters
        ----------
        centre : array of shape `shape`

        Returns
        -------
        list of Coordinate

        Examples
        --------
        >>> [each.label for each in cf.Rotations().coordinates_about(np.eye(3))]
        ['angle off (°)']
        """
        return self.coordinates

    @property
    def picture(self) -> str:
        """The picture that suits a set: "globe" stands for `plots.plot_globe`, and so on."""
        return "plane" if self.dim == 2 and self.shape == (2,) else "ranges"

    @property
    def step_manifold(self) -> "Manifold | None":
        """Where each step lies, if a point is a path along its first axis. Its sets are then tubes."""
        return None

    @property
    def atoms(self) -> dict[str, Array]:
        """The outcomes that have a probability but no volume, by name."""
        if type(self).is_atom is Manifold.is_atom:
            return {}
        # A subclass that defines only `is_atom` has one atom, a calm, at the origin of the embedding.
        origin = self.project(np.zeros((1, self._embedding_size)))
        return {"calm": origin[0]} if self.is_atom(origin)[0] else {}

    def is_atom(self, points: Any) -> Array:
        """Which points are among the `atoms`.

        Parameters
        ----------
        points : array-like of shape (..., *shape)

        Returns
        -------
        boolean array of shape (...)

        Examples
        --------
        >>> cf.Cylinder(360).is_atom([[90, 0], [90, 5]])
        array([ True, False])
        """
        points = self._points(points)
        found = np.zeros(batch_shape(points, len(self.shape)), dtype=bool)
        for atom in self.atoms.values():
            found |= flatten(points == atom, len(self.shape)).all(axis=-1)
        return found

    def log_ball_volume(self, centres: Array, radii: Array, units: Any = 1.0) -> Array | None:
        """The logarithms of the volumes of balls, or `None` if no formula gives them.

        Parameters
        ----------
        centres : array of shape (m, *shape)
        radii : array of shape (m,)
        units : array of shape (m, factors), optional
            What each factor's distance is divided by, where `split_by_unit` gives several.

        Returns
        -------
        array of shape (m,), or None

        Examples
        --------
        >>> np.exp(cf.Euclidean(2).log_ball_volume(np.zeros((1, 2)), np.ones(1)))
        array([3.14159265])
        """
        return None

    def split_by_unit(self, points: Array) -> list[Factor]:
        """The factors whose distances come in different units, in the order of the tangent coordinates.

        Parameters
        ----------
        points : array of shape (..., *shape)

        Returns
        -------
        list of Factor
            Each has a `manifold` and its part of the `points`. Most manifolds are their own one factor.

        Examples
        --------
        >>> [part.manifold for part in cf.Cylinder(360).split_by_unit(np.ones((5, 2)))]
        [Circle(period=360.0, centred=False), Euclidean(n=None)]
        """
        return [Factor(self, points)]

    def spans(self, a: Array, b: Array, radial_share: float) -> Array:
        """A typical length in the unit of each factor of `split_by_unit`, from two predictions.

        Parameters
        ----------
        a, b : array of shape (..., *shape)
        radial_share : float
            The share of a radial coordinate, such as a speed, that counts as much as a radian.

        Returns
        -------
        array of shape (..., factors)
            By default, their distance.

        Examples
        --------
        >>> cf.Cylinder(360).spans(np.array([0, 8]), np.array([90, 12]), 0.5)
        array([1., 5.])
        """
        return np.fmin(self.distance(a, b), np.inf)[..., None]

    @property
    def _embedding_size(self) -> int:
        with np.errstate(all="ignore"):  # Only the shape matters, so any array will do for a point.
            point = np.eye(self.shape[0], self.shape[1]) if len(self.shape) == 2 else np.ones(self.shape)
            return self.embed(point[None]).shape[-1]

    def _points(self, points: Any) -> Array:
        return as_floats(points, self.shape)

    def _tangents(self, v: Any) -> Array:
        return as_floats(v, (self.dim,))

    def _vectors(self, embedded: Any) -> Array:
        return as_floats(embedded, (self._embedding_size,))

    def _rows(self, points: Any) -> Array:
        """Users' data, in which a single column stands for plain numbers, and the other way round."""
        if self.shape and prod(self.shape) == 1 and (values := as_floats(points, ())).size != 1:
            points = as_rows(values, self.shape)
        values = self._points(points)
        return values[:, 0] if self.shape == () and values.shape[1:] == (1,) else values

    def _snap(self, points: Array) -> Array:
        """A new array of the points that these finite values round to. Any further off are refused."""
        embedded = self.embed(points)
        nearest = np.array(self.project(embedded), dtype=float)
        refuse_far(norm(self.embed(nearest) - embedded), f"on {self!r}")
        return nearest

    def _means(self, points: Array, weights: Array) -> Array:
        """The means of m groups of k points, with weights `(m, k)` whose rows sum to 1."""
        start = self.project(weighted_sums(weights, self.embed(points)))
        return descend(self.exp, self.log, start, points, weights)

    def _sparse_means(self, points: Array, weights: Any) -> Array:
        means = np.empty((weights.shape[0], *self.shape))
        for rows, columns, shares in dense_groups(weights, prod(self.shape)):
            means[rows] = self._means(points.take(columns, axis=0), shares)
        return means

    def _sample(self, n: int, rng: np.random.Generator) -> Array:
        raise NotImplementedError(f"{type(self).__name__} does not define sample_uniform")


class AngularManifold(Manifold):
    """A manifold whose points can be written in several ways, and differ by an angle."""

    radius_in_degrees = True

    def coordinates_about(self, centre: Array) -> list[Coordinate]:
        return [Coordinate("angle off", lambda p: np.degrees(self.distance(centre, p)), (0, 180), unit="°")]


class ProjectedMean(Manifold):
    """A manifold whose distance is that of its embedding, so that a mean is a projected average."""

    def _means(self, points: Array, weights: Array) -> Array:
        return self.project(weighted_sums(weights, self.embed(points)))

    def _sparse_means(self, points: Array, weights: Any) -> Array:
        return self.project(weights @ self.embed(points))
