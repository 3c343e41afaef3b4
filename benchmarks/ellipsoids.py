"""The peer for the size of sets on a manifold: an ellipsoid whose centre and shape follow the covariates.

The centre is a ridge regression in the manifold's embedding, corrected by the average of boosted trees and a
forest. A second forest learns the covariance of its cross-validated errors, in tangent coordinates.
"""

from typing import NamedTuple

import numpy as np
from public_data import cached
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import coverfold as cf


class Ellipsoids(NamedTuple):
    """One for each new row. Each of `roots` takes the unit ball to the ellipsoid of radius 1."""

    manifold: cf.Manifold
    centres: np.ndarray
    roots: np.ndarray

    def radii(self, y):
        """The radius at which each ellipsoid reaches its response."""
        errors = self.manifold.log(self.centres, y)
        return np.linalg.norm(np.linalg.solve(self.roots, errors[..., None]), axis=(1, 2))

    def volumes(self, radius):
        """Monte Carlo integrals over a cube about each, which leave out what lies off the manifold."""
        dim = self.manifold.dim
        cube = np.random.default_rng(0).uniform(-radius, radius, (20_000, dim))
        ball = cube[np.linalg.norm(cube, axis=1) <= radius]
        sums = [
            self.manifold.volume_density(centre, ball @ root.T).sum()
            for centre, root in zip(self.centres, self.roots, strict=True)
        ]
        return np.linalg.det(self.roots) * sums * (2 * radius) ** dim / len(cube)

    def at(self, rows):
        return Ellipsoids(self.manifold, self.centres[rows], self.roots[rows])


def unrolled(X, periodic):
    """The covariates as an array, with each angle as its cosine and sine."""
    turns = [2 * np.pi * X[name] / period for name, period in (periodic or {}).items()]
    return np.column_stack([X.drop(columns=list(periodic or ())), *map(np.cos, turns), *map(np.sin, turns)])


def forest(leaf):
    return ExtraTreesRegressor(min_samples_leaf=leaf, max_features=0.5, random_state=0)


def predict(X, vectors, new):
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 3, 7))).fit(X, vectors)
    left = vectors - ridge.predict(X)
    boosting = HistGradientBoostingRegressor(learning_rate=0.05, max_leaf_nodes=15, random_state=0)
    boosted = np.column_stack([boosting.fit(X, column).predict(new) for column in left.T])
    scale = left.std(axis=0)
    return ridge.predict(new) + (boosted + scale * forest(3).fit(X, left / scale).predict(new)) / 2


@cached
def fit_ellipsoids(manifold, X, y, new):
    """The folds are runs of rows, so that the errors of a series are those of a forecast."""
    vectors = manifold.embed(y)
    held_out = np.vstack([predict(X[seen], vectors[seen], X[fold]) for seen, fold in KFold(4).split(X)])
    errors, ahead = manifold.log(manifold.project(held_out), y), predict(X, vectors, new)
    scales = np.outer(errors.std(axis=0), errors.std(axis=0))
    products = errors[:, :, None] * errors[:, None] / scales
    spread = forest(15).fit(np.c_[X, held_out], products.reshape(len(X), -1).squeeze())
    covariances = scales * spread.predict(np.c_[new, ahead]).reshape(-1, *scales.shape)
    return Ellipsoids(manifold, manifold.project(ahead), np.linalg.cholesky(covariances))
