"""A position and an orientation, as the product of the two."""

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds.base import Manifold
from coverfold.manifolds.euclidean import Euclidean
from coverfold.manifolds.layout import Guess, turn_axes, words
from coverfold.manifolds.product import Product
from coverfold.manifolds.rotations import RotationLayout


class PoseLayout(RotationLayout, name="pose"):
    takes = "a position x, y, z and then a quaternion, or 3 angles with --euler"

    def build(self) -> Manifold:
        self.require_count(self.count == (6 if self.given.euler else 7))
        return Product(Euclidean(3), self.build_rotations(self.count - 3))

    def to_points(self, values: Array) -> Array:
        return np.c_[values[:, :3], super().to_points(values[:, 3:]).reshape(-1, 9)]

    def to_values(self, points: Array) -> Array:
        return np.c_[points[:, :3], super().to_values(points[:, 3:].reshape(-1, 3, 3))]

    def guess_order(self, values: Array) -> Guess | None:
        letters = [words(name)[-1:] for name in self.names]
        if set(letters[:4]) == set("wxyz") and letters[4:] == list("xyz"):
            return Guess([*self.names[4:], *self.names[:4]], "a pose's position comes first")
        return super().guess_order(values)

    def coordinate_names(self) -> list[str]:
        return [*self.names[:3], *super().coordinate_names()[3:]]

    def tangent_axes(self) -> dict[str, float]:
        return dict.fromkeys(self.names[:3], 1.0) | turn_axes(3)
