"""Where a network starts: at what linear regressions find of the errors' mean and size.

Steps along the gradient would reach that only after they had overfitted the other inputs.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from coverfold.compute.arrays import Array
from coverfold.learners.networks.network import DEGREES, TrainingData, activated, matrices
from coverfold.learners.ridge import Ridge

_MOST_ROWS = 5000
_ROBUST_DEGREES = 5.0  # Of the t under which the size is regressed
_SCORING_STEPS, _EM_STEPS = 4, 12
_KNOT, _SHARPNESS = 0.7, 2.0  # Where the size may bend, in standard deviations of its linear part
_UNUSED = -30.0  # A logit


def first_weights(
    data: TrainingData, ends: Array, rows: Array, is_fixed: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Weights whose sets are plain ellipsoids, and weights that part the components so that they can learn.

    The hidden layers are random, and the outputs ignore them, except for two units that may bend the size.
    """
    parted = np.zeros(np.diff(ends) @ ends[:-1], np.float32)
    *hidden, last = matrices(parted, ends)
    for matrix in hidden:
        matrix[:] = rng.standard_normal(matrix.shape) / np.sqrt(matrix.shape[1])
        matrix[:, 0] = 0.5 * rng.standard_normal(len(matrix))
    count, dim = len(data.chart_of), data.coordinates.shape[2]
    last[count, 0] = np.log(count * data.is_atom[rows].mean() + 1e-9)
    rows = rows[~data.is_atom[rows] | data.is_atom[rows].all()]
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    inputs, coordinates = data.inputs[rows].astype(float), data.coordinates[rows].astype(float)
    regression, lines = _Regression(inputs), np.zeros((2, 2 * dim, ends[0]))
    if not is_fixed:
        lines[:, :dim] = [regression.slopes(coordinates[:, chart].clip(-4, 4)) for chart in range(2)]
    elif not data.periods[1].any() and len(rows) > 5 * ends[0]:
        ridged = inputs.T @ inputs + 3 * np.eye(ends[0])
        lines[1, :dim] = np.linalg.solve(ridged, inputs.T @ coordinates[:, 1]).T
    errors = coordinates.swapaxes(0, 1) - inputs @ lines[:, :dim].mT
    for chart in range(1 if is_fixed else 2):
        lines[chart, dim:] = -regression.log_size(errors[chart])
    errors *= np.exp(inputs @ lines[:, dim:].mT)
    if bend := _bend(inputs, lines[0, dim], errors[0]):
        hidden[0][: len(bend.units)], moving = bend.units, 1 if is_fixed else 2
        errors[:moving] *= np.exp(-bend.logs)
        lines[:moving, dim:] -= bend.slopes
        own = slice(ends[0], ends[0] + len(bend.units))
        _components(last, count)[data.chart_of < moving, dim : 2 * dim, own] = -bend.gains
    spreads = np.sqrt((errors.clip(-4, 4) ** 2).mean(axis=1) + 1e-6)
    lines[:, dim:, 0] -= np.log(spreads)
    _components(last, count)[:, : 2 * dim, : ends[0]] = lines[data.chart_of]

    plain, own = parted.copy(), data.chart_of == 0
    shares, scales = _scale_mixture(((errors[0] / spreads[0]) ** 2).sum(axis=1), dim, int(own.sum()))
    plain_last = matrices(plain, ends)[-1]
    plain_last[:count, 0] = np.r_[np.log(count * shares), np.full(count - len(shares), _UNUSED)]
    _components(plain_last, count)[own, dim : 2 * dim, 0] -= np.log(scales)[:, None]

    for chart, outputs in zip(data.chart_of, _components(last, count), strict=True):
        apart = (data.chart_of == chart).sum() > 1
        outputs[:dim, 0] += 0.6 * apart * errors[chart, rng.integers(len(rows))].clip(-3, 3)
        outputs[dim : 2 * dim, 0] += 0.3 if apart else 0.1
    return plain, parted


class _Regression:
    """Ridge regressions on inputs whose first column is 1."""

    def __init__(self, inputs: Array) -> None:
        self.inputs, self.middle = inputs, inputs.mean(axis=0)
        self.ridge = Ridge(inputs - self.middle)

    def slopes(self, targets: Array) -> Array:
        """`(outputs, inputs)`, whose fits average 0. They are 0 unless an effect shows."""
        fit = self.ridge.fit(targets - targets.mean(axis=0))
        slopes = fit.slopes.T * fit.is_significant
        slopes[:, 0] -= slopes @ self.middle
        return slopes

    def log_size(self, errors: Array) -> Array:
        """The slopes of the errors' log-scale, by Fisher's scoring."""
        squares, dim = (errors**2).sum(axis=1, keepdims=True) + 1e-12, errors.shape[1]
        slopes = self.slopes(np.log(squares + np.median(squares) / 10) / 2)
        for _ in range(_SCORING_STEPS * bool(slopes.any())):
            logs = self.inputs @ slopes.T
            relative = squares * np.exp(-2 * logs)
            relative *= (dim - 0.4) / np.median(relative)
            scores = (_ROBUST_DEGREES + dim) * relative / (_ROBUST_DEGREES + relative)
            information = 2 * dim * _ROBUST_DEGREES / (_ROBUST_DEGREES + dim + 2)
            slopes = self.slopes(logs + scores / information)
        return slopes[0]


class _Bend(NamedTuple):
    """A correction to the errors' log-scale, which is linear in the inputs and in two hidden units."""

    units: Array  # Their weights
    slopes: Array  # Of the inputs
    gains: Array  # Of the units
    logs: Array  # Its value in each row


def _bend(inputs: Array, slopes: Array, errors: Array) -> _Bend | None:
    """How the log-scale curves along these slopes, if the errors that they have scaled show that it does."""
    if not slopes.any():
        return None
    along, one = slopes / (inputs @ slopes).std(), np.eye(len(slopes))[0]
    units = _SHARPNESS * (np.outer([1, -1], along) - _KNOT * one)
    line, curves = np.array([one, along]), activated(inputs @ units.T)
    # Only what no line explains is fitted, or this would undo the shrinkage of the slopes.
    straight = line.T @ np.linalg.lstsq(inputs @ line.T, curves)[0]
    terms = np.c_[inputs[:, 0], curves - inputs @ straight]
    gains = _Regression(terms).log_size(errors)[1:]
    return _Bend(units, -straight @ gains, gains, terms[:, 1:] @ gains[:, None]) if gains.any() else None


def _components(last: Array, count: int) -> Array:
    """A view of the last layer's weights: `(components, their outputs, earlier units)`."""
    return last[count + 1 :].reshape(count, -1, last.shape[1])


def _scale_mixture(squares: Array, dim: int, count: int) -> tuple[Array, Array]:
    """The shares and scales of t's about one centre, by EM, which together have the errors' own tails."""
    shares, variances = np.full(count, 1 / count), np.median(squares) / dim * 6.0 ** np.arange(count) + 1e-6
    for _ in range(_EM_STEPS):
        relative = squares / variances[:, None]
        logs = (np.log(shares) - dim / 2 * np.log(variances))[:, None]
        weights = softmax(logs - (DEGREES + dim) / 2 * np.log1p(relative / DEGREES), axis=0)
        totals = weights.sum(axis=1) + 0.1
        pulls = (weights * (DEGREES + dim) / (DEGREES + relative)) @ squares / dim
        shares, variances = totals / totals.sum(), (pulls + 0.1 * variances) / totals + 1e-6
    return shares, np.sqrt(variances)
