"""Split calibration, with strata, groups and likelihood ratios, for every method that has a score."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from coverfold.calibration.ranks import Calibration, warn_too_few
from coverfold.compute.arrays import Array, require
from coverfold.compute.errors import InputError, InputWarning
from coverfold.compute.outcomes import warn
from coverfold.inputs.checks import check_lengths
from coverfold.inputs.labels import learn_kinds, read_strata
from coverfold.inputs.responses import Names
from coverfold.scores.base import Queries
from coverfold.sets.prediction_sets import PredictionSets
from coverfold.sets.shapes import LevelSets


@dataclass(frozen=True)
class Roles:
    """What the user said of each labelled row, beyond its values."""

    labels: tuple[str, ...] | None  # The strata's
    strata: Array
    groups: Array | None
    ratios: Array | None

    @classmethod
    def read(
        cls,
        count: int,
        strata: Any = None,
        groups: Any = None,
        likelihood_ratio: Any = None,
        responses: Array | None = None,
    ) -> Self:
        """Check the arguments of `fit` or `conformalize`. Embedded `responses` may tell spellings apart."""
        labels, codes = None, np.zeros(count, int)
        if strata is not None:
            labels, codes = learn_kinds(strata, count, "strata", responses)
        groups = None if groups is None else learn_kinds(groups, count, "groups")[1]
        return cls(labels, codes, groups, _read_ratios(likelihood_ratio, count))

    def take(self, rows: Array) -> Self:
        """The roles of some rows."""
        groups, ratios = (None if part is None else part[rows] for part in (self.groups, self.ratios))
        if groups is not None:
            groups = np.unique(groups, return_inverse=True)[1]
        return type(self)(self.labels, self.strata[rows], groups, ratios)


@dataclass(frozen=True, eq=False)
class Ranking:
    """The ranked rows' scores, one `Calibration` a stratum."""

    labels: tuple[str, ...] | None
    calibrations: tuple[Calibration, ...]
    has_ratios: bool

    def __post_init__(self) -> None:
        require(
            len(self.calibrations) == (1 if self.labels is None else len(self.labels)), "scores by stratum"
        )

    def __len__(self) -> int:
        return sum(map(len, self.calibrations))

    @classmethod
    def of(cls, scores: Array, roles: Roles) -> Self:
        """Rank the scores. Within its stratum, a group weighs as much as one row would."""
        calibrations, members = [], dict(_by_code(roles.strata))
        for code in range(1 if roles.labels is None else len(roles.labels)):
            rows = members.get(code, np.arange(0))
            weights = None if roles.ratios is None else roles.ratios[rows]
            if roles.groups is not None:
                _, group, sizes = np.unique(roles.groups[rows], return_inverse=True, return_counts=True)
                weights = (1 if weights is None else weights) / sizes[group]
            calibrations.append(Calibration.of(scores[rows], weights))
        return cls(roles.labels, tuple(calibrations), roles.ratios is not None)

    def p_value(self, scores: Array, strata: Any = None, likelihood_ratio: Any = None) -> Array:
        """The p-values of new scores."""
        p = np.ones(len(scores))
        for code, rows, ratios in self.by_stratum(len(scores), strata, likelihood_ratio):
            p[rows] = self.calibrations[code].p_value(scores[rows], ratios)
        return p

    def thresholds(self, count: int, level: float, strata: Any = None, likelihood_ratio: Any = None) -> Array:
        """The least score inside each of `count` rows' sets, with one warning if any is whole."""
        thresholds, thin = np.full(count, -np.inf), []
        for code, rows, ratios in self.by_stratum(count, strata, likelihood_ratio):
            thresholds[rows] = self.calibrations[code].threshold(level, ratios)
            thin += [code] if (thresholds[rows] == -np.inf).any() else []
        if thin:
            where = "the calibration" if self.labels is None else f"the stratum {self.labels[thin[0]]!r}"
            warn_too_few(len(self.calibrations[thin[0]]), level, where)
        return thresholds

    def by_stratum(self, count: int, strata: Any, likelihood_ratio: Any) -> list[tuple[int, Array, Array]]:
        """Each known stratum among the queries, with its rows and their weights."""
        if (likelihood_ratio is not None) != self.has_ratios:
            raise ValueError("likelihood_ratio must be given here if, and only if, it was given to calibrate")
        ratios, codes = _read_ratios(likelihood_ratio, count), read_strata(strata, self.labels, count)
        if len(unseen := np.flatnonzero(codes < 0)):
            cause = "calibration did not see the label, so its set is the whole manifold"
            warn(InputWarning(cause, unseen[0], "strata"))
        return [
            (code, rows, np.ones(1) if ratios is None else ratios[rows])
            for code, rows in _by_code(codes)
            if code >= 0
        ]


def sets_above(queries: Queries, thresholds: Array, level: float, names: Names) -> PredictionSets:
    """The sets of the points that score at least each row's threshold."""
    scorer, shapes, keys = queries.scorer, partial(LevelSets.of, queries, thresholds), np.arange(len(queries))
    return PredictionSets(
        scorer.manifold, level, shapes, keys, n_jobs=queries.n_jobs, block_size=scorer.block_size, names=names
    )


def _by_code(codes: Array) -> list[tuple[int, Array]]:
    order = np.argsort(codes, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    return [(int(codes[rows[0]]), rows) for rows in parts if len(rows)]


def _read_ratios(likelihood_ratio: Any, count: int) -> Array | None:
    if likelihood_ratio is None:
        return None
    ratios = np.array(likelihood_ratio, dtype=float)
    if ratios.ndim != 1:
        raise ValueError(f"likelihood_ratio must hold one number a row; got shape {ratios.shape}")
    check_lengths(X=count, likelihood_ratio=len(ratios))
    if len(bad := np.flatnonzero(~((ratios >= 0) & (ratios < np.inf)))):
        raise InputError(f"{ratios[bad[0]]} is negative or not finite", bad[0], "likelihood_ratio")
    return ratios
