"""Finite groups of rotations, and the tensors that tell orientations apart up to one."""

import re
from dataclasses import dataclass
from functools import cached_property
from math import factorial, prod, sqrt
from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.compute.jit import kernel
from coverfold.manifolds import rotation_kernels, sphere_kernels
from coverfold.manifolds.batches import flatten, norm, over_pairs, over_rows
from coverfold.manifolds.eigen import apply

MOST_FOLDS = 24  # An n-fold axis needs a tensor of order n, whose size grows as n².
_SAME = 0.02  # Matrices this close are one element, typed to a few decimals.


def named_group(name: str) -> Array:
    """The matrices of C<n>, D<n>, T, O or I, in SciPy's orientation."""
    from scipy.spatial.transform import Rotation

    match = re.fullmatch(r"[TOI]|[CD]([1-9]\d*)", name.upper())
    if not match or int(match[1] or 1) > MOST_FOLDS:
        raise ValueError(
            f"a symmetry's name is T, O, I, or C or D with 1 to {MOST_FOLDS} folds; got {name!r}"
        )
    return Rotation.create_group(name.upper()).as_matrix()


def exact_group(matrices: Array) -> Array:
    """The group that these rotations list, with repeats dropped and rounding removed."""
    from scipy.spatial.transform import Rotation

    if not 0 < len(matrices) <= 120:
        raise ValueError(f"a symmetry lists 1 to 120 rotations; got {len(matrices)}")
    matrices = matrices[~np.tril(norm(flatten(matrices[:, None] - matrices, 2)) < _SAME, -1).any(axis=1)]
    products = matrices[:, None] @ matrices
    table = (flatten(products, 2) @ flatten(matrices, 2).T).argmax(axis=-1)
    if len(missing := np.argwhere(norm(flatten(products - matrices[table], 2)) > _SAME)):
        first, second = missing[0]
        raise ValueError(
            f"the symmetry is not a group: it lacks the product of rotations {first} and {second}"
        )
    for _ in range(5):
        if abs(matrices[:, None] @ matrices - matrices[table]).max() < 1e-13:
            break
        # Each element is (gh)h⁻¹ for every h, and the average over h has a far smaller error.
        matrices = Rotation.from_matrix((matrices[table] @ matrices.swapaxes(1, 2)).mean(axis=1)).as_matrix()
    return matrices


@dataclass(frozen=True, eq=False)
class Tensor:
    """The real part of Σⱼ (R uⱼ)^⊗order over directions uⱼ: distinct entries, weighted to keep lengths."""

    directions: Array
    order: int

    @cached_property
    def powers(self) -> Array:
        """`(D, 3)`: how often each entry uses x, y and z."""
        span = range(self.order + 1)
        return np.array([(a, b, self.order - a - b) for a in span for b in span if a + b <= self.order])

    @cached_property
    def _weights(self) -> Array:
        return np.sqrt([factorial(self.order) / prod(map(factorial, power)) for power in self.powers])

    def at(self, rotations: Array) -> Array:
        """`(..., D)`: the tensor, turned by each rotation."""
        constants = np.array(self.directions, dtype=complex, order="C"), self.powers, self._weights
        return over_rows(_tensor, flatten(rotations, 2), (len(self.powers),), *constants)

    @cached_property
    def generators(self) -> Array:
        """`(3, D, D)`: the rates at which the entries change under a turn about each axis of space."""
        place = {tuple(power): row for row, power in enumerate(self.powers)}
        rates, unit = np.zeros((3, len(place), len(place))), np.eye(3, dtype=int)
        for axis in range(3):
            source, target = (axis + 1) % 3, (axis + 2) % 3
            for row, power in enumerate(self.powers):
                if power[target]:
                    column = place[tuple(power - unit[target] + unit[source])]
                    rates[axis, row, column] = sqrt(power[target] * (power[source] + 1))
        return rates - rates.swapaxes(1, 2)


class Embedding:
    """Orientations as vectors that are equal just when the orientations differ by a turn of the group."""

    def __init__(self, group: Array) -> None:
        self.tensors = _invariant_tensors(group)
        self.size = sum(len(tensor.powers) for tensor in self.tensors)

    def at(self, rotations: Array) -> Array:
        """`(..., size)`: the vector of each rotation."""
        return np.concatenate([tensor.at(rotations) for tensor in self.tensors], axis=-1)

    def nearest(self, targets: Array) -> Array:
        """The rotations whose vectors have the largest products with the targets, by Newton's method."""
        starts, embedded = self._starts
        targets = over_rows(sphere_kernels.normalise, targets, (self.size,))
        points = starts[(targets[:, None] @ embedded.T)[:, 0].argmax(axis=1)]
        slopes = (self._derivatives @ targets.T).T.reshape(len(targets), 12, self.size).copy()
        active, longest = np.arange(len(targets)), 1 / max(tensor.order for tensor in self.tensors)
        for count in range(300):
            longest *= 0.9 if count >= 60 else 1  # Steps that keep their length could go round in a cycle.
            rates = slopes[active] @ self.at(points[active])[..., None]
            inverse = apply(lambda bends: 1 / (abs(bends) + 1e-9), rates[:, 3:].reshape(-1, 3, 3))
            turns = -(inverse @ rates[:, :3])[..., 0]
            lengths = norm(turns)
            # Where the maximum is a ridge, rounding keeps a point moving along it.
            climbing = (lengths > 1e-8) & (norm(rates[:, :3, 0]) > 1e-12)
            turns *= (longest / np.maximum(lengths, longest))[:, None]
            steps = over_pairs(rotation_kernels.exp, np.eye(3).ravel(), turns, (3, 3), np.eye(1, 4))
            points[active] = steps @ points[active]
            if not len(active := active[climbing]):
                return points
        raise ValueError("the search for the nearest rotation did not converge")

    @cached_property
    def _derivatives(self) -> Any:
        """`(12·size, size)`: takes a vector to its 3 first and 9 second derivatives under turns in space."""
        from scipy.sparse import block_diag, csr_array, vstack

        first = [block_diag([csr_array(t.generators[axis]) for t in self.tensors]) for axis in range(3)]
        return vstack(first + [(a @ b + b @ a) / 2 for a in first for b in first], format="csr")

    @cached_property
    def _starts(self) -> tuple[Array, Array]:
        """Rotations spread uniformly, and their vectors."""
        quaternions = np.random.default_rng(0).standard_normal((256, 4))
        rotations = over_rows(rotation_kernels.from_quaternions, quaternions, (3, 3))
        return rotations, self.at(rotations)


def _invariant_tensors(group: Array) -> list[Tensor]:
    """Tensors that this group keeps and no larger one does, scaled to change as fast as a matrix does."""
    from scipy.spatial.transform import Rotation

    turns = Rotation.from_matrix(group).as_rotvec()
    turns = turns[np.argsort(norm(turns).round(6), kind="stable")[1:]]
    axes, folds = turns / norm(turns)[:, None], round(2 * np.pi / float(norm(turns[0])))
    if folds > MOST_FOLDS:
        raise ValueError(f"a symmetry may have up to {MOST_FOLDS} folds about an axis; got {folds}")
    # The smallest turns are about the main axes. One is chosen in a way that ignores the list's order.
    main = axes[norm(turns) < norm(turns[0]) + 1e-6]
    axis = _leading(main)
    if len(group) > 2 * folds:  # A tetrahedron, a cube or an icosahedron.
        order, corners = {3: 3, 4: 4, 5: 6}[folds], group @ axis
        repeats = np.tril((corners @ corners.T) ** order > 0.99, -1).any(axis=1)
        tensor = Tensor(corners[~repeats], order)
        return [_scaled(tensor, 2 / _rate(tensor, axis))]
    flips = axes[abs(axes @ axis) < 0.5]
    side = _leading(flips) if len(flips) else np.cross(axis, np.eye(3)[abs(axis).round(6).argmin()])
    side = side / norm(side)
    polygon = Tensor((side + 1j * np.cross(axis, side))[None], folds)
    polygon = _scaled(polygon, 2 / _rate(polygon, axis))
    pole = Tensor(axis[None], 2 if len(flips) else 1)
    return [polygon, _scaled(pole, (2 - _rate(polygon, side)) / _rate(pole, side))]


def _leading(axes: Array) -> Array:
    lean = axes @ (0.31, 0.53, 0.79)
    return axes[abs(lean).argmax()] * np.sign(lean[abs(lean).argmax()])


def _rate(tensor: Tensor, axis: Array) -> float:
    """The squared speed of the tensor under a turn about the axis."""
    return float(norm(np.tensordot(axis, tensor.generators, 1) @ tensor.at(np.eye(3))) ** 2)


def _scaled(tensor: Tensor, square: float) -> Tensor:
    return Tensor(tensor.directions * square ** (0.5 / tensor.order), tensor.order)


@kernel
def _tensor(rotations: Array, out: Array, directions: Array, powers: Array, weights: Array) -> None:
    order = powers[0, 2]
    raised = np.empty((3, order + 1), np.complex128)
    for i in range(len(rotations)):
        for entry in range(len(powers)):
            out[i, entry] = 0.0
        for j in range(len(directions)):
            for a in range(3):
                turned = 0j
                for b in range(3):
                    turned += rotations[i, 3 * a + b] * directions[j, b]
                raised[a, 0] = 1.0
                for power in range(order):
                    raised[a, power + 1] = raised[a, power] * turned
            for entry in range(len(powers)):
                term = raised[0, powers[entry, 0]] * raised[1, powers[entry, 1]] * raised[2, powers[entry, 2]]
                out[i, entry] += weights[entry] * term.real
