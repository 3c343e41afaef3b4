"""From the argument `shape` to a score."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from coverfold.compute.arrays import Array
from coverfold.manifolds import Manifold
from coverfold.scores.base import Rows, Score
from coverfold.scores.density import ErrorDensity
from coverfold.scores.edged import learn_with_edges
from coverfold.scores.ellipsoid import LearntEllipsoid
from coverfold.scores.members import MemberDensity

SHAPES = ("density", "ellipsoid", "ball")

# From a manifold, the learning rows, their responses and their clusters, a generator, `n_jobs`, and the
# positions of the features that are codes
MakeScore = Callable[..., Score]


def choose_score(shape: str | Score, has_covariance: bool, is_stated: bool) -> tuple[MakeScore | None, bool]:
    """What makes the score, and whether it learns. A ball or a given ellipsoid needs no maker."""

    def fit_a_copy(manifold: Manifold, rows: Rows, points: Array, *_: Any) -> Score:
        score: Any = deepcopy(shape)
        vars(score)["manifold"] = manifold
        score.fit(rows, points)
        return score

    def learn_density(
        manifold: Manifold, rows: Rows, points: Array, units: Array, rng: Any, n_jobs: int | None, codes: Any
    ) -> Any:
        kind = ErrorDensity if rows.members is None else MemberDensity
        learn = partial(kind.learn, rng=rng, n_jobs=n_jobs, codes=codes)
        return learn_with_edges(learn, manifold, rows, points, units, rng, n_jobs, codes, is_stated=is_stated)

    if isinstance(shape, Score):
        return fit_a_copy, type(shape).fit is not Score.fit
    if shape not in SHAPES:
        raise ValueError(f"shape must be one of {SHAPES}, or an instance of a coverfold.Score; got {shape!r}")
    if shape == "density":
        return learn_density, True
    return (LearntEllipsoid.learn, True) if shape == "ellipsoid" and not has_covariance else (None, False)
