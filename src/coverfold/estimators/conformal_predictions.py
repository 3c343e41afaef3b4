"""The calibration of predictions that were made elsewhere."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from coverfold.calibration.query import SplitQuery
from coverfold.calibration.ranked_rows import RankedRows
from coverfold.calibration.ranking import Calibrated, Ranking
from coverfold.calibration.row_info import RowInfo
from coverfold.calibration.splits import FEWEST_FOR_MEMBERS, FEWEST_TO_LEARN
from coverfold.calibration.tubes import plain_tube, tube_maker
from coverfold.calibration.widening import Widening
from coverfold.compute.arguments import check_lengths, generator
from coverfold.compute.arrays import Array, require
from coverfold.compute.threads import thread_count
from coverfold.estimators.answers import Answers, from_predictions
from coverfold.estimators.base import all_or_nothing
from coverfold.estimators.calibration_rows import Table, split_calibration_rows
from coverfold.estimators.lazy import by_partition, gathers, sets_by_partition
from coverfold.inputs.responses import Names, by_name, names_of, read_responses
from coverfold.inputs.samples import Samples, aligned, as_samples, read_samples
from coverfold.inputs.side_inputs import read_predictions, read_roots, read_table
from coverfold.learners.features import FeatureMap
from coverfold.learners.members.summary import mean_of, thinned
from coverfold.manifolds import Manifold
from coverfold.scores.ball import Ball
from coverfold.scores.base import Rows, Score, Scorer
from coverfold.scores.choice import choose_score
from coverfold.scores.distribution import LocalDistribution, is_number
from coverfold.scores.ellipsoid import GivenEllipsoid
from coverfold.scores.members import member_features
from coverfold.scores.own_density import LogDensity, OwnDensity
from coverfold.scores.tube import Tube
from coverfold.sets.prediction_sets import PredictionSets

_MOST_MEMBERS = 256  # More are thinned, which moves their mean by under a sixteenth of their spread.


class ConformalPredictions(BaseEstimator):
    """Turns a model's predictions into prediction sets. `conformalize` makes one and fits it.

    Parameters
    ----------
    manifold
        Where the responses lie. `None` is numbers, whose edges a density learns.
    shape
        "density" learns the errors' distribution, "ellipsoid" their covariance, and "ball" nothing. Or give
        a `Score` of your own.
    calibration_size
        The rows to rank, where the others learn a shape: a share, a count, or "auto", which is half of
        them up to 2,500 and about 25√n of more. With under 40 rows, "auto" ranks all and learns nothing;
        with `Samples`, under 14.
    split, periodic, random_state, n_jobs
        As for `ConformalForest`.

    Attributes
    ----------
    score_ : Score
        The fitted score.
    ranking_
        The scores of the ranked rows. Its length is their number.

    Examples
    --------
    >>> cf.ConformalPredictions(shape="ball").fit(10 * X[:, 0], y).predict_set([5.0]).volume().round()
    array([3.])
    """

    takes_predictions: ClassVar[bool] = True
    shares_sets: ClassVar[bool] = False
    manifold_: Manifold
    feature_map_: FeatureMap | None
    plain_: Calibrated  # Every row, in a score that learnt nothing
    learnt_: Calibrated | None  # The rows that a learnt score did not learn from
    ranked_: RankedRows | None = None
    widening_: Widening | None = None
    prediction_widening_: Widening | None = None
    response_names_: Names = None
    prediction_names_: Names = None
    most_members_: int = 0  # Of the `Samples` that it takes; 0 if it takes one point a row
    has_own_density_: bool = False

    def __init__(
        self,
        manifold: Manifold | None = None,
        *,
        shape: str | Score = "density",
        calibration_size: float | str = "auto",
        split: str = "blocks",
        periodic: Mapping[Any, float] | None = None,
        random_state: Any = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.manifold, self.shape, self.calibration_size = manifold, shape, calibration_size
        self.split, self.periodic, self.random_state, self.n_jobs = split, periodic, random_state, n_jobs

    @gathers
    @all_or_nothing
    def fit(
        self,
        predicted: Any,
        observed: Any,
        *,
        X: Any = None,
        covariance: Any = None,
        strata: Any = None,
        groups: Any = None,
        likelihood_ratio: Any = None,
        predicts_from_X: bool = False,
        own_density: LogDensity | None = None,
    ) -> Self:
        """Calibrate on predictions for rows that the model was not trained on.

        Parameters
        ----------
        predicted, observed
            The model's predictions, which may be `Samples`, and the responses.
        X
            Covariates that tell how a prediction errs, such as a lead time.
        covariance
            The model's own for each row, in the tangent coordinates at its prediction. An ellipsoid scales it
            and learns nothing; a density starts from it.
        strata, groups, likelihood_ratio
            One value a row, as `ConformalForest.fit` describes them.
        predicts_from_X
            Whether `X` is the model's own input. A new row is then outside the data if it is new in any
            column that moves the response, and not only in one that moves the errors.
        own_density
            How `ConformalRegressor` passes on a model's `log_density`, which `ask` then needs too.

        Returns
        -------
        The estimator itself.

        Examples
        --------
        >>> len(cf.ConformalPredictions(shape="ellipsoid").fit(10 * X[:, 0], y, X=X).ranking_)
        99
        """
        thread_count(self.n_jobs)
        make_score, learns = choose_score(self.shape, covariance is not None, self.manifold is not None)
        predicted = as_samples(predicted, getattr(self.manifold, "shape", None))
        given = {"X": X, "strata": strata, "groups": groups, "likelihood_ratio": likelihood_ratio}
        X, strata, groups, likelihood_ratio = (aligned(predicted, v, name) for name, v in given.items())
        self.has_own_density_ = own_density is not None
        guesses, points = self._read_calibration(predicted, observed, covariance)
        manifold, centres = self.manifold_, guesses.predicted
        embedded, rng = manifold.embed(points), generator(self.random_state)
        info = RowInfo.learn(embedded, strata, groups, likelihood_ratio)

        uses_X = X is not None and (make_score is not None or predicts_from_X)
        if manifold.step_manifold:
            if own_density:
                raise ValueError('a tube needs a score for each step, so use shape="samples"')
            make_score, learns = tube_maker(self.shape, make_score), True
        table = Table.read(X, self.periodic, embedded) if uses_X else None
        # A density of members needs fewer rows, and follows them even outside the data.
        dresses = self.most_members_ and self.shape == "density"
        fewest = FEWEST_FOR_MEMBERS if dresses and not manifold.step_manifold else FEWEST_TO_LEARN
        split, table = split_calibration_rows(
            self, table, manifold.embed(centres), embedded, info, rng, learns=learns, fewest=fewest
        )
        learning, ranked, clusters = split
        make_score = None if learns and not len(learning) else make_score  # There are too few rows.
        self.feature_map_ = self.widening_ = self.prediction_widening_ = self.learnt_ = None
        if table:
            offsets = None if predicts_from_X else centres
            self.widening_ = Widening.learn(manifold, table.covariates, table.values, points, split, offsets)
        if table and make_score:
            self.feature_map_ = FeatureMap.learn(
                table.covariates,
                table.values[learning if len(learning) else ranked],
                coded=isinstance(self.shape, str),
            )

        rows = self._rows(guesses, X, None if self.shape == "ball" else covariance, make_score is not None)
        if make_score:
            codes = self.feature_map_.features.codes if self.feature_map_ else ()
            score = make_score(manifold, rows[learning], points[learning], clusters, rng, self.n_jobs, codes)
            own = OwnDensity(score, own_density) if own_density else score
            self.learnt_ = replace(self._rank(own, rows[ranked], points[ranked], info[ranked]), score=score)
        is_simple = self.learnt_ and isinstance(self.learnt_.score, Tube) and self.learnt_.score.is_simple
        if len(learning) and not (predicts_from_X and table) and not (is_simple or dresses):
            self.prediction_widening_ = Widening.of_predictions(manifold, centres, points, split)
        kept = np.sort(np.r_[learning, ranked])
        plain = _plain_score(manifold, rows[kept], points[kept])
        self.plain_ = self._rank(plain, rows[kept], points[kept], info[kept])
        return self

    @property
    def score_(self) -> Score:
        """The fitted score."""
        return (self.learnt_ or self.plain_).score

    @property
    def ranking_(self) -> Ranking:
        """The ranked rows' scores. Its length is their number."""
        return (self.learnt_ or self.plain_).ranking

    def ask(self, predicted: Any, *, X: Any = None, covariance: Any = None, **per_row: Any) -> SplitQuery:
        """Read new predictions once, for several answers. Online sets and `evaluate` use it with any model.

        Parameters
        ----------
        predicted
            One point a row.
        X, covariance, **per_row
            Whichever of `X`, `covariance`, `strata` and `likelihood_ratio` the calibration had.

        Returns
        -------
        An object with the methods `p_values(observed)` and `sets(confidence_level)`.

        Examples
        --------
        >>> len(cf.conformalize(None, 10 * X[:, 0], y, shape="ball").ask([1.0, 2.0]).sets(0.8))
        2
        """
        self._check_fitted()
        plain = self.plain_.score.scores[0] if isinstance(self.plain_.score, Tube) else self.plain_.score
        own_density, predicted = per_row.pop("own_density", None), as_samples(predicted, self.manifold_.shape)
        X, per_row = aligned(predicted, X, "X"), {k: aligned(predicted, v, k) for k, v in per_row.items()}
        guesses, has_roots = self._read(predicted), isinstance(plain, GivenEllipsoid)
        centres, calibrated = guesses.predicted, self.learnt_ or self.plain_
        if self.has_own_density_ and self.learnt_:
            if own_density is None:
                raise ValueError("these sets follow a model's own log_density, so ask its ConformalRegressor")
            calibrated = replace(calibrated, score=OwnDensity(calibrated.score, own_density))
        if has_roots != (covariance is not None) and self.shape != "ball":
            raise ValueError("covariance must be given here if, and only if, it was given to calibrate")
        rows = self._rows(guesses, X, covariance if has_roots else None, self.learnt_ is not None)
        widenings = []
        if self.widening_ and X is not None:
            widenings.append((self.widening_, read_table(self.widening_.support.covariates, X)))
            check_lengths(predicted=len(centres), X=len(widenings[0][1]))
        if self.prediction_widening_:
            widenings.append((self.prediction_widening_, self.manifold_.embed(centres)))
        return SplitQuery(
            manifold=self.manifold_,
            names=self.response_names_,
            n_jobs=self.n_jobs,
            widenings=tuple(widenings),
            rows=rows,
            align=partial(aligned, predicted, name="observed"),
            calibrated=calibrated,
            fallback=self.plain_ if self.learnt_ else None,
            ranked=self.ranked_,
            per_row=per_row,
        )

    @by_partition
    def predict(self, predicted: Any) -> Array:
        """The predictions as checked points, which are the sets' centres; or the members' mean.

        Parameters
        ----------
        predicted
            One point a row.

        Returns
        -------
        The same points, on the manifold.

        Examples
        --------
        >>> cf.conformalize(cf.Circle(360), y % 360, y % 360, shape="ball").predict([370.0])
        array([10.])
        """
        self._check_fitted()
        return self._read(as_samples(predicted, self.manifold_.shape)).predicted

    @by_partition
    def p_value(self, predicted: Any, observed: Any, **per_row: Any) -> Array:
        """How ordinary each response is, beside its prediction.

        Parameters
        ----------
        predicted, observed
            One point a row each.
        **per_row
            As for `ask`.

        Returns
        -------
        One conformal p-value a row. The set at level 1 − α holds the response just when p > α.

        Examples
        --------
        >>> cf.conformalize(None, 10 * X[:, 0], y, shape="ball").p_value([5.0], [5.0])
        array([1.])
        """
        return self.ask(predicted, **per_row).p_values(observed)

    @sets_by_partition
    def predict_set(self, predicted: Any, confidence_level: float = 0.9, **per_row: Any) -> PredictionSets:
        """The set in which the response to each prediction will fall. Sets at different levels nest.

        Parameters
        ----------
        predicted
            One point a row.
        confidence_level
            The probability that a set holds its response.
        **per_row
            As for `ask`.

        Returns
        -------
        `PredictionSets`, one a row.

        Examples
        --------
        >>> cf.conformalize(None, 10 * X[:, 0], y, shape="ball").predict_set([5.0]).contains([6.0])
        array([ True])
        """
        return self.ask(predicted, **per_row).sets(confidence_level)

    predict_interval = from_predictions(Answers.predict_interval)
    predict_quantiles = from_predictions(Answers.predict_quantiles)
    cdf = from_predictions(Answers.cdf)
    log_density = from_predictions(Answers.log_density)
    sample = from_predictions(Answers.sample, gathers)
    probability = from_predictions(Answers.probability)

    def _query(self, predicted: Any, covariates: Any = None, **per_row: Any) -> SplitQuery:
        return self.ask(predicted, X=covariates, **per_row)

    def _check_fitted(self) -> None:
        if not hasattr(self, "plain_"):
            raise NotFittedError("nothing is calibrated yet: call coverfold.conformalize, or fit")

    def _read_calibration(self, predicted: Any, observed: Any, covariance: Any) -> tuple[Rows, Array]:
        """Learn the manifold, the columns' names and whether there are members; and read both arguments."""
        self.manifold_, points = read_responses(self.manifold, aligned(predicted, observed, "observed"))
        self.response_names_, self.prediction_names_ = names_of(observed), None
        self.most_members_ = _MOST_MEMBERS if isinstance(predicted, Samples) else 0
        if not self.most_members_:
            predicted = by_name(predicted, self.response_names_, "predicted")
            self.prediction_names_ = names_of(predicted)
        elif covariance is not None:
            raise ValueError("Samples show their own spread, so give no covariance with them")
        guesses = self._read(predicted)
        check_lengths(predicted=len(guesses), observed=len(points))
        if not len(points):
            raise ValueError("there are no rows to calibrate on (0 samples)")
        return guesses, points

    def _read(self, predicted: Any) -> Rows:
        """Checked predictions, or members with their mean."""
        if isinstance(predicted, Samples) != bool(self.most_members_):
            kind = "coverfold.Samples" if self.most_members_ else "one point a row"
            raise ValueError(f"this was calibrated on {kind}, so new predictions must be that too")
        if not self.most_members_:
            for names in (self.response_names_, self.prediction_names_):
                predicted = by_name(predicted, names, "predicted")
            return Rows(read_predictions(self.manifold_, predicted))
        members, weights = read_samples(self.manifold_, predicted)
        members, weights = thinned(members, weights, self.most_members_)
        positions = np.arange(len(members)) if self.has_own_density_ else None
        return Rows(mean_of(self.manifold_, members, weights), None, None, members, weights, positions)

    def _rank(self, score: Score, rows: Rows, points: Array, info: RowInfo) -> Calibrated:
        """Rank the rows. Those of the main score are kept, if any answer needs them."""
        scorer = Scorer(score, rows, self.n_jobs)
        scores, ranked = RankedRows.rank(scorer, points, info)
        if not self.learnt_:
            has_density = isinstance(scorer.at(slice(1)), LocalDistribution) if len(rows) else True
            self.ranked_ = ranked if has_density or is_number(self.manifold_) else None
        return Calibrated.of(score, scores, info)

    def _rows(self, guesses: Rows, X: Any, covariance: Any, has_features: bool) -> Rows:
        centres = guesses.predicted
        roots = None if covariance is None else read_roots(covariance, len(centres), self.manifold_.dim)
        if not has_features:
            return replace(guesses, roots=roots)
        features = [np.empty((len(centres), 0))]
        if isinstance(self.shape, str):  # The library's scores learn from all that is known, in one matrix.
            features.append(self.manifold_.embed(centres))
            if roots is not None:
                features.append(np.log(np.einsum("mii->mi", roots)))
            # In a path, each step gets its members' features later.
            if self.most_members_ and not self.manifold_.step_manifold:
                features.append(member_features(self.manifold_, guesses, has_spread=self.shape != "density"))
        if self.feature_map_:
            features.append(self.feature_map_.features.expand(read_table(self.feature_map_.covariates, X)))
            check_lengths(predicted=len(centres), X=len(features[-1]))
        return replace(guesses, roots=roots, features=np.concatenate(features, axis=1))

    def _check_state(self) -> None:
        require(self.most_members_ >= 0, "a number of members")
        thread_count(self.n_jobs)
        for calibrated in (self.plain_, self.learnt_ or self.plain_):
            require(_may_equal(calibrated.score.manifold, self.manifold_), "a score on the model's manifold")
            require(calibrated.ranking.labels == self.plain_.ranking.labels, "the same strata for each shape")
        if self.ranked_:
            self.ranked_.check(self.manifold_, self.ranking_)
        for widening in filter(None, (self.widening_, self.prediction_widening_)):
            require(widening.manifold == self.manifold_, "a widening on the model's manifold")


def _plain_score(manifold: Manifold, rows: Rows, points: Array) -> Score:
    """The score that learns nothing: a distance, which is by the rows' own covariances if they have any."""
    if manifold.step_manifold:
        return plain_tube(manifold, has_roots=rows.roots is not None)
    return Ball.of(manifold, rows.predicted, points) if rows.roots is None else GivenEllipsoid(manifold)


def _may_equal(one: Manifold, other: Manifold) -> bool:
    """A user's manifold need not define equality, and then does not equal even its own copy."""
    return one == other or (type(one) is type(other) and deepcopy(one) != one)


def conformalize(
    manifold: Manifold | None,
    predicted: Any,
    observed: Any,
    *,
    shape: str | Score = "density",
    X: Any = None,
    covariance: Any = None,
    periodic: Mapping[Any, float] | None = None,
    strata: Any = None,
    groups: Any = None,
    likelihood_ratio: Any = None,
    calibration_size: float | str = "auto",
    split: str = "blocks",
    random_state: Any = None,
    n_jobs: int | None = -1,
) -> ConformalPredictions:
    """Calibrate sets on a model's predictions for rows that it was not trained on.

    Parameters
    ----------
    manifold, shape, calibration_size, split, periodic, random_state, n_jobs
        As for `ConformalPredictions`. A shape is "density", "ellipsoid", "ball" or a `Score`.
    predicted, observed
        The model's predictions, one point a row or `Samples`, and the responses.
    X
        Covariates that tell how a prediction errs, such as a lead time.
    covariance
        The model's own for each row, in the tangent coordinates at its prediction. An ellipsoid scales it
        and learns nothing; a density starts from it.
    strata, groups, likelihood_ratio
        One value a row, as `ConformalForest.fit` describes them.

    Returns
    -------
    A fitted `ConformalPredictions`.

    Examples
    --------
    >>> calibration = cf.conformalize(None, 10 * X[:, 0], y, shape="ball")
    >>> calibration.predict_set([5.0], 0.9).contains([6.0])
    array([ True])
    """
    model = ConformalPredictions(
        manifold,
        shape=shape,
        calibration_size=calibration_size,
        split=split,
        periodic=periodic,
        random_state=random_state,
        n_jobs=n_jobs,
    )
    return model.fit(
        predicted,
        observed,
        X=X,
        covariance=covariance,
        strata=strata,
        groups=groups,
        likelihood_ratio=likelihood_ratio,
    )
