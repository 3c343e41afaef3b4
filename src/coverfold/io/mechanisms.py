"""An earthquake's mechanism, given by the strike, dip and rake of a fault, as a rotation.

The matrix's columns are the tension, null and pressure axes, in north, east and down. Their signs mean
nothing, which is the symmetry D2, so a source's two planes give one point.
"""

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds import PointError


def from_strike_dip_rake(angles: Array) -> Array:
    """`(n, 3)` degrees, in Aki and Richards' convention, as `(n, 3, 3)` matrices."""
    if len(bad := np.flatnonzero((angles[:, 1] < 0) | (angles[:, 1] > 90))):
        raise PointError((int(bad[0]),), "a dip lies between 0 and 90")
    strike, dip, rake = np.radians(angles).T
    along, up = _plane(strike, dip)
    normal, slip = np.cross(along, up), np.cos(rake)[:, None] * along + np.sin(rake)[:, None] * up
    tension, pressure = (normal + slip) / np.sqrt(2), (normal - slip) / np.sqrt(2)
    return np.stack([tension, np.cross(pressure, tension), pressure], axis=-1)


def to_strike_dip_rake(matrices: Array) -> Array:
    """`(n, 3)` degrees for the steeper of each source's planes, whose strike is the better defined."""
    tension, pressure = matrices[..., 0], matrices[..., 2]
    a, b = (tension + pressure) / np.sqrt(2), (tension - pressure) / np.sqrt(2)
    normal, slip = np.where(abs(a[:, 2:]) <= abs(b[:, 2:]), [a, b], [b, a])
    normal, slip = np.where(normal[:, 2:] > 0, -1, 1) * np.array([normal, slip])
    strike, dip = np.arctan2(-normal[:, 0], normal[:, 1]), np.arccos(-normal[:, 2])
    along, up = _plane(strike, dip)
    rake = np.arctan2(np.vecdot(slip, up), np.vecdot(slip, along))
    return np.degrees(np.column_stack([strike % (2 * np.pi), dip, rake]))


def _plane(strike: Array, dip: Array) -> tuple[Array, Array]:
    """Unit vectors along the strike and up the dip."""
    along = np.column_stack([np.cos(strike), np.sin(strike), np.zeros_like(strike)])
    up = np.column_stack([np.cos(dip) * np.sin(strike), -np.cos(dip) * np.cos(strike), -np.sin(dip)])
    return along, up
