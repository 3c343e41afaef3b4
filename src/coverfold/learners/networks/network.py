"""A small neural network whose outputs are the parameters of a mixture of Student t's.

Every layer reads the inputs and all earlier layers, so linear trends cost it nothing. The outputs are one
logit per component, one for the atom, and then for each component its mean, the logarithms of the
diagonal of its inverse Cholesky root, and, if it is correlated, the entries below that diagonal.
"""

from math import exp, log, sqrt
from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array, times_rows
from coverfold.compute.jit import kernel, vector_kernel

DEGREES = 12.0
LOG_SCALE_LIMIT = 12.0
_F = np.float32


class TrainingData(NamedTuple):
    """Training rows, with each response in the coordinates of every chart."""

    inputs: Array  # (rows, inputs), the first of which is 1
    coordinates: Array  # (rows, charts, dim)
    log_jacobians: Array  # (rows, charts): the volume per unit of coordinates
    is_atom: Array
    chart_of: Array  # (components,)
    periods: Array  # (charts, dim), 0 where a coordinate does not wrap


def layer_sizes(inputs: int, hidden: tuple[int, ...], outputs: int) -> Array:
    """Where each layer's units end, the inputs first."""
    return np.cumsum([inputs, *hidden, outputs])


def matrices(weights: Array, ends: Array) -> list[Array]:
    """Views of the flat weights, one `(units, earlier units)` matrix a layer."""
    parts = np.split(weights, np.cumsum(np.diff(ends) * ends[:-1])[:-1])
    return [part.reshape(-1, earlier) for part, earlier in zip(parts, ends[:-1], strict=True)]


def forward(weights: Array, ends: Array, inputs: Array) -> Array:
    """The outputs for each row of inputs."""
    activations = inputs
    for matrix in matrices(weights, ends):
        layer = times_rows(matrix, activations)
        if activations.shape[1] < ends[-2]:
            activations = np.concatenate([activations, activated(layer)], axis=1)
    return layer


def activated(layer: Array) -> Array:
    """A hidden layer's `(rows, units)` outputs. It may overwrite the sums that it is given."""
    layer = layer.astype(_F, copy=False)
    _activate(layer, np.empty_like(layer))
    return layer


class Trainer:
    """Adam, with a running average of the weights that serves as the network."""

    def __init__(self, weights: Array, ends: Array, data: TrainingData, batch: int) -> None:
        self.data, self.ends, self.batch, self.steps = data, ends, batch, 0
        self.state = np.zeros((5, len(weights)), _F)
        self.state[:2] = weights
        self.average = self.state[1]
        self.activations = np.zeros((4, ends[-1], batch), _F)
        self.scratch = np.zeros((len(data.chart_of), 3 * data.coordinates.shape[2] + 2), _F)

    def train(self, rows: Array, noise: Array, rate: float, decay: float, memory: float) -> None:
        """One step for each batch of rows, with `noise` added to their inputs."""
        self._run(rows, noise, rate, decay, memory)
        self.steps += len(rows) // self.batch

    def log_likelihoods(self, rows: Array) -> Array:
        """Under the averaged weights, up to the t's constant."""
        padded = np.resize(rows, -(-len(rows) // self.batch) * self.batch)
        return self._run(padded, np.zeros((1, self.ends[0]), _F), 0.0, 0.0, 0.0)[: len(rows)]

    def _run(self, rows: Array, noise: Array, rate: float, decay: float, memory: float) -> Array:
        fits = np.empty(len(rows))
        work = (self.state, self.ends, self.activations, self.scratch, fits)
        _run(*self.data, rows, noise, rate, decay, memory, self.steps, *work)
        return fits


@kernel
def _activate(values: Array, slopes: Array) -> None:
    """A smooth rectifier that needs no exponential, in place."""
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            z = values[i, j]
            inverse = _F(1) / np.sqrt(_F(1) + z * z)
            gate = _F(0.5) + _F(0.5) * z * inverse
            values[i, j] = z * gate
            slopes[i, j] = gate + _F(0.5) * z * inverse * inverse * inverse


@vector_kernel
def _run(
    inputs: Array,
    coordinates: Array,
    log_jacobians: Array,
    is_atom: Array,
    chart_of: Array,
    periods: Array,
    rows: Array,
    noise: Array,
    rate: float,
    decay: float,
    memory: float,
    step: int,
    state: Array,
    ends: Array,
    activations: Array,
    scratch: Array,
    fits: Array,
) -> None:
    weights, gradient = state[0 if rate else 1], state[2]
    values, slopes, errors, passed = activations[0], activations[1], activations[2], activations[3]
    batch, layers, first_output = values.shape[1], len(ends) - 1, ends[-2]
    for first in range(0, len(rows), batch):
        for b in range(batch):
            row, noise_at = rows[first + b], (first + b) % len(noise)
            for j in range(ends[0]):
                values[j, b] = inputs[row, j] + noise[noise_at, j]
        at = 0
        for layer in range(layers):
            low, high = ends[layer], ends[layer + 1]
            np.dot(
                weights[at : at + (high - low) * low].reshape(high - low, low), values[:low], values[low:high]
            )
            at += (high - low) * low
            if layer < layers - 1:
                _activate(values[low:high], slopes[low:high])
        for j in range(len(errors)):
            for b in range(batch):
                errors[j, b] = 0
        outputs, output_errors = values[first_output:], errors[first_output:]
        for b in range(batch):
            row = rows[first + b]
            fits[first + b] = _fit(
                outputs,
                b,
                coordinates,
                log_jacobians,
                row,
                is_atom[row],
                chart_of,
                periods,
                scratch,
                output_errors,
            )
        if not rate:
            continue
        for layer in range(layers - 1, -1, -1):
            low, high = ends[layer], ends[layer + 1]
            size = (high - low) * low
            at -= size
            for j in range(low, high if layer < layers - 1 else low):
                for b in range(batch):
                    errors[np.uint32(j), b] *= slopes[np.uint32(j), b]
            np.dot(errors[low:high], values[:low].T, gradient[at : at + size].reshape(high - low, low))
            if layer:
                np.dot(weights[at : at + size].reshape(high - low, low).T, errors[low:high], passed[:low])
                for j in range(low):
                    for b in range(batch):
                        errors[j, b] += passed[j, b]
        step += 1
        _adam(state, rate, decay, max(1 / memory, 1 / step), step)


@vector_kernel
def _fit(
    outputs: Array,
    b: int,
    coordinates: Array,
    log_jacobians: Array,
    row: int,
    is_atom: bool,
    chart_of: Array,
    periods: Array,
    scratch: Array,
    errors: Array,
) -> float:
    """One row's log-likelihood. Column b of `errors` receives the gradient of its negative."""
    count, dim = len(chart_of), coordinates.shape[2]
    stride = (len(outputs) - count - 1) // count
    correlated = stride > 2 * dim
    top_logit, top = outputs[count, b], _F(-1e30)
    for k in range(count):
        top_logit = max(top_logit, outputs[k, b])
        at, chart = count + 1 + k * stride, chart_of[k]
        entry, square, level = at + 2 * dim, _F(0), outputs[k, b] - log_jacobians[row, chart]
        for i in range(dim):
            gap, period = coordinates[row, chart, i] - outputs[at + i, b], periods[chart, i]
            if period:
                gap -= period * np.floor(gap / period + _F(0.5))
            log_precision = min(max(outputs[at + dim + i, b], _F(-LOG_SCALE_LIMIT)), _F(LOG_SCALE_LIMIT))
            whitened = gap
            for j in range(i if correlated else 0):
                whitened += outputs[entry, b] * scratch[k, j]
                entry += 1
            precision = exp(log_precision)
            whitened *= precision
            scratch[k, i], scratch[k, dim + i], scratch[k, 2 * dim + i] = gap, whitened, precision
            square += whitened * whitened
            level += log_precision
        level -= _F(0.5 * (DEGREES + dim)) * log(_F(1) + square * _F(1 / DEGREES))
        scratch[k, 3 * dim], scratch[k, 3 * dim + 1] = level, _F(DEGREES + dim) / (_F(DEGREES) + square)
        top = max(top, level)
    prior, total = _F(0), _F(0)
    for k in range(count + 1):
        errors[k, b] = exp(max(outputs[k, b] - top_logit, _F(-20)))
        prior += errors[k, b]
    for k in range(count + 1):
        errors[k, b] /= prior
    if is_atom:
        errors[count, b] -= 1
        return outputs[count, b] - top_logit - log(prior)
    for k in range(count):
        scratch[k, 3 * dim] = exp(max(scratch[k, 3 * dim] - top, _F(-20)))
        total += scratch[k, 3 * dim]
    for k in range(count):
        share = scratch[k, 3 * dim] / total
        errors[k, b] -= share
        at = count + 1 + k * stride
        entry = at + 2 * dim
        for i in range(dim if share > 1e-4 else 0):
            pull = share * scratch[k, 3 * dim + 1] * scratch[k, dim + i]
            errors[at + dim + i, b] = pull * scratch[k, dim + i] - share
            pull *= scratch[k, 2 * dim + i]
            errors[at + i, b] -= pull
            for j in range(i if correlated else 0):
                errors[entry, b] = pull * scratch[k, j]
                errors[at + j, b] -= pull * outputs[entry, b]
                entry += 1
    return top - top_logit + log(total / prior)


@vector_kernel
def _adam(state: Array, rate: float, decay: float, forgetting: float, step: int) -> None:
    weights, average, gradient, momentum, power = state[0], state[1], state[2], state[3], state[4]
    pace = _F(rate * min(1.0, step / 20) * sqrt(1 - exp(-0.01 * step)))
    keep, blend = _F(1 - rate * decay), _F(forgetting)
    for i in range(len(weights)):
        slope = gradient[i] + _F(1e-12)  # Keeps idle weights' moments clear of slow subnormal numbers
        momentum[i] += _F(0.1) * (slope - momentum[i])
        power[i] += _F(0.01) * (slope * slope - power[i])
        weights[i] = keep * weights[i] - pace * momentum[i] / (np.sqrt(power[i]) + _F(1e-4))
        average[i] += blend * (weights[i] - average[i])
