"""Likelihood ratios for a shift in the covariates, from a classifier of target and source rows."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from coverfold.compute.arguments import generator
from coverfold.compute.arrays import Array, require, require_array, times_rows
from coverfold.compute.blas import serial_blas
from coverfold.compute.outcomes import warn
from coverfold.compute.threads import map_blocks
from coverfold.estimators.lazy import by_partition, gathers
from coverfold.inputs.covariates import Covariates
from coverfold.learners.features import Features
from coverfold.learners.scaling import Scaling

_FOLDS = 3
_PENALTIES = (1e6, 1000.0, 100.0, 10.0, 1.0)
_WAVES = 96
_MOST_ROWS = 5000  # Of each kind
_ENOUGH_ROWS = 100


class LikelihoodRatio(BaseEstimator):
    """Estimates the covariates' density where sets will be used, over that where they were calibrated.

    The classifier is a logistic regression on the covariates, their squares and random waves. Held-out rows
    choose its penalty, and whether it needs more than the covariates themselves, so it does not memorise
    the rows that it will weigh. Estimated ratios carry no finite-sample guarantee.

    Parameters
    ----------
    periodic
        Maps a covariate's name or position to its period.
    max_ratio
        Ratios are clipped here. "auto" is the square root of the number of source rows.
    random_state
        Draws the waves, and the rows that are used if there are many.

    Attributes
    ----------
    effective_size_
        How many equal rows the weighted source rows are worth: (Σw)² / Σw².

    Examples
    --------
    >>> ratio = cf.LikelihoodRatio(random_state=0).fit(X, X**0.7)
    >>> model = cf.ConformalForest().fit(X, y, likelihood_ratio=ratio.predict(X))
    """

    covariates_: Covariates
    features_: Features
    scaling_: Scaling
    waves_: Array
    slopes_: Array
    offset_: float
    max_ratio_: float
    effective_size_: float
    curve_size_: float = 0.5  # Of the squares and the waves, beside the covariates themselves

    def __init__(
        self,
        *,
        periodic: Mapping[Any, float] | None = None,
        max_ratio: float | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.periodic, self.max_ratio, self.random_state = periodic, max_ratio, random_state

    @gathers
    def fit(self, X_source: Any, X_target: Any) -> Self:
        """Learn from covariates alone. No response is needed.

        Parameters
        ----------
        X_source, X_target
            The covariates of the labelled rows, and of the rows where sets will be used.

        Returns
        -------
        The estimator itself.

        Examples
        --------
        >>> round(cf.LikelihoodRatio(random_state=0).fit(X, X).effective_size_)
        200
        """
        if self.max_ratio != "auto" and not (isinstance(self.max_ratio, Real) and float(self.max_ratio) >= 1):
            raise ValueError(f'max_ratio must be "auto" or a number from 1; got {self.max_ratio!r}')
        covariates, rng = Covariates.learn(X_source, self.periodic), generator(self.random_state)
        source, target = (covariates.read(X, allow_missing=True) for X in (X_source, X_target))
        if min(len(source), len(target)) < _FOLDS:
            raise ValueError(
                f"each needs {_FOLDS} rows; X_source has {len(source)} and X_target {len(target)}"
            )
        samples = [rows[rng.permutation(len(rows))[:_MOST_ROWS]] for rows in (source, target)]
        values, is_target = np.concatenate(samples), np.repeat([False, True], list(map(len, samples)))
        self.covariates_, self.features_ = covariates, Features.learn(covariates, values)
        self.scaling_ = Scaling.learn(self.features_.expand(values))
        self.waves_ = _random_waves(len(self.scaling_.source), rng)
        with serial_blas():
            self.slopes_, intercept = _classify(self._design(values), is_target, len(self.scaling_.source))
        self.offset_ = intercept + float(np.log(len(samples[0]) / len(samples[1])))
        self.max_ratio_ = len(source) ** 0.5 if self.max_ratio == "auto" else float(self.max_ratio)
        ratios = self._ratios(source)
        self.effective_size_ = float(ratios.sum() ** 2 / (ratios**2).sum())
        if self.effective_size_ < min(_ENOUGH_ROWS, len(source) / 2):
            warn(
                f"the {len(source)} source rows have an effective sample size of only "
                f"{self.effective_size_:.0f} for this target: sets will be noisy, or the whole manifold"
            )
        if (beyond := np.mean(self._ratios(samples[1]) >= self.max_ratio_ * (1 - 1e-9))) > 0.1:
            warn(
                f"{beyond:.0%} of the target rows lie where source rows are so rare that their ratios are "
                f"clipped at {self.max_ratio_:.3g}: their coverage may be off"
            )
        return self

    @by_partition
    def predict(self, X: Any) -> Array:
        """Each row's ratio, for the argument `likelihood_ratio`.

        Parameters
        ----------
        X
            Covariates, one row a query.

        Returns
        -------
        One positive number a row.

        Examples
        --------
        >>> cf.LikelihoodRatio(random_state=0).fit(X, X).predict(X[:2]).round()
        array([1., 1.])
        """
        check_is_fitted(self)
        return self._ratios(self.covariates_.read(X, allow_missing=True, reader=type(self).__name__))

    def _check_state(self) -> None:
        width = len(self.scaling_.source)
        require(self.features_.width == len(self.covariates_), "features of the model's covariates")
        require_array("waves", self.waves_, np.float64, None, width + 1)
        require_array("slopes", self.slopes_, np.float64, 2 * width + len(self.waves_))

    def _design(self, values: Array) -> Array:
        scaled = self.scaling_.apply(self.features_.expand(values))
        phases = times_rows(self.waves_[:, 1:], scaled) + self.waves_[:, 0]
        return np.c_[scaled, self.curve_size_ * scaled**2, self.curve_size_ * np.cos(phases)]

    def _ratios(self, values: Array) -> Array:
        def logs(block: slice) -> Array:
            return times_rows(self.slopes_[None], self._design(values[block]))[:, 0] + self.offset_

        return np.minimum(np.exp(map_blocks(logs, len(values), 8192, None).clip(-300, 300)), self.max_ratio_)


def _random_waves(width: int, rng: np.random.Generator) -> Array:
    """A phase, and frequencies in about two columns each: a shift seldom ties more of them together."""
    frequencies = np.zeros((_WAVES, width))
    sizes = rng.normal(size=(_WAVES, 2))
    np.put_along_axis(frequencies, rng.integers(width, size=(_WAVES, 2)), sizes, axis=1)
    return np.c_[rng.uniform(0, 2 * np.pi, _WAVES), frequencies]


def _classify(design: Array, is_target: Array, linear: int) -> tuple[Array, float]:
    """The slopes and intercept of the best regression, on the first `linear` columns or on all."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_score

    def model(penalty: float) -> Any:
        # A Hessian grows with the square of the columns, and conjugate gradients never form it.
        solver = "newton-cholesky" if design.shape[1] <= 512 else "newton-cg"
        plain = LogisticRegression(solver=solver, tol=1e-3)
        # scikit-learn 1.10 replaces C with its inverse.
        return plain.set_params(alpha=penalty) if hasattr(plain, "alpha") else plain.set_params(C=1 / penalty)

    def held_out(choice: tuple[int, float]) -> float:
        columns, penalty = design[:, : choice[0]], choice[1]
        return cross_val_score(model(penalty), columns, is_target, cv=_FOLDS, scoring="neg_log_loss").mean()

    width, penalty = max(((w, p) for w in (linear, design.shape[1]) for p in _PENALTIES), key=held_out)
    fitted = model(penalty).fit(design[:, :width], is_target)
    return np.pad(fitted.coef_[0], (0, design.shape[1] - width)), float(fitted.intercept_[0])
