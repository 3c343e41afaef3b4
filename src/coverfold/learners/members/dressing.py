"""Student t's on the clusters of an ensemble. With one, on the members' mean, it is EMOS."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array, join_fields, require, require_array, require_indices, safe_root
from coverfold.learners.members.summary import MEAN, Level, Summary
from coverfold.manifolds import Manifold


class Components(NamedTuple):
    """For each of m rows, K t's, each in the tangent coordinates at a base of its own."""

    bases: Array
    shares: Array
    means: Array
    roots: Array
    homes: Array  # The mode that each belongs to


class Inputs(NamedTuple):
    """One level, as a dressing sees it."""

    level: Level  # With its spreads drawn towards the usual ones
    terms: Array  # (m, K, terms): what the shift and the logarithm of the scale are linear in
    sizes: Array  # (m, K or 1): the spreads' traces, in the usual one
    lack: Array  # (m, 1, dim, dim): the covariance that a row gains by having fewer members than usual


@dataclass(frozen=True, eq=False)
class Usual:
    """What the learning rows' ensembles were like, and the columns that tell how they err."""

    spreads: Array  # (levels, dim, dim)
    units: Array  # (dim,)
    present: float
    columns: Array  # Among a cluster's embedded base, its standing, and the row's features
    scaling: Array  # (4, columns): their limits, means and deviations

    def __post_init__(self) -> None:
        require_array("units", self.units, np.float64, None)
        require_array("spreads", self.spreads, np.float64, 3, len(self.units), len(self.units))
        require_array("columns", self.columns, np.int64, None)
        require_array("scaling", self.scaling, np.float64, 4, len(self.columns))
        require(self.present >= 1, "at least one member")

    def spreads_of(self, summary: Summary, index: int) -> Array:
        """A level's spreads, as if they had one more member that is usual. Few members show little."""
        level = summary.levels[index]
        return level.spreads + (1 / level.counts[..., None, None] + self.lack(summary)) * self.spreads[index]

    def lack(self, summary: Summary) -> Array:
        """`(m, 1, 1, 1)`: from 0 for the usual number of members or more, to nearly 1 for a lone one."""
        return (1 / summary.present - 1 / self.present).clip(0)[:, None, None, None]

    def features(self, summary: Summary, features: Array) -> Array:
        """The rows' own features, after the logarithms of their spreads: in all, and along a few axes."""
        variances = np.einsum("mii->mi", self.spreads_of(summary, MEAN)[:, 0]) / self.units**2 + 1e-12
        axes = variances if 1 < len(self.units) <= 6 else variances[:, :0]
        return np.c_[np.log(variances.sum(axis=1)), np.log(axes), features]

    def inputs(self, manifold: Manifold, summary: Summary, features: Array, index: int) -> Inputs:
        """Those of one level, given the rows' `features`."""
        level = summary.levels[index]._replace(spreads=self.spreads_of(summary, index))
        own, (low, high, middle, unit) = own_columns(manifold, level), self.scaling
        is_own, values = self.columns < own.shape[2], np.ones((*level.shares.shape, 1 + len(self.columns)))
        values[..., 1:][..., is_own] = own[..., self.columns[is_own]]
        values[..., 1:][..., ~is_own] = features[:, None, self.columns[~is_own] - own.shape[2]]
        values[..., 1:] = (values[..., 1:].clip(low, high) - middle) / unit
        sizes, usual = (trace(part, self.units) for part in (level.spreads, self.spreads[index]))
        # A lone member errs as their mean does, and by their spread besides.
        lack = self.lack(summary) * (1 if index == MEAN else 2) * self.spreads[index]
        return Inputs(level, values, sizes / (usual or np.inf), lack)


def own_columns(manifold: Manifold, level: Level) -> Array:
    """What is known of each cluster: where it is, and its weight beside the heaviest's."""
    standing = np.log(level.shares / level.shares.max(axis=1, keepdims=True) + 1e-3)
    return np.concatenate([manifold.embed(level.bases), standing[..., None]], axis=2)


def trace(covariances: Array, units: Array) -> Array:
    """Their traces, with each axis in its unit."""
    return (np.einsum("...ii->...i", covariances) / units**2).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class Part:
    """The t's on the clusters of one level."""

    level: int
    share: float
    power: float  # Of the clusters' weights, which may be too sure or not sure enough
    slopes: Array  # (dim + 1, terms): the shift, and the logarithm of a factor on the whole scale
    pulls: Array  # (2,): the parts of a cluster's two pulls by which it moves
    root: Array  # Of the covariance that members cannot show
    growth: float  # Of that covariance, with the size of their spread
    inflation: Array  # (dim,): of their spread

    def __post_init__(self) -> None:
        require_array("inflation", self.inflation, np.float64, None)
        require_array("root", self.root, np.float64, len(self.inflation), len(self.inflation))
        require_array("slopes", self.slopes, np.float64, len(self.inflation) + 1, None)
        require_array("pulls", self.pulls, np.float64, 2)
        require(self.power > 0 and self.share > 0, "a positive power and share")
        require_indices("level", np.array(self.level), 3)

    def shares(self, level: Level) -> Array:
        """`(m, K)`, which sum to 1."""
        shares = (level.shares / level.shares.max(axis=1, keepdims=True)) ** self.power
        return shares / shares.sum(axis=1, keepdims=True)

    def moments(self, given: Inputs) -> tuple[Array, Array, Array]:
        """Each t's mean, its matrix, and the logarithm of the factor on that matrix's root."""
        linear = given.terms @ self.slopes.T
        means = linear[..., :-1] + (self.pulls[:, None] * given.level.pulls).sum(axis=2)
        matrices = (1 + self.growth * given.sizes)[..., None, None] * (self.root @ self.root.T)
        matrices += np.outer(self.inflation, self.inflation) * given.level.spreads + given.lack
        return means, matrices, linear[..., -1].clip(-20, 20)


def dress(parts: tuple[Part, ...], inputs: dict[int, Inputs], homes: Array) -> Components:
    """The t's of all parts, given the inputs of their levels."""
    found = []
    for part in parts:
        level = inputs[part.level].level
        means, matrices, scales = part.moments(inputs[part.level])
        roots = np.exp(scales)[..., None, None] * safe_root(matrices)
        own = (-1, np.arange(level.shares.shape[1]), homes)[part.level]
        found.append((level.bases, part.share * part.shares(level), means, roots, np.full(scales.shape, own)))
    return Components(*join_fields(found, axis=1))
