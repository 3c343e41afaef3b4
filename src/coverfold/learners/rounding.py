"""Finding and undoing the rounding of responses, so that no bandwidth collapses onto their grid."""

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds import Manifold

_MOST_ROWS = 50_000  # A grid that these rows do not show is too fine to matter.


def resolution(manifold: Manifold, points: Array) -> Array:
    """`(dim,)`: the step of the grid on which `points` lie, in tangent units; 0 where there is none."""
    parts = manifold.split_by_unit(points[:: 1 + len(points) // _MOST_ROWS])
    return np.concatenate([_steps(own, part[~(own.is_atom(part) | atom)]) for own, part, atom, _ in parts])


def dither(manifold: Manifold, points: Array, steps: Array, rng: np.random.Generator) -> Array:
    """The points, each spread uniformly over the part of its grid cell that lies on the manifold."""
    spread = points.copy()
    waiting = np.flatnonzero(~manifold.is_atom(points) & steps.any())
    for _ in range(32):
        if not len(waiting):
            break
        moves = rng.uniform(-0.5, 0.5, (len(waiting), manifold.dim)) * steps
        inside = manifold.volume_density(points[waiting], moves) > 0
        spread[waiting[inside]] = manifold.exp(points[waiting[inside]], moves[inside])
        waiting = waiting[~inside]
    return spread


def _steps(manifold: Manifold, points: Array) -> Array:
    if len(points) < 3:
        return np.zeros(manifold.dim)
    if points[0].size == manifold.dim:  # Flat: each number of a point is one tangent coordinate.
        embedded = manifold.embed(points[:99])  # Counted from a wild point, all others would look equal.
        origin = points[abs(embedded - np.median(embedded, axis=0)).max(axis=1).argmin()]
        return np.array([_step(column) for column in manifold.log(origin, points).T])
    return np.full(manifold.dim, _spacing(manifold, points))


def _step(values: Array) -> float:
    """The step of a grid of numbers, which may be uneven, as after a change of unit and a second rounding."""
    values = np.sort(values)
    bulk = values[-1 - len(values) // 10] - values[len(values) // 10]
    firsts = np.flatnonzero(np.diff(values, prepend=-np.inf) > 1e-9 * bulk)
    counts = np.diff(firsts, append=len(values))
    if len(counts) < 2:
        return 0.0
    # The commonest value may be a floor, or a code. Rare ones may lie between the grid's lines.
    others = np.delete(counts, counts.argmax())
    usual = np.median(np.repeat(others, others))
    gaps = np.diff(values[firsts[counts >= usual / 10]])
    for guess in np.quantile(gaps, [0.5, 0.1], method="lower"):
        agreement = np.cos(2 * np.pi * gaps / guess).mean()
        # By chance, the agreement is 0 with a standard deviation of 1/√(2·gaps).
        if agreement > max(0.6, 3.5 / np.sqrt(len(gaps))) or (agreement > 0.999 and len(gaps) > 3):
            break
    else:
        if usual < 5:
            return 0.0
        guess = np.quantile(gaps, 0.5, method="lower")  # Few or uneven values, but each is met often.
    gaps = gaps[gaps < 1.6 * guess]
    return float(gaps.sum() / np.maximum(1, np.rint(gaps / guess)).sum())


def _spacing(manifold: Manifold, points: Array) -> float:
    """The usual distance from a repeated point to the nearest other, if many points are repeated."""
    embedded = manifold.embed(points)
    keys = np.round(embedded / manifold.embedding_scale(points), 10) + 0.0  # Adding 0 turns −0 into 0.
    _, firsts, counts = np.unique(
        np.ascontiguousarray(keys).view(f"V{keys[0].nbytes}"), return_index=True, return_counts=True
    )
    repeated = np.flatnonzero(counts > 1)
    if len(repeated) < 3 or counts[repeated].sum() - counts.max() < 0.25 * (len(points) - counts.max()):
        return 0.0
    from scipy.spatial import KDTree

    chosen = firsts[repeated[:: 1 + len(repeated) // 500]]
    nearest = firsts[KDTree(keys[firsts]).query(keys[chosen], k=2)[1][:, 1]]
    return float(np.median(manifold.distance(points[chosen], points[nearest])))
