"""Fitting a dressing by penalised likelihood."""

from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, softmax

from coverfold.compute.arrays import Array, root_mean_square
from coverfold.learners.covariance import pooled_root
from coverfold.learners.line_mixture import DOF
from coverfold.learners.members.dressing import Inputs, Part, Usual, own_columns, trace
from coverfold.learners.members.summary import MEAN, MEMBERS, MODES, Level, Summary
from coverfold.learners.mixture import log_standard
from coverfold.learners.scaling import winsorise
from coverfold.manifolds import Manifold

EMOS, DRESSED = (MEAN,), (MEAN, MEAN, MODES, MEMBERS)
FLOOR = 0.2  # The volume per coordinate counts as no less, or a far tail would be a spike at a cut locus.
_MOST_TERMS, _MOST_STEPS, _MOST_FULL_DIMS = 12, 60, 6


class Examples(NamedTuple):
    """Some rows, at each level."""

    inputs: list[Inputs]
    errors: list[Array]  # (m, K, dim): the response, seen from each cluster
    log_volumes: list[Array]

    def take(self, rows: Array) -> "Examples":
        """Some of them."""
        inputs = [Inputs(own.level.take(rows), *(part[rows] for part in own[1:])) for own in self.inputs]
        return Examples(inputs, *([part[rows] for part in parts] for parts in self[1:]))


class Problem:
    """The rows of a fit, and a first regression of their errors from the nearest mode."""

    def __init__(self, manifold: Manifold, summary: Summary, features: Array, points: Array) -> None:
        self.periods, rows = manifold.tangent_periods, np.arange(len(points))
        summary = summary._replace(levels=tuple(map(_without_padding, summary.levels)))
        errors = [np.nan_to_num(manifold.log(level.bases, points[:, None])) for level in summary.levels]
        modes, least = summary.levels[MODES], 1e-9 * manifold.tangent_scale(points)
        units = np.linalg.norm(pooled_root(errors[MEAN][:, 0], least, diagonal=True), axis=1)
        squares = ((errors[MODES] / units) ** 2).sum(axis=2)
        nearest = rows, np.where(modes.shares > 0, squares, np.inf).argmin(axis=1)
        spreads = np.array(
            [_typical(summary.levels[k].spreads[:, 0], units) for k in (MEAN, MEMBERS, MEMBERS)]
        )
        usual = Usual(spreads, units, float(np.median(summary.present)), np.arange(0), np.empty((4, 0)))
        features = usual.features(summary, features)
        values = np.c_[own_columns(manifold, modes)[nearest], features]
        middle, spread = values.mean(axis=0), values.std(axis=0)
        spread[spread <= 1e-9 * abs(middle)] = np.inf
        terms, residuals = (values - middle) / spread, errors[MODES][nearest]
        shifting, slopes = _regress(terms, residuals)
        residuals = residuals - np.c_[np.ones(len(rows)), terms[:, shifting]] @ slopes
        self.root = pooled_root(residuals, least)
        sizes = np.linalg.norm(np.linalg.solve(self.root, residuals.T), axis=0)
        scaling = _regress(terms, np.log(sizes + 0.3 * np.median(sizes) + 1e-300)[:, None])[0]
        columns = np.array(list(dict.fromkeys(shifting + scaling)), np.int64)
        reach = np.ptp(values, axis=0) / 2  # Slopes hold for so far past the learning rows.
        limits = np.array([values.min(axis=0) - reach, values.max(axis=0) + reach, middle, spread])
        self.usual = replace(usual, columns=columns, scaling=np.ascontiguousarray(limits[:, columns]))
        self.slopes = np.zeros((manifold.dim + 1, 1 + len(columns)))
        self.slopes[:-1, : len(slopes)] = np.linalg.solve(self.root, slopes.T)
        self.is_free = np.array(
            [[True, *np.isin(columns, shifting)]] * manifold.dim + [[True, *np.isin(columns, scaling)]]
        )
        inputs = [self.usual.inputs(manifold, summary, features, k) for k in range(3)]
        volumes = (manifold.volume_density(own.level.bases, v) for own, v in zip(inputs, errors, strict=True))
        self.examples = Examples(inputs, errors, [np.log(np.fmax(volume, FLOOR)) for volume in volumes])
        # A step of 1 should move a cluster by no more than a typical error, however far apart they lie.
        whitener = np.linalg.inv(self.root).T
        self.reach = [((own.level.pulls @ whitener) ** 2).sum(axis=3).mean(axis=(0, 1)) for own in inputs]


def _without_padding(level: Level) -> Level:
    used = level.shares.any(axis=0)
    return Level(*(part[:, used] if part.shape[1] > 1 else part for part in level))


def _typical(spreads: Array, units: Array) -> Array:
    """The mean shape at the median size, among the rows that have any spread."""
    sizes = trace(spreads, units)
    if not (some := sizes > 1e-20).any():
        return np.zeros(spreads.shape[1:])
    return (spreads[some] / sizes[some, None, None]).mean(axis=0) * np.median(sizes[some]) * some.mean()


def _regress(terms: Array, targets: Array) -> tuple[list[int], Array]:
    """The columns that forward selection finds significant, and their slopes after an intercept."""
    (count, dim), chosen = targets.shape, list[int]()
    middle = np.median(targets, axis=0)
    targets = middle + winsorise(targets - middle)
    left, others = targets - targets.mean(axis=0), terms.copy()
    while len(chosen) < min(_MOST_TERMS, count // 10):
        lengths = (others**2).sum(axis=0)
        products = others.T @ (left / (root_mean_square(left) + 1e-300))
        gains = (products**2).sum(axis=1) / (lengths + 1e-3 * count)
        if not gains.max() > chdtri(dim, 0.05 / terms.shape[1]):
            break
        chosen.append(int(gains.argmax()))
        axis = others[:, chosen[-1]] / np.sqrt(lengths[chosen[-1]])
        left, others = left - np.outer(axis, axis @ left), others - np.outer(axis, axis @ others)
    return chosen, np.linalg.lstsq(np.c_[np.ones(count), terms[:, chosen]], targets)[0]


class Fit:
    """A dressing's free numbers. Each has a Gaussian prior about its start, so that few rows are enough."""

    def __init__(self, problem: Problem, levels: tuple[int, ...]) -> None:
        self.problem, self.levels, dim, count = problem, levels, len(problem.root), len(levels)
        is_fine, apart = np.array(levels) == MEMBERS, np.zeros((count, dim))
        # Two parts about the mean start apart, so that together they can be skewed or have two modes.
        if levels.count(MEAN) > 1:
            apart[:2] = np.outer([0.5, -0.5], np.full(dim, dim**-0.5))
        priors = {
            "slopes": (problem.slopes, 2.0 * problem.is_free),
            "logits": (np.zeros(count), 3.0),
            "powers": (np.zeros(count), 1.0),
            "shifts": (apart, 1.0 * (count > 1)),
            "pulls": (np.zeros((count, 2)), 1.0),
            "scales": (-0.5 - 0.3 * is_fine, 2.0),
            "shapes": (
                np.zeros((count, dim, dim)),
                0.3 * (np.tri(dim) if dim <= _MOST_FULL_DIMS else np.eye(dim)),
            ),
            "growths": (np.full(count, -1.0), 3.0),
            "inflations": (-0.5 - 0.5 * is_fine, 2.0),
            "axes": (np.zeros((count, dim)), 0.3),
        }
        self.shapes = {name: start.shape for name, (start, _) in priors.items()}
        self.start = np.concatenate([start.ravel() for start, _ in priors.values()])
        self.widths = np.concatenate(
            [np.full(start.shape, width).ravel() for start, width in priors.values()]
        )
        self.numbers = self.start

    @property
    def parts(self) -> tuple[Part, ...]:
        """The dressing, as it stands."""
        return self._parts(self._named(self.numbers))

    def run(self, examples: Examples, *, afresh: bool = False) -> float:
        """Fit these rows, and give their penalised log-likelihood."""
        from scipy.optimize import minimize

        count, free = len(examples.errors[0]), self.widths > 0
        steps, numbers = np.minimum(self.widths[free], 2.0) ** 0.5, self.start.copy()

        def loss(x: Array) -> tuple[float, Array]:
            numbers[free] = self.start[free] + steps * x
            logs, gradient = self._likelihood(numbers, examples, with_gradient=True)
            prior = steps * x / self.widths[free]
            slopes = steps * (prior / self.widths[free] - gradient[free])
            return (prior @ prior / 2 - logs.sum()) / count - offset, slopes / count

        offset = float(np.log(np.diag(self.problem.root)).sum())  # So that stopping ignores the units
        first = (self.numbers - self.start)[free] / steps * (not afresh)
        options = {"maxiter": _MOST_STEPS, "ftol": 1e-5, "maxcor": 20}
        bounds = np.outer(6 * self.widths[free] / steps, [-1, 1])
        found = minimize(loss, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        numbers[free] = self.start[free] + steps * found.x
        self.numbers = numbers
        return -float(found.fun + offset) * count

    def log_density(self, examples: Examples) -> Array:
        """That of each row's response."""
        return self._likelihood(self.numbers, examples, with_gradient=False)[0]

    def _named(self, numbers: Array) -> dict[str, Array]:
        """Views of the numbers."""
        pieces = np.split(numbers, np.cumsum([prod(shape) for shape in self.shapes.values()])[:-1])
        return {
            name: own.reshape(shape) for (name, shape), own in zip(self.shapes.items(), pieces, strict=True)
        }

    def _parts(self, named: dict[str, Array]) -> tuple[Part, ...]:
        root, shares, parts = self.problem.root, softmax(named["logits"]), []
        for k, level in enumerate(self.levels):
            slopes, shape = named["slopes"].copy(), named["shapes"][k]
            slopes[:-1, 0] += named["shifts"][k]
            slopes[:-1] = root @ slopes[:-1]
            own = np.exp(named["scales"][k]) * root @ (np.tril(shape, -1) + np.diag(np.exp(np.diag(shape))))
            power, growth = np.exp([named["powers"][k], named["growths"][k]]).tolist()
            pulls = named["pulls"][k] / np.sqrt(1 + self.problem.reach[level])
            inflation = np.exp(named["inflations"][k] + named["axes"][k])
            parts.append(Part(level, float(shares[k]), power, slopes, pulls, own, growth, inflation))
        return tuple(parts)

    def _likelihood(self, numbers: Array, examples: Examples, *, with_gradient: bool) -> tuple[Array, Array]:
        named, gradient = self._named(numbers), np.zeros_like(numbers)
        parts, terms, kept, root = self._parts(named), [], [], self.problem.root
        dim, wraps = len(root), np.isfinite(self.problem.periods)
        for part in parts:
            given = examples.inputs[part.level]
            means, matrices, scales = part.moments(given)
            errors, turn = examples.errors[part.level] - means, self.problem.periods[wraps]
            errors[..., wraps] -= turn * np.rint(errors[..., wraps] / turn)
            inverses, log_determinants = _inverted(matrices)
            if inverses.shape[1] == 1:
                solved = errors @ inverses[:, 0]
            else:
                solved = (errors[..., None, :] @ inverses)[..., 0, :]
            squares, shares = np.vecdot(errors, solved) * np.exp(-2 * scales), part.shares(given.level)
            logs = log_standard(squares, dim, DOF) - log_determinants / 2 - dim * scales
            terms.append(logs + np.log(part.share * shares + 1e-300) - examples.log_volumes[part.level])
            kept.append((given, inverses, solved, squares, scales, shares))
        top = np.hstack(terms).max(axis=1, keepdims=True)
        terms = [np.exp(own - top) for own in terms]
        total = np.hstack(terms).sum(axis=1, keepdims=True)
        to = self._named(gradient)
        for k, part in enumerate(parts if with_gradient else ()):
            given, inverses, solved, squares, scales, shares = kept[k]
            resp = terms[k] / total  # Each component's responsibility for the response
            weights = resp * (DOF + dim) / (DOF + squares)
            by_mean = (weights * np.exp(-2 * scales))[..., None] * solved
            by_linear = np.concatenate([by_mean @ root, (weights * squares - dim * resp)[..., None]], axis=2)
            by_slopes = np.tensordot(by_linear, given.terms, ((0, 1), (0, 1)))
            to["slopes"] += by_slopes
            to["shifts"][k], to["logits"][k] = by_slopes[:-1, 0], resp.sum() - part.share * len(resp)
            to["pulls"][k] = np.einsum("mkd,mkjd->j", by_mean, given.level.pulls)
            to["pulls"][k] /= np.sqrt(1 + self.problem.reach[part.level])
            surplus = resp - shares * resp.sum(axis=1, keepdims=True)
            to["powers"][k] = part.power * np.vdot(surplus, np.log(given.level.shares + 1e-300))
            # Twice the derivative by each matrix
            if inverses.shape[1] == 1:
                twice = (by_mean.mT @ solved)[:, None] - resp.sum(axis=1)[:, None, None, None] * inverses
            else:
                twice = by_mean[..., None] * solved[..., None, :] - resp[..., None, None] * inverses
            grown = part.growth * np.tensordot(given.sizes, twice, 2) @ part.root
            by_root, shape = twice.sum(axis=(0, 1)) @ part.root + grown, named["shapes"][k]
            to["scales"][k], to["growths"][k] = np.vdot(by_root, part.root), np.vdot(grown, part.root) / 2
            to["shapes"][k] = np.exp(named["scales"][k] + np.diag(np.diag(shape))) * (root.T @ by_root)
            to["axes"][k] = part.inflation * ((twice * given.level.spreads).sum(axis=(0, 1)) @ part.inflation)
            to["inflations"][k] = to["axes"][k].sum()
        return (top + np.log(total))[:, 0], gradient


def _inverted(matrices: Array) -> tuple[Array, Array]:
    """The inverses of covariances, and the logarithms of their determinants."""
    if matrices.shape[-1] == 1:
        return 1 / matrices, np.log(matrices[..., 0, 0])
    matrices = matrices * (1 + 1e-10 * np.eye(matrices.shape[-1]))
    return np.linalg.inv(matrices), np.linalg.slogdet(matrices)[1]


def blend(logs: Array) -> Array:
    """The shares of the densities that gave these `(rows, densities)` held-out values, by EM."""
    ratios, shares = np.exp(logs - logs.max(axis=1, keepdims=True)), np.ones(logs.shape[1])
    for _ in range(100):
        shares = (shares * ratios / (ratios @ shares)[:, None]).mean(axis=0)
    return shares
