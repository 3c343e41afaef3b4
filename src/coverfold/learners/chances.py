"""The probability of each of a few classes: logistic regression on the features and on a forest's vote."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit, log_expit, logit, softmax

from coverfold.compute.arrays import (
    Array,
    recoded,
    require_array,
    require_constants,
    require_indices,
    subsample,
    times_rows,
)
from coverfold.learners.columns import Columns
from coverfold.learners.folds import enough_clusters
from coverfold.learners.quick_fit import strongest
from coverfold.learners.trees.forest import Forest
from coverfold.learners.trees.growing import rank

_MOST_ROWS, _MOST_COLUMNS, _MOST_BENT = 30_000, 128, 12
_BAG_ROWS = 1200  # Of many more rows, a tree sees a falling share.


@dataclass(frozen=True, eq=False)
class Chances:
    """The forest finds interactions, and the regression is far less noisy where there are none."""

    prepared_by: Columns
    columns: Array  # The scaled columns that it reads
    bent: Array  # Those among them whose effect may bend
    forest: Forest
    labels: Array  # (rows, classes), one-hot
    coefficients: Array  # (classes, terms)
    bend: float = 0.6  # Where effects bend, on each side of a column's mean
    smoothing: float = 0.01  # It keeps a unanimous vote's log-odds finite.

    def __post_init__(self) -> None:
        require_constants(self, "bend", "smoothing")
        require_array("columns", self.columns, np.int64, len(self.forest.relevance))
        require_array("bent columns", self.bent, np.int64, None)
        require_indices("columns", self.columns, len(self.prepared_by.source))
        require_indices("bent columns", self.bent, len(self.columns))
        require_array("labels", self.labels, np.float64, self.forest.row_count, None)
        terms = 2 + len(self.columns) + 2 * len(self.bent)
        require_array("coefficients", self.coefficients, np.float64, self.labels.shape[1], terms)

    @classmethod
    def learn(
        cls,
        features: Array,
        classes: Array,
        count: int,
        clusters: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
        codes: tuple[int, ...] = (),
    ) -> Self:
        """From each row's class, a number below `count`."""
        rows = subsample(len(classes), _MOST_ROWS, rng)
        classes, labels = classes[rows], np.eye(count)[classes[rows]]
        groups = enough_clusters(recoded(clusters[rows]))
        prepared_by, (_, scaled) = Columns.learn(
            features[rows], labels[:, :-1], None, groups, rng, n_jobs, codes, reduces=False
        )
        columns = strongest(scaled, classes, _MOST_COLUMNS)
        scaled, size = np.ascontiguousarray(scaled[:, columns]), round(max(len(rows) ** 0.35, 3))
        share = min(0.5, (_BAG_ROWS / len(rows)) ** 0.7)
        forest = Forest.grow(
            rank(scaled, n_jobs),
            labels,
            rng,
            trees=24,
            leaf_size=size,
            bag_share=share,
            groups=groups,
            n_jobs=n_jobs,
        )
        bent = np.argsort(-forest.relevance, kind="stable")[:_MOST_BENT]
        kinds = np.repeat([0, 1, 2, 3], [1, len(columns), 2 * len(bent), 1])
        chances = cls(prepared_by, columns, bent, forest, labels, np.zeros((count, len(kinds))))
        terms, votes = chances._terms(scaled, forest.leaves(scaled, np.arange(len(rows)), n_jobs))
        for k in range(count):
            if (k, count) == (1, 2):  # The second of two classes is the first in reverse.
                chances.coefficients[1] = np.where(kinds == 3, 1, -1) * chances.coefficients[0]
            else:
                chances.coefficients[k] = _logistic(np.c_[terms, votes[:, k]], labels[:, k], kinds)
        return chances

    def at(self, features: Array) -> Array:
        """`(rows, classes)` probabilities, none of which is 0."""
        scaled = np.ascontiguousarray(self.prepared_by.apply(features).scaled[:, self.columns])
        terms, votes = self._terms(scaled, self.forest.leaves(scaled))
        log_odds = times_rows(self.coefficients[:, :-1], terms) + votes * self.coefficients[:, -1]
        return softmax(log_expit(log_odds.clip(-25, 25)), axis=1)

    @cached_property
    def _node_shares(self) -> Array:
        """Each class's share of each node, and then 0 for a tree that gives no answer."""
        forest = self.forest
        counts = np.pad(self.labels[forest.members].cumsum(axis=0), ((1, 0), (0, 0))).T
        shares = (counts[:, forest.stop] - counts[:, forest.start]) / (forest.stop - forest.start)
        return np.ascontiguousarray(np.pad(shares, ((0, 0), (0, 1))))

    def _terms(self, scaled: Array, leaves: Array) -> tuple[Array, Array]:
        """The terms that all classes share, and the log-odds of the forest's vote for each."""
        bent, trees = scaled[:, self.bent], np.maximum((leaves >= 0).sum(axis=1, keepdims=True), 1)
        votes = np.transpose([shares[leaves].sum(axis=1) for shares in self._node_shares]) / trees
        terms = [np.ones((len(scaled), 1)), scaled, abs(bent - self.bend), abs(bent + self.bend)]
        against = votes.sum(axis=1, keepdims=True) - votes
        return np.concatenate(terms, axis=1), np.log((votes + self.smoothing) / (against + self.smoothing))


def _logistic(terms: Array, labels: Array, kinds: Array) -> Array:
    """Newton's method. After the intercept, each kind of term has a ridge penalty, set as by MacKay."""
    means = terms.mean(axis=0) * (kinds > 0)
    terms, labels = terms - means, (labels * len(labels) + 0.5) / (len(labels) + 1)
    coefficients, penalties = np.where(kinds == 0, logit(labels.mean()), 0), np.array([1e-6, 1, 10, 1])
    for step in range(12):
        chances, own = expit(terms @ coefficients), penalties[kinds]
        curvature = np.maximum(chances * (1 - chances), 1e-4)
        covariance = np.linalg.inv((terms.T * curvature) @ terms + np.diag(own))
        move = covariance @ ((labels - chances) @ terms - own * coefficients)
        coefficients += move / max(1, np.sqrt(np.mean((terms @ move) ** 2)) / 2)
        if 1 < step < 10:
            fitted = np.bincount(kinds, 1 - own * covariance.diagonal(), 4)
            penalties[1:] = (fitted / (np.bincount(kinds, coefficients**2, 4) + 1e-12))[1:].clip(0.05, 1e6)
    coefficients[0] -= means @ coefficients
    return coefficients
