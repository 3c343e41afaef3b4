"""The rules that responses keep: ends, values that recur, whole numbers, and noise that grows."""

from dataclasses import replace
from itertools import accumulate, pairwise
from math import inf, prod
from typing import NamedTuple

import numpy as np

from coverfold.compute.arrays import Array
from coverfold.inputs.limits import scaled_embedding
from coverfold.learners.quick_fit import QuickFit
from coverfold.learners.rounding import dither, resolution
from coverfold.learners.trees.outliers import GROSS, find_outliers, isolated_rows
from coverfold.learners.unfolding import Map, NumberMap, SameMap, ShareMap, Unfolding
from coverfold.learners.warp import Warp, choose_warp
from coverfold.manifolds import Euclidean, LearntLine, Manifold, Product
from coverfold.manifolds.edges import factors_of, lines_of
from coverfold.manifolds.interval import Line

_LEAST_ROWS = 30  # Fewer may keep a rule by chance.
_MOST_OUTPUTS = 16  # More are a signal or an embedding, whose columns have no rules of their own.
_MOST_ROWS = 10_000  # Enough to count values that recur
_MOST_RECURRING = 3  # More of a like size, inside the range, are heaps on round numbers.
_COMMON = 0.15  # An end that holds this share of the rows would distort the density of the others.
_DEPTH = 2.5  # In typical errors: rows past an edge then spread about as widely as the others do.
_PLAIN = LearntLine(), NumberMap(LearntLine(), Warp())


class Rules(NamedTuple):
    """What the learning rows showed."""

    support: Manifold  # Where they lie
    unfolding: Unfolding
    apart: Array  # The values of a single number whose probabilities are learnt apart from its density
    rows: Array  # The positions of the rows that the density learns from
    latent: Array  # Their latent points


class _Factor(NamedTuple):
    """The same for one factor."""

    support: Manifold
    map: Map
    points: Array  # Spread over any grid that the map would hide from the density
    apart: tuple[float, ...] = ()


def find_rules(
    manifold: Manifold,
    features: Array,
    points: Array,
    predicted: Array | None,
    *,
    is_stated: bool,
    may_warp: bool,
) -> Rules | None:
    """The edges of a stated manifold, or else any that its numbers keep. `None` if there are none."""
    if not is_stated and (len(points) < _LEAST_ROWS or manifold.dim > _MOST_OUTPUTS):
        return None
    factors = factors_of(manifold) if is_stated else [LearntLine()] * manifold.dim
    if not any(factor.has_edges for factor in factors):
        return None
    # A generator of its own leaves the fit as it was, if a rule turns out to change nothing.
    found, flat, rng = [], points.reshape(len(points), -1), np.random.default_rng(0)
    columns = pairwise(accumulate((prod(factor.shape) for factor in factors), initial=0))
    for factor, (start, stop) in zip(factors, columns, strict=True):
        if line := lines_of(factor).get(0):
            guess = None if predicted is None else predicted.reshape(flat.shape)[:, start]
            search = _Search(
                line, features, np.ascontiguousarray(flat[:, start]), guess, rng, is_stated=is_stated
            )
            found.append(search.factor(is_alone=manifold.dim == 1, may_warp=may_warp))
        else:
            found.append(_with_faces(factor, features, flat[:, start:stop], rng))
    if not any(map(_has_rules, found)):
        return None
    support = Product(*(each.support for each in found)) if manifold.shape else found[0].support
    unfolding, apart = Unfolding(manifold.shape, tuple(each.map for each in found)), np.array(found[0].apart)
    rows = _others(flat[:, 0], apart)
    spread = np.concatenate([each.points for each in found], axis=1)[rows]
    latent = unfolding.unfold(spread.reshape(-1, *manifold.shape), rng.random(spread.shape))[0]
    return Rules(support, unfolding, apart, rows, latent)


def wild_rows(
    manifold: Manifold, features: Array, points: Array, clusters: Array, n_jobs: int | None
) -> Array:
    """Which rows are outliers. Zeros that lie far from the rest are not, unless they lie grossly far."""
    embedded = scaled_embedding(manifold, points, manifold.embedding_scale(points))
    # Only an isolated row could set a false end, so without one the costly search is skipped.
    if not isolated_rows(embedded).any():
        return np.zeros(len(points), bool)
    excess = find_outliers(features, embedded, clusters, n_jobs).excess
    return excess > np.where((embedded == 0).any(axis=1), GROSS, 0)


def _has_rules(factor: _Factor) -> bool:
    is_plain = (factor.support, factor.map) == _PLAIN
    return not is_plain and not isinstance(factor.map, SameMap)


def _others(values: Array, atoms: Array) -> Array:
    """The rows that are at no atom; or all, if those are too few to have a density."""
    rows = np.flatnonzero(~np.isin(values, atoms))
    return rows if len(rows) >= 5 else np.arange(len(values))


def _with_faces(factor: Manifold, features: Array, shares: Array, rng: np.random.Generator) -> _Factor:
    """Rare zeros are only points on the boundary, and the simplex's own geometry suits the rest better."""
    has_zeros = factor.has_edges and (shares == 0).any(axis=1).sum() >= max(5, len(shares) / 100)
    if not has_zeros or not np.ptp(shares, axis=0).any():
        return _Factor(factor, SameMap(factor), shares)
    roots = factor.embed(shares)
    roots /= roots.sum(axis=1, keepdims=True)
    pilot = QuickFit(features, roots[:, 0])
    noises = np.array([pilot.errors(part).std() for part in roots[pilot.rows].T]).clip(1e-3, 1)
    spread = factor.embed(dither(factor, shares, resolution(factor, shares), rng))
    return _Factor(
        factor, ShareMap(factor, tuple((_DEPTH * noises).tolist())), factor.project(spread * (shares > 0))
    )


class _Search:
    """The search for one number's rules, within those that were stated."""

    def __init__(
        self,
        line: Line,
        features: Array,
        values: Array,
        predicted: Array | None,
        rng: np.random.Generator,
        *,
        is_stated: bool,
    ) -> None:
        self.line, self.features, self.values, self.predicted = line, features, values, predicted
        self.least, self.most = float(values.min()), float(values.max())
        self.is_stated, self.rng = is_stated, rng
        self.sample = values[:: -(-len(values) // _MOST_ROWS)]
        self.is_whole = line.is_whole
        if not is_stated and self.least < self.most and max(-self.least, self.most) < 2**40:
            self.is_whole = all((part == np.rint(part)).all() for part in (values[:64], values))

    def factor(self, *, is_alone: bool, may_warp: bool) -> _Factor:
        """The rules, and the map that follows from them. Beside other outputs, only an end can recur."""
        shares, low, high = self._recurring(), self.line.low, self.line.high
        if not self.is_stated:
            if self.least in shares or (self.is_whole and self._stops(self.least, 1)):
                low = self.least
            if self.most in shares or (self.is_whole and self._stops(self.most, -1)):
                high = self.most
        atoms = tuple(atom for atom in shares if is_alone or atom in (low, high))
        rest = _others(self.values, np.array(atoms)) if atoms else slice(None)
        warp, noise = self._warp(rest, needs_noise=bool(atoms))
        # Zero is an end if the noise shrinks towards it, or would otherwise have taken some rows past it.
        if low == -inf and not self.is_stated and self.most > self.least >= 0:
            low = 0.0 if not warp.is_identity or self.least <= 3 * noise else low
        support, warp = LearntLine(low, high, self.is_whole, atoms), warp if may_warp else Warp()
        depths = _DEPTH * noise * (low in atoms), _DEPTH * noise * (high in atoms)
        own = NumberMap(LearntLine(low, high, self.is_whole), warp, depths, self._bulk(support, warp, rest))
        if not is_alone or all(atom in (low, high) and shares[atom] < _COMMON for atom in atoms):
            return _Factor(support, own, self._spread(own))
        has_atom_rows = len(self.values[rest]) < len(self.values)
        own = own.within_ends() if has_atom_rows else replace(own, depths=(0.0, 0.0))
        return _Factor(support, own, self._spread(own), atoms)

    def _recurring(self) -> dict[float, float]:
        """The shares of the values that are far commoner than their neighbours, as none on a mere grid is."""
        (values, counts), size = np.unique(self.sample, return_counts=True), len(self.sample)
        ends = (self.line.low, self.line.high) if self.is_stated else (self.least, self.most)
        padded, is_end = np.pad(counts, 3), np.isin(values, ends)
        nearby = np.max([padded[k : k + len(counts)] for k in (0, 1, 2, 4, 5, 6)], axis=0)
        inside = ~is_end & (counts >= 4 * nearby + 4 * nearby**0.5)
        next_commonest = np.sort(np.r_[np.zeros(1 + _MOST_RECURRING), counts[inside]])[-1 - _MOST_RECURRING]
        inside &= counts >= 4 * next_commonest
        recurs = inside | is_end & (counts >= np.minimum(_COMMON * size, 2 * nearby + 3 * nearby**0.5))
        recurs &= counts >= np.maximum(5, size * np.where(values == 0, 0.005, 0.02))
        if self.is_stated:
            recurs |= is_end & (counts > 1) & (not self.is_whole)
        elif len(values) == 1:
            return {}
        return dict(zip((values[recurs] + 0.0).tolist(), counts[recurs] / size, strict=True))

    def _stops(self, end: float, inwards: int) -> bool:
        """Whether whole numbers stop where a tail would have gone on, as a rating's do."""
        last, before = (np.count_nonzero(self.sample == at) for at in (end, end + inwards))
        return bool(last >= 12 and last**2 >= 8 * before > 0)

    def _warp(self, rows: Array | slice, *, needs_noise: bool) -> tuple[Warp, float]:
        """The warp of some rows, and their typical error under it."""
        values = self.values[rows]
        ends = (self.line.low, self.line.high) if self.is_stated else (0.0,)
        # No warp bends much over a span that is small beside its distance from the origin.
        origins = tuple(at for at in ends if max(self.least - at, at - self.most) < self.most - self.least)
        if len(values) < _LEAST_ROWS or not np.ptp(values) or not (origins or needs_noise):
            return Warp(), (self.most - self.least or 1.0) / 4 * needs_noise
        values = values + self.rng.uniform(-0.5, 0.5, len(values)) if self.is_whole else values
        predicted = None if self.predicted is None else self.predicted[rows]
        return choose_warp(self.features[rows], values, predicted, origins, self.is_whole)

    def _bulk(self, support: LearntLine, warp: Warp, rows: Array | slice) -> tuple[float, float]:
        """Towards the end at which a warp is steepest, predictions go no further than these rows do."""
        if warp.is_identity or warp.origin not in (support.low, support.high):
            return -inf, inf
        values = self.values[rows]
        return (float(values.min()), inf) if warp.origin == support.low else (-inf, float(values.max()))

    def _spread(self, own: NumberMap) -> Array:
        """The values, dithered over a grid that the density could no longer see once they are unfolded."""
        values, line = self.values[:, None], own.manifold
        if own.warp.is_identity and not self.is_whole and not any(own.depths):
            return values
        step = resolution(Euclidean(), self.sample)[0]
        if step <= 1.5 * self.is_whole:
            return values
        spread = values + self.rng.triangular(-step, 0, step, values.shape)
        stays = (values <= line.low) | (values >= line.high) | (spread <= line.low) | (spread >= line.high)
        return np.where(stays, values, spread)
