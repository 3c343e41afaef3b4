"""Features as a density's learners take them: on one scale, and reduced if they are many."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from coverfold.compute.arrays import Array, require_array, times_rows
from coverfold.learners.reduction import FEW_COLUMNS, reduce_columns
from coverfold.learners.scaling import Scaling


class Prepared(NamedTuple):
    """Some rows' columns."""

    plain: Array  # For a forest, which needs no scale
    scaled: Array  # These begin with the plain ones.


@dataclass(frozen=True, eq=False)
class Columns:
    """The map from features to columns."""

    scaling: Scaling
    projection: Array | None  # Turns many scaled columns into few, which also replace the features

    def __post_init__(self) -> None:
        if self.projection is not None:
            require_array("projection", self.projection, np.float64, None, len(self.scaling.source))

    @property
    def feature_count(self) -> int:
        """How many features it takes."""
        return len(self.scaling.middle)

    @property
    def plain_count(self) -> int:
        """How many plain columns it gives."""
        return self.feature_count if self.projection is None else len(self.projection)

    @property
    def source(self) -> Array:
        """The plain column behind each scaled one."""
        return self.scaling.source if self.projection is None else np.arange(len(self.projection))

    @classmethod
    def learn(
        cls,
        features: Array,
        embedded: Array,
        errors: Array | None,
        clusters: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> tuple[Self, Prepared]:
        """The map, and these rows' columns. A column that was fitted has not seen its own row's cluster.

        If the first features are another model's predictions, `errors` are theirs.
        """
        scaling = Scaling.learn(features)
        scaled = scaling.apply(features)
        if features.shape[1] <= FEW_COLUMNS:
            return cls(scaling, None), Prepared(features, scaled)
        given = 0 if errors is None or errors.shape[1] > FEW_COLUMNS else errors.shape[1]
        targets = embedded if errors is None else errors
        matrix, columns = reduce_columns(scaled, targets, clusters, rng, n_jobs, given=given)
        return cls(scaling, matrix), Prepared(columns, columns)

    def apply(self, features: Array) -> Prepared:
        """The columns of new rows."""
        scaled = self.scaling.apply(features)
        if self.projection is not None:
            features = scaled = times_rows(self.projection, scaled)
        return Prepared(features, scaled)
