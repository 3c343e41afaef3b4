"""How long the networks learn, and which stage of their training is kept."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from coverfold.compute.arrays import Array
from coverfold.compute.blas import serial_blas
from coverfold.learners.effort import Effort
from coverfold.learners.networks.network import Trainer, TrainingData
from coverfold.learners.networks.start import first_weights

_PATIENCE = 5
_RATE, _DECAY, _NOISE = 0.006, 0.1, 0.12
_MEMORY = 200  # Steps over which the weights are averaged
_AS_GOOD = 0.01  # A loss of mean log-likelihood that does not count
# The plain start's shares, against one network, at which none and all go back. Together they do better.
_PLAIN_SHARES = 0.55, 0.75


class Member(NamedTuple):
    """What sets one network of an ensemble apart."""

    held_out: Array
    seed: int


class Check(NamedTuple):
    """A network at one stage of its training."""

    weights: Array
    fits: Array  # The held-out rows' log-likelihoods


def train(data: TrainingData, ends: Array, effort: Effort, is_fixed: bool, member: Member) -> list[Check]:
    """The plain start, and then the network as it learns, until the held-out rows have long stopped gaining.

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
        plain, first = first_weights(data, ends, rows, is_fixed, rng)
        checks = [Check(plain, Trainer(plain, ends, data, batch).log_likelihoods(member.held_out))]
        trainer, best_fit, waited = Trainer(first, ends, data, batch), -np.inf, 0
        for check in range(effort.checks + 1 if len(member.held_out) else 0):
            left = 1 - check / (effort.checks + 1)
            if check:
                rate, noise_size = _RATE * min(1, 2 * left), _NOISE * left**2
                memory = float(min(_MEMORY, 2 * per_check // batch))
                visited = order[(check - 1) * per_check : check * per_check]
                trainer.train(visited, noise * noise_size, rate, _DECAY, memory)
            checks.append(Check(trainer.average.copy(), trainer.log_likelihoods(member.held_out)))
            if (fit := checks[-1].fits.mean()) > best_fit - _AS_GOOD:
                best_fit, waited = max(fit, best_fit), 0
            elif (waited := waited + 1) == _PATIENCE:
                break
    return checks


def best_weights(histories: list[list[Check]]) -> Array:
    """Each network's weights, at the stage that suits all their held-out rows together.

    Those rows also weigh that stage against the plain start, to which some or all then go back.
    """
    stages = [[own[min(k, len(own) - 1)] for own in histories] for k in range(max(map(len, histories)))]
    plain, *fits = (np.concatenate([check.fits for check in stage]) for stage in stages)
    if not fits:
        return np.array([check.weights for check in stages[0]])
    # A later stage that is about as good is preferred: few held-out rows stop too early by chance.
    means = np.nan_to_num(np.mean(fits, axis=1), nan=-np.inf)
    last = np.flatnonzero(means >= means.max() - _AS_GOOD)[-1]
    shares = np.linspace(0.025, 0.975, 20)[:, None]
    logs = np.logaddexp(np.log(shares) + plain, np.log1p(-shares) + np.fmax(fits[last], -1e9)).sum(axis=1)
    share = softmax(logs) @ shares[:, 0]
    count = round(np.interp(share, _PLAIN_SHARES, [0, len(histories)]))
    return np.array([check.weights for check in stages[0][:count] + stages[1 + last][count:]])
