"""Points spread through each set, from which every search starts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.conformal.proposal import wrap
from coverfold.conformal.shapes import Shapes
from coverfold.conformal.volume import chunks, measure, round_size, settled_log_volumes, weigh
from coverfold.manifolds.base import Manifold


@dataclass(frozen=True)
class Cloud:
    """n points for each of m sets. An empty set has none inside, and nor has one of infinite volume."""

    shapes: Shapes
    points: Array  # (m, n, *shape)
    inside: Array  # (m, n)
    weights: Array  # (m, n): the share of the set's volume that each point stands for
    log_volume: Array  # (m,)

    @cached_property
    def places(self) -> Array:
        """`(m, n, D)`: the embedding in units of each set's spread, to tell near points from far ones."""
        drawn = round_size(self.shapes.manifold)
        embedded = np.where(self.inside[..., None], self.shapes.manifold.embed(self.points), 0)
        weights = self.weights[:, None, :drawn]
        embedded -= weights @ embedded[:, :drawn]
        spread = np.sqrt(weights @ embedded[:, :drawn] ** 2)
        return embedded / np.where(spread > 1e-12 * spread.max(axis=2, keepdims=True), spread, np.inf)


def survey(shapes: Shapes) -> Cloud:
    """Measure the sets, and spread points through them."""
    manifold, m, n = shapes.manifold, len(shapes), round_size(shapes.manifold)
    points = np.repeat(shapes.centre[:, None], n, axis=1)
    inside, weights, logs = np.zeros((m, n), bool), np.zeros((m, n)), np.zeros(m)
    if manifold.volume < np.inf and shapes.whole.any():
        points[shapes.whole], inside[shapes.whole] = manifold.sample_uniform(n, 0), True
        weights[shapes.whole] = 1 / n
    if not len(rows := np.flatnonzero(~shapes.whole & ~shapes.empty)):
        return Cloud(shapes, points, inside, weights, settled_log_volumes(shapes, logs))
    proper = shapes.take(rows)
    integral = measure(proper)
    logs[rows] = integral.log_value
    for part in chunks(np.arange(len(rows)), n, integral.proposal):
        draw = integral.proposal.take(part).draw(n, seed=n + 1)
        hits = holds(proper.take(part), draw.points, draw.valid)
        points[rows[part]], inside[rows[part]] = draw.points, hits
        weights[rows[part]] = weigh(draw, np.where(hits, 0.0, -np.inf))[0]
    # An island too small to be hit has, as a rule, a component of its own: try each one's middle.
    landmarks, valid = [proper.centre[:, None]], [~manifold.is_atom(proper.centre)[:, None]]
    for chart in proper.cover():
        middles, on_chart = step(manifold, chart.base, chart.means)
        landmarks.append(middles)
        valid.append(on_chart & (chart.shares > 0))
    tried = np.concatenate(landmarks, axis=1)
    extra, found = (
        np.repeat(shapes.centre[:, None], tried.shape[1], axis=1),
        np.zeros((m, tried.shape[1]), bool),
    )
    extra[rows], found[rows] = tried, holds(proper, tried, np.concatenate(valid, axis=1))
    points, inside = np.concatenate([points, extra], axis=1), np.c_[inside, found]
    return Cloud(
        shapes, points, inside, np.c_[weights, np.zeros(found.shape)], settled_log_volumes(shapes, logs)
    )


def step(manifold: Manifold, base: Array, v: Array) -> tuple[Array, Array]:
    """The points at coordinates `(m, k, dim)` from each row's base, and which did not leave the chart."""
    v, base = v.copy(), base[:, None]
    with np.errstate(all="ignore"):
        wrap(manifold, v)
        v[~(valid := np.isfinite(v).all(axis=2))] = 0
        valid &= manifold.volume_density(base, v) > 0
        return manifold.exp(base, np.where(valid[..., None], v, 0)), valid


def holds(shapes: Shapes, points: Array, valid: Array) -> Array:
    """Which of the valid points are inside. Some are so far away that their scores overflow."""
    with np.errstate(all="ignore"):
        return valid & shapes.contains(points)


def atom_of(manifold: Manifold) -> Array | None:
    """The outcome that has a probability but no volume, such as a calm, if the manifold has one."""
    somewhere = manifold.project(np.zeros((1, manifold._embedding_size)))
    return somewhere[0] if manifold.is_atom(somewhere)[0] else None


def holds_atom(shapes: Shapes) -> Array:
    """Which sets hold that outcome."""
    atom = atom_of(shapes.manifold)
    if atom is None:
        return np.zeros(len(shapes), bool)
    return shapes.contains(np.full((len(shapes), 1, *atom.shape), atom))[:, 0]
