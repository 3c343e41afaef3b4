"""Kernels on the responses of a row's neighbours, which sharpen the networks' density where data allow."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize

from coverfold.compute.arrays import Array, require, require_array, require_constants
from coverfold.compute.jit import vector_kernel
from coverfold.compute.threads import map_blocks
from coverfold.learners.kernels.sums import weighted_sums
from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.guide import View
from coverfold.manifolds import Manifold

_SHRINKAGE = 0.12
_FIRST_RULE = np.array([-1.0, 0, 0, -0.7, 0, 0, 0])
_PRIOR_ROWS = 2.0


class Near(NamedTuple):
    """The kernels of a block of rows. Together they weigh `odds` times as much as the networks."""

    rows: Array
    weights: Array
    bandwidths: Array
    shift: Array

    @property
    def odds(self) -> Array:
        return self.weights.sum(axis=1)


@dataclass(frozen=True, eq=False)
class Kernels:
    """A Gaussian in the scaled embedding for each training row, and the `rule` by which a query uses it.

    A neighbour has three signs: 1, the logarithm of its forest weight, and that of its squared distance.
    The rule's first three numbers turn them into the logarithm of a factor on its weight, and the next
    three into that of a factor on its width. The last says how far it follows the guide's mean to the query.
    """

    inputs: Array
    means: Array
    centres: Array
    widths: Array
    stretches: Array  # The embedding's volume over the manifold's; 0 for an atom, which has no kernel
    dim: int
    usual_signs: Array
    rule: Array
    neighbours: int = 96
    log_limit: float = 8.0  # On each of the two factors
    least_square: float = 0.01  # Added to a squared distance

    def __post_init__(self) -> None:
        require_constants(self, "neighbours", "log_limit", "least_square")
        count = len(self.centres)
        require_array("kernel inputs", self.inputs, np.float32, count, None)
        require_array("kernel centres", self.centres, np.float64, count, None)
        require_array("kernel means", self.means, np.float64, *self.centres.shape)
        require_array("kernel widths", self.widths, np.float64, count)
        require_array("kernel stretches", self.stretches, np.float64, count)
        require_array("usual signs", self.usual_signs, np.float64, 3)
        require_array("kernel rule", self.rule, np.float64, len(_FIRST_RULE))
        require(0 < self.dim <= self.centres.shape[1], "kernels within their embedding")

    @classmethod
    def place(
        cls, manifold: Manifold, scale: Array, points: Array, errors: Array, view: View, forest: Forest
    ) -> Self:
        """From the guide's out-of-bag `view` of the training rows, and its `errors` in the scaled embedding.

        A kernel moves a little towards its row's prediction, which offsets the spread that it adds. It is
        wider where errors are large, and for a row far out in a tail.
        """
        squares = (errors**2).sum(axis=1, keepdims=True)
        overall = max(squares.mean(), 1e-18)
        nearby = forest.average(view.leaves, squares / overall)
        widths = (
            np.sqrt(overall / manifold.dim)
            * (0.1 + 0.9 * nearby) ** 0.2
            * (0.5 + squares / overall / 2) ** 0.15
        )
        centres = manifold.project(manifold.embed(points) - _SHRINKAGE * errors * scale)

        def stretch(block: slice) -> Array:
            jacobians = manifold.embedding_jacobian(centres[block]) / scale[:, None]
            logs = np.linalg.slogdet(jacobians.mT @ jacobians)[1] / 2
            return np.exp(np.where(logs < 600, logs, -np.inf))  # A kernel that would overflow is not used.

        stretches = map_blocks(stretch, len(points), 4096, 1) * ~manifold.is_atom(points)
        inputs, centres = view.inputs.astype(np.float32), manifold.embed(centres) / scale
        return cls(
            inputs, view.mean, centres, widths[:, 0], stretches, manifold.dim, np.zeros(3), _FIRST_RULE
        )

    def tuned(self, forest: Forest, view: View, embedded: Array, rival: Array) -> Self | None:
        """With the rule that suits held-out rows, where the networks' log-density is `rival`; or `None`."""
        rows, weights, signs = self._neighbours(forest, view)
        if not weights.any():
            return None
        usual = np.einsum("ij,sij->s", weights, signs) / weights.sum() * [0, 1, 1]
        signs = (signs - usual[:, None, None]).reshape(3, -1).astype(np.float32)
        widths = self.widths[rows]
        gaps = (embedded[:, None] - self.centres[rows]) / widths[..., None]
        moves = (view.mean[:, None] - self.means[rows]) / widths[..., None]
        gap, cross, move = (
            np.einsum("ijk,ijk->ij", a, b).clip(-1e12, 1e12).astype(np.float32)
            for a, b in ((gaps, gaps), (gaps, moves), (moves, moves))
        )
        peaks = np.log(self.stretches[rows] + 1e-300) - self.dim * np.log(np.sqrt(2 * np.pi) * widths)
        peaks, weights = (peaks - rival[:, None]).astype(np.float32), weights.astype(np.float32)
        penalty = _PRIOR_ROWS / len(rows) * np.array([0.25, 1, 1, 0.25, 1, 1, 1])

        def loss(rule: Array) -> tuple[float, Array]:
            follow = np.float32(rule[6])
            boost, widen = (rule[:6].reshape(2, 3).astype(np.float32) @ signs).reshape(2, *rows.shape)
            odds, narrow = (
                weights * np.exp(boost.clip(-self.log_limit, self.log_limit)),
                np.exp(-2 * widen.clip(-self.log_limit, self.log_limit)),
            )
            square = (gap - 2 * follow * cross + follow**2 * move) * narrow
            terms = odds * np.exp((peaks - self.dim * widen - square / 2).clip(-30, 30))
            above, below = 1 + terms.sum(axis=1, keepdims=True), 1 + odds.sum(axis=1, keepdims=True)
            terms /= above
            pulls = np.stack([terms - odds / below, terms * (square - self.dim)]).reshape(2, -1) @ signs.T
            gradient = np.r_[pulls.ravel(), (terms * (cross - follow * move) * narrow).sum()] / len(rows)
            offset = rule - _FIRST_RULE
            return float(penalty @ offset**2 / 2 - np.log(above / below).mean()), penalty * offset - gradient

        bounds = [(-6, 3), (-2, 2), (-3, 1), (-4, 0.3), (-1, 1), (-1, 1), (0, 1)]
        best = minimize(
            loss, _FIRST_RULE, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 15}
        )
        # Kernels that are no use gain about this much by chance.
        return replace(self, usual_signs=usual, rule=best.x) if -best.fun > 0.002 + 2 / len(rows) else None

    def near(self, forest: Forest, view: View) -> Near:
        """The kernels that some rows use."""
        rows, weights, signs = self._neighbours(forest, view)
        signs -= self.usual_signs[:, None, None]
        boost, widen = (
            np.exp((a + b * signs[1] + c * signs[2]).clip(-self.log_limit, self.log_limit))
            for a, b, c in self.rule[:6].reshape(2, 3)
        )
        return Near(rows, weights * boost, self.widths[rows] * widen, self.rule[6] * view.mean)

    def density(self, near: Near, embedded: Array) -> Array:
        """`(m, k)` at points `(m, k, D)`. It holds a mass of about `near.odds`."""
        heights = (
            near.weights * self.stretches[near.rows] / (np.sqrt(2 * np.pi) * near.bandwidths) ** self.dim
        )
        return weighted_sums(
            embedded - near.shift[:, None], self._shifted, near.rows, heights, near.bandwidths
        )

    def centres_of(self, near: Near) -> Array:
        """`(m, neighbours, D)`: where the kernels lie."""
        return self._shifted[near.rows] + near.shift[:, None]

    def total(self, near: Near) -> Array:
        """`(m, D)`: the kernels' centres, summed with their weights."""
        return (near.weights[:, None] @ self._shifted[near.rows])[:, 0] + near.odds[:, None] * near.shift

    @cached_property
    def _shifted(self) -> Array:
        return self.centres - self.rule[6] * self.means

    def _neighbours(self, forest: Forest, view: View) -> tuple[Array, Array, Array]:
        rows, weights = forest.neighbours(view.leaves, self.neighbours)
        signs = np.ones((3, *rows.shape))
        _square_distances(np.ascontiguousarray(view.inputs), self.inputs, rows, signs[2])
        signs[1] = np.log(weights + 1e-9)
        signs[2] = np.log(signs[2] + self.least_square)
        return rows, weights * (self.stretches[rows] > 0), signs


@vector_kernel
def _square_distances(queries: Array, inputs: Array, rows: Array, squares: Array) -> None:
    for i in range(rows.shape[0]):
        for j in range(rows.shape[1]):
            row, square = np.uint32(rows[i, j]), 0.0
            for c in range(inputs.shape[1]):
                square += (queries[i, c] - inputs[row, c]) ** 2
            squares[i, j] = square
