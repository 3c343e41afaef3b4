"""Geometry on plain arrays: the interface, and one file per manifold."""

from coverfold.manifolds import mechanism
from coverfold.manifolds.base import Manifold
from coverfold.manifolds.circle import Circle
from coverfold.manifolds.coordinates import Coordinate
from coverfold.manifolds.cylinder import Cylinder
from coverfold.manifolds.euclidean import Euclidean
from coverfold.manifolds.grassmann import Grassmann
from coverfold.manifolds.interval import Counts, Interval, LearntLine
from coverfold.manifolds.laws import check_manifold
from coverfold.manifolds.paths import Paths
from coverfold.manifolds.pose import Poses
from coverfold.manifolds.product import Product
from coverfold.manifolds.reading import PointError
from coverfold.manifolds.rotations import Rotations
from coverfold.manifolds.simplex import Simplex
from coverfold.manifolds.spd import SPD
from coverfold.manifolds.sphere import Sphere
from coverfold.manifolds.stiefel import Stiefel
from coverfold.manifolds.torus import Torus

__all__ = [
    "SPD",
    "Circle",
    "Coordinate",
    "Counts",
    "Cylinder",
    "Euclidean",
    "Grassmann",
    "Interval",
    "LearntLine",
    "Manifold",
    "Paths",
    "PointError",
    "Poses",
    "Product",
    "Rotations",
    "Simplex",
    "Sphere",
    "Stiefel",
    "Torus",
    "check_manifold",
    "mechanism",
]
