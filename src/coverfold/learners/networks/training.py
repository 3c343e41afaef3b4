"""How one network starts, how long it learns, and when it stops."""

from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.blas import serial_blas
from coverfold.learners.effort import Effort
from coverfold.learners.networks.network import Trainer, TrainingData, matrices

_PATIENCE = 5
_RATE, _DECAY, _NOISE = 0.006, 0.1, 0.12
_MEMORY = 200  # Steps over which the weights are averaged
_AS_GOOD = 0.01  # A loss of mean log-likelihood that does not count


class Member(NamedTuple):
    """What sets one network of an ensemble apart."""

    held_out: Array
    seed: int


def train(data: TrainingData, ends: Array, effort: Effort, member: Member) -> Array:
    """The weights that did best on the held-out rows.

    Noise on the inputs fades as training goes on, so the choice of when to stop is also that of how
    smooth to be.
    """
    rng, count = np.random.default_rng(member.seed), len(data.inputs)
    rows = np.delete(np.arange(count), member.held_out)
    batch = 64 if count < 30_000 else 128
    per_check = -(-int(effort.visits) // (effort.checks * batch)) * batch
    order = np.concatenate([rng.permutation(rows) for _ in range(per_check * effort.checks // len(rows) + 1)])
    noise = rng.standard_normal((min(per_check, 4099), ends[0]), np.float32)
    noise[:, 0] = 0
    with serial_blas():
        trainer = Trainer(_first_weights(data, ends, rows, rng), ends, data, batch)
        best, best_fit, waited = trainer.average.copy(), -np.inf, 0
        for check in range(effort.checks + 1 if len(member.held_out) else 0):
            left = 1 - check / (effort.checks + 1)
            if check:
                rate, noise_size = _RATE * min(1, 2 * left), _NOISE * left**2
                memory = float(min(_MEMORY, 2 * per_check // batch))
                trainer.train(
                    order[(check - 1) * per_check : check * per_check],
                    noise * noise_size,
                    rate,
                    _DECAY,
                    memory,
                )
            fit = trainer.log_likelihoods(member.held_out).mean()
            # A later network that is about as good is preferred: few held-out rows stop too early by chance.
            if fit > best_fit - _AS_GOOD:
                best, best_fit, waited = trainer.average.copy(), max(fit, best_fit), 0
            elif (waited := waited + 1) == _PATIENCE:
                break
    return best


def _first_weights(data: TrainingData, ends: Array, rows: Array, rng: np.random.Generator) -> Array:
    """Random hidden layers under outputs that ignore them, and give a sound density from the start."""
    weights = np.zeros(np.diff(ends) @ ends[:-1], np.float32)
    *hidden, last = matrices(weights, ends)
    for matrix in hidden:
        matrix[:] = rng.standard_normal(matrix.shape) / np.sqrt(matrix.shape[1])
        matrix[:, 0] = 0.5 * rng.standard_normal(len(matrix))
    count, dim = len(data.chart_of), data.coordinates.shape[2]
    last[count, 0] = np.log(count * data.is_atom[rows].mean() + 1e-9)
    sample = rows[:: 1 + len(rows) // 5000]
    inputs, fixed = data.inputs[sample].astype(float), data.coordinates[sample, 1].astype(float)
    slopes = np.zeros((ends[0], dim))
    if not data.periods[1].any() and len(sample) > 5 * ends[0]:
        slopes = np.linalg.solve(inputs.T @ inputs + 3 * np.eye(ends[0]), inputs.T @ fixed)
    residuals = data.coordinates[sample, 0], fixed - inputs @ slopes
    for chart, outputs in zip(
        data.chart_of, last[count + 1 :].reshape(count, -1, last.shape[1]), strict=True
    ):
        errors, apart = residuals[chart], (data.chart_of == chart).sum() > 1
        outputs[:dim, : ends[0]] = slopes.T * chart
        outputs[:dim, 0] += 0.6 * apart * errors[rng.integers(len(errors))].clip(-3, 3)
        spread = np.sqrt((errors.clip(-4, 4) ** 2).mean(axis=0) + 1e-6)
        outputs[dim : 2 * dim, 0] = (0.3 if apart else 0.1) - np.log(spread)
    return weights
