"""The columns that `predict` adds about single numbers: an interval, quantiles and probabilities."""

from dataclasses import dataclass
from math import isfinite
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter

from coverfold.cli.options import Names, several

if TYPE_CHECKING:
    from coverfold.cli.table_model import Question, TableModel


def _check_quantiles(_: Any, probabilities: tuple[float, ...]) -> None:
    if not all(0 < p < 1 for p in probabilities):
        raise ValueError("Each must lie between 0 and 1, such as 0.05 0.5 0.95.")


def _check_limits(_: Any, limits: tuple[float, ...]) -> None:
    if not all(map(isfinite, limits)):
        raise ValueError("Each must be a finite number.")


@Parameter(name="*", group=Group("Intervals, quantiles and probabilities", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class NumberColumns:
    """What to say of the response's numbers.

    Parameters
    ----------
    interval
        Add one interval that holds the number at --level.
    quantiles
        Add the quantiles at these probabilities, such as 0.05 0.5 0.95.
    above
        Add the probability that the number is above each of these limits.
    of
        The numbers that these are about, such as a wind's speed. By default, all that are not angles.
    """

    interval: bool = False
    quantiles: Annotated[tuple[float, ...], several("SHARE"), Parameter(validator=_check_quantiles)] = ()
    above: Annotated[tuple[float, ...], several("LIMIT"), Parameter(validator=_check_limits)] = ()
    of: Names = ()

    def chosen(self, model: "TableModel") -> dict[str, Any]:
        """The library's `of` for each number that is asked about, by the user's name."""
        if not (self.interval or self.quantiles or self.above):
            if self.of:
                raise ValueError("--of needs --interval, --quantiles or --above")
            return {}
        named = zip(
            model.response.layout.coordinate_names(), model.response.manifold.coordinates, strict=True
        )
        numbers: dict[str, Any] = {name: own.name for name, own in named if own.has_range and not own.period}
        for own in model.response.layout.derived():
            if not own.period:
                numbers.setdefault(own.name, own.read)
        if not numbers:
            raise ValueError("--interval, --quantiles and --above need a number, and this response has none")
        if unknown := [name for name in self.of if name not in numbers]:
            raise ValueError(f"--of must be among {', '.join(numbers)}; got {unknown[0]!r}")
        return {name: numbers[name] for name in self.of or numbers}

    def read(self, model: "TableModel", level: float, question: "Question") -> dict[str, Any]:
        """The columns, by name."""
        (first, named), estimator, columns = question, model.estimator, dict[str, Any]()
        for name, of in self.chosen(model).items():
            if self.interval:
                low, high = estimator.predict_interval(first, level, of, **named).T
                columns |= {f"{name}_interval_low": low, f"{name}_interval_high": high}
            if self.quantiles:
                found = estimator.predict_quantiles(first, self.quantiles, of, **named).T
                columns |= {
                    f"{name}_quantile_{p:.15g}": q for p, q in zip(self.quantiles, found, strict=True)
                }
            for limit in self.above:
                columns[f"{name}_above_{limit:.15g}"] = 1 - estimator.cdf(first, limit, of, **named)
        return columns


NO_NUMBERS = NumberColumns()
