"""Euler angles. They say how a body is turned, so the matrices here take its axes into space."""

import re
import warnings
from math import tau
from typing import Any

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.manifolds.circle import Circle
from coverfold.manifolds.torus import Torus


def sequence_of(convention: str) -> str:
    """SciPy's name for a convention, in which only the case of the letters tells the two kinds apart."""
    name = str(convention).lower()
    found = re.fullmatch(r"(in|ex)trinsic-([xyz]{3})", "intrinsic-zxz" if name == "bunge" else name)
    if not found or found[2][1] in found[2][::2]:
        raise ValueError(
            'a convention of Euler angles is "bunge", or three axes in the order of the angles, such as '
            '"intrinsic-zyx" for turns about the body\'s own axes or "extrinsic-xyz" about fixed ones; '
            f"got {convention!r}"
        )
    return found[2].upper() if found[1] == "in" else found[2]


def to_matrices(angles: Any, convention: str, period: float) -> Array:
    """`(..., 3, 3)` from angles `(..., 3)`."""
    from scipy.spatial.transform import Rotation

    radians = Torus(3, period).validate(angles) * (tau / period)
    rotations = Rotation.from_euler(sequence_of(convention), radians.reshape(-1, 3))
    return rotations.as_matrix().reshape(*radians.shape, 3)


def from_matrices(matrices: Array, convention: str, period: float) -> Array:
    """Angles from 0 up if the first and last axes agree, as Bunge's do, and otherwise centred on 0."""
    from scipy.spatial.transform import Rotation

    sequence = sequence_of(convention)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Gimbal lock")  # The angles are then one right choice of many.
        radians = Rotation.from_matrix(matrices.reshape(-1, 3, 3)).as_euler(sequence)
    circle = Circle(period, centred=sequence[0] != sequence[2])
    # Without the rounding, an angle a hair below 0 would come back as a whole turn.
    return circle._wrap(np.round(radians / tau, 15) * period).reshape(matrices.shape[:-1])
