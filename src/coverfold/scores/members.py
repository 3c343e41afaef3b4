"""The score of a density that is made from each row's members: a blend of three, by held-out likelihood.

One is a t from the members' mean and spread, as in EMOS. One dresses their mean, their modes and the members
themselves. One is a learnt density of the first one's errors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from coverfold.compute.arrays import (
    Array,
    join_fields,
    recoded,
    require,
    require_array,
    require_constants,
    require_indices,
    subsample,
)
from coverfold.compute.blas import serial_blas
from coverfold.compute.threads import blocks
from coverfold.inputs.limits import check_dimension, check_units
from coverfold.learners.chances import Chances
from coverfold.learners.folds import enough_clusters
from coverfold.learners.kernels.neighbours import Kernels, Near
from coverfold.learners.line_mixture import DOF
from coverfold.learners.members.dressing import Components, Part, Usual, dress
from coverfold.learners.members.fitting import DRESSED, EMOS, FLOOR, Fit, Problem, blend
from coverfold.learners.members.roles import Roles
from coverfold.learners.members.summary import (
    MEAN,
    MODES,
    NUMBERS_AT_ONCE,
    Level,
    Summary,
    in_order,
    summarise,
)
from coverfold.learners.mixture import TangentMixture
from coverfold.learners.rounding import dither, resolution
from coverfold.manifolds import Manifold
from coverfold.manifolds.batches import flatten
from coverfold.scores.base import PreparedScore, Rows, Scorer
from coverfold.scores.density import ErrorDensity, LearntDensity, LocalDensity, allow_for_height
from coverfold.scores.mixture_distribution import MixtureDistribution

_MOST_ROWS = 3000  # A dressing has few numbers, which more rows would hardly change.
_FEWEST_FOR_NETWORKS = 200
_LEAST_SHARE, _LEAST_NETWORK_SHARE = 0.005, 0.1  # A lesser part is not worth its cost.
_TERMS_AT_ONCE = 2**15


@dataclass(frozen=True, eq=False)
class Clustering:
    """How members are summarised."""

    manifold: Manifold
    scale: Array  # Divides the embedding
    roles: Roles | None = None
    most_modes: int = 8
    most_clusters: int = 24
    contrast: float = 0.6  # What a tighter clustering gains. At 0.68, one Gaussian would split in two.

    def __post_init__(self) -> None:
        require_constants(self, "most_modes", "most_clusters", "contrast")
        require_array("scale", self.scale, np.float64, self.manifold._embedding_size)

    def of(self, rows: Rows) -> Summary:
        """The summary of some rows' members."""
        found, most = [], (self.most_modes, self.most_clusters)
        size = 1 + NUMBERS_AT_ONCE // (rows.weights.shape[1] * (len(self.scale) + self.most_clusters))
        for block in blocks(len(rows), size):
            own = rows.members[block], rows.weights[block]
            own = self.roles.apply(self.manifold, *own) if self.roles else own
            found.append(summarise(self.manifold, self.scale, own[0], own[1], most, self.contrast))
        levels, *rest = zip(*found, strict=True)
        joined = (Level(*map(np.concatenate, zip(*own, strict=True))) for own in zip(*levels, strict=True))
        return Summary(tuple(joined), *map(np.concatenate, rest))


@dataclass(frozen=True, eq=False)
class MemberDensity(PreparedScore):
    """Its rows have members, and features that start with their embedded mean."""

    tie = LearntDensity.tie
    clustering: Clustering
    usual: Usual
    emos: Part
    parts: tuple[Part, ...]  # Their shares sum to what the learnt density leaves.
    errors: ErrorDensity | None = None
    chances: Chances | None = None  # Of the atom
    usual_height: float = 0.0
    floor: float = FLOOR
    # As for `LearntDensity`
    atom_favour: float = LearntDensity.atom_favour
    height_share: float = LearntDensity.height_share
    hard_limit: float = LearntDensity.hard_limit
    easy_limit: float = LearntDensity.easy_limit
    limit_power: float = LearntDensity.limit_power

    def __post_init__(self) -> None:
        vars(self)["manifold"] = manifold = self.clustering.manifold
        require_constants(self, "floor", "atom_favour", "height_share", "hard_limit", "easy_limit")
        require(self.parts and len(self.usual.units) == manifold.dim, "parts of the manifold's dimension")
        require(not self.errors or self.errors.manifold.shape == manifold.shape, "errors on the manifold")
        require_indices("columns", self.usual.columns, 2**31)
        for part in (self.emos, *self.parts):
            require_array("slopes", part.slopes, np.float64, manifold.dim + 1, 1 + len(self.usual.columns))

    @classmethod
    def learn(
        cls,
        manifold: Manifold,
        rows: Rows,
        points: Array,
        units: Array,
        rng: Any,
        n_jobs: int | None,
        codes: tuple[int, ...] = (),
    ) -> Self:
        """Learn from all these rows. Those of one unit are held out together."""
        check_dimension(manifold)
        check_units(manifold, points)
        chances, is_atom = None, manifold.is_atom(points)
        if is_atom.any():
            chances = Chances.learn(rows.features, 1 - is_atom, 2, units, rng, n_jobs, codes)
            if not is_atom.all():
                rows, points, units = rows[~is_atom], points[~is_atom], units[~is_atom]
        units = enough_clusters(recoded(units))
        some = subsample(len(points), _MOST_ROWS, rng)
        folds, plain = rng.permutation(units.max() + 1)[units[some]] % 3, rows[some]
        plain.features[:, codes] = 0  # The order of labels' codes means nothing.

        def first_guess(chosen: Rows) -> Rows:
            return cls(clustering, problem.usual, fits[0].parts[0], fits[0].parts)._about_emos(chosen)

        def learn_errors(chosen: Array | slice) -> ErrorDensity:
            own = first_guess(rows[chosen]), points[chosen], recoded(units[chosen])
            learnt = ErrorDensity.learn(manifold, *own, rng, n_jobs, codes)
            # The blend draws from t's and from neighbours' kernels only.
            return replace(learnt, density=replace(learnt.density, pooled=None))

        with serial_blas():
            dithered = dither(manifold, points[some], resolution(manifold, points), rng)
            clustering, problem = _with_roles(manifold, plain, dithered)
            fits = Fit(problem, EMOS), Fit(problem, DRESSED)
            if len(points) < _FEWEST_FOR_NETWORKS:
                logs = np.vstack([_held_out(fits, problem, folds == k) for k in range(3)])
            else:
                logs = _held_out(fits, problem, folds == 0)
                local = learn_errors(some[folds > 0]).at(first_guess(rows[some[folds == 0]]))
                logs = np.c_[logs, local.log_density(dithered[folds == 0, None])]
            learnt_share = min(blend(logs)[2:].sum(), 1 - _LEAST_NETWORK_SHARE)
            learnt_share *= learnt_share > _LEAST_NETWORK_SHARE
            for fit in fits:
                fit.run(problem.examples)
            parts = _joined(fits, blend(logs if learnt_share else logs[:, :2])[:2], 1 - learnt_share)
            errors = learn_errors(slice(None)) if learnt_share else None
        learnt = cls(clustering, problem.usual, fits[0].parts[0], parts, errors, chances)
        heights = Scorer(learnt, rows[:: 1 + len(points) // 500], None).map(lambda local, _: local.height)
        return replace(learnt, usual_height=float(np.median(heights)))

    @property
    def block_size(self) -> int:
        return int(np.clip(2**15 // self.manifold.dim**2, 8, 512 if self.manifold.is_flat else 64))

    @property
    def kernels(self) -> Kernels | None:
        """Those of the learnt density."""
        return self.errors.density.kernels if self.errors else None

    @property
    def scale(self) -> Array:
        """What divides the embedding in which they lie."""
        return self.errors.density.scale if self.errors else self.clustering.scale

    def at(self, rows: Rows) -> "LocalMembers":
        summary = self.clustering.of(rows)
        dressed, errors, share = self._dressed(self.parts, rows, summary)[0], None, np.zeros(len(rows))
        # The learnt errors come from ensembles of the usual size, so they count for less in smaller ones.
        if self.errors:
            errors, own = self.errors.at(self._about_emos(rows, summary)), sum(p.share for p in self.parts)
            share = (1 - own) * (1 - self.usual.lack(summary).ravel())
            dressed = dressed._replace(shares=dressed.shares * ((1 - share) / own)[:, None])
        atom = self.chances.at(rows.features)[:, 0] if self.chances else np.zeros(len(rows))
        mean, modes = summary.levels[MEAN].bases[:, 0], summary.levels[MODES].bases
        return LocalMembers(self, dressed, mean, modes, errors, share, atom)

    def _dressed(self, parts: tuple[Part, ...], rows: Rows, summary: Summary) -> tuple[Components, Array]:
        """The components of some parts, and the features that they saw."""
        features = self.usual.features(summary, rows.features[:, len(self.clustering.scale) :])
        inputs = {k: self.usual.inputs(self.manifold, summary, features, k) for k in {p.level for p in parts}}
        return dress(parts, inputs, summary.homes), features

    def _about_emos(self, rows: Rows, summary: Summary | None = None) -> Rows:
        """The rows as the learnt density sees them: with that t as their prediction and covariance."""
        if summary is None:  # A summary is large, so many rows go in blocks.
            parts = (rows[at] for at in blocks(len(rows), 2048))
            return Rows._join([self._about_emos(part, self.clustering.of(part)) for part in parts])
        emos, features = self._dressed((self.emos,), rows, summary)
        manifold, bases, steps = self.manifold, emos.bases[:, 0], emos.means[:, 0]
        centres = manifold.exp(bases, steps * (manifold.volume_density(bases, steps) > 0)[:, None])
        return Rows(centres, emos.roots[:, 0], np.c_[manifold.embed(centres), features])


def member_features(manifold: Manifold, rows: Rows, *, has_spread: bool) -> Array:
    """The members' shares at an atom and at zero, as dry ones are; and their spread, if it is wanted."""
    members, weights = in_order(rows.members, rows.weights)
    columns = [manifold.is_atom(members)[..., None]] if manifold.atoms else [np.empty((*weights.shape, 0))]
    if manifold.is_flat or manifold.has_edges:
        columns.append(flatten(members == 0, len(manifold.shape)))
    if has_spread:
        columns.append(np.nan_to_num(manifold.distance(rows.predicted[:, None], members))[..., None])
    return (weights[:, None] @ np.concatenate(columns, axis=2, dtype=float))[:, 0].astype(np.float32)


def _with_roles(manifold: Manifold, rows: Rows, points: Array) -> tuple[Clustering, Problem]:
    """Members get roles only if these gain more likelihood than their number explains."""
    plain = Clustering(manifold, manifold.embedding_scale(points))
    candidates = Roles.candidates(manifold, rows.members, rows.weights, points)
    clusterings = [plain, *(replace(plain, roles=roles) for roles in candidates)]
    problems = [
        Problem(manifold, own.of(rows), rows.features[:, len(plain.scale) :], points) for own in clusterings
    ]
    best = 0
    if candidates:
        costs = np.array([0, 1, 1 + manifold.dim]) * (rows.weights.shape[1] - 1) + [0, 3, 3]
        best = int(np.argmax([Fit(own, DRESSED).run(own.examples) for own in problems] - costs))
    return clusterings[best], problems[best]


def _joined(fits: Sequence[Fit], shares: Array, total: float) -> tuple[Part, ...]:
    """The parts that matter, of dressings with these shares. Theirs add up to `total`."""
    parts, shares = [part for fit in fits for part in fit.parts], shares + 1e-9
    shares = np.concatenate(
        [[share * part.share for part in fit.parts] for fit, share in zip(fits, shares, strict=True)]
    )
    shares *= shares > _LEAST_SHARE * shares.sum()
    return tuple(
        replace(p, share=float(total * s / shares.sum())) for p, s in zip(parts, shares, strict=True) if s
    )


def _held_out(fits: Sequence[Fit], problem: Problem, is_held: Array) -> Array:
    """`(rows, fits)`: the log-densities of some rows, under fits to the others."""
    if is_held.all() or not is_held.any():
        return np.zeros((1, len(fits)))
    for fit in fits:
        fit.run(problem.examples.take(~is_held), afresh=True)
    return np.column_stack([fit.log_density(problem.examples.take(is_held)) for fit in fits])


@dataclass(frozen=True, eq=False)
class LocalMembers(MixtureDistribution):
    """The densities of a block of rows. They score as a `LocalDensity` does."""

    model: MemberDensity
    dressed: Components
    mean: Array  # The members'
    modes: Array  # (m, modes, *shape)
    errors: LocalDensity | None
    share: Array  # That of the learnt density, beside the t's own
    atom: Array

    @property
    def near(self) -> Near | None:  # type: ignore[override]
        """The kernels of the learnt density."""
        return self.errors.near if self.errors else None

    @cached_property
    def height(self) -> Array:
        """The mean log-density at the components' peaks: low for a hard row."""
        shares, _, logs = self._peaks
        return (shares * logs).sum(axis=1)

    @cached_property
    def centre(self) -> Array:  # type: ignore[override]
        """The mean; or the highest peak, where the mean lies in a gap between modes."""
        (shares, peaks, logs), manifold = self._peaks, self.model.manifold
        means = manifold.project((shares[:, None] @ manifold.embed(peaks))[:, 0])
        in_gap = self.log_density(means[:, None])[:, 0] < self.height - 1
        means[in_gap] = peaks[in_gap, np.where(shares > 0, logs, -np.inf)[in_gap].argmax(axis=1)]
        return means

    @cached_property
    def charts(self) -> tuple[TangentMixture, ...]:
        """Each t in its own chart, unless one serves them all. The learnt density's shares sum to 1."""
        (bases, shares, means, roots, _), others = self.dressed, self.errors.charts if self.errors else ()
        if self.errors:
            shares = np.reshape(self._total, (-1, 1)) * shares
        if self.model.manifold.is_flat:
            return replace(self._flat, shares=shares), *others
        own = ((bases[:, k], shares[:, [k]], means[:, [k]], roots[:, [k]]) for k in range(shares.shape[1]))
        return *(TangentMixture(*parts, DOF) for parts in own), *others

    @property
    def floors(self) -> Array:
        others = self.errors.floors if self.errors else np.empty(0)
        return np.r_[np.full(len(self.charts) - len(others), self.model.floor), others]

    def log_density(self, points: Array) -> Array:
        with np.errstate(all="ignore"):  # Searches try points so far out that their coordinates overflow.
            logs = np.fmax(self._dressed_log_density(points), -np.inf)
            if self.errors:
                logs = np.logaddexp(logs, np.log(self.share[:, None]) + self.errors.log_density(points))
        return logs

    def score(self, points: Array) -> Array:
        scores = self.log_density(points)
        if self.model.chances:
            at_atom = np.log(self.model.atom_favour * self.atom) + self.height
            scores = np.where(self.model.manifold.is_atom(points), at_atom[:, None], scores)
        return self._allowing_for_height(scores)

    def cover(self, thresholds: Array | None = None) -> Sequence[TangentMixture]:
        charts = [self._flat] if self.model.manifold.is_flat else self._by_mode()
        if not self.errors:
            return charts
        if thresholds is not None:  # The level at which the learnt density alone would give such a set
            zeros = np.zeros((len(thresholds), 1))
            shifts = self.errors._allowing_for_height(zeros) - self._allowing_for_height(zeros)
            thresholds = thresholds + shifts[:, 0]
        others = self.errors.cover(thresholds)
        return [*charts, *(replace(chart, shares=chart.shares * self.share[:, None]) for chart in others)]

    def take(self, rows: Array) -> Self:
        dressed = Components(*(part[rows] for part in self.dressed))
        errors = self.errors and self.errors.take(rows)
        taken = type(self)(
            self.model, dressed, self.mean[rows], self.modes[rows], errors, self.share[rows], self.atom[rows]
        )
        vars(taken).update(
            {name: vars(self)[name][rows] for name in vars(self).keys() & {"height", "centre"}}
        )
        if "_flat" in vars(self):
            vars(taken)["_flat"] = self._flat.take(rows)
        return taken

    @property
    def _is_plain(self) -> bool:
        return self.model.manifold.is_euclidean and (not self.errors or self.errors._is_plain)

    @property
    def _total(self) -> Array | float:
        return self.errors._total / self.share if self.errors else 1.0

    @cached_property
    def _flat(self) -> TangentMixture:
        """The t's, in the chart at the members' mean."""
        bases, shares, means, roots, _ = self.dressed
        means = means + self.model.manifold.log(self.mean[:, None], bases)
        return TangentMixture(self.mean, shares, means, roots, DOF)

    @cached_property
    def _peaks(self) -> tuple[Array, Array, Array]:
        """The shares of all t's, their means as points, and the log-densities there."""
        manifold, (bases, shares, means, _, _) = self.model.manifold, self.dressed
        every = [(shares, manifold.exp(bases, means))]
        for chart in self.errors.charts if self.errors else ():
            every.append((self.share[:, None] * chart.shares, manifold.exp(chart.base[:, None], chart.means)))
        shares, peaks = join_fields(every, axis=1)
        return shares, peaks, np.nan_to_num(self.log_density(peaks), neginf=0)

    def _allowing_for_height(self, scores: Array) -> Array:
        return allow_for_height(self.model, self.height, scores)

    def _dressed_log_density(self, points: Array) -> Array:
        manifold, (bases, shares, means, roots, _) = self.model.manifold, self.dressed
        if manifold.is_flat:
            return self._flat.log_density(manifold.log(self.mean[:, None], points), manifold.tangent_periods)
        logs = np.full(points.shape[:2], -np.inf)
        # Pairs of a row and a t, in such an order that a row's sum does not depend on the others
        columns, rows = np.nonzero(shares.T)
        for block in blocks(len(rows), 1 + _TERMS_AT_ONCE // max(points.shape[1], 1)):
            at = rows[block, None], columns[block, None]
            v = manifold.log(bases[at], points[rows[block]])
            terms = TangentMixture(bases[at], shares[at], means[at], roots[at], DOF).log_density(
                v, manifold.tangent_periods
            )
            terms -= np.log(np.fmax(manifold.volume_density(bases[at], v), self.model.floor))
            np.logaddexp.at(logs, rows[block], np.fmax(terms, -np.inf))
        return logs

    def _by_mode(self) -> list[TangentMixture]:
        """Roughly the t's, in a chart for each mode. No one chart could hold modes half a turn apart."""
        manifold, (bases, shares, means, roots, homes) = self.model.manifold, self.dressed
        peaks, rows, charts = manifold.exp(bases, means), np.arange(len(bases))[:, None], []
        for home in np.unique(homes[shares > 0]):
            own, base = shares * (homes == home), self.mean if home < 0 else self.modes[:, home]
            at = rows, np.argsort(own == 0, axis=1, kind="stable")[:, : np.count_nonzero(own, axis=1).max()]
            steps = np.nan_to_num(manifold.log(base[:, None], peaks[at]))
            charts.append(TangentMixture(base, own[at], steps, roots[at], DOF))
        return charts
