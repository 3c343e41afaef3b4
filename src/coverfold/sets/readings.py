"""What can be read from prediction sets, written once for a batch and for a single set."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from operator import methodcaller
from typing import Any, Generic, TypeVar

import numpy as np

from coverfold.compute.arguments import check_count, generator
from coverfold.compute.arrays import Array
from coverfold.compute.errors import InputWarning
from coverfold.compute.outcomes import warn
from coverfold.inputs.responses import are_gaps
from coverfold.manifolds import Coordinate
from coverfold.scores.factors import choose_factor
from coverfold.sets import geojson, ranges, table
from coverfold.sets.batch import Batch
from coverfold.sets.line import LinePieces
from coverfold.sets.particles import holds_atoms, particles_of
from coverfold.sets.pieces import pieces
from coverfold.sets.results import Bounds
from coverfold.sets.shapes import Shapes
from coverfold.sets.swept import Swept
from coverfold.sets.volumes.integrals import TOLERANCE, final_log_volumes, log_volumes, volume_from_log

# The types of the answers: one value for a single set, and an array or a list of them for a batch.
Number = TypeVar("Number")
Flag = TypeVar("Flag")
Distance = TypeVar("Distance")
Arcs = TypeVar("Arcs")
Intervals = TypeVar("Intervals")
Pieces = TypeVar("Pieces")


class Readings(Generic[Number, Flag, Distance, Arcs, Intervals, Pieces]):
    """Each answer is worked out for a batch. A single set is a batch of one row, and returns its entry."""

    _is_single: bool
    _radius: Callable[[Any, Any], Distance]

    def __init__(self, batch: Batch, confidence_level: float) -> None:
        self.manifold, self.confidence_level, self._batch = batch.manifold, confidence_level, batch

    @property
    def centre(self) -> Any:
        """The predicted point. A set in several pieces need not hold its centre; see `pieces`."""
        return self._entries(self._batch.centres())

    @property
    def is_whole(self) -> Flag:
        """Whether the set is the whole manifold, for want of rows to rank or of any rows like its own."""
        return self._flags(lambda shapes: shapes.whole)

    @property
    def outside_data(self) -> Flag:
        """Whether the row is unlike those that the model saw, in a column that matters. Its set is larger."""
        return self._numbers(self._batch.outside.copy())

    @property
    def holds_calm(self) -> Flag:
        """Whether the set holds the calm, an outcome with no volume. False on a manifold without one."""
        return self._holds(["calm"])

    def holds_atom(self, name: str | None = None) -> Flag:
        """Whether each set holds an atom: an outcome that has a probability but no volume.

        Parameters
        ----------
        name : str, optional
            One of the manifold's `atoms`. Without it, any of them counts.

        Returns
        -------
        bool or array of shape (rows,)

        Examples
        --------
        >>> winds = np.c_[360 * X[:, 0], 10 * X[:, 1]]
        >>> model = cf.conformalize(cf.Cylinder(360), winds, winds + [0, 1], shape="ball")
        >>> model.predict_set([[90, 0.5], [90, 9]]).holds_atom()
        array([ True, False])
        """
        names = list(self.manifold.atoms)
        if name is not None and name not in names:
            raise ValueError(f"the atoms of {self.manifold!r} are {names}; got {name!r}")
        return self._holds(names if name is None else [name])

    def at(self, step: int) -> Any:
        """The slices of tubes on `Paths`, as sets on the manifold of one step.

        Parameters
        ----------
        step : int
            Counted from 0, or back from the end if it is negative.

        Returns
        -------
        PredictionSet or PredictionSets
            Their level is the tube's: it is the probability that every slice holds its step at once.

        Examples
        --------
        >>> walks = rng.normal(size=(200, 12)).cumsum(axis=1)
        >>> model = cf.conformalize(cf.Paths(cf.Euclidean(), 12), 0 * walks, walks, shape="ball")
        >>> model.predict_set(np.zeros((2, 12))).at(0).contains([1, 9])
        array([ True, False])
        """
        steps = self._step_count()
        if not isinstance(step, Integral) or isinstance(step, bool) or not -steps <= int(step) < steps:
            raise IndexError(f"step must be a whole number from 0 to {steps - 1}; got {step!r}")
        return self._on_steps(methodcaller("at", int(step) % steps))

    def swept(self) -> Any:
        """The region that each tube on `Paths` sweeps, such as a storm's cone.

        Returns
        -------
        PredictionSet or PredictionSets
            Sets on the manifold of one step. Each holds every slice, and joins each slice to the next.

        Examples
        --------
        >>> walks = rng.normal(size=(200, 2)).cumsum(axis=1)
        >>> model = cf.conformalize(cf.Paths(cf.Euclidean(), 2), 0 * walks, walks, shape="ball")
        >>> model.predict_set([[0, 100]])[0].swept().contains([50, 150])
        array([ True, False])
        """
        self._step_count()
        return self._on_steps(Swept.of)

    def volume(self) -> Number:
        """The volume of each set, within 2%.

        Returns
        -------
        float or array of shape (rows,)
            Angles count in radians.

        Examples
        --------
        >>> round(sets[0].volume())
        3
        """
        return self._numbers(volume_from_log(self.manifold, self._log_volumes()))

    def log_volume(self) -> Number:
        """The logarithm of each set's volume.

        Returns
        -------
        float or array of shape (rows,)
            It stays finite in many dimensions, where the volume itself overflows.

        Examples
        --------
        >>> round(sets[0].log_volume())
        1
        """
        return self._numbers(self._log_volumes())

    def share(self) -> Number:
        """Each set's share of the manifold's volume.

        Returns
        -------
        float or array of shape (rows,)
            Where the manifold's volume is infinite, it is 0 unless the set is whole.

        Examples
        --------
        >>> sets.share()
        array([0., 0., 0.])
        """
        volumes = volume_from_log(self.manifold, self._log_volumes())
        return self._numbers(table.share_of(self.manifold, volumes))

    def bounds(self, f: Callable[[Array], Any]) -> Bounds:
        """The range of a function over each set.

        Parameters
        ----------
        f : callable
            A continuous function that turns an array of n points into n numbers.

        Returns
        -------
        Bounds
            `(low, high)`. An empty set gives NaN, and the whole of an unbounded manifold (−inf, inf).

        Examples
        --------
        >>> low, high = sets[0].bounds(lambda points: points**2)
        """
        found = self._batch.array(partial(_bounds, f), 3)
        return Bounds(*map(self._numbers, found.T))

    def radius(self, of: int | str | None = None) -> Distance:
        """The worst error in each set: the distance from the centre to its furthest point, or a little more.

        Parameters
        ----------
        of : str or int, optional
            Measure one factor alone, such as a pose's "rotation" or "position", or a wind's "direction" or
            "speed". Angles are in radians.

        Returns
        -------
        Radius or array of shape (rows,)
            Either has an `error`, by which it may be too large. A density's bound in one factor does not
            know how close it is, so its `error` is all of it.

        Examples
        --------
        >>> sets[0].radius() < 2
        True
        """
        if of is None:
            found = self._batch.array(_radii, 2)
        else:
            found = self._batch.factor_radii[:, choose_factor(self.manifold, of)].copy()
        return self._radius(*map(self._numbers, found.T))

    def arcs(self, coordinate: int | str | None = None) -> Arcs:
        """The arcs that an angle takes in each set, in the user's unit.

        Parameters
        ----------
        coordinate : int or str, optional
            The angle's position or name, where a point has several.

        Returns
        -------
        list of Arc
            In the order of their starts. A batch gives one such list a row.

        Examples
        --------
        >>> model = cf.conformalize(cf.Circle(360), np.zeros(200), y, shape="ball")
        >>> [arc] = model.predict_set([90])[0].arcs()
        """
        angle = ranges.choose(self.manifold, coordinate, angle=True)
        return self._entries(self._batch.objects(lambda shapes: ranges.arcs(particles_of(shapes), angle)))

    def intervals(self, coordinate: int | str | None = None) -> Intervals:
        """The intervals that a number, such as a speed, takes in each set.

        Parameters
        ----------
        coordinate : int or str, optional
            The number's position or name, where a point has several.

        Returns
        -------
        list of Bounds
            Disjoint and ascending. A batch gives one such list a row.

        Examples
        --------
        >>> [(low, high)] = sets[0].intervals()
        """
        number = ranges.choose(self.manifold, coordinate, angle=False)
        return self._entries(self._batch.objects(partial(_intervals, number)))

    def pieces(self) -> Pieces:
        """The connected parts of each set.

        Returns
        -------
        list of Piece
            Largest first. A batch gives one such list a row.

        Examples
        --------
        >>> [piece.share for piece in sets[0].pieces()]
        [1.0]
        """
        return self._entries(self._batch.objects(pieces))

    def sample(self, n: int, random_state: Any = None) -> Array:
        """Independent points that are uniform in each set. They do not follow the fitted density.

        Parameters
        ----------
        n : int
            The number of points from each set.
        random_state : int or numpy.random.Generator, optional
            The seed.

        Returns
        -------
        array of shape (n, *shape) or (rows, n, *shape)
            NaN, with a warning, for a set with no volume or an infinite one.

        Examples
        --------
        >>> sets.sample(100, random_state=0).shape
        (3, 100)
        """
        points = self._batch.sample(check_count("n", n), int(generator(random_state).integers(2**62)))
        if len(bad := np.flatnonzero(are_gaps(points))):
            _warn_of_sets(bad, "have no volume or an infinite one: their samples are NaN")
        return self._entries(points)

    def to_frame(self, names: Sequence[str] | None = None) -> Any:
        """A table of each set's centre, ranges, volume and radius.

        Parameters
        ----------
        names : list of str, optional
            Names for the coordinates, in place of the manifold's.

        Returns
        -------
        pandas.DataFrame
            One row a set. A range spans every piece, and errs outwards by about 0.3% at each end.
            Places also get `radius_km` and `area_km2`, and poses a radius for each factor.

        Examples
        --------
        >>> list(sets.to_frame(["rain"]))
        ['rain_centre', 'rain_low', 'rain_high', 'volume', 'radius']
        """
        import pandas as pd

        columns = table.column_names(self.manifold, names)
        numbers = self._batch.array(partial(table.rows, self.manifold), len(columns))
        return pd.DataFrame(numbers, columns=columns).astype(
            dict.fromkeys(table.atom_columns(self.manifold), bool)
        )

    def to_geojson(self) -> dict[str, Any]:
        """Sets on `Sphere(2)` as GeoJSON (RFC 7946).

        Returns
        -------
        dict
            A single set's Polygon or MultiPolygon, or a batch's FeatureCollection, ready for `json.dump`.

        Examples
        --------
        >>> places = cf.Sphere.from_lat_lon(y, 0 * y)
        >>> model = cf.conformalize(cf.Sphere(2), places[::-1], places, shape="ball")
        >>> model.predict_set(places[:1])[0].to_geojson()["type"]
        'Polygon'
        """
        if self.manifold.picture != "globe":
            raise ValueError(f"GeoJSON describes sets on Sphere(2), and these are on {self.manifold!r}")
        geometries = self._batch.objects(lambda shapes: [geojson.geometry(shapes)], size=1)
        return geometries[0] if self._is_single else geojson.collection(geometries, self.confidence_level)

    def _step_count(self) -> int:
        raise ValueError(f"these sets on {self.manifold!r} are not tubes, so they have no steps")

    def _on_steps(self, change: Callable[[Shapes], Shapes]) -> Any:
        raise NotImplementedError

    def _log_volumes(self) -> Array:
        logs, errors = self._batch.array(_log_volumes, 2).T
        if len(rough := np.flatnonzero(errors > 2 * TOLERANCE)):
            cause = f"their volumes have standard errors of up to {errors.max():.0%}"
            _warn_of_sets(rough, f"are too irregular to measure within 2%: {cause}")
        return logs

    def _holds(self, names: list[str]) -> Flag:
        wanted = [name in names for name in self.manifold.atoms]
        return self._flags(lambda shapes: holds_atoms(shapes, self.manifold)[:, wanted].sum(axis=1))

    def _flags(self, read: Callable[[Any], Array]) -> Flag:
        return self._numbers(self._batch.array(read, size=self._batch.block_size).astype(bool))

    def _entries(self, rows: Any) -> Any:
        """All of a batch's entries, or a single set's only one."""
        return rows[0] if self._is_single else rows

    def _numbers(self, rows: Array) -> Any:
        """The same, where a single set's entry should be a plain `float` or `bool`."""
        return rows.item() if self._is_single else rows


def _log_volumes(shapes: Shapes) -> Array:
    if shapes.exact_log_volume() is None and (line := LinePieces.of(shapes)):
        return np.c_[final_log_volumes(shapes, line.log_volume), np.zeros(len(shapes))]
    return log_volumes(shapes)


def _bounds(f: Callable[[Array], Any], shapes: Shapes) -> Array:
    found = np.full((len(shapes), 3), np.nan)
    if line := LinePieces.of(shapes):
        found = line.bounds(lambda numbers: ranges.values_of(f, numbers.reshape(-1, *shapes.manifold.shape)))
    if len(rows := np.flatnonzero(np.isnan(found[:, 0]))):
        found[rows] = ranges.bounds(particles_of(shapes.take(rows)), f)
    return found


def _radii(shapes: Shapes) -> Array:
    line = LinePieces.of(shapes)
    if line:
        return line.radius(shapes.centre)
    return ranges.whole_radius(shapes, lambda rows: ranges.radius(particles_of(shapes.take(rows))))


def _intervals(number: Coordinate, shapes: Shapes) -> list[list[Bounds]]:
    line = LinePieces.of(shapes)
    return line.intervals() if line else ranges.intervals(particles_of(shapes), number)


def _warn_of_sets(rows: Array, cause: str) -> None:
    warn(InputWarning(cause, rows[0], template=f"{len(rows)} sets, the first in {{place}}, {{cause}}"))
