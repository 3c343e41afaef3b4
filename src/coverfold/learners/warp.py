"""A change of variable under which noise no longer grows with the level, and the search for one."""

from dataclasses import dataclass
from math import inf

import numpy as np

from coverfold.compute.arrays import Array, require
from coverfold.learners.quick_fit import QuickFit

_POWERS = 0.75, 0.5, 0.25, 0.0
_LEAST_GAIN = 0.1  # In log-likelihood, for each row
_LEAST_EVIDENCE = 10.0  # The same, for all the rows


@dataclass(frozen=True)
class Warp:
    """The sinh-arcsinh map, which evens out noise that grows as the power 1 − `power` of the level.

    A power of 1 changes nothing, 0.5 is like a square root and 0 like a logarithm. Within `knee` of the
    origin it is nearly straight, so it takes any number and has no spike at an edge. It goes on straight
    past `reach`, so that a tail keeps a mean and an outlier stays one.
    """

    power: float = 1.0
    origin: float = 0.0
    knee: float = 1.0
    reach: float = 1.0

    def __post_init__(self) -> None:
        require(0 <= self.power <= 1 and abs(self.origin) < inf, "a power from 0 to 1, and a finite origin")
        require(0 < self.knee < inf and 0 < self.reach < inf, "a positive knee and reach")

    @property
    def is_identity(self) -> bool:
        """Whether it changes nothing."""
        return self.power == 1

    def forward(self, values: Array) -> Array:
        """The warped values."""
        if self.is_identity:
            return values
        offsets = values - self.origin
        near = np.clip(offsets, -self.reach, self.reach)
        return self._curve(near) + (offsets - near) * self._slope(self.reach)

    def inverse(self, warped: Array) -> Array:
        """The way back."""
        if self.is_identity:
            return warped
        near = np.clip(warped, -(end := self._curve(self.reach)), end)
        angles = np.arcsinh(self.power / self.knee * near) / self.power if self.power else near / self.knee
        return self.origin + self.knee * np.sinh(angles) + (warped - near) / self._slope(self.reach)

    def log_slope(self, values: Array) -> Array:
        """The logarithm of the derivative of `forward`."""
        if self.is_identity:
            return np.zeros(np.shape(values))
        return np.log(self._slope(np.clip(values - self.origin, -self.reach, self.reach)))

    def _curve(self, offsets: Array | float) -> Array:
        angles = np.arcsinh(offsets / self.knee)
        return self.knee * (np.sinh(self.power * angles) / self.power if self.power else angles)

    def _slope(self, offsets: Array | float) -> Array:
        angles = np.arcsinh(offsets / self.knee)
        return np.cosh(self.power * angles) / np.cosh(angles)


def choose_warp(
    features: Array, values: Array, predicted: Array | None, origins: tuple[float, ...], is_whole: bool
) -> tuple[Warp, float]:
    """The warp that makes errors most alike, if it clearly does, and their typical size under it.

    It warps a response and its prediction alike (Carroll and Ruppert's "transform both sides"), so that a
    curved mean is not mistaken for growing noise.
    """
    pilot = QuickFit(features, values)
    families = [_family(values, pilot.rows, origin, float(is_whole)) for origin in origins]
    values, given = values[pilot.rows], [] if predicted is None else [predicted[pilot.rows]]
    guesses = [(Warp(), values - pilot.errors(values))]
    for warp in (family[0, power] for family in families if family for power in (0.5, 0.0)):
        guesses.append((warp, warp.inverse((warped := warp.forward(values)) - pilot.errors(warped))))
    guesses += [(warp, guess) for warp, _ in guesses for guess in given]
    _, fitted = max(guesses, key=lambda pair: _fit(pair[0], pair[1], values)[0])
    fitted = fitted.clip(values.min(), values.max())
    fits = {warp: _fit(warp, fitted, values) for family in families for warp in family.values()}
    fits[Warp()] = _fit(Warp(), fitted, values)
    best = max(fits, key=fits.__getitem__)
    gain = fits[best][0] - fits[Warp()][0]
    # The noise of counts nearly always grows with their level, so they need less evidence.
    least = _LEAST_GAIN / 2 if is_whole and abs(values.min()) < 1 else _LEAST_GAIN
    best = best if gain > max(least, _LEAST_EVIDENCE / len(values)) else Warp()
    return best, fits[best][1]


def _family(values: Array, rows: slice, origin: float, least_knee: float) -> dict[tuple[int, float], Warp]:
    """Warps about an origin, by the rank of their knee and by their power."""
    sizes = np.sort(abs(values[rows] - origin))
    if not len(sizes := sizes[sizes > 0]):
        return {}
    least, low, middle, high = sizes[(np.array([0.01, 0.1, 0.5, 0.98]) * len(sizes)).astype(int)].tolist()
    reach = min(float(max(values.max() - origin, origin - values.min())), 10 * high)
    knees = sorted({max(knee, least_knee, 1e-9 * high) for knee in (least / 3, low, middle)})
    return {(k, power): Warp(power, origin, knee, reach) for k, knee in enumerate(knees) for power in _POWERS}


def _fit(warp: Warp, fitted: Array, values: Array) -> tuple[float, float]:
    """The mean log-likelihood of a Student t with 4 degrees of freedom for the warped errors; its scale."""
    sizes = abs(warp.forward(values) - warp.forward(fitted))
    scale = float(np.partition(sizes, len(sizes) // 2)[len(sizes) // 2]) / 0.74 + 1e-150
    for _ in range(2):  # Steps of EM
        squares = np.minimum(sizes / scale, 1e100) ** 2
        scale *= float(np.sqrt((5 * squares / (4 + squares)).mean())) or 1
    losses = 2.5 * np.log1p(np.minimum(sizes / scale, 1e100) ** 2 / 4)
    return float((warp.log_slope(values) - losses).mean() - np.log(scale)), scale
