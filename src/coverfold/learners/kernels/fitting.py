"""Placing kernels on the training rows, and tuning their weights and bandwidths on held-out rows."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.optimize import minimize

from coverfold.compute.arrays import Array
from coverfold.compute.threads import map_blocks
from coverfold.learners.kernels.neighbours import Kernels
from coverfold.learners.pilot import PilotPrediction
from coverfold.learners.trees.forest import Forest
from coverfold.manifolds import Manifold

_SHRINKAGE = 0.15
_OVERSMOOTH = 1.2  # A set's edge lies where rows are sparse, and so wants more smoothing than the bulk does.
_WIDTH_POWERS = 0.2, 0.15  # Of the neighbours' squared error, and of the row's own
# The mean of a Gaussian prior on the coefficients, which counts as much as a few rows.
_PRIOR = np.array([-1.0, 0, 0, -0.7, 0, 0, 0])
_PRIOR_ROWS, _METRIC_ROWS = [0.5, 2, 2, 0.5, 2, 2, 2], 0.6
_BOUNDS = [(-6, 3), (-2, 2), (-3, 1), (-4, 0.3), (-1, 1), (-1, 1), (0, 1)]
_F = np.float32


def volume_ratios(manifold: Manifold, scale: Array, points: Array) -> Array:
    """The scaled embedding's volume over the manifold's, at each point."""

    def ratios(block: slice) -> Array:
        jacobians = manifold.embedding_jacobian(points[block]) / scale[:, None]
        logs = np.linalg.slogdet(jacobians.mT @ jacobians)[1] / 2
        return np.exp(np.where(logs < 600, logs, -np.inf))  # A kernel that would overflow is not used.

    return map_blocks(ratios, len(points), 4096, 1)


def fit_kernels(
    manifold: Manifold,
    scale: Array,
    points: Array,
    errors: Array,
    prediction: PilotPrediction,
    forest: Forest,
    held_out: Array,
    logs: Array,
    n_jobs: int | None,
) -> Kernels | None:
    """From the pilot's out-of-bag `prediction` of the rows, and its `errors` in the scaled embedding.

    They are tuned on the `held_out` rows, where the rest of the density has these `logs`. Kernels that do not
    pass Akaike's criterion are dropped, since they would only make the centre noisy.
    """
    queries = PilotPrediction(*(part[held_out] for part in prediction))
    responses = manifold.embed(points[held_out]) / scale
    kernels = _place(manifold, scale, points, errors, prediction, forest, n_jobs)
    likelihood = _Likelihood(kernels, forest, queries, responses, logs)
    kernels, gain = likelihood.maximise(_PRIOR, 10)
    if gain <= len(_PRIOR):
        return None
    width = kernels.inputs.shape[1]
    refined, more = likelihood.maximise(np.r_[kernels.coefficients, np.zeros(width)], 30)
    kernels = refined if more > gain + width / 2 else kernels
    return replace(kernels, widths=_OVERSMOOTH * kernels.widths)


def _place(
    manifold: Manifold,
    scale: Array,
    points: Array,
    errors: Array,
    prediction: PilotPrediction,
    forest: Forest,
    n_jobs: int | None,
) -> Kernels:
    """A kernel moves a little towards its row's prediction, which offsets the spread that it adds.

    It is wider where errors are large, and for a row far out in a tail.
    """
    squares = (errors**2).sum(axis=1, keepdims=True)
    overall = max(squares.mean(), 1e-18)
    nearby = forest.average(prediction.leaves, squares / overall, n_jobs)
    local, own = (0.1 + 0.9 * nearby) ** _WIDTH_POWERS[0], (0.5 + squares / overall / 2) ** _WIDTH_POWERS[1]
    widths = np.sqrt(overall / manifold.dim) * local * own
    centres = manifold.project(manifold.embed(points) - _SHRINKAGE * errors * scale)
    ratios = volume_ratios(manifold, scale, centres) * ~manifold.is_atom(points)
    inputs, centres = prediction.inputs.astype(np.float32), manifold.embed(centres) / scale
    return Kernels(inputs, prediction.mean, centres, widths[:, 0], ratios, manifold.dim, np.zeros(3), _PRIOR)


class _Likelihood:
    """What kernels add to the log-likelihood of held-out rows, as a function of their parameters.

    These are the coefficients, and then perhaps the logarithm of a factor on each input's squared distance.
    """

    def __init__(
        self, kernels: Kernels, forest: Forest, queries: PilotPrediction, responses: Array, logs: Array
    ) -> None:
        self.rows, weights, predictors = kernels.neighbours_of(forest, queries)
        usual = np.einsum("ij,sij->s", weights, predictors) / (weights.sum() or 1) * [0, 1, 1]
        self.kernels, self.inputs = replace(kernels, predictor_means=usual), queries.inputs.astype(_F)
        self.predictors = (predictors - usual[:, None, None]).reshape(3, -1).astype(_F)
        widths = kernels.widths[self.rows]
        gaps = (responses[:, None] - kernels.centres[self.rows]) / widths[..., None]
        moves = (queries.mean[:, None] - kernels.means[self.rows]) / widths[..., None]
        pairs = (gaps, gaps), (gaps, moves), (moves, moves)
        self.products = [np.einsum("ijk,ijk->ij", a, b).clip(-1e12, 1e12).astype(_F) for a, b in pairs]
        log_volumes = kernels.dim * np.log(np.sqrt(2 * np.pi) * kernels.widths)
        peaks = np.log(kernels.volume_ratios + 1e-300) - log_volumes
        self.peaks, self.weights = (peaks[self.rows] - logs[:, None]).astype(_F), weights.astype(_F)

    def maximise(self, start: Array, steps: int) -> tuple[Kernels, float]:
        """The best kernels, and their gain less the prior's penalty."""
        bounds = _BOUNDS + [(-8, 8)] * (len(start) - len(_BOUNDS))
        best = minimize(
            self.loss, start, method="L-BFGS-B", jac=True, bounds=bounds, options={"maxiter": steps}
        )
        metric = np.exp(best.x[7:] / 2) if len(start) > 7 else None
        return replace(self.kernels, coefficients=best.x[:7], metric=metric), -best.fun * len(self.rows)

    def loss(self, values: Array) -> tuple[float, Array]:
        """The negative of that gain for each row, and its gradient."""
        kernels, predictors, (gap, cross, move) = self.kernels, self.predictors, self.products
        slopes = values[:6].reshape(2, 3).astype(_F)
        follow = _F(values[6])
        factors = np.exp(values[7:], dtype=_F)
        if len(factors):
            distances = self._offsets @ factors + _F(kernels.squared_distance_offset)
            predictors = np.vstack([predictors[:2], np.log(distances) - _F(kernels.predictor_means[2])])
        logs = (slopes @ predictors).clip(-kernels.log_limit, kernels.log_limit)
        boost, widen = logs.reshape(2, *gap.shape)
        odds, narrow = self.weights * np.exp(boost), np.exp(-2 * widen)
        square = (gap - 2 * follow * cross + follow**2 * move) * narrow
        terms = odds * np.exp((self.peaks - kernels.dim * widen - square / 2).clip(-30, 30))
        above, below = 1 + terms.sum(axis=1, keepdims=True), 1 + odds.sum(axis=1, keepdims=True)
        terms /= above
        pulls = np.stack([terms - odds / below, terms * (square - kernels.dim)]).reshape(2, -1)
        by_input = (slopes[:, 2] @ pulls / distances) @ self._offsets * factors if len(factors) else []
        gradient = np.r_[
            (pulls @ predictors.T).ravel(), (terms * (cross - follow * move) * narrow).sum(), by_input
        ]
        excess = values - np.r_[_PRIOR, 0 * factors]
        prior = np.r_[_PRIOR_ROWS, np.full(len(factors), _METRIC_ROWS)] * excess
        loss = float(prior @ excess / 2 - np.log(above / below).sum())
        return loss / len(gap), (prior - gradient) / len(gap)

    @cached_property
    def _offsets(self) -> Array:
        offsets = self.kernels.inputs[self.rows]
        offsets -= self.inputs[:, None]
        return np.square(offsets, out=offsets).reshape(self.rows.size, -1)
