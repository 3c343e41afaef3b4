"""Options that several commands share. Help reads this file, so it imports no numerics."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Group, Parameter

if TYPE_CHECKING:
    from coverfold.io.columns import Column, Earlier, ReadOptions
    from coverfold.io.response import ResponseFormat


def _check_level(_: Any, level: float) -> None:
    if not 0 < level < 1:
        raise ValueError("It must lie between 0 and 1, such as 0.9.")


def _check_jobs(_: Any, jobs: int) -> None:
    if jobs == 0:
        raise ValueError("Give a number of threads, or -1 for every core.")


def _check_seed(_: Any, seed: int) -> None:
    if seed < 0:
        raise ValueError("It must not be negative.")


def several(metavar: str) -> Parameter:
    """An option that takes one or more values, and may be repeated."""
    return Parameter(consume_multiple=(1, None), metavar=metavar, show_default=False)


Names = Annotated[tuple[str, ...], several("COLUMN")]
Name = Annotated[str | None, Parameter(metavar="COLUMN")]
Level = Annotated[float, Parameter(validator=_check_level, metavar="SHARE")]
End = Annotated[float | None, Parameter(metavar="NUMBER", allow_leading_hyphen=True)]
Out = Annotated[Path | None, Parameter(metavar="TABLE")]
Zero = Literal["calm", "north"] | None


# These mean the same in every command, so their help is here.


Jobs = Annotated[int, Parameter(help="Threads; -1 is every core.", metavar="N", validator=_check_jobs)]
Seed = Annotated[
    int, Parameter(help="The same file and seed give the same result.", metavar="N", validator=_check_seed)
]
Scheduler = Annotated[
    str | None, Parameter(help="Work on the Dask cluster at this address.", metavar="ADDRESS")
]
Report = Annotated[
    Path | None, Parameter(help="Also write one self-contained HTML page, with pictures.", metavar="PAGE")
]
LaterZero = Annotated[
    Zero,
    Parameter(help="What a direction of 0 is, in a response that also has 360. By default, as given to fit."),
]
LaterGroups = Annotated[
    Name,
    Parameter(help="Rows that belong together, which widens the error bars. By default, as given to fit."),
]


@Parameter(name="*", group=Group("What to model", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class Variables:
    """The response and the covariates.

    Parameters
    ----------
    manifold
        What a response is, and so its columns: circle (an angle), torus (angles), cylinder (direction, speed), uv (a wind's u, v), sphere (latitude, longitude, or a vector), axis (plunge, azimuth, or a vector), rotations (a quaternion, Euler angles or a matrix), mechanism (strike, dip, rake), pose (x, y, z and a quaternion or Euler angles, or a matrix), stiefel or grassmann (orthonormal vectors), spd (an upper triangle), simplex (shares), interval (numbers from --low to --high), counts, euclidean (numbers with no edges), or by default numbers (whose edges are learnt). An unknown name gets the full list.
    response
        The columns of the response.
    covariates
        The columns to predict it from: numbers, dates or labels.
    period
        A full turn of the response's angles: 360 for degrees, 24 for hours.
    zero
        What a direction of 0 is, in a response that also has 360.
    periodic
        Covariates that are angles, such as hour=24.
    categorical
        Covariates that hold labels, though they look like numbers.
    quaternion_order
        Where the quaternion's scalar, w, stands.
    euler
        The convention of Euler angles: bunge, or their axes in order, such as intrinsic-zyx (the body's own axes) or extrinsic-xyz (fixed ones).
    symmetry
        A rotating body's symmetry: T, O, I, or such as C6 and D2.
    symmetry_side
        Where the symmetry multiplies a quaternion or a matrix: right for SciPy, ROS and MTEX, left for orix and Bunge's matrix.
    vectors
        The number of vectors in a row, for stiefel and grassmann.
    low
        The lower end of an interval: 0 by default, or -inf for none.
    high
        Its upper end: 1 by default, or inf for none.
    convention
        Whether a direction is where a wind comes from (the default for uv) or where it goes to. With cylinder, it adds u and v to the answers.
    steps
        The response is a path of so many steps. Give the manifold's columns for one step after another.
    """  # noqa: E501  (Help keeps line breaks.)

    manifold: Annotated[str, Parameter(metavar="NAME", show_default=False)] = "numbers"
    response: Names = ()
    covariates: Names = ()
    period: Annotated[tuple[float, ...], several("PERIOD")] = ()
    zero: Zero = None
    periodic: Annotated[tuple[str, ...], several("COLUMN=PERIOD")] = ()
    categorical: Names = ()
    quaternion_order: Literal["xyzw", "wxyz"] | None = None
    euler: Annotated[str | None, Parameter(metavar="CONVENTION")] = None
    symmetry: Annotated[str | None, Parameter(metavar="GROUP")] = None
    symmetry_side: Literal["left", "right"] | None = None
    vectors: Annotated[int | None, Parameter(metavar="N")] = None
    low: End = None
    high: End = None
    convention: Literal["from", "to"] | None = None
    steps: Annotated[int | None, Parameter(metavar="N")] = None

    def response_format(self) -> "ResponseFormat":
        """How the response's columns make points."""
        from coverfold.io.stated_format import StatedFormat
        from coverfold.manifolds.layout import OPTIONS

        if not self.response:
            raise ValueError("give --response, the columns to predict; for trajectory files, give --estimate")
        own = {name: value for name, value in vars(self).items() if name in OPTIONS}
        return StatedFormat(self.manifold.lower(), self.response, steps=self.steps, **own)

    def covariate_columns(self) -> "tuple[Column, ...]":
        """The covariates, each once, with their kinds and periods where these are given."""
        from coverfold.inputs.cells import CATEGORY, NUMBER
        from coverfold.io.columns import Column, matches

        columns = {name: Column(name) for name in self.covariates}

        def among_covariates(option: str, name: str) -> str:
            if len(found := matches(name, list(columns))) != 1:
                raise ValueError(f"{option} names {name!r}, which is not one of --covariates")
            if columns[name := list(columns)[found[0]]].kind:
                raise ValueError(f"{name!r} is named twice in --periodic and --categorical")
            return name

        for entry in self.periodic:
            name, period = _name_and_period(entry)
            name = among_covariates("--periodic", name)
            columns[name] = Column(name, NUMBER, period)
        for name in self.categorical:
            name = among_covariates("--categorical", name)
            columns[name] = Column(name, CATEGORY)
        return tuple(columns.values())


def _name_and_period(entry: str) -> tuple[str, float]:
    name, _, text = entry.rpartition("=")
    with suppress(ValueError):
        if name and 0 < float(text) < inf:
            return name, float(text)
    raise ValueError(f"--periodic takes COLUMN=PERIOD, such as hour=24; got {entry!r}")


@Parameter(name="*", group=Group("Method", sort_key=0.5))
@dataclass(frozen=True, kw_only=True)
class Method:
    """How the sets are made and calibrated.

    Parameters
    ----------
    method
        The forest, by default, gives the smallest sets. The partition covers within each cell of covariates.
    effort
        A quick forest fits several times sooner, and gives larger sets.
    predicted
        Calibrate these saved predictions, a column for each of --response, and fit no model.
    members
        Calibrate an ensemble whose members are columns: a pattern, such as 'temp_*', for each of --response.
    member_id
        Or, if each member is a row of --predicted, the column or NetCDF dimension that names it.
    case
        The columns that those rows share, such as the time and the station.
    weights
        The members' weights: a pattern with --members, or else a column.
    shape
        Of the sets around --predicted or --members; by default, density.
    groups
        Rows that belong together, such as a storm's. Coverage is then for a new group.
    strata
        Coverage holds within each label of this column.
    time
        Put the rows in this column's order, and calibrate on the latest.
    split
        The rows that calibrate: short runs (the default), single rows, or the last.
    """

    method: Literal["forest", "partition"] | None = None
    effort: Literal["full", "quick"] | None = None
    predicted: Names = ()
    members: Annotated[tuple[str, ...], several("PATTERN")] = ()
    member_id: Name = None
    case: Names = ()
    weights: Name = None
    shape: Literal["density", "ellipsoid", "ball"] | None = None
    groups: Name = None
    strata: Name = None
    time: Name = None
    split: Literal["blocks", "random", "ordered"] | None = None

    def check(self) -> None:
        """Refuse an option that would have no effect."""
        chosen, unused = "a model that is fitted; it needs --predicted", ["shape"]
        if self.case and not self.member_id:
            raise ValueError("--case needs --member-id, the column that tells its rows apart")
        if self.member_id and not self.predicted:
            raise ValueError("--member-id needs --predicted, the columns that hold each member")
        if self.members:
            chosen, unused = "--members", ["method", "effort", "predicted"]
        elif self.predicted:
            chosen, unused = "--predicted", ["method", "effort"]
        elif self.method == "partition":
            chosen, unused = "--method partition", ["effort", "shape", "groups", "split", "time"]
        for option in unused:
            if getattr(self, option):
                raise ValueError(f"--{option} does not apply to {chosen}")


@Parameter(name="*", group=Group("Reading the file (rarely needed, except --missing)", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class Reading:
    """What settles an ambiguous file.

    Parameters
    ----------
    missing
        Codes for no value: -999 in every column, or MWD=999 in one. COLUMN=none says that it has no other.
    decimal
        The decimal mark: a point or a comma.
    date_order
        The order of day, month and year.
    separator
        The character between cells, or tab.
    encoding
        Such as utf-8 or cp1250.
    sheet
        The workbook's sheet.
    header
        Names for the columns of a file that has none.
    estimate
        An estimated trajectory, whose ground truth is FILE. Each may be in TUM's, EuRoC's or KITTI's format.
    """

    missing: Annotated[tuple[str, ...], several("[COLUMN=]CODE")] = ()
    decimal: Annotated[str | None, Parameter(metavar="MARK")] = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    separator: Annotated[str | None, Parameter(metavar="CHARACTER")] = None
    encoding: Annotated[str | None, Parameter(metavar="NAME")] = None
    sheet: Annotated[str | None, Parameter(metavar="NAME")] = None
    header: Annotated[tuple[str, ...], several("NAME")] = ()
    estimate: Annotated[Path | None, Parameter(metavar="TRAJECTORY")] = None

    def options(self, earlier: "Earlier | None" = None) -> "ReadOptions":
        """The same, for a `Table`."""
        from coverfold.io.columns import Earlier, ReadOptions

        earlier = earlier or Earlier()
        return ReadOptions(**asdict(self), is_trajectory=earlier.is_trajectory, earlier=earlier)


@Parameter(name="*", group=Group("Time", sort_key=0.2))
@dataclass(frozen=True, kw_only=True)
class Timing:
    """When the rows are from, and how far ahead to look.

    Parameters
    ----------
    time
        A column of dates or numbers; or a date and then an hour, minute and second; or a year, month and day and then those.
    leads
        How far ahead to forecast: such as 10min 6h 2D, or numbers if the times are numbers.
    series
        The column that names the stations or storms. One model serves them all.
    known_ahead
        Columns that are known in advance, such as a weather model's forecast. Give future rows an empty response.
    effort
        Full, by default, gives the smallest sets. Quick is several times faster.
    """  # noqa: E501  (Help keeps line breaks.)

    time: Names = ()
    leads: Annotated[tuple[str, ...], several("LEAD")] = ()
    series: Name = None
    known_ahead: Names = ()
    effort: Literal["full", "quick"] | None = None


NOTHING_NAMED, FOREST, AS_FOUND, UNTIMED = Variables(), Method(), Reading(), Timing()
