"""Categories with many labels as a few numbers: the random effects of a mixed model, cross-fitted."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, require_indices, times_rows
from coverfold.learners.effort import plan
from coverfold.learners.folds import assign_folds, enough_clusters
from coverfold.learners.reduction import leading_components
from coverfold.learners.ridge import Ridge
from coverfold.learners.trees.boosting import BoostedTrees

_RATIOS = np.geomspace(1e-3, 1e3, 19)
_LEAST_EVIDENCE = 3.0, 6.0  # Log Bayes factors, for an intercept and for one of the many slopes
_MOST_SLOPES = 12
_LINE_ROWS = 5000
_FOLDS = 10
_SWEEPS = 3


@dataclass(frozen=True, eq=False)
class LabelEffects:
    """Each term is a number for each label of one category, times a linear function of the other inputs.

    The columns add terms up. They are the labels' effects on the mean and on the errors' size, and the
    doubt that is left about the former, which is largest for a rare or unseen label.
    """

    category: Array  # Of each term
    factors: Array  # (terms, 1 + inputs)
    tables: Array  # (terms, 1 + labels), which begin with the value for an unseen label
    sums: Array  # (columns, terms)

    def __post_init__(self) -> None:
        require_array("categories", self.category, np.int64, None)
        require_array("factors", self.factors, np.float64, len(self.category), None)
        require_array("tables", self.tables, np.float64, len(self.category), None)
        require_array("sums", self.sums, np.float64, None, len(self.category))
        require(self.tables.size, "a value for an unseen label")

    def check(self, categories: int, inputs: int) -> None:
        """Require it to take so many categories and other inputs."""
        require_indices("categories", self.category, categories)
        require(self.factors.shape[1] == 1 + inputs, "a factor for each input")

    @classmethod
    def learn(
        cls,
        codes: Array,
        inputs: Array,
        targets: Array,
        clusters: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
        *,
        centred: bool = False,
    ) -> tuple[Self, Array] | None:
        """The effects on `(rows, outputs)` targets, or `None` if none shows.

        With them come these rows' columns, each from a fit that did not see its cluster. `codes` are
        `(rows, categories)`, from 1, with 0 for no label. `inputs` are standardised. If the targets are
        taken as `centred`, only their size is asked about.
        """
        targets, clusters = leading_components(targets), enough_clusters(clusters)
        if len(clusters) < 2 * _FOLDS:
            return None
        folds = assign_folds(clusters, _FOLDS if len(codes) < 20_000 else 4, rng)
        codes, biased = np.ascontiguousarray(codes.T, np.intp), np.c_[np.ones(len(inputs)), inputs]
        size, one = int(codes.max()) + 1, np.eye(1, biased.shape[1])[0]

        def term(category: int, factor: Array) -> _Term:
            return _Term(category, factor, codes[category], biased @ factor, size)

        # Coarse categories come first, so that a region's effect serves its rare postcodes.
        order = np.argsort([np.count_nonzero(np.bincount(column)) for column in codes], kind="stable")
        intercepts = [term(category, one) for category in order]
        errors, means = targets, [list[_Term]() for _ in targets.T]
        if not centred:
            lines, errors = _other_effects(intercepts, inputs, targets, clusters, folds, rng, n_jobs)
            for k, line in enumerate(lines):
                slopes = [term(category, factor) for factor in _factors(line, inputs) for category in order]
                means[k] = _choose(intercepts, slopes, errors[:, k])
        every = np.ones(len(folds), bool)
        sizes = _choose(intercepts, [], _fit_means(means, errors, every)[1])
        terms = [*(term for part in means for term in part), *sizes]
        if not terms:
            return None
        doubted = [own for own in intercepts if any(t.category == own.category for m in means for t in m)]

        def fit(seen: Array) -> Array:
            tables, logs = _fit_means(means, errors, seen)
            tables += _backfit(sizes, logs, seen)[0]
            return np.array(tables + [_doubt(own.category, means, seen) for own in doubted])

        terms, values = terms + doubted, np.empty((len(terms) + len(doubted), len(folds)))
        for fold in range(folds.max() + 1):
            rows = np.flatnonzero(folds == fold)
            for own, table, value in zip(terms, fit(folds != fold), values, strict=True):
                value[rows] = table[own.codes[rows]] * own.values[rows]
        sums = _sums(means, len(sizes), len(doubted), values)
        category, factors = (np.array(field) for field in list(zip(*terms, strict=True))[:2])
        return cls(category.astype(np.int64), factors, fit(every), sums), (sums @ values).T

    def apply(self, codes: Array, inputs: Array) -> Array:
        """The columns of new rows."""
        codes = codes[:, self.category]
        codes = np.where((codes > 0) & (codes < self.tables.shape[1]), codes, 0).astype(np.intp)
        factors = self.factors[:, 0] + times_rows(self.factors[:, 1:], inputs)
        return times_rows(self.sums, self.tables[np.arange(len(self.tables)), codes] * factors)


class _Term(NamedTuple):
    category: int
    factor: Array
    codes: Array
    values: Array  # The factor's, in each row
    size: int  # Of its table
    ratio: float = 0.0  # Of its effects' variance to the noise's

    def totals(self, weights: Array) -> Array:
        """For each label, the sum of its rows' values times these weights. Rows with no label share none."""
        totals = np.bincount(self.codes, self.values * weights, self.size)
        totals[0] = 0
        return totals

    def variances(self, seen: Array) -> Array:
        """That of each label's effect given the rows that are `seen`, over the noise's."""
        return self.ratio / (1 + self.ratio * self.totals(self.values * seen))

    def varies_within_labels(self) -> bool:
        """If not, as with a label's own indicator, it would only rival the intercept."""
        counts = np.maximum(np.bincount(self.codes, minlength=self.size), 1)
        return bool((self.totals(np.ones(1)) ** 2 / counts).sum() < 0.7 * self.totals(self.values).sum())

    def tuned(self, errors: Array) -> tuple[float, "_Term"]:
        """Its log Bayes factor over no effect on the errors, and itself with the likeliest ratio."""
        squares, products = self.totals(self.values), self.totals(errors)
        shrunk = 1 / (1 + _RATIOS[:, None] * squares)
        left = 1 - _RATIOS * (shrunk @ products**2) / (errors @ errors or 1)
        evidence = (np.log(shrunk).sum(axis=1) - len(errors) * np.log(left.clip(1e-12))) / 2
        return evidence.max(), self._replace(ratio=_RATIOS[evidence.argmax()])


def _other_effects(
    intercepts: list[_Term],
    inputs: Array,
    targets: Array,
    clusters: Array,
    folds: Array,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple[Array, Array]:
    """The inputs' slopes, and what boosted trees on them leave of the targets, labels allowed for."""
    sample, labelled = rng.permutation(len(inputs))[:_LINE_ROWS], np.zeros(targets.shape)
    slopes = Ridge(inputs[sample] - inputs[sample].mean(axis=0)).fit(targets[sample]).slopes.T
    for errors, effects in zip((targets - inputs @ slopes.T).T, labelled.T, strict=True):
        terms = _choose(intercepts, [], errors)
        for is_held in (folds % 4 == fold for fold in range(4 * bool(terms))):
            effects[is_held] = (errors - _backfit(terms, errors, ~is_held)[1])[is_held]
    relevance, effort = abs(slopes).sum(axis=0), plan("quick", len(inputs))
    fitted = BoostedTrees.fit(inputs, targets - labelled, clusters, relevance, effort, rng, n_jobs)[1]
    return slopes, targets - fitted


def _factors(line: Array, inputs: Array) -> Array:
    """What a label may multiply: the inputs that matter most, and their whole linear effect."""
    best = np.argsort(-abs(line), kind="stable")[:_MOST_SLOPES]
    factors = np.r_[best[:, None] == np.arange(len(line)), [line]]
    values = inputs[:: 1 + len(inputs) // _LINE_ROWS] @ factors.T
    spreads = values.std(axis=0)
    # A rare flag, which scaling leaves small, does not count as varying.
    varies = spreads > np.r_[np.full(len(best), 0.5), 1e-9]
    return np.c_[-values.mean(axis=0), factors][varies] / spreads[varies, None]


def _choose(intercepts: list[_Term], slopes: list[_Term], target: Array) -> list[_Term]:
    """The terms that the target shows, each with its ratio."""
    terms, errors, every = list(intercepts), target - target.mean(), np.ones(len(target), bool)
    fits = [np.zeros(1)] * (len(intercepts) + len(slopes))

    def sweep(positions: range) -> None:
        nonlocal errors
        for k in positions:
            errors = errors + fits[k]
            evidence, term = terms[k].tuned(errors)
            terms[k] = term = term._replace(
                ratio=term.ratio * (evidence > _LEAST_EVIDENCE[k >= len(intercepts)])
            )
            fits[k] = (term.variances(every) * term.totals(errors))[term.codes] * term.values
            errors = errors - fits[k]

    sweep(range(len(terms)))
    evidence = np.array([term.tuned(errors)[0] if term.varies_within_labels() else 0 for term in slopes])
    terms += [slopes[k] for k in np.argsort(-evidence, kind="stable") if evidence[k] > _LEAST_EVIDENCE[1]]
    sweep(range(len(intercepts), len(terms)))
    sweep(range(len(terms) if len(terms) > 1 else 0))
    return [term for term in terms if term.ratio]


def _backfit(terms: list[_Term], target: Array, seen: Array) -> tuple[list[Array], Array, Array]:
    """From the rows that are `seen`: each term's table, and every row's error and leverage."""
    errors, variances = target - target[seen].mean(), [term.variances(seen) for term in terms]
    tables = [np.zeros(term.size) for term in terms]
    for _ in range(_SWEEPS if len(terms) > 1 else 1):
        for term, table, variance in zip(terms, tables, variances, strict=True):
            step = variance * (term.totals(errors * seen) - table / term.ratio)
            table += step
            errors -= step[term.codes] * term.values
    kept = np.ones(len(target))
    for term, variance in zip(terms, variances, strict=True):
        kept *= np.where(term.codes > 0, 1 - seen * variance[term.codes] * term.values**2, 1 + term.ratio)
    return tables, errors, kept


def _fit_means(means: list[list[_Term]], errors: Array, seen: Array) -> tuple[list[Array], Array]:
    """The tables of all the outputs' terms, and the log-size of what they leave of each row that is seen."""
    tables, squares = list[Array](), np.zeros(len(errors))
    for terms, error in zip(means, errors.T, strict=True):
        own, left, shares = _backfit(terms, error, seen)
        left = left**2 / shares.clip(1e-6)
        tables, squares = tables + own, squares + left / (left[seen].mean() or 1)
    return tables, np.log(squares + 0.5 * squares[seen].mean() / len(means) + 1e-300)


def _doubt(category: int, means: list[list[_Term]], seen: Array) -> Array:
    """For each label, the logarithm of the factor by which its effects' errors widen the noise."""
    variances = [term.variances(seen) for terms in means for term in terms if term.category == category]
    return np.log1p(np.sum(variances, axis=0) / len(means))


def _sums(means: list[list[_Term]], sizes: int, doubts: int, values: Array) -> Array:
    """The total for each output and for the size, and the first output's parts, standardised; then doubts."""
    counts, single = [*map(len, means), sizes], np.eye(len(values))
    owner = np.repeat(np.arange(len(counts) + 1), [*counts, doubts])
    parts = [k for k, term in enumerate(means[0]) if not term.factor[1:].any() and len(means[0]) > 1]
    sums = np.r_[np.flatnonzero(counts)[:, None] == owner, single[parts]]
    spreads = (sums @ values).std(axis=1, keepdims=True)
    return np.r_[sums / np.where(spreads > 0, spreads, np.inf), single[len(values) - doubts :]]
