"""Learning a tube: a score for each step, their common scale, and whether a simple score does as well."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from coverfold.compute.arrays import Array, root_mean_square
from coverfold.inputs.limits import check_dimension, check_units
from coverfold.learners.copula import Copula
from coverfold.learners.scaling import winsorise
from coverfold.learners.step_scales import StepScales, smoothed
from coverfold.manifolds import Manifold
from coverfold.scores.ball import Ball
from coverfold.scores.base import PreparedScore, Rows, Score, Scorer
from coverfold.scores.choice import MakeScore
from coverfold.scores.distribution import LocalDistribution
from coverfold.scores.ellipsoid import GivenEllipsoid
from coverfold.scores.tube import StepRows, Tube
from coverfold.sets.shapes import LevelSets
from coverfold.sets.volumes.integrals import log_volumes

Learn = Callable[[Manifold, Rows, Array, Array], Score]  # From a manifold, rows, responses and clusters

_POOLED_PAIRS = 3000  # A density for all steps learns from so many rows and steps, or from two steps a row.
_MOST_HELD_OUT = 600
_MEASURED_ROWS, _MEASURED_STEPS = 48, 5
_KNOWN = 1e-4  # A slice this much narrower than the widest is a step that is known, such as the start.


def tube_maker(shape: str | Score, make_step: MakeScore | None) -> MakeScore:
    """What makes a tube about predictions, from what makes that `shape` of score for one step."""

    def make(
        paths: Manifold, rows: Rows, points: Array, clusters: Array, rng: Any, n_jobs: int | None, codes: Any
    ) -> Tube:
        rival = None
        if isinstance(shape, str):
            rival = simple_tube(paths, rows, points, n_jobs, is_round=shape == "ball")
        if make_step is None:
            assert rival
            return rival

        def learn(*data: Any) -> Score:
            return make_step(*data, rng, n_jobs, codes)

        is_fixed = isinstance(shape, Score) and type(shape).fit is Score.fit
        settings: Any = {"rival": rival, "pools": shape == "density", "held_share": 1.0 if is_fixed else 0.3}
        return learn_tube(learn, paths, rows, points, clusters, rng, n_jobs, **settings)

    return make


def plain_tube(paths: Manifold, *, has_roots: bool) -> Tube:
    """The tube that learns nothing: the largest distance of any step, by its covariance if one is given."""
    manifold, none = _step_of(paths), np.empty((0, *paths.shape[1:]))
    score = GivenEllipsoid(manifold) if has_roots else Ball.of(manifold, none, none)
    return Tube(paths, StepRows(manifold), (score,), unscaled(paths))


def simple_tube(paths: Manifold, rows: Rows, points: Array, n_jobs: int | None, *, is_round: bool) -> Tube:
    """The largest standardised error. Slices are ellipsoids, or balls if they `are_round` in one unit."""
    manifold = _step_of(paths)
    check_units(manifold, points[:, -1])
    is_ball = is_round and len(manifold.split_by_unit(points[:1, 0])) == 1
    tube = plain_tube(paths, has_roots=not is_ball)
    if not is_ball and rows.roots is None:
        check_dimension(manifold)
        tube = replace(tube, step_rows=StepRows(manifold, roots=_error_shapes(manifold, rows, points)))
    scales = StepScales.learn(scores := _step_scores(tube, rows, points, n_jobs), are_distances=True)
    if (roots := tube.step_rows.roots) is None:
        return replace(tube, scales=scales)
    # The roots take over the steps' sizes, so that a density can start from them.
    sizes = scales.units * max(np.median(scores / -scales.units), 0.1) / np.sqrt(manifold.dim)
    step_rows = StepRows(manifold, roots=roots * sizes[:, None, None])
    return replace(tube, step_rows=step_rows, scales=StepScales(scales.tops, scales.units / sizes))


def learn_tube(
    learn: Learn,
    paths: Manifold,
    rows: Rows,
    points: Array,
    clusters: Array,
    rng: np.random.Generator,
    n_jobs: int | None,
    *,
    rival: Tube | None = None,
    pools: bool = False,
    held_share: float = 0.15,
) -> Tube:
    """A tube of the scores that `learn` makes: one for each step, or one that `pools` them all.

    Some rows are held out to put the scores on a common scale. A simple `rival` makes the sets instead,
    unless these rows show the learnt ones to be clearly smaller, and no larger at any step that is measured.
    """
    manifold, steps = _step_of(paths), paths.shape[0]
    step_rows = StepRows(manifold)
    if rival:
        whole = paths._embedding_size + (0 if rows.roots is None else paths.dim)
        step_rows = StepRows(manifold, whole, rival.step_rows.roots)
    fitted, held = _hold_out(clusters, held_share, rng)

    def learn_from(chosen: dict[int, Array]) -> Score:
        stacked = Rows._join([step_rows.at(rows[own], step) for step, own in chosen.items()])
        responses = np.concatenate([points[own, step] for step, own in chosen.items()])
        units = np.unique(clusters[np.concatenate(list(chosen.values()))], return_inverse=True)[1]
        return learn(manifold, stacked, responses, units)

    if pools:
        each = max(2, _POOLED_PAIRS // len(fitted))
        is_used = rng.random((len(fitted), steps)).argsort(axis=1) < each
        scores: tuple[Score, ...] = (learn_from({step: fitted[is_used[:, step]] for step in range(steps)}),)
    else:
        scores = tuple(learn_from({step: fitted}) for step in range(steps))
    tube = Tube(paths, step_rows, scores, unscaled(paths))
    found = _step_scores(tube, rows[held], points[held], n_jobs)
    # A user's score may be a density, which no threshold may take down to zero.
    in_logs = not isinstance(scores[0], PreparedScore) and bool((found > 0).all())
    tube = replace(tube, scales=StepScales.learn(found, in_logs=in_logs))
    if isinstance(scores[0].at(step_rows.at(rows[:1], 0)), LocalDistribution):
        errors = manifold.log(Scorer(tube, rows, n_jobs).centres(), points)
        tube = replace(tube, copula=Copula.learn(np.nan_to_num(errors), rng))
    if not rival:
        return tube
    own, simple = (_log_widths(each, rows[held], points[held], n_jobs) for each in (tube, rival))
    gains = (simple - own)[simple >= simple.max() + np.log(_KNOWN)]
    # The margin is about the standard error of a gain.
    margin = 0.8 / np.sqrt(len(held))
    if len(gains) and gains.min() > 0 and np.median(gains) > margin:
        return tube
    # The rival cannot see members, so with those it is the one that must be clearly smaller.
    if len(gains) and rows.members is not None and np.median(gains) > -2 * margin:
        return tube
    return replace(tube, scores=rival.scores, scales=rival.scales, densities=scores) if tube.copula else rival


def _step_of(paths: Manifold) -> Manifold:
    assert paths.step_manifold
    return paths.step_manifold


def unscaled(paths: Manifold) -> StepScales:
    """Scales that leave each step's score as it is."""
    return StepScales(np.zeros(paths.shape[0]), np.ones(paths.shape[0]))


def _step_scores(tube: Tube, rows: Rows, points: Array, n_jobs: int | None) -> Array:
    scorer = Scorer(tube, rows, n_jobs)
    return scorer.map(lambda local, block: local.step_scores(points[block, None])[:, 0], tube.steps)


def _hold_out(clusters: Array, share: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """The rows to fit, and about this share of whole clusters. A lone cluster is cut."""
    if share == 1:  # The score learns nothing.
        return np.arange(len(clusters)), np.arange(len(clusters))
    labels, units = np.unique(clusters, return_inverse=True)
    units = rng.permutation(len(labels))[units] if len(labels) > 1 else np.arange(len(units))
    last = np.sort(units)[min(int(share * len(units)), _MOST_HELD_OUT)]
    is_held = units < max(last, 1)
    return np.flatnonzero(~is_held | is_held.all()), np.flatnonzero(is_held)


def _error_shapes(manifold: Manifold, rows: Rows, points: Array) -> Array:
    """`(steps, dim, dim)` roots of the errors' second moments, up to each step's size."""
    errors = np.nan_to_num(manifold.log(rows.predicted, points))
    count, steps, dim = errors.shape
    errors = winsorise(errors.reshape(count, -1))
    spreads = root_mean_square(errors).reshape(steps, dim)
    errors = errors.reshape(count, steps, dim)
    units = np.where(spreads.any(axis=0), spreads.mean(axis=0), 1e-9 * manifold.tangent_scale(points[:, -1]))
    directions, ridge = errors / units, np.eye(dim)

    def moments(chosen: Array) -> Array:
        """The logarithm of an M-estimate, in which far rows weigh less, so that heavy tails add no noise."""
        own, found = directions[chosen].swapaxes(0, 1), np.broadcast_to(ridge, (steps, dim, dim))
        for _ in range(6):
            squares = ((own @ np.linalg.inv(found)) * own).sum(axis=2, keepdims=True)
            found = own.mT @ (own / (squares + np.median(squares, axis=1, keepdims=True) + 1e-300))
            found = found + ridge * (np.einsum("sii->s", found)[:, None, None] / dim / len(chosen) + 1e-300)
            found = found * (dim / np.einsum("sii->s", found))[:, None, None]
        return _mapped(np.log, found)

    return units[:, None] * np.linalg.cholesky(_mapped(np.exp, smoothed(moments, count)))


def _mapped(function: Callable[[Array], Array], matrices: Array) -> Array:
    """A function of symmetric matrices."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values)[:, None]) @ vectors.mT


def _log_widths(tube: Tube, rows: Rows, points: Array, n_jobs: int | None) -> Array:
    """The logarithms of a few steps' mean widths, in tubes that hold about nine in ten of these rows."""
    scores = Scorer(tube, rows, n_jobs).scores(points)
    threshold = np.quantile(scores, np.linspace(0.05, 0.15, 11), method="higher").mean()
    local: Any = tube.at(rows[:: 1 + len(rows) // _MEASURED_ROWS])
    sets = LevelSets(tube.manifold, local, np.full(len(local.rows), threshold))
    steps = np.unique(np.geomspace(1, tube.steps, _MEASURED_STEPS).round().astype(int) - 1)
    logs = [logsumexp(log_volumes(sets.at(step))[:, 0]) for step in steps]
    return np.array(logs) / tube.step_rows.manifold.dim
