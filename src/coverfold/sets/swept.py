"""The region that a tube sweeps, on the manifold of its steps."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.learners.mixture import TangentMixture
from coverfold.sets.shapes import Shapes

_MOST_CHARTS = 32
_TIP = 0.25  # The width at a known start, as a share of that at the first step


class Swept(Shapes):
    """Every slice, and between two steps a slice that glides from one centre and shape to the next."""

    def __init__(self, slices: Sequence[Shapes]) -> None:
        whole, empty = np.any([own.whole for own in slices], 0), np.all([own.empty for own in slices], 0)
        super().__init__(slices[0].manifold, slices[len(slices) // 2].centre, whole, empty)
        self.slices = slices

    @classmethod
    def of(cls, tubes: Shapes) -> Self:
        """From sets of paths."""
        return cls([tubes.at(step) for step in range(tubes.manifold.shape[0])])

    @classmethod
    def starting_at(cls, starts: Array, tubes: Shapes) -> Self:
        """The same, tapering back to the points from which the paths set out."""
        slices = cls.of(tubes).slices
        return cls([_Tip(starts, slices[0]), *slices])

    def margin(self, points: Array) -> Array:
        margins = np.max([own.margin(points) for own in self.slices], axis=0)
        for first, second in pairwise(self.slices):
            with np.errstate(all="ignore"):  # A slice may not move, or a chart may end before a far point.
                margins = np.fmax(margins, self._between(first, second, points))
        return margins

    def cover(self) -> Sequence[TangentMixture]:
        manifold, charts = self.manifold, list(self.slices[-1].cover())
        for first, second in list(pairwise(self.slices))[:: 1 + len(self.slices) // _MOST_CHARTS]:
            stride = manifold.log(first.centre, second.centre)
            spread = stride[:, :, None] * stride[:, None] / 8
            middle, own = manifold.exp(first.centre, stride / 2), second.cover()[0]
            widest = (own.shares[..., None, None] * (own.roots @ own.roots.mT)).sum(axis=1)
            floor = 1e-9 * np.einsum("mii->m", spread)[:, None, None] * np.eye(manifold.dim)
            charts += [
                *first.cover(),
                TangentMixture.around(middle, np.linalg.cholesky(spread + widest + floor)),
            ]
        total = sum(chart.shares.sum(axis=1, keepdims=True) for chart in charts)
        return [replace(chart, shares=chart.shares / total) for chart in charts]

    def take(self, rows: Array) -> Self:
        return type(self)([own.take(rows) for own in self.slices])

    def _between(self, first: Shapes, second: Shapes, points: Array) -> Array:
        """The margin in the gliding slice whose centre is nearest each point."""
        manifold, start = self.manifold, first.centre[:, None]
        stride = manifold.log(start, second.centre[:, None])
        along = (manifold.log(start, points) * stride).sum(axis=2) / (stride**2).sum(axis=2)
        along = np.nan_to_num(along).clip(0, 1)
        offsets = manifold.log(manifold.exp(start, along[..., None] * stride), points)
        before, after = (own.margin(manifold.exp(own.centre[:, None], offsets)) for own in (first, second))
        return (1 - along) * before + along * after


class _Tip(Shapes):
    """Small copies of some sets, about other centres."""

    def __init__(self, centre: Array, model: Shapes) -> None:
        super().__init__(model.manifold, centre, model.whole, model.empty)
        self.model = model

    def margin(self, points: Array) -> Array:
        offsets = self.manifold.log(self.centre[:, None], points)
        # Far offsets grow less, or they would come round a compact manifold and into the set again.
        room = self.manifold.diameter / np.linalg.norm(offsets, axis=2, keepdims=True).clip(1e-100)
        enlarged = offsets * np.minimum(1 / _TIP, room)
        return self.model.margin(self.manifold.exp(self.model.centre[:, None], enlarged))

    def cover(self) -> Sequence[TangentMixture]:
        chart = self.model.cover()[0]
        heaviest = chart.roots[np.arange(len(self)), chart.shares.argmax(axis=1)]
        return [TangentMixture.around(self.centre, _TIP * heaviest)]

    def take(self, rows: Array) -> Self:
        return type(self)(self.centre[rows], self.model.take(rows))
