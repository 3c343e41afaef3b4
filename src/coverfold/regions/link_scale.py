"""The scale on which the error of an estimated chance or count is close to Gaussian."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from coverfold.compute.arrays import Array
from coverfold.learners.series.family import Family

_FARTHEST = 750.0  # Of the levels. This stands for an end of the range.


@dataclass(frozen=True, eq=False)
class LinkScale:
    """A family's link, bent by a Box-Cox power at each estimate.

    With few events, the likelihood falls faster above a rate than below it, and is Gaussian in the rate's
    cube root. That holds only for the share of the variance that comes from the events.
    """

    family: Family
    estimate: Array
    noise_shares: Array

    def limits(self, half_widths: Array) -> Array:
        """The lower and upper limits, in a last axis, that these multiples of the standard errors give."""
        ends = []
        for reach in (-half_widths / self._slopes, half_widths / self._slopes):
            with np.errstate(divide="ignore", invalid="ignore"):
                steps = np.log1p(np.maximum(self._powers * reach, -1)) / self._powers
            ends.append(self.family.limit(self._levels + np.where(self._powers, steps, reach)))
        return np.stack(ends, axis=-1)

    def offsets(self, means: Array) -> Array:
        """The inverse of `limits`: how far these lie from the estimates, in the standard errors' unit."""
        steps = self.family.level(means).clip(-_FARTHEST, _FARTHEST) - self._levels
        return np.asarray(self._slopes * steps * special.exprel(self._powers * steps))

    @cached_property
    def _levels(self) -> Array:
        return self.family.level(self.estimate).clip(-self.family.farthest, self.family.farthest)

    @cached_property
    def _slopes(self) -> Array:
        return self.family.unit * self.family.slope(self._levels)

    @cached_property
    def _powers(self) -> Array:
        skews = -np.tanh(self._levels / 2) if self.family.has_top else 1
        return np.asarray(skews * self.noise_shares.reshape(self.estimate.shape) / 3)
