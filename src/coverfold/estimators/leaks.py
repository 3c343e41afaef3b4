"""Signs that a model was trained on its calibration rows, or fitted again after them."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from coverfold.compute.arguments import check_lengths
from coverfold.compute.arrays import Array
from coverfold.estimators.base import ManifoldEstimator
from coverfold.inputs.copies import refuse_learnt, row_hashes
from coverfold.inputs.responses import by_name, read_points

_FEWEST_ROWS = 20
_ROWS_A_SLOPE = 30  # With so many, a linear model errs as much on its own rows as on new ones.
_MOST_ROWS, _MOST_TREES = 500, 10


def refuse_training_rows(model: Any, X: Any, y: Any, predicted: Any) -> None:
    """Raise if a fitted model shows that it knows these rows. Ours all do, but many others leave no sign."""
    if isinstance(model, ManifoldEstimator) and hasattr(model, "estimator"):
        refuse_training_rows(model.estimator, X, y, predicted)
    elif getattr(model, "learnt_rows_", None) is not None:
        points = read_points(model.manifold_, by_name(y, model.response_names_))
        check_lengths(X=len(predicted), y=len(points))
        refuse_learnt(row_hashes(model.covariates_.read(X, allow_missing=True), points), model.learnt_rows_)
    elif not type(model).__module__.startswith("coverfold."):
        _refuse_signs(model, X, y, predicted)


def _refuse_signs(estimator: Any, X: Any, y: Any, predicted: Any) -> None:
    try:
        predicted, y = (np.asarray(part, float).reshape(len(part), -1) for part in (predicted, y))
    except (TypeError, ValueError):
        return  # They are SciPy's rotations, or bad input that the calibration will explain.
    if not hasattr(estimator, "fit") or predicted.shape != y.shape or len(y) < _FEWEST_ROWS:
        return
    model, inputs = _last_step(estimator, X)
    if 0 < np.size(getattr(model, "coef_", ())) * _ROWS_A_SLOPE <= y.size:
        return
    with np.errstate(all="ignore"):
        sign = _sign_in_errors(y, y - predicted) or _sign_in_state(model, inputs, y)
    if sign:
        raise ValueError(
            f"the estimator was trained on these rows: {sign}. Its sets would be too small; "
            "calibrate on rows that it has not seen"
        )


def fit_marks(estimator: Any) -> list[Any]:
    """The objects that fitting gave a model. By scikit-learn's convention, fitting again replaces them."""
    return [
        value
        for step in _steps(estimator)
        for name, value in sorted(getattr(step, "__dict__", {}).items())
        if name.endswith("_") and not np.isscalar(value) and value is not None
    ]


def refuse_refitted(estimator: Any, marks: list[Any] | None) -> None:
    """Raise if the model no longer has the `marks` that it had."""
    if marks and not set(map(id, marks)) <= set(map(id, fit_marks(estimator))):
        raise ValueError(
            "the estimator was fitted again after it was calibrated, so its sets would be of the wrong size; "
            "call conformalize again, on rows that it has not seen"
        )


def _sign_in_errors(y: Array, errors: Array) -> str | None:
    is_exact = (abs(errors) <= 1e-14 * abs(y)).all(axis=1)
    if is_exact.mean() > 0.9 and len(np.unique(row_hashes(y))) > len(y) / 2:
        return "it predicts them without any error"
    # Least squares leaves errors that add up to nothing. Rounded or mirrored ones may do so by chance.
    is_fine = len(np.unique(abs(errors[:, 0]).astype(np.float32))) > 0.6 * len(y)
    is_noisy = errors.std(axis=0) > 1e-6 * y.std(axis=0)
    if is_fine and (is_noisy & (abs(errors.mean(axis=0)) < 1e-7 * errors.std(axis=0))).all():
        return "its errors on them average exactly zero"
    return None


def _sign_in_state(model: Any, inputs: Callable[[], Any], y: Array) -> str | None:
    from sklearn.ensemble import BaggingRegressor, ExtraTreesRegressor, RandomForestRegressor

    if isinstance(model, BaggingRegressor | ExtraTreesRegressor | RandomForestRegressor):
        return _sign_in_trees(model, inputs(), y)
    # Those of neighbours, Gaussian processes, kernel ridge and support vectors
    for name in ("_fit_X", "X_train_", "X_fit_", "support_vectors_"):
        if isinstance(learnt := getattr(model, name, None), np.ndarray) and np.ndim(inputs()) == 2:
            ours, theirs = [np.asarray(inputs(), float)], [learnt.astype(float)]
            if hasattr(model, "_y"):
                ours, theirs = [*ours, y], [*theirs, np.asarray(model._y, float)]
            refuse_learnt(row_hashes(*ours), row_hashes(*theirs))
    return None


def _sign_in_trees(model: Any, X: Any, y: Array) -> str | None:
    trees, X = model.estimators_[:_MOST_TREES], X.tocsr() if hasattr(X, "tocsr") else np.asarray(X)
    if len(trees) < 2 or not hasattr(trees[0], "tree_"):
        return None
    first, bag = trees[0].tree_, model.estimators_samples_[0]
    # With few distinct responses, the two means could agree by chance.
    is_varied = bag.max() < len(y) and len(np.unique(y)) > _FEWEST_ROWS
    if is_varied and np.allclose(y[bag].mean(axis=0), first.value[0, :, 0], 1e-12, 0):
        return "its first tree was grown on just these responses"
    rows = slice(None, None, 1 + len(y) // _MOST_ROWS)
    columns = getattr(model, "estimators_features_", [slice(None)] * len(trees))
    votes = np.array([tree.predict(X[rows][:, own]) for tree, own in zip(trees, columns, strict=False)])
    votes = votes.reshape(len(trees), *y[rows].shape)
    # At a new row, a tree agrees with the response no more often than it does with another tree.
    right, agreed = (votes == y[rows]).all(axis=2).mean(), (votes[1:] == votes[:-1]).all(axis=2).mean()
    return "its trees give their responses exactly" if right > agreed / 2 + 0.3 and agreed < 0.7 else None


def _steps(estimator: Any) -> Iterator[Any]:
    yield estimator
    for _, step in getattr(estimator, "steps", ()):
        yield from _steps(step)


def _last_step(estimator: Any, X: Any) -> tuple[Any, Any]:
    """The model inside a search or a pipeline, and a function that gives the table as that model sees it."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    steps = getattr(estimator, "steps", [])
    inputs = cache(lambda: estimator[:-1].transform(X) if len(steps) > 1 else X)
    return steps[-1][1] if steps else estimator, inputs
