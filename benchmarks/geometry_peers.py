"""What a user could call or write instead of each geometric operation: libraries, and plain NumPy."""

from itertools import combinations_with_replacement

import numpy as np
import pymanopt.manifolds
from numpy.linalg import norm
from pyriemann.utils import base as riemann
from pyriemann.utils.distance import distance_riemann
from pyriemann.utils.mean import mean_riemann
from pyriemann.utils.tangentspace import tangent_space, untangent_space
from scipy import stats
from scipy.spatial.transform import Rotation


def peers(manifold, operation):
    """The rivals of one operation, by name. Each takes the operation's own arguments."""
    table = FAMILIES[type(manifold).__name__](manifold)
    found = table[operation]
    return found if isinstance(found, dict) else {"NumPy": found}


def require(condition, points):
    if not (np.isfinite(points).all() and np.all(condition)):
        raise ValueError("bad point")
    return points


def unit(x):
    return x / norm(x, axis=-1, keepdims=True)


def descend(exp, log, centre, points):
    """The textbook iteration for a Fréchet mean."""
    while norm(step := log(centre, points).mean(axis=0)) > 1e-10:
        centre = exp(centre, step)
    return centre


def complement(frame):
    return np.linalg.qr(frame, mode="complete")[0][:, frame.shape[1] :]


def polar(x):
    left, _, right = np.linalg.svd(x, full_matrices=False)
    return left @ right


def euclidean(_):
    return {
        "validate": lambda x: require(True, np.array(x, dtype=float)),
        "embed": np.array,
        "project": np.array,
        "exp": np.add,
        "log": lambda c, x: x - c,
        "volume_density": lambda c, v: np.ones(len(v)),
        "distance": lambda a, b: norm(a - b, axis=-1),
        "mean": lambda x: require(True, x).mean(axis=0),
    }


def angles(manifold):
    def log(c, x):
        return np.radians((x - c + 180) % 360 - 180)

    def mean(x):
        """The Fréchet mean that is nearest to the mean direction."""
        start = stats.circmean(x, 360, axis=0)
        return descend(lambda c, v: (c + np.degrees(v)) % 360, log, start, x)

    return {
        "validate": lambda x: require(abs(x) <= 720, x) % 360,
        "embed": lambda x: np.stack([np.cos(np.radians(x)), np.sin(np.radians(x))], axis=-1),
        "project": lambda e: np.degrees(np.arctan2(e[:, 1::2], e[:, :-1:2])) % 360,
        "exp": lambda c, v: (c + np.degrees(v)) % 360,
        "log": log,
        "volume_density": lambda c, v: (abs(v) <= np.pi).all(axis=1).astype(float),
        "distance": lambda a, b: norm(log(a, b), axis=1) if a.ndim > 1 else abs(log(a, b)),
        "mean": {"SciPy": mean},
        "sample_uniform": lambda n, rng: rng.uniform(0, 360, (n, *manifold.shape)),
    }


def cylinder(manifold):
    circle = angles(manifold)

    def calm(direction, speed):
        return np.column_stack([direction * (speed > 0), np.maximum(speed, 0)])

    def log(c, x):
        return np.column_stack([circle["log"](c[..., 0], x[:, 0]) * (x[:, 1] > 0), x[:, 1] - c[..., 1]])

    return {
        "validate": lambda x: calm(circle["validate"](x[:, 0]), require(x[:, 1] >= 0, x[:, 1])),
        "embed": lambda x: np.column_stack([circle["embed"](x[:, 0]), x[:, 1]]) * (x[:, 1:] > 0),
        "project": lambda e: calm(circle["project"](e)[:, 0], e[:, 2]),
        "exp": lambda c, v: calm(circle["exp"](c[0], v[:, 0]), c[1] + v[:, 1]),
        "log": log,
        "volume_density": lambda c, v: ((abs(v[:, 0]) <= np.pi) & (c[1] + v[:, 1] >= 0)).astype(float),
        "distance": lambda a, b: norm(log(a, b), axis=1),
        "mean": {"SciPy": lambda x: (circle["mean"]["SciPy"](x[x[:, 1] > 0, 0]), x[:, 1].mean())},
    }


def sphere_exp(c, v):
    angle = norm(v, axis=-1, keepdims=True)
    return np.cos(angle) * c + np.sinc(angle / np.pi) * (v @ complement(c[:, None]).T)


def sphere_log(c, x):
    across = x @ complement(c[:, None])
    sine = norm(across, axis=-1) + 1e-300
    return across * (np.arctan2(sine, x @ c) / sine)[:, None]


def sphere_density(c, v):
    angle = norm(v, axis=1)
    return np.sinc(angle / np.pi) ** (v.shape[1] - 1) * (angle <= np.pi)


def sphere(manifold):
    size = manifold.dim + 1
    return {
        "validate": lambda x: unit(require(abs(norm(x, axis=1) - 1) < 2e-3, x)),
        "embed": np.array,
        "project": unit,
        "exp": sphere_exp,
        "log": sphere_log,
        "volume_density": sphere_density,
        "distance": lambda a, b: np.arccos(np.clip((a * b).sum(axis=1), -1, 1)),
        "mean": lambda x: descend(sphere_exp, sphere_log, unit(x.mean(axis=0)), x),
        "sample_uniform": {"SciPy": lambda n, rng: stats.uniform_direction.rvs(size, n, random_state=rng)},
    }


def simplex(manifold):
    round_ = sphere(manifold)
    return {
        "validate": lambda x: (
            require(x >= 0, x) / require(abs(x.sum(axis=1) - 1) < 2e-3, x).sum(axis=1)[:, None]
        ),
        "embed": lambda x: np.sqrt(x / x.sum(axis=1, keepdims=True)),
        "project": lambda e: unit(np.maximum(e, 0)) ** 2,
        "exp": lambda c, v: unit(np.maximum(sphere_exp(np.sqrt(c), v), 0)) ** 2,
        "log": lambda c, x: sphere_log(np.sqrt(c), np.sqrt(x)),
        "volume_density": lambda c, v: sphere_density(c, v) * (sphere_exp(np.sqrt(c), v) >= 0).all(axis=1),
        "distance": lambda a, b: np.arccos(np.minimum(np.sqrt(a * b).sum(axis=1), 1)),
        "mean": lambda x: round_["mean"](np.sqrt(x)) ** 2,
        "sample_uniform": lambda n, rng: rng.dirichlet(np.full(manifold.parts, 0.5), n),
    }


def rotations(manifold):
    read, group = Rotation.from_matrix, np.array(manifold.symmetry or [np.eye(3)])

    def nearest(m):
        return m @ group[(m.reshape(-1, 9) @ group.swapaxes(1, 2).reshape(-1, 9).T).argmax(axis=1)]

    def between(c, x):
        relative = c.swapaxes(-1, -2) @ x
        return read(nearest(relative) if manifold.symmetry else relative, assume_valid=True)

    def exp(c, v):
        return c @ Rotation.from_rotvec(v).as_matrix()

    def log(c, x):
        return between(c, x).as_rotvec()

    def density(c, v):
        angle = norm(v, axis=1)
        inside = angle <= np.pi
        if manifold.symmetry:
            turns = Rotation.from_rotvec(v).as_quat()
            inside &= abs(turns @ read(group).as_quat().T).max(axis=1) <= turns[:, 3] + 1e-9
        return np.sinc(angle / (2 * np.pi)) ** 2 * inside

    def cubic_tensor(x):
        return np.stack([x[:, list(axes)].prod(axis=1).sum(axis=1) for axes in ENTRIES], axis=1)

    def cubic_project(e):
        """Power iteration on the full tensor, from the identity."""
        tensors, x = (e / np.sqrt(np.bincount(PLACES)))[:, PLACES].reshape(-1, 3, 27), np.eye(3)[None]
        for _ in range(10):
            x = polar(tensors @ np.einsum("nia,nja,nka->nijka", x, x, x).reshape(-1, 27, 3))
        return x

    return {
        "validate": {"SciPy": lambda x: read(x).as_matrix()},
        "embed": cubic_tensor if manifold.symmetry else np.array,
        "project": cubic_project
        if manifold.symmetry
        else {"SciPy": lambda e: read(e.reshape(-1, 3, 3)).as_matrix()},
        "exp": {"SciPy": exp},
        "log": {"SciPy": log},
        "volume_density": density,
        "distance": {"SciPy": lambda a, b: between(a, b).magnitude()},
        "mean": {"SciPy": lambda x: descend(exp, log, x[0], x)},
        "sample_uniform": {"SciPy": lambda n, rng: Rotation.random(n, rng).as_matrix()},
    }


ENTRIES = list(combinations_with_replacement(range(3), 4))[::-1]
PLACES = [ENTRIES.index(tuple(sorted(axes))) for axes in np.ndindex(3, 3, 3, 3)]


def frames(manifold):
    n, p = manifold.shape
    return {
        "validate": lambda x: polar(require(abs(x.swapaxes(1, 2) @ x - np.eye(p)) < 4e-3, x)),
        "sample_uniform": {
            "NumPy": lambda count, rng: polar(rng.standard_normal((count, n, p))),
            "pymanopt": lambda count, rng: pymanopt.manifolds.Stiefel(n, p, k=count).random_point(),
        },
    }


def stiefel(manifold):
    (n, p), pairs = manifold.shape, np.triu_indices(manifold.p, 1)

    def core(v):
        within = np.zeros((len(v), p, p))
        within[:, *pairs] = v[:, : len(pairs[0])] / np.sqrt(2)
        outward = v[:, len(pairs[0]) :].reshape(-1, n - p, p)
        return np.eye(p) - (within - within.swapaxes(1, 2)) / 2 + outward.swapaxes(
            1, 2
        ) @ outward / 4, outward

    def exp(c, v):
        middle, outward = core(v)
        return (2 * c + complement(c) @ outward) @ np.linalg.inv(middle) - c

    def log(c, x):
        middle = 2 * np.linalg.inv(np.eye(p) + c.T @ x)
        return middle.swapaxes(1, 2) - middle, complement(c).T @ x @ middle

    return frames(manifold) | {
        "embed": np.array,
        "project": lambda e: polar(e.reshape(-1, n, p)),
        "exp": exp,
        "log": log,
        "volume_density": lambda c, v: np.linalg.det(core(v)[0]) ** (1.0 - n),
        "distance": lambda a, b: norm(a - b, axis=(1, 2)),
        "mean": lambda x: polar(require(abs(x.swapaxes(1, 2) @ x - np.eye(p)) < 4e-3, x).mean(axis=0)),
    }


def grassmann(manifold):
    n, p = manifold.shape
    library = pymanopt.manifolds.Grassmann(n, p)

    def density(c, v):
        turns = np.linalg.svd(v.reshape(-1, n - p, p), compute_uv=False) / np.pi
        first, second = (turns[:, at] for at in np.triu_indices(p, 1))
        pairs = (np.sinc(first - second) * np.sinc(first + second)).prod(axis=1)
        return pairs * np.sinc(turns).prod(axis=1) ** (n - 2 * p) * (turns[:, 0] <= 0.5)

    def log(c, x):
        return library.log(np.broadcast_to(c, x.shape), x)

    def distance(a, b):
        return norm(np.arccos(np.minimum(np.linalg.svd(a.swapaxes(1, 2) @ b, compute_uv=False), 1)), axis=1)

    def exp(c, v):
        left, turns, right = np.linalg.svd(complement(c) @ v.reshape(-1, n - p, p), full_matrices=False)
        return (c @ right.swapaxes(1, 2) * np.cos(turns)[:, None] + left * np.sin(turns)[:, None]) @ right

    def axis_log(c, x):
        return sphere_log(c.ravel(), x[..., 0] * np.sign(x[..., 0] @ c.ravel())[:, None])

    table = frames(manifold) | {
        "embed": lambda x: x @ x.swapaxes(1, 2),
        "project": lambda e: np.linalg.eigh(e.reshape(-1, n, n))[1][..., -p:],
        "exp": {
            "pymanopt": lambda c, v: library.exp(c, complement(c) @ v.reshape(-1, n - p, p)),
            "NumPy": exp,
        },
        "log": {"pymanopt": log},
        "volume_density": density,
        "distance": distance,
        "mean": {"pymanopt": lambda x: descend(library.exp, log, x[0], x)},
    }
    axes = {  # An axis is a unit vector up to its sign, which needs no decompositions.
        "validate": lambda x: sphere(manifold)["validate"](x[..., 0]),
        "exp": lambda c, v: sphere_exp(c[:, 0], v),
        "log": axis_log,
        "volume_density": sphere_density,
        "distance": lambda a, b: np.arccos(np.minimum(abs((a * b).sum(axis=(1, 2))), 1)),
        "mean": lambda x: descend(sphere_exp, axis_log, x[0, :, 0], x),
        "sample_uniform": lambda count, rng: unit(rng.standard_normal((count, n))),
    }
    return table | axes if p == 1 else table


def spd(manifold):
    def density(c, v):
        values = np.linalg.eigvalsh(manifold.from_upper_triangle(v))
        halves = np.subtract(*(values[:, at] for at in np.triu_indices(manifold.n, 1))) / 2
        return (np.sinh(halves) / halves).prod(axis=1)

    def distance(a, b):
        inverse = np.linalg.inv(np.linalg.cholesky(a))
        return norm(np.log(np.linalg.eigvalsh(inverse @ b @ inverse.swapaxes(1, 2))), axis=1)

    return {
        "validate": lambda x: np.linalg.cholesky(require(np.isclose(x, x.swapaxes(1, 2)), x)),
        "embed": {"pyRiemann": riemann.logm},
        "project": {"pyRiemann": lambda e: riemann.expm(manifold.from_upper_triangle(e))},
        "exp": {"pyRiemann": lambda c, v: untangent_space(v, c)},
        "log": {"pyRiemann": lambda c, x: tangent_space(x, c)},
        "volume_density": density,
        "distance": {"pyRiemann": distance_riemann, "NumPy": distance},
        "mean": {"pyRiemann": mean_riemann},
    }


def product(manifold):
    """A sphere and three numbers."""
    first, second = sphere(manifold.factors[0]), euclidean(manifold.factors[1])

    def both(operation, join):
        return lambda *values: join(
            [
                first[operation](*(x[..., :-3] for x in values)),
                second[operation](*(x[..., -3:] for x in values)),
            ]
        )

    joins = {"volume_density": lambda parts: np.multiply(*parts), "distance": lambda parts: np.hypot(*parts)}
    return {operation: both(operation, joins.get(operation, np.hstack)) for operation in second}


FAMILIES = {
    "Euclidean": euclidean,
    "Circle": angles,
    "Torus": angles,
    "Cylinder": cylinder,
    "Sphere": sphere,
    "Rotations": rotations,
    "Stiefel": stiefel,
    "Grassmann": grassmann,
    "SPD": spd,
    "Simplex": simplex,
    "Product": product,
}
