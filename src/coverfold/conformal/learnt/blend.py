"""Held-out rows, and the shares of a mixture that suit them best."""

import numpy as np

from coverfold.compute.arrays import Array

_MOST_HELD_OUT = 1500
_LEAST_FIRST_SHARE = 0.15
_MOST_PARTS = 3
TUNE = dict(worth=0.003, small=2500, share=0.1, big=2)


def folds(units: Array, rng: np.random.Generator) -> list[Array]:
    """The rows that each network holds out: whole units if there are enough, and no row twice."""
    count = len(units)
    if units.max() < 9:
        units = np.arange(count)
    networks = 4 if count < TUNE["small"] else TUNE["big"]
    parts = min(count, 5 if count < 500 else max(round(1 / TUNE["share"]), count // (4 * _MOST_HELD_OUT)))
    if count < 5:
        return [np.arange(0)]
    part = rng.permutation(units.max() + 1)[units] % min(parts, units.max() + 1)
    chosen = [np.flatnonzero(part == k) for k in range(networks)]
    return [rows[:: 1 + len(rows) // _MOST_HELD_OUT] for rows in chosen]


def blend(log_likelihoods: Array) -> Array:
    """Shares for the columns, by EM. The first is always kept, and any other only if it earns its cost."""
    top = log_likelihoods.max(axis=1, keepdims=True)
    likelihoods = np.exp(log_likelihoods - np.where(np.isfinite(top), top, 0)) + 1e-9
    kept = [0]
    shares, fit = _em(likelihoods, kept)
    # A part that is no use gains about 1/(2·rows) by chance.
    worth = max(TUNE["worth"], 1 / len(likelihoods))
    while len(kept) < _MOST_PARTS:
        trials = {k: _em(likelihoods, [*kept, k]) for k in range(len(shares)) if k not in kept}
        best = max(trials, key=lambda k: trials[k][1])
        if trials[best][1] < fit + worth:
            break
        (shares, fit), kept = trials[best], [*kept, best]
    shares[0] = max(shares[0], _LEAST_FIRST_SHARE)
    return shares / shares.sum()


def _em(likelihoods: Array, kept: list[int]) -> tuple[Array, float]:
    shares = np.zeros(likelihoods.shape[1])
    shares[kept] = 1 / len(kept)
    for _ in range(40):
        shares *= (1 / (likelihoods @ shares)) @ likelihoods / len(likelihoods)
    return shares, float(np.log(likelihoods @ shares).mean())
