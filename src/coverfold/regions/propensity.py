"""A guard against confounding that the model of the mean leaves behind.

Trees predict the treatment from the other columns, and their prediction joins the refit as a free term. What
both models miss still biases an effect, and gets an allowance.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.inputs.copies import row_hashes
from coverfold.learners.features import Features
from coverfold.learners.scaling import Scaling
from coverfold.learners.series.terms import sample_rows
from coverfold.regions.mean_model import Estimates, MeanModel, Points
from coverfold.regions.sandwich import Sandwich
from coverfold.regions.tree_blend import TreeBlend

_MOST_TREATMENTS = 8  # Features
_SAMPLED_ROWS = 4000
_CLEAR = 3.0  # The z-score of confounding that is worth the noise of a guard
_LEAST_OVERLAP = 0.05  # The share of a treatment's variance that other columns are taken to leave


@dataclass(frozen=True, eq=False)
class Propensity:
    """The added terms, one for each feature of the treatment. The refit's own are partialled out of them."""

    refit: Sandwich
    trees: TreeBlend
    columns: list[int]  # The treatment's covariates
    own: Array  # Its features
    scales: Array  # Their standard deviations
    followed: Array  # (terms, added): the whitened coefficients with which the refit imitates each
    coefficients: Array  # (added, outputs)
    errors: Array  # (added, outputs, errors): a root of their covariance
    biases: Array  # (added, outputs): those that may remain in the treatment's slopes

    @classmethod
    def fit(
        cls,
        model: MeanModel,
        features: Features,
        coded: Features,
        values: Array,
        columns: list[int],
        n_jobs: int | None,
    ) -> Self | None:
        """That of these `columns` of the training `values`. Its terms count if curves leave confounding."""
        expanded, refit = features.expand(values), model.sandwich(True)
        is_own, varies = np.isin(features.source, columns), np.ptp(expanded, axis=0) > 0
        own = np.flatnonzero(is_own & varies)[:_MOST_TREATMENTS]
        if not (model.refit and len(own) and varies[~is_own].any()):
            return None
        sizes = abs(expanded[:, own]).max(axis=0)  # So that squares cannot overflow
        scales = sizes * (expanded[:, own] / sizes).std(axis=0)
        treatments, rng = expanded[:, own] / scales, np.random.default_rng(0)
        units = refit.noise.codes
        trees, unseen = TreeBlend.grow(
            coded, _set(values, columns, 0), treatments, units, rng, n_jobs, "quick"
        )

        rows = sample_rows(len(values), _SAMPLED_ROWS)
        alike = _set(values[rows], columns, np.sort(values[:, columns], axis=0)[len(values) // 2])
        points = Points(alike, features.expand(alike))
        parts = treatments[rows], unseen[rows], model.levels(points)
        dof, (actual, expected, levels) = _beyond_curves(points.features, parts)
        likeness = max(
            _correlations(actual, expected).diagonal().max(), abs(_correlations(actual, levels)).max()
        )
        misfit, spare = _misfit(model, points), np.maximum(actual.var(axis=0), _LEAST_OVERLAP)[:, None]
        # The treatment may follow what the model misses as it follows what the model finds. Each counts
        # only as far as the mean is rough, and the refit's curves do not absorb it.
        biases = (
            _gains(parts[0], parts[2], misfit) * misfit / spare * (model.tail_share * dof / len(rows)) ** 2
        )
        followed, coefficients, errors = _solve(refit, unseen - trees.centre, units)
        if likeness * np.sqrt(dof) < _CLEAR:
            coefficients, errors = 0 * coefficients, 0 * errors
        else:
            gains = _gains(actual, levels, misfit)
            left = actual.var(axis=0)[:, None] - gains**2 * (levels.var(axis=0) + misfit)
            biases = np.maximum(abs(biases), abs(gains) * misfit / np.maximum(left, _LEAST_OVERLAP))
        return cls(refit, trees, columns, own, scales, followed, coefficients, errors, biases)

    def adjust(self, found: Estimates, points: Points, where: Array | bool = True) -> Estimates:
        """The refit's estimates at these points, had it held the added terms `where` a column is true."""
        family, slopes = self.refit.family, _slopes(self.refit, found)
        expected = self.trees.estimate(_set(points.values, self.columns, 0))
        levers = where * (slopes * (expected - self.trees.centre) - found.whitened @ self.followed)
        steps = levers @ self.coefficients
        means = family.mean(family.level(found.means) + steps / slopes) if family else found.means + steps
        surprises = where * slopes * (points.features[:, self.own] / self.scales - expected)
        errors = np.tensordot(levers, self.errors, 1), surprises[:, None] * self.biases.T
        return found._replace(means=means, shared=np.dstack([found.shared, *errors]))


def compared_columns(contrasts: Any, values: Array) -> Array:
    """For each CSR row that is an average effect, the column whose values it compares; and −1 for others.

    Its coefficients then cancel among the points that are equal in every other column.
    """
    hashes = np.column_stack([row_hashes(np.c_[own, np.full(len(own), j)]) for j, own in enumerate(values.T)])
    others = (hashes.sum(axis=1, keepdims=True) - hashes).astype(float)
    marks = row_hashes(others.reshape(-1, 1)).reshape(values.shape) / 2.0**63
    cancels = abs(contrasts @ marks) < 1e-12 * abs(contrasts).sum(axis=1)[:, None]
    is_average = np.diff(contrasts.indptr) > 2
    return np.where(is_average & (cancels.sum(axis=1) == 1), cancels.argmax(axis=1), -1)


def _solve(refit: Sandwich, added: Array, units: Array) -> tuple[Array, Array, Array]:
    """`Propensity.followed`, `coefficients` and `errors`, for the rows' values of the added terms."""
    added, residuals = (
        np.hstack([noise.whiten(part[rows].T) for rows, noise in refit.noise.runs()]).T
        for part in (added, refit.residuals)
    )
    followed = np.sum([root.T @ added[rows] for rows, _, root in refit.roots()], axis=0)
    left = added - np.concatenate([root @ followed for _, _, root in refit.roots()])
    # As with the refit's slopes, the prior lets each explain all of the response.
    inverse = np.linalg.inv(added.T @ left + (np.mean(refit.series.noise**2) + 1e-9) * np.eye(len(added.T)))
    starts = np.flatnonzero(np.diff(units, prepend=-1))
    scores = np.add.reduceat((left @ inverse)[..., None] * residuals[:, None], starts)
    root = np.linalg.qr(scores.reshape(len(starts), -1)).R.T / np.sqrt(refit.dof_per_unit or 1)
    return followed, inverse @ added.T @ residuals, root.reshape(*scores.shape[1:], -1)


def _beyond_curves(features: Array, parts: tuple[Array, ...]) -> tuple[int, list[Array]]:
    """The degrees of freedom, and what each part keeps, after cubics in each feature. The refit has those."""
    scaled = Scaling.learn(features).apply(features)
    degree = int(np.clip(len(scaled) // (2 * scaled.shape[1]), 1, 3))
    terms = np.hstack([np.ones((len(scaled), 1)), *(scaled ** (k + 1) for k in range(degree))])
    variances, axes = np.linalg.eigh(terms.T @ terms)
    kept = variances > 1e-10 * variances[-1]
    basis = terms @ (axes[:, kept] / np.sqrt(variances[kept]))
    return len(basis) - int(kept.sum()), [part - basis @ (basis.T @ part) for part in parts]


def _correlations(first: Array, second: Array) -> Array:
    """Between centred columns."""
    sizes = np.outer(np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=0))
    return np.asarray(first.T @ second / (sizes + 1e-300))


def _misfit(model: MeanModel, points: Points) -> Array:
    """For each output, the mean squared bias of the refit's levels at these points."""
    refit = model.sandwich(True)
    found = model.estimate(points, np.zeros((len(points.values), len(refit.series.noise))), refitted=True)
    shrinkage = refit.series.noise**2 * np.sum(refit.series.shrinkage(found.whitened) ** 2)
    return np.asarray(((found.local**2).sum(axis=(0, 2)) + shrinkage) / np.sum(_slopes(refit, found) ** 2))


def _gains(treatments: Array, levels: Array, misfit: Array) -> Array:
    """`(treatments, outputs)`: the slopes of the treatments on the true levels."""
    return np.asarray(
        treatments.T @ (levels - levels.mean(axis=0)) / len(levels) / (levels.var(axis=0) + misfit)
    )


def _slopes(refit: Sandwich, found: Estimates) -> Array:
    """`(points, 1)`: those of the family's link, or 1. They scale the constant term."""
    return np.asarray(found.whitened[:, :1] / refit.series.whitener[0, 0])


def _set(values: Array, columns: list[int], row: Array | float) -> Array:
    values = values.copy()
    values[:, columns] = row
    return values
