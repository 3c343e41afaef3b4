"""Mixtures of Student t's and Gaussians on a line, whose cdf is algebraic and is quick to invert."""

from dataclasses import dataclass

import numpy as np

from coverfold.compute.arrays import Array, require, require_array
from coverfold.compute.jit import vector_kernel

DOF = 12.0
"""The t's degrees of freedom, which the formulas here are written for."""

_T_PEAK = 693 / 512 / np.sqrt(DOF).item()
# A Gaussian's tail past z is P(z)⁻¹⁶ / 2, within 2e-8. These are P's coefficients, of z to z⁸.
_P = (
    0.04986785227638947, 0.021136875489866792, 0.003287639692127498, 2.9185897335561256e-05,
    5.00306048002541e-05, 7.698902393779052e-06, -1.1624436225560891e-06, 1.6016584986414117e-07,
)  # fmt: skip
_FAR_T, _FAR_GAUSSIAN = 1e15, 30.0  # In widths. Further out, a tail would underflow.
_MOST_LOG_ODDS, _MOST_STEPS = 300.0, 200


@dataclass(frozen=True, eq=False)
class LineMixture:
    """For each of m rows, K components, of which the first `students` are t's and the rest Gaussians."""

    shares: Array  # (m, K). A row's need not sum to 1.
    means: Array
    widths: Array
    students: int

    def __post_init__(self) -> None:
        for part in self.shares, self.means, self.widths:
            require_array("components", part, np.float64, len(self.shares), self.shares.shape[1])
        require(0 <= self.students <= self.shares.shape[1], "t's among the components")

    def log_odds(self, values: Array) -> tuple[Array, Array]:
        """Those of the cdf at `(m, k)` values. It has no atoms, so its limits from both sides agree."""
        odds = self._each(values, inverts=False)
        return odds, odds

    def quantiles(self, log_odds: Array) -> Array:
        """Where the cdf has `(m, k)` log-odds. It is quickest if each row's ascend."""
        return self._each(log_odds, inverts=True)

    def _each(self, given: Array, *, inverts: bool) -> Array:
        require(given.ndim == 2 and len(given) == len(self.shares), "values for each row")
        found, parts = np.array(given, float, order="C"), np.empty((3, self.shares.shape[1]))
        _answer(self.shares, self.means, self.widths, self.students, inverts, parts, found)
        return found


@vector_kernel
def _log_odds(parts: Array, students: int, y: float) -> tuple[float, float, float]:
    """The cdf's log-odds at y, and their first two derivatives. `parts` has shares, means and 1 / widths."""
    below = above = density = slope = 0.0
    for k in range(np.uint64(students)):
        share, rate = parts[0, k], parts[2, k]
        z = (y - parts[1, k]) * rate
        size = abs(z) if abs(z) < _FAR_T else _FAR_T
        root = np.sqrt(DOF + size * size)
        inverse = 1 / (root * (root + size))
        # (1 − |z| / root) / 2 has the distribution Beta(6, 6), whose cdf is a polynomial.
        u = DOF / 2 * inverse
        cube, over_root = u * u * u, (root + size) * inverse
        tail = share * cube * cube * (462 - u * (1980 - u * (3465 - u * (3080 - u * (1386 - u * 252)))))
        below, above = below + (tail if z < 0 else share - tail), above + (share - tail if z < 0 else tail)
        ratio = DOF * over_root * over_root
        cube = ratio * ratio * ratio
        height = _T_PEAK * np.sqrt(DOF) * share * rate * cube * cube * over_root
        density, slope = density + height, slope - (1 + 1 / DOF) * height * ratio * z * rate
    for k in range(np.uint64(students), np.uint64(parts.shape[1])):
        share, rate = parts[0, k], parts[2, k]
        z = (y - parts[1, k]) * rate
        size = abs(z) if abs(z) < _FAR_GAUSSIAN else _FAR_GAUSSIAN
        value, rise = _P[6] + size * _P[7], _P[7]
        for coefficient in _P[5], _P[4], _P[3], _P[2], _P[1], _P[0], 1.0:
            value, rise = coefficient + size * value, value + size * rise
        inverse = 1 / value
        fourth = (inverse * inverse) * (inverse * inverse)
        tail = share / 2 * (fourth * fourth) * (fourth * fourth) if size < _FAR_GAUSSIAN else 0.0
        below, above = below + (tail if z < 0 else share - tail), above + (share - tail if z < 0 else tail)
        height = 16 * tail * rise * inverse * rate
        density, slope = density + height, slope - height * z * rate
    left, right = 1 / below, 1 / above
    first = density * (left + right)
    return np.log(below * right), first, slope * (left + right) + first * density * (right - left)


@vector_kernel
def _answer(
    shares: Array, means: Array, widths: Array, students: int, inverts: bool, parts: Array, given: Array
) -> None:
    """Replace values by their log-odds, or log-odds by their quantiles: Halley's method, in a bracket."""
    for i in range(len(given)):
        # A row is counted from its mean, in mean widths, so that no unit can overflow.
        total = middle = unit = 0.0
        for k in range(shares.shape[1]):
            total += shares[i, k]
            middle, unit = middle + shares[i, k] * means[i, k], unit + shares[i, k] * widths[i, k]
        middle, unit, spread, sharpness = middle / total, unit / total, 0.0, 0.0
        for k in range(shares.shape[1]):
            share, mean, rate = shares[i, k], (means[i, k] - middle) / unit, unit / widths[i, k]
            parts[0, k], parts[1, k], parts[2, k] = share, mean, rate if share > 0 else 1.0
            spread, sharpness = spread + share * mean * mean, sharpness + share * parts[2, k] ** 3
        spread, sharpness = np.sqrt(1 + spread / total), sharpness / total
        y, odds, first, second = 0.0, np.inf, 1.0, 0.0
        for j in range(given.shape[1]):
            target = min(max(given[i, j], -_MOST_LOG_ODDS), _MOST_LOG_ODDS)
            low, high, reach, step, last = -np.inf, np.inf, spread, 0.0, np.inf
            is_known = inverts and abs(target - odds) < 3
            if not is_known:
                y = 0.55 * spread * target if inverts else (given[i, j] - middle) / unit
            for _ in range(_MOST_STEPS):
                if not is_known:
                    odds, first, second = _log_odds(parts, students, y)
                if not inverts:
                    break
                is_known, gap = False, target - odds
                low, high = (y, high) if gap > 0 else (low, y)
                step = gap / first
                step /= min(max(1 + step * second / (2 * first), 0.5), 2.0)
                # What a step leaves is about its cube, beside the widths of the components.
                if abs(step) ** 3 * sharpness < 1e-7 and abs(gap) < 1e-2:
                    break
                if high - low == np.inf:
                    step = step if abs(step) < reach else reach if gap > 0 else -reach
                    reach *= 3
                elif not (low < y + step < high and abs(step) < last / 2):
                    step = (low + high) / 2 - y
                    if y + step == low or y + step == high:
                        break
                y, last = y + step, abs(step)
            given[i, j] = middle + unit * (y + step) if inverts else odds
