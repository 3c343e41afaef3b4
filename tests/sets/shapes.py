"""Sets whose truth is known in closed form."""

from copy import copy

import numpy as np

from coverfold.learners.mixture import TangentMixture
from coverfold.sets.prediction_sets import PredictionSets
from coverfold.sets.shapes import Shapes


class Blobs(Shapes):
    """Unions of ellipsoids {|A log(mode, y)| ≤ radius}, with a round cover of width `guess` at each mode."""

    def __init__(self, manifold, modes, radii, guess, stretch=None):
        super().__init__(manifold, modes[:, 0], radii[:, 0] == np.inf, radii[:, 0] == -np.inf)
        self.modes, self.radii, self.guess, self.stretch = modes, radii, guess, stretch

    def margin(self, points):
        margins = []
        for k in range(self.radii.shape[1]):
            mode = self.modes[:, k, None]
            if self.stretch is None:
                size = self.manifold.distance(mode, points)
            else:
                size = np.linalg.norm(self.manifold.log(mode, points) @ self.stretch.T, axis=-1)
            margins.append(self.radii[:, k, None] - size)
        return np.max(margins, axis=0)

    def cover(self):
        root, count = self.guess * np.eye(self.manifold.dim), self.radii.shape[1]
        return [TangentMixture.around(self.modes[:, k], root, 1 / count) for k in range(count)]

    def take(self, rows):
        taken = copy(self)
        for name in ("centre", "whole", "empty", "modes", "radii"):
            setattr(taken, name, getattr(self, name)[rows])
        return taken


class Shell(Blobs):
    """The points between half the radius and the radius: a set with a hole, which lacks its centre."""

    def margin(self, points):
        return self.radii / 4 - abs(super().margin(points) - self.radii / 4)


def blobs(manifold, modes, radii, guess=0.2, stretch=None, kind=Blobs, **options):
    """A batch, from modes `(m, K, *shape)` and radii `(m, K)`."""
    shapes = kind(manifold, np.array(modes, dtype=float), np.array(radii, dtype=float), guess, stretch)
    return PredictionSets(manifold, 0.9, shapes.take, np.arange(len(shapes)), **options)


def balls(manifold, centres, radii, **options):
    """A batch of one ball a row."""
    return blobs(
        manifold, np.array(centres, dtype=float)[:, None], np.array(radii, dtype=float)[:, None], **options
    )


def ball(manifold, centre, radius, **options):
    """A single set."""
    return balls(manifold, [centre], [radius], **options)[0]
