"""One manifold of every kind, and data on each, for the tests of every layer."""

from dataclasses import dataclass

import numpy as np

import coverfold as cf


@dataclass(frozen=True)
class Positive(cf.Manifold):
    """Positive numbers compared by their ratio: a user's subclass, with only what one must define."""

    dim = 1
    shape = ()
    volume = np.inf

    def embed(self, points):
        return np.log(points)[..., None]

    def project(self, embedded):
        return np.exp(np.clip(embedded[..., 0], -300, 300))

    def exp(self, base, v):
        return self.project(self.embed(base) + v)

    def log(self, base, point):
        return self.embed(point) - self.embed(base)

    def volume_density(self, base, v):
        return np.ones(np.broadcast_shapes(np.shape(base), v.shape[:-1]))


MANIFOLDS = {
    "numbers": cf.Euclidean(),
    "euclidean": cf.Euclidean(2),
    "circle": cf.Circle(period=360),
    "torus": cf.Torus(2, period=(360, 24)),
    "cylinder": cf.Cylinder(period=360),
    "sphere": cf.Sphere(2),
    "rotations": cf.Rotations(),
    "symmetric": cf.Rotations(symmetry="D2"),
    "stiefel": cf.Stiefel(3, 2),
    "grassmann": cf.Grassmann(3, 1),
    "spd": cf.SPD(2),
    "simplex": cf.Simplex(3),
    "product": cf.Product(cf.Sphere(2), cf.Euclidean()),
    "custom": Positive(),
}


def base_point(manifold):
    """A fixed point in no special position, away from any boundary. Angles are near their wrap."""
    if isinstance(manifold, cf.Product):
        return manifold.join(base_point(factor) for factor in manifold.factors)
    if isinstance(manifold, cf.Cylinder):
        return manifold.validate([0.98 * manifold.period, 5])
    if isinstance(manifold, cf.Circle | cf.Torus):
        return manifold.validate(np.full(manifold.shape, 0.98) * manifold.period)
    if isinstance(manifold, cf.Simplex):
        return manifold.project(np.linspace(1, 1.2, manifold.parts))
    size = len(manifold.embedding_scale(np.ones((1, *manifold.shape))))
    return manifold.project(np.random.default_rng(1).uniform(-0.5, 1, size))


def regression(manifold, n, rng, noise=0.15):
    """Two uniform covariates, and responses with `noise` in each coordinate about a centre that moves."""
    X = rng.uniform(-1, 1, (n, 2))
    phases = np.arange(manifold.dim)
    trend = 0.4 / np.sqrt(manifold.dim) * np.sin(1.5 * X[:, :1] + phases + 0.5 * X[:, 1:] * np.cos(phases))
    centres = manifold.exp(base_point(manifold), trend)
    return X, manifold.exp(centres, noise * rng.standard_normal((n, manifold.dim)))
