"""The rotations' loops, in the layouts of `over_rows` and `over_pairs`.

Matrices are flat rows of nine. Quaternions have their scalar first, and `group` holds a symmetry's.
"""

from math import atan, cos, pi, sin, sqrt

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.jit import kernel

Quaternion = tuple[float, float, float, float]


@kernel
def _quaternion(m: Array) -> Quaternion:
    """A multiple of the matrix's quaternion, from the formula that is best conditioned for it."""
    if m[8] < 0:
        if m[0] > m[4]:
            return m[7] - m[5], 1 + m[0] - m[4] - m[8], m[1] + m[3], m[2] + m[6]
        return m[2] - m[6], m[1] + m[3], 1 - m[0] + m[4] - m[8], m[5] + m[7]
    if m[0] < -m[4]:
        return m[3] - m[1], m[2] + m[6], m[5] + m[7], 1 - m[0] - m[4] + m[8]
    return 1 + m[0] + m[4] + m[8], m[7] - m[5], m[2] - m[6], m[3] - m[1]


@kernel
def _times(a: Quaternion, b: Quaternion) -> Quaternion:
    return (
        a[0] * b[0] - a[1] * b[1] - a[2] * b[2] - a[3] * b[3],
        (a[0] * b[1] + a[1] * b[0]) + (a[2] * b[3] - a[3] * b[2]),
        (a[0] * b[2] + a[2] * b[0]) + (a[3] * b[1] - a[1] * b[3]),
        (a[0] * b[3] + a[3] * b[0]) + (a[1] * b[2] - a[2] * b[1]),
    )


@kernel
def _smallest(q: Quaternion, group: Array) -> Quaternion:
    """The equivalent rotation nearest to the identity. A slight tilt settles ties whatever the rounding."""
    w, x, y, z = _times((1.0, 1.0e-11, 1.7e-11, 3.1e-11), q)
    best, largest = 0, -1.0
    for g in range(len(group)):
        scalar = abs(w * group[g, 0] - x * group[g, 1] - y * group[g, 2] - z * group[g, 3])
        if scalar > largest:
            best, largest = g, scalar
    return _times(q, (group[best, 0], group[best, 1], group[best, 2], group[best, 3]))


@kernel
def _turn(x: float, y: float, z: float) -> Quaternion:
    angle = sqrt(x * x + y * y + z * z) + 1e-300
    scale = sin(angle / 2) / angle
    return cos(angle / 2), scale * x, scale * y, scale * z


@kernel
def _write(q: Quaternion, m: Array) -> None:
    """The matrix of a quaternion of any length."""
    w, x, y, z = q
    s = 2 / (w * w + x * x + y * y + z * z)
    m[0], m[1], m[2] = 1 - s * (y * y + z * z), s * (x * y - w * z), s * (x * z + w * y)
    m[3], m[4], m[5] = s * (x * y + w * z), 1 - s * (x * x + z * z), s * (y * z - w * x)
    m[6], m[7], m[8] = s * (x * z - w * y), s * (y * z + w * x), 1 - s * (x * x + y * y)


@kernel
def from_quaternions(quaternions: Array, out: Array) -> None:
    for i in range(len(quaternions)):
        _write((quaternions[i, 0], quaternions[i, 1], quaternions[i, 2], quaternions[i, 3]), out[i])


@kernel
def exp(bases: Array, v: Array, out: Array, group: Array) -> None:
    for i in range(v.shape[0]):
        base = _quaternion(bases[i])
        if len(group) > 1:
            base = _smallest(base, group)
        for j in range(v.shape[1]):
            _write(_times(base, _turn(v[i, j, 0], v[i, j, 1], v[i, j, 2])), out[i, j])


@kernel
def log(bases: Array, points: Array, out: Array, group: Array) -> None:
    """Rotation vectors; or only their angles, if `out` has one column."""
    for i in range(points.shape[0]):
        base = _quaternion(bases[i])
        if len(group) > 1:
            base = _smallest(base, group)
        back = (base[0], -base[1], -base[2], -base[3])
        for j in range(points.shape[1]):
            q = _times(back, _quaternion(points[i, j]))
            w, x, y, z = _smallest(q, group) if len(group) > 1 else q
            sine = sqrt(x * x + y * y + z * z)
            angle = 2 * atan(sine / w)
            if out.shape[2] == 1:
                out[i, j, 0] = abs(angle)
            else:
                scale = angle / (sine + 1e-300)
                out[i, j, 0], out[i, j, 1], out[i, j, 2] = scale * x, scale * y, scale * z


@kernel
def density(v: Array, out: Array, group: Array, slack: float) -> None:
    for i in range(len(v)):
        angle = sqrt(v[i, 0] ** 2 + v[i, 1] ** 2 + v[i, 2] ** 2) + 1e-300
        inside = angle <= pi + slack
        if inside and len(group) > 1:
            q = _turn(v[i, 0], v[i, 1], v[i, 2])
            inside = abs(_smallest(q, group)[0]) <= q[0] + slack
        out[i, 0] = (2 * sin(angle / 2) / angle) ** 2 if inside else 0.0


@kernel
def polar(matrices: Array, out: Array) -> None:
    """The nearest rotations, by Newton's iteration; NaN for a nearly singular matrix or a reflection."""
    for row in range(len(matrices)):
        m = matrices[row]
        a, b, c, d, e, f, g, h, i = m[0], m[1], m[2], m[3], m[4], m[5], m[6], m[7], m[8]
        for _ in range(20):
            A, B, C = e * i - f * h, f * g - d * i, d * h - e * g
            D, E, F = c * h - b * i, a * i - c * g, b * g - a * h
            G, H, K = b * f - c * e, c * d - a * f, a * e - b * d
            size = (a * a + b * b + c * c + d * d + e * e + f * f + g * g + h * h + i * i) / 3
            cosize = (A * A + B * B + C * C + D * D + E * E + F * F + G * G + H * H + K * K) / 3
            own, other = 0.5 / sqrt(size), 0.5 / sqrt(cosize)
            # The determinant at unit size, which is 1 just for a rotation.
            roundness = 8 * own**3 * (a * A + b * B + c * C)
            if not roundness > 1e-6:
                a = np.nan
                break
            a, b, c = own * a + other * A, own * b + other * B, own * c + other * C
            d, e, f = own * d + other * D, own * e + other * E, own * f + other * F
            g, h, i = own * g + other * G, own * h + other * H, own * i + other * K
            if roundness > 1 - 1e-15:
                break
        m = out[row]
        m[0], m[1], m[2], m[3], m[4], m[5], m[6], m[7], m[8] = a, b, c, d, e, f, g, h, i
