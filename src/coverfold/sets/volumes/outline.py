"""The area of a two-dimensional lump, from its outline, which takes far fewer points to find than to fill."""

import math

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.mixture import TangentMixture
from coverfold.sets.shapes import Shapes

_RAYS, _HALVINGS = 64, 6
_REACH = 1.0  # The logarithm of the most by which a ray's length may differ from the ellipse's radius
_BLUR = 0.06  # Of that logarithm: the outline need not explain points nearer to it than this.

_DIRECTIONS = np.exp(2j * np.pi * np.arange(_RAYS) / _RAYS).view(float).reshape(_RAYS, 2)
_RESOLUTION = 2 * _REACH / 2**_HALVINGS
# Each ray rounds to a grid of its own, so that their errors cancel.
_SHORTEST = math.log(2) / 2 - _REACH + _RESOLUTION * (np.arange(_RAYS) * (math.sqrt(5) - 1) / 2 % 1)


def outlined_areas(shapes: Shapes, ellipse: TangentMixture, points: Array, inside: Array) -> Array:
    """`(2, m)`: log-areas, and their relative errors; infinite where the outline is not the whole story.

    The `ellipse` has twice each set's covariance. `points` are spread through and around the set, and must
    be `inside` just where they are within the outline. Those at the ellipse's base are not asked.
    """
    manifold, base, root = shapes.manifold, ellipse.base[:, None], ellipse.roots[:, 0]
    rays = _DIRECTIONS @ root.swapaxes(1, 2)

    def along(log_lengths: Array) -> Array:
        return ellipse.means + np.exp(log_lengths)[..., None] * rays

    edge = np.tile(_SHORTEST, (len(shapes), 1))
    for step in _REACH / 2 ** np.arange(_HALVINGS):
        v = along(edge + step)
        charted = manifold.volume_density(base, v) > 0
        tried = manifold.exp(base, np.where(charted[..., None], v, 0))
        edge += step * (charted & ~manifold.is_atom(tried) & shapes.contains(tried))
    found = (edge > _SHORTEST) & (edge < _SHORTEST + 2 * _REACH - 1.5 * _RESOLUTION)
    edge += _RESOLUTION / 2

    nodes, weights = np.polynomial.legendre.leggauss(3)
    sectors = np.exp(2 * edge) * sum(
        weight * share * manifold.volume_density(base, along(edge + math.log(share)))
        for share, weight in zip((nodes + 1) / 2, weights / 2, strict=True)
    )
    # A sum around a circle errs by the waves that are too short for it, which are weaker than its shortest.
    waves = np.array([abs(np.fft.rfft(row)) for row in sectors])
    errors = np.sqrt(2 * (waves[:, -8:] ** 2).mean(axis=1)) / waves[:, 0]
    logs = np.log(waves[:, 0] * 2 * np.pi / _RAYS) + np.log(root[:, 0, 0]) + np.log(root[:, 1, 1])
    asked = (points != base).reshape(*inside.shape, -1).any(axis=2) | inside
    beyond = _beyond(edge, manifold.log(base, points) - ellipse.means, root)
    explained = ~asked | np.where(inside, beyond < 1, beyond > -1)
    return np.array([logs, np.where(found.all(axis=1) & explained.all(axis=1), errors, np.inf)])


def _beyond(edge: Array, offsets: Array, root: Array) -> Array:
    """How far outside the outline each point is, in units of the outline's blur there."""
    x = offsets[..., 0] / root[:, 0, :1]
    y = (offsets[..., 1] - root[:, 1, :1] * x) / root[:, 1, 1:]
    sector = np.floor(np.arctan2(y, x) * (_RAYS / (2 * np.pi))).astype(np.int64) % _RAYS
    sector += _RAYS * np.arange(len(edge))[:, None]
    following = np.roll(edge, -1, axis=1)
    middles, blurs = (edge + following) / 2, _BLUR + abs(edge - following) / 2
    return (np.log(x * x + y * y) / 2 - middles.take(sector)) / blurs.take(sector)
