"""The sphere's loops, in the layouts of `over_rows` and `over_pairs`.

`exp_2` and `log_2` use east and north. `exp` and `log` work in any dimension, in the frame that one
reflection carries from the last axis to the base, which is smooth except opposite that axis.
"""

from math import atan, cos, pi, sin, sqrt

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.jit import kernel, vector_kernel


@vector_kernel
def _angle_over_sine(sine: float, cosine: float) -> float:
    angle = atan(sine / abs(cosine))  # Twice as fast as atan2.
    return (angle if cosine >= 0 else pi - angle) / sine


@kernel
def _meridian(x: float, y: float) -> tuple[float, float, float]:
    """The cosine and sine of the longitude, which is 0 at a pole, and the cosine of the latitude."""
    radius = sqrt(x * x + y * y)
    return (x / radius, y / radius, radius) if radius > 1e-15 else (1.0, 0.0, radius)


@kernel
def exp_2(bases: Array, v: Array, out: Array) -> None:
    for i in range(v.shape[0]):
        x, y, z = bases[i, 0], bases[i, 1], bases[i, 2]
        c, s, radius = _meridian(x, y)
        for j in range(v.shape[1]):
            angle = sqrt(v[i, j, 0] ** 2 + v[i, j, 1] ** 2) + 1e-300
            along, across = cos(angle), sin(angle) / angle
            east, north = across * v[i, j, 0], across * v[i, j, 1]
            out[i, j, 0] = along * x - east * s - north * z * c
            out[i, j, 1] = along * y + east * c - north * z * s
            out[i, j, 2] = along * z + north * radius


@kernel
def log_2(bases: Array, points: Array, out: Array) -> None:
    for i in range(points.shape[0]):
        x, y, z = bases[i, 0], bases[i, 1], bases[i, 2]
        c, s, radius = _meridian(x, y)
        for j in range(points.shape[1]):
            dx, dy, dz = points[i, j, 0] - x, points[i, j, 1] - y, points[i, j, 2] - z
            east, north = c * dy - s * dx, radius * dz - z * (c * dx + s * dy)
            sine, cosine = sqrt(east * east + north * north), 1 + x * dx + y * dy + z * dz
            if sine == 0:
                out[i, j, 0], out[i, j, 1] = (pi if cosine < 0 else 0.0), 0.0
            else:
                stretch = _angle_over_sine(sine, cosine)
                out[i, j, 0], out[i, j, 1] = stretch * east, stretch * north


@vector_kernel
def _mirror(bases: Array, i: int, normal: Array) -> None:
    """The normal, of length √2, of the mirror between base i and minus the last axis."""
    last = len(normal) - 1
    rest = 0.0
    for a in range(last):
        normal[a] = bases[i, a]
        rest += normal[a] ** 2
    height = bases[i, last]
    normal[last] = 1 + height if height >= 0 else rest / (1 - height)
    if height < 0 and rest < 1e-200:
        normal[0] = rest = 1.0
    scale = sqrt(2 / (rest + normal[last] ** 2))
    for a in range(last + 1):
        normal[a] *= scale


@vector_kernel
def exp(bases: Array, v: Array, out: Array) -> None:
    dim = v.shape[2]
    normal = np.empty(dim + 1)
    for i in range(v.shape[0]):
        _mirror(bases, i, normal)
        for j in range(v.shape[1]):
            squared = depth = 0.0
            for a in range(dim):
                squared += v[i, j, a] ** 2
                depth += v[i, j, a] * normal[a]
            angle = sqrt(squared) + 1e-300
            along, across = cos(angle), sin(angle) / angle
            for a in range(dim):
                out[i, j, a] = along * bases[i, a] + across * (v[i, j, a] - depth * normal[a])
            out[i, j, dim] = along * bases[i, dim] - across * depth * normal[dim]


@vector_kernel
def log(bases: Array, points: Array, out: Array) -> None:
    dim = out.shape[2]
    normal = np.empty(dim + 1)
    for i in range(points.shape[0]):
        _mirror(bases, i, normal)
        for j in range(points.shape[1]):
            cosine = depth = squared = 0.0
            for a in range(dim + 1):
                cosine += points[i, j, a] * bases[i, a]
                depth += (points[i, j, a] - bases[i, a]) * normal[a]
            for a in range(dim):
                out[i, j, a] = points[i, j, a] - bases[i, a] - depth * normal[a]
            for a in range(dim):  # Apart from the stores, so that the order of the sum is always the same.
                squared += out[i, j, a] ** 2
            if squared == 0:
                out[i, j, 0] = pi if cosine < 0 else 0.0
            else:
                stretch = _angle_over_sine(sqrt(squared), cosine)
                for a in range(dim):
                    out[i, j, a] *= stretch


@vector_kernel
def distance(bases: Array, points: Array, out: Array, unsigned: bool) -> None:
    """Angles between unit vectors, or between their lines if `unsigned`."""
    for i in range(points.shape[0]):
        for j in range(points.shape[1]):
            apart = together = 0.0
            for a in range(points.shape[2]):
                apart += (points[i, j, a] - bases[i, a]) ** 2
                together += (points[i, j, a] + bases[i, a]) ** 2
            ratio = apart / together
            out[i, j, 0] = 2 * atan(sqrt(min(ratio, 1 / ratio) if unsigned else ratio))


@vector_kernel
def density(v: Array, out: Array, reach: float) -> None:
    for i in range(v.shape[0]):
        squared = 0.0
        for a in range(v.shape[1]):
            squared += v[i, a] ** 2
        angle = sqrt(squared) + 1e-300
        out[i, 0] = (abs(sin(angle)) / angle) ** (v.shape[1] - 1) if angle <= reach else 0.0


@vector_kernel
def normalise(vectors: Array, out: Array) -> None:
    """Unit vectors; the first axis stands in for zero."""
    for i in range(vectors.shape[0]):
        squared = 0.0
        for a in range(vectors.shape[1]):
            squared += vectors[i, a] ** 2
        scale = 1 / sqrt(squared) if squared != 0 else 0.0
        for a in range(vectors.shape[1]):
            out[i, a] = vectors[i, a] * scale
        if squared == 0:
            out[i, 0] = 1.0
