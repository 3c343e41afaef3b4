"""An earthquake's mechanism, given by the strike, dip and rake of a fault, as a rotation.

The matrix's columns are the tension, null and pressure axes, in north, east and down. Their signs mean
nothing, which is the symmetry D2, so a source's two planes give one point.
"""

import re

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds.layout import Guess, Layout, words
from coverfold.manifolds.reading import refuse
from coverfold.manifolds.rotations import Rotations


class MechanismLayout(Layout, name="mechanism"):
    """Degrees, in Aki and Richards' convention."""

    takes = "the strike, dip and rake of a fault, in degrees"
    has_turns = True

    def build(self) -> Rotations:
        self.require_count(self.count == 3)
        self.require_degrees(360.0, 0.0, 360.0)
        return Rotations("D2")

    def to_points(self, values: Array) -> Array:
        refuse((values[:, 1] < 0) | (values[:, 1] > 90), lambda _: "a dip lies between 0 and 90")
        strike, dip, rake = np.radians(values).T
        along, up = _plane(strike, dip)
        normal, slip = np.cross(along, up), np.cos(rake)[:, None] * along + np.sin(rake)[:, None] * up
        tension, pressure = (normal + slip) / np.sqrt(2), (normal - slip) / np.sqrt(2)
        return np.stack([tension, np.cross(pressure, tension), pressure], axis=-1)

    def to_values(self, points: Array) -> Array:
        """The steeper of each source's planes, whose strike is the better defined."""
        tension, pressure = points[..., 0], points[..., 2]
        a, b = (tension + pressure) / np.sqrt(2), (tension - pressure) / np.sqrt(2)
        normal, slip = np.where(abs(a[:, 2:]) <= abs(b[:, 2:]), [a, b], [b, a])
        normal, slip = np.where(normal[:, 2:] > 0, -1, 1) * np.array([normal, slip])
        strike, dip = np.arctan2(-normal[:, 0], normal[:, 1]), np.arccos(-normal[:, 2])
        along, up = _plane(strike, dip)
        rake = np.arctan2(np.vecdot(slip, up), np.vecdot(slip, along))
        return np.degrees(np.column_stack([strike % (2 * np.pi), dip, rake]))

    def guess_order(self, values: Array) -> Guess | None:
        forms = (r"strike|\bstr\b", "dip", "rak")
        found = [name for form in forms for name in self.names if re.search(form, words(name))]
        rule = "--manifold mechanism takes strike, dip and then rake"
        return Guess(found, rule) if sorted(found) == sorted(self.names) else None


def _plane(strike: Array, dip: Array) -> tuple[Array, Array]:
    """Unit vectors along the strike and up the dip."""
    along = np.column_stack([np.cos(strike), np.sin(strike), np.zeros_like(strike)])
    up = np.column_stack([np.cos(dip) * np.sin(strike), -np.cos(dip) * np.cos(strike), -np.sin(dip)])
    return along, up
