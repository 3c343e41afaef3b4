"""Members that are truly distinct, such as the models of a multi-model ensemble, or ranked hypotheses."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtri, softmax

from coverfold.compute.arrays import Array, require_array
from coverfold.learners.line_mixture import DOF
from coverfold.learners.mixture import log_standard
from coverfold.learners.scaling import winsorise
from coverfold.manifolds import Manifold

_MOST_MEMBERS, _FALSE_ALARM = 64, 1e-6


@dataclass(frozen=True, eq=False)
class Roles:
    """A factor on the weight of the member in each place, and a step that removes its own bias."""

    factors: Array
    steps: Array

    def __post_init__(self) -> None:
        require_array("factors", self.factors, np.float64, None)
        require_array("steps", self.steps, np.float64, len(self.factors), None)

    def apply(self, manifold: Manifold, members: Array, weights: Array) -> tuple[Array, Array]:
        """The corrected members. With another number of them, their places mean nothing."""
        if weights.shape[1] != len(self.factors):
            return members, weights
        if self.steps.any():
            steps = np.broadcast_to(self.steps, (*weights.shape, manifold.dim))
            moves = ~manifold.is_atom(members) & (manifold.volume_density(members, steps) > 0)
            members = members.copy()
            members[moves] = manifold.exp(members[moves], steps[moves])
        return members, weights * self.factors / (weights * self.factors).sum(axis=1, keepdims=True)

    @classmethod
    def candidates(cls, manifold: Manifold, members: Array, weights: Array, points: Array) -> list[Self]:
        """None, unless a test that exchangeable members fail once in a million times tells them apart."""
        count, is_there = weights.shape[1], weights > 0
        if not 1 < count <= _MOST_MEMBERS:
            return []
        errors = np.nan_to_num(manifold.log(members, points[:, None]))
        units = np.sqrt((winsorise(errors[is_there]) ** 2).mean(axis=0)) + 1e-300
        errors = (errors / units).clip(-5, 5)
        values = np.concatenate([errors, np.linalg.norm(errors, axis=2)[..., None]], 2)
        there = is_there[..., None]
        row_means = (values * there).sum(axis=1, keepdims=True) / there.sum(axis=1, keepdims=True)
        values = (values - row_means) * there
        squares = (values.sum(axis=0) ** 2 / ((values**2).sum(axis=0) + 1e-12)).sum(axis=0) * (1 - 1 / count)
        if squares.max() < chdtri(count - 1, _FALSE_ALARM / len(squares)):
            return []
        biases = values[..., :-1].sum(axis=0) / (1 + there.sum(axis=0))
        return [cls(_factors(errors - steps, weights), steps * units) for steps in (0 * biases, biases)]


def _factors(errors: Array, weights: Array) -> Array:
    """The weights of Bayesian model averaging, by EM, as factors on the given ones."""
    factors, shares, dim = np.ones(weights.shape[1]), weights, errors.shape[2]
    for _ in range(40):
        offsets = errors - np.tensordot(shares, errors, 2) / len(errors)
        squares = (offsets**2).sum(axis=2)
        variance = (shares * squares).sum() / (dim * len(errors)) + 1e-12
        priors = weights * factors / (weights @ factors)[:, None]
        shares = softmax(np.log(priors + 1e-300) + log_standard(squares / variance, dim, DOF), axis=1)
        factors = factors * (shares.sum(axis=0) + 1) / (priors.sum(axis=0) + 1)
    return factors
