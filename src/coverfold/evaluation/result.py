"""The outcome of an evaluation, as numbers and in words."""

import math
from dataclasses import asdict, dataclass, fields, is_dataclass
from typing import Any

import pandas as pd

from coverfold.compute.arrays import Array
from coverfold.evaluation import wording
from coverfold.evaluation.drift import Drift
from coverfold.evaluation.means import Mean
from coverfold.evaluation.slices import Slice
from coverfold.manifolds.units import Unit
from coverfold.sets.prediction_sets import PredictionSets


@dataclass(frozen=True, eq=False)
class Examples:
    """A few evaluated rows, to draw.

    Attributes
    ----------
    rows
        Their positions, or their `row_numbers` if `score_rows` was given any.
    sets, observed, p_values
        Each row's prediction set, its response, and that response's p-value.
    times
        Their times, if the rows have any.

    Examples
    --------
    >>> model = cf.ConformalPartition(random_state=0).fit(X[:100], y[:100])
    >>> missed = cf.evaluate(model, X[100:], y[100:], confidence_level=0.8).missed
    >>> bool(missed.sets.contains(missed.observed).any())
    False
    """

    rows: Array
    sets: PredictionSets
    observed: Array
    p_values: Array
    times: Any = None


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """How a model's prediction sets did on some rows. Print it, or draw it with `coverfold.plots`.

    Attributes
    ----------
    confidence_level, rows, covered, coverage
        The level, and exact counts: the rows, those inside their sets, and that share.
    interval
        A 95% interval for the coverage that the method gives over calibrations, to compare with the level.
    fitted_interval
        The same for this one calibration: what to expect on more rows like these.
    effective_rows, effective_ranked
        How many independent rows these rows, and the calibration's, are worth.
    units
        What was taken as independent: "groups" or "blocks".
    is_online
        Whether the model is an online one, which is judged as it stands, without updates.
    is_bound
        Whether it is a `ConformalBound`, which has no volumes and no rows to draw.
    volume, volume_error, median_volume, nearly_whole, volume_rows
        The sets' mean volume with its standard error, their median, and the share that fill nine tenths of
        the manifold, all measured on `volume_rows` rows.
    manifold_volume
        Infinite unless the manifold is compact.
    dim, volume_unit
        The manifold's dimension, and the `Unit` in which the printed result and the report give volumes.
        The attributes count angles in radians.
    scores, score_unit, scored_rows
        The `Mean` of each proper score that the model has, by name: "log_score", "crps" or "energy_score",
        and "interval_score". All but the first are in `score_unit`, and all are from `scored_rows` rows.
    rank_histogram, ranks_by_size
        A frame of the share of those rows in each tenth of their distributions, or `None`; and whether the
        tenths run from low to high, as a number's do, or else from the middle outwards.
    period
        The first and last time, if the rows have times and are in their order.
    sampled_rows
        The rows, at most 20,000, on which bins and the worst slice were measured.
    by_group, calibration, timeline
        Frames: by each group or bin, at each level, and along the rows.
    worst_slice, drift
        See `Slice` and `Drift`. The first is `None` if no slice could be found and measured.
    typical, missed
        Covered and missed `Examples`, to draw.

    Examples
    --------
    >>> model = cf.ConformalPartition(random_state=0).fit(X[:100], y[:100])
    >>> result = cf.evaluate(model, X[100:], y[100:])
    >>> result.coverage == result.covered / result.rows
    True
    """

    confidence_level: float
    rows: int
    covered: int
    coverage: float
    interval: tuple[float, float]
    fitted_interval: tuple[float, float]
    effective_rows: float
    effective_ranked: float
    units: str
    is_online: bool
    is_bound: bool
    volume: float
    volume_error: float
    median_volume: float
    nearly_whole: float
    volume_rows: int
    manifold_volume: float
    dim: int
    volume_unit: Unit
    scores: dict[str, Mean]
    score_unit: str
    scored_rows: int
    rank_histogram: pd.DataFrame | None
    ranks_by_size: bool
    period: tuple[Any, Any] | None
    sampled_rows: int
    by_group: pd.DataFrame
    worst_slice: Slice | None
    drift: Drift
    calibration: pd.DataFrame
    timeline: pd.DataFrame
    typical: Examples | None
    missed: Examples | None

    @property
    def status(self) -> str:
        """One word: "fails" if coverage is too low, "caution" if anything else is amiss, or else "holds"."""
        return wording.status(self)

    @property
    def verdict(self) -> str:
        """What was found, in a few plain sentences."""
        return " ".join([wording.headline(self), *wording.findings(self)])

    def to_dict(self) -> dict[str, Any]:
        """Everything but the examples, as plain Python values.

        Returns
        -------
        dict
            It is ready for strict JSON: a number that is not finite becomes `None`.

        Examples
        --------
        >>> model = cf.ConformalPartition(random_state=0).fit(X[:100], y[:100])
        >>> cf.evaluate(model, X[100:], y[100:]).to_dict()["confidence_level"]
        0.9
        """
        return plain(reported(self))

    def __repr__(self) -> str:
        return wording.describe(self)


def reported(result: Any) -> dict[str, Any]:
    """An evaluation's status, verdict and fields, without the examples."""
    names = ["status", "verdict", *(field.name for field in fields(result))]
    return {name: getattr(result, name) for name in names if name not in ("typical", "missed")}


def plain(value: Any) -> Any:
    """A result as values that strict JSON can hold."""
    if isinstance(value, pd.Timestamp):
        return value.isoformat()
    if isinstance(value, pd.DataFrame):
        return plain(value.to_dict("records"))
    if is_dataclass(value) and not isinstance(value, type):
        return plain(asdict(value))
    if isinstance(value, dict):
        return {name: plain(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
