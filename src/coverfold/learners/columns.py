"""Features as a density's learners take them: on one scale, reduced if many, and with labels as effects."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from coverfold.compute.arrays import Array, require_array, require_indices, times_rows
from coverfold.learners.label_effects import LabelEffects
from coverfold.learners.reduction import FEW_COLUMNS, reduce_columns
from coverfold.learners.scaling import Scaling


class Prepared(NamedTuple):
    """Some rows' columns."""

    plain: Array  # For a forest, which needs no scale
    scaled: Array  # These begin with the plain ones.

    def after(self, first: Array) -> "Prepared":
        """With more columns in front."""
        return Prepared(*(np.concatenate([first, part], axis=1) for part in self))


@dataclass(frozen=True, eq=False)
class Columns:
    """The map from features to columns."""

    scaling: Scaling
    projection: Array | None  # Turns many scaled columns into few, which also replace the features
    codes: Array | None = None  # The features that are labels' codes. Only `effects` reads them.
    effects: LabelEffects | None = None  # Its columns come first.

    def __post_init__(self) -> None:
        if self.projection is not None:
            require_array("projection", self.projection, np.float64, None, len(self.scaling.source))
        if self.codes is not None:
            require_array("codes", self.codes, np.int64, None)
            require_indices("codes", self.codes, self.feature_count)
        if self.effects:
            self.effects.check(0 if self.codes is None else len(self.codes), len(self.source) - self._added)

    @property
    def feature_count(self) -> int:
        """How many features it takes."""
        return len(self.scaling.middle)

    @property
    def plain_count(self) -> int:
        """How many plain columns it gives."""
        return self._added + (self.feature_count if self.projection is None else len(self.projection))

    @property
    def source(self) -> Array:
        """The plain column behind each scaled one."""
        own = self.scaling.source if self.projection is None else np.arange(len(self.projection))
        return np.r_[np.arange(self._added), self._added + own]

    @property
    def _added(self) -> int:
        return len(self.effects.sums) if self.effects else 0

    @classmethod
    def learn(
        cls,
        features: Array,
        embedded: Array,
        errors: Array | None,
        clusters: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
        codes: tuple[int, ...] = (),
        *,
        centred: bool = False,
        reduces: bool = True,
    ) -> tuple[Self, Prepared]:
        """The map, and these rows' columns. A column that was fitted has not seen its own row's cluster.

        If the first features are another model's predictions, `errors` are theirs. The features at the
        positions `codes` are labels. If the responses are taken as `centred`, only their size is asked about.
        """
        coded = np.array(codes, np.int64) % features.shape[1] if codes else None
        numbers, targets = _without(features, coded), embedded if errors is None else errors
        scaling, matrix = Scaling.learn(numbers), None
        prepared = Prepared(numbers, scaling.apply(numbers))
        fitting = targets, clusters, rng, n_jobs
        if reduces and features.shape[1] - len(codes) > FEW_COLUMNS:
            given = 0 if errors is None or errors.shape[1] > FEW_COLUMNS else errors.shape[1]
            matrix, columns = reduce_columns(prepared.scaled, *fitting, given=given, centred=centred)
            prepared = Prepared(columns, columns)
        if codes and (
            found := LabelEffects.learn(features[:, coded], prepared.scaled, *fitting, centred=centred)
        ):
            return cls(scaling, matrix, coded, found[0]), prepared.after(found[1])
        return cls(scaling, matrix, coded), prepared

    def apply(self, features: Array) -> Prepared:
        """The columns of new rows."""
        plain = _without(features, self.codes)
        scaled = self.scaling.apply(plain)
        if self.projection is not None:
            plain = scaled = times_rows(self.projection, scaled)
        prepared = Prepared(plain, scaled)
        if not self.effects:
            return prepared
        return prepared.after(self.effects.apply(features[:, self.codes], scaled))


def _without(features: Array, codes: Array | None) -> Array:
    """With zeros for the codes, whose order means nothing."""
    if codes is not None:
        features = features.copy()
        features[:, codes] = 0
    return features
