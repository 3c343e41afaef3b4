"""Covariates as the plain, finite numbers that trees, networks and local fits need."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from coverfold.compute.arrays import Array, require, require_array, require_indices
from coverfold.inputs.cells import CATEGORY, DATE
from coverfold.inputs.columns import FEW_LABELS
from coverfold.inputs.covariates import Covariates

_VALUE, _COSINE, _SINE, _EQUALS, _IS_MISSING, _CODE = range(6)
_FEWEST_CODED = 10  # Of a category's labels. Fewer are served as well by indicators alone.
DAY = 86_400.0
YEAR = 365.2425 * DAY


@dataclass(frozen=True, eq=False)
class Features:
    """Each feature is one rule applied to one covariate.

    An angle gives its cosine and sine; a date also gives those of the time of day and of year; a category
    gives an indicator for each common level; and a gap is filled with the median and flagged. For a
    learner of `LabelEffects`, a category with many labels gives its code from 1, with 0 for none.
    """

    width: int  # The number of covariates
    source: Array
    rule: Array
    argument: Array  # A period, or a category's code
    filler: Array
    limits: Array | None = None  # (2, features): each is held between them

    def __post_init__(self) -> None:
        require_array("source", self.source, np.int64, None)
        require_array("rule", self.rule, np.int64, len(self))
        require_array("argument", self.argument, np.float64, len(self))
        require_array("filler", self.filler, np.float64, len(self))
        if self.limits is not None:
            require_array("limits", self.limits, np.float64, 2, len(self))
        require_indices("source", self.source, self.width)

    def __len__(self) -> int:
        return len(self.source)

    @classmethod
    def learn(cls, covariates: Covariates, values: Array, *, coded: bool = False) -> Self:
        """Choose the features of a matrix that `covariates` has read, with codes if they are `coded`."""
        recipes = [
            (j, rule, argument)
            for j, column in enumerate(values.T)
            for rule, argument in _recipes(column, covariates.kinds[j], covariates.periods[j], coded)
        ]
        source, rule, argument = (np.array(field) for field in zip(*recipes, strict=True))
        filler = np.zeros(len(recipes))
        for k in np.flatnonzero(rule == _VALUE):
            column = values[:, source[k]]
            present = column[~np.isnan(column)]
            filler[k] = np.median(present) if len(present) else 0
        return cls(len(covariates), source, rule, argument.astype(float), filler)

    def expand(self, values: Array) -> Array:
        """A C-ordered float64 matrix with one column per feature."""
        features = np.take(values, self.source, axis=1)
        for k in np.flatnonzero(self.rule != _VALUE):
            column, argument = features[:, k], self.argument[k]
            if self.rule[k] == _EQUALS:
                column[:] = column == argument
            elif self.rule[k] == _IS_MISSING:
                column[:] = np.isnan(column)
            elif self.rule[k] == _CODE:
                column += 1
            else:
                wave = np.cos if self.rule[k] == _COSINE else np.sin
                # Rounded, or the cosines of 10° and 350° would differ, and a tree could split between them.
                column[:] = wave(column % argument * (2 * np.pi / argument)).round(9)
        np.copyto(features, self.filler, where=np.isnan(features))
        return features if self.limits is None else features.clip(*self.limits, out=features)

    @property
    def is_plain(self) -> Array:
        """Which features are a covariate as it is."""
        return self.rule == _VALUE

    @property
    def is_wave(self) -> Array:
        """Which are a cosine or a sine."""
        return (self.rule == _COSINE) | (self.rule == _SINE)

    @property
    def codes(self) -> tuple[int, ...]:
        """The positions of the codes, counted from the end, so that other features may come first."""
        return tuple((np.flatnonzero(self.rule == _CODE) - len(self)).tolist())

    def within(self, values: Array, held: Array) -> Self:
        """With the `held` covariates kept in their range in `values`, so that none is extrapolated."""
        ranges = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])[:, self.source]
        is_held = held[self.source] & self.is_plain & ~np.isnan(ranges[0])
        return replace(self, limits=np.where(is_held, ranges, [[-np.inf], [np.inf]]))


def _recipes(column: Array, kind: str, period: float, coded: bool) -> list[tuple[int, float]]:
    present = column[~np.isnan(column)]
    recipes = [(_IS_MISSING, 0.0)] if 0 < len(present) < len(column) else []
    if kind == CATEGORY and len(present):
        counts = np.bincount(present.astype(int))
        common = np.argsort(-counts, kind="stable")[:FEW_LABELS]
        if coded and len(counts) >= _FEWEST_CODED:
            common = common[counts[common] * FEW_LABELS > len(column)]
            return [*recipes, *((_EQUALS, float(code)) for code in common), (_CODE, 0.0)]
        recipes += [(_EQUALS, float(code)) for code in common]
        if len(counts) <= FEW_LABELS:
            return recipes
    cycles = [period] if period else []
    if kind == DATE and len(present):
        cycles = [cycle for cycle in (DAY, YEAR) if np.ptp(present) > 0.9 * cycle and np.ptp(present % cycle)]
    recipes += [(wave, cycle) for cycle in cycles for wave in (_COSINE, _SINE)]
    return recipes if period else [*recipes, (_VALUE, 0.0)]


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """The columns of a table, and the features that are made of them."""

    covariates: Covariates
    features: Features

    def __post_init__(self) -> None:
        require(self.features.width == len(self.covariates), "features of these covariates")

    @classmethod
    def learn(cls, covariates: Covariates, values: Array, *, coded: bool = False) -> Self:
        """From the learning rows."""
        return cls(covariates, Features.learn(covariates, values, coded=coded))
