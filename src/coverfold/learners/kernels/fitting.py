"""Placing kernels on the training rows, and tuning their weights and bandwidths on held-out rows."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_blocks
from coverfold.learners.kernels.neighbours import Kernels
from coverfold.learners.pilot import PilotPrediction
from coverfold.learners.trees.forest import Forest
from coverfold.manifolds import Manifold

_SHRINKAGE = 0.12
_WIDTH_POWERS = 0.2, 0.15  # Of the neighbours' squared error, and of the row's own
# The mean of a Gaussian prior on the coefficients, which counts as much as a few rows.
_PRIOR = np.array([-1.0, 0, 0, -0.7, 0, 0, 0])
_PRIOR_ROWS = 2.0


def place_kernels(
    manifold: Manifold,
    scale: Array,
    points: Array,
    errors: Array,
    prediction: PilotPrediction,
    forest: Forest,
) -> Kernels:
    """From the pilot's out-of-bag `prediction` of the rows, and its `errors` in the scaled embedding.

    A kernel moves a little towards its row's prediction, which offsets the spread that it adds. It is
    wider where errors are large, and for a row far out in a tail.
    """
    squares = (errors**2).sum(axis=1, keepdims=True)
    overall = max(squares.mean(), 1e-18)
    nearby = forest.average(prediction.leaves, squares / overall)
    local, own = (0.1 + 0.9 * nearby) ** _WIDTH_POWERS[0], (0.5 + squares / overall / 2) ** _WIDTH_POWERS[1]
    widths = np.sqrt(overall / manifold.dim) * local * own
    centres = manifold.project(manifold.embed(points) - _SHRINKAGE * errors * scale)

    def volume_ratio(block: slice) -> Array:
        jacobians = manifold.embedding_jacobian(centres[block]) / scale[:, None]
        logs = np.linalg.slogdet(jacobians.mT @ jacobians)[1] / 2
        return np.exp(np.where(logs < 600, logs, -np.inf))  # A kernel that would overflow is not used.

    volume_ratios = map_blocks(volume_ratio, len(points), 4096, 1) * ~manifold.is_atom(points)
    inputs, centres = prediction.inputs.astype(np.float32), manifold.embed(centres) / scale
    return Kernels(
        inputs, prediction.mean, centres, widths[:, 0], volume_ratios, manifold.dim, np.zeros(3), _PRIOR
    )


def tune_kernels(
    kernels: Kernels, forest: Forest, prediction: PilotPrediction, embedded: Array, network_logs: Array
) -> Kernels | None:
    """Tuned on held-out rows, where the networks have these log-densities; `None` if they do not help."""
    rows, weights, predictors = kernels.neighbours_of(forest, prediction)
    if not weights.any():
        return None
    usual = np.einsum("ij,sij->s", weights, predictors) / weights.sum() * [0, 1, 1]
    predictors = (predictors - usual[:, None, None]).reshape(3, -1).astype(np.float32)
    widths = kernels.widths[rows]
    gaps = (embedded[:, None] - kernels.centres[rows]) / widths[..., None]
    moves = (prediction.mean[:, None] - kernels.means[rows]) / widths[..., None]
    gap, cross, move = (
        np.einsum("ijk,ijk->ij", a, b).clip(-1e12, 1e12).astype(np.float32)
        for a, b in ((gaps, gaps), (gaps, moves), (moves, moves))
    )
    peaks = np.log(kernels.volume_ratios[rows] + 1e-300) - kernels.dim * np.log(np.sqrt(2 * np.pi) * widths)
    peaks, weights = (peaks - network_logs[:, None]).astype(np.float32), weights.astype(np.float32)
    penalty = _PRIOR_ROWS / len(rows) * np.array([0.25, 1, 1, 0.25, 1, 1, 1])

    def loss(coefficients: Array) -> tuple[float, Array]:
        follow = np.float32(coefficients[6])
        boost, widen = (coefficients[:6].reshape(2, 3).astype(np.float32) @ predictors).reshape(
            2, *rows.shape
        )
        odds, narrow = (
            weights * np.exp(boost.clip(-kernels.log_limit, kernels.log_limit)),
            np.exp(-2 * widen.clip(-kernels.log_limit, kernels.log_limit)),
        )
        square = (gap - 2 * follow * cross + follow**2 * move) * narrow
        terms = odds * np.exp((peaks - kernels.dim * widen - square / 2).clip(-30, 30))
        above, below = 1 + terms.sum(axis=1, keepdims=True), 1 + odds.sum(axis=1, keepdims=True)
        terms /= above
        pulls = np.stack([terms - odds / below, terms * (square - kernels.dim)]).reshape(2, -1) @ predictors.T
        gradient = np.r_[pulls.ravel(), (terms * (cross - follow * move) * narrow).sum()] / len(rows)
        offset = coefficients - _PRIOR
        return float(penalty @ offset**2 / 2 - np.log(above / below).mean()), penalty * offset - gradient

    bounds = [(-6, 3), (-2, 2), (-3, 1), (-4, 0.3), (-1, 1), (-1, 1), (0, 1)]
    best = minimize(loss, _PRIOR, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 15})
    if -best.fun <= len(_PRIOR) / len(rows):  # Akaike's criterion. Needless kernels make the centre noisy.
        return None
    return replace(kernels, predictor_means=usual, coefficients=best.x)
