"""An estimated trajectory and its ground truth, in the formats of TUM, EuRoC or KITTI, as one table."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.spatial.transform import Rotation

from coverfold.compute.arrays import Array
from coverfold.io.sources import Block, Source, reading_as
from coverfold.manifolds import PointError, Poses
from coverfold.manifolds.layout import words

TRUTH = ("x", "y", "z", "qx", "qy", "qz", "qw")
ESTIMATE = tuple(f"estimated_{name}" for name in TRUTH)

_LONGEST_GAP, _MOST_OFFSET = 0.1, 0.02  # In seconds. The second is the default of TUM's own tools.
_LEAST_NANOSECONDS = 1e15  # No clock has counted so many seconds.
_FORMATS = (
    "a line must be TUM's (time x y z qx qy qz qw), KITTI's (the 12 entries of a 3×4 matrix) "
    "or, with commas, EuRoC's (nanoseconds, x, y, z, qw, qx, qy, qz, …)"
)


class Trajectory(NamedTuple):
    """The poses of one file, in its order."""

    poses: Array
    times: Array | None  # In seconds. KITTI has none.
    lines: Array


class TrajectorySource(Source):
    """A row for each estimated pose, with its time and, where the ground truth has one, the true pose."""

    typed = True

    def __init__(self, estimate: Path, truth: Path | None) -> None:
        self.place, estimated = str(estimate), read_trajectory(estimate)
        times = np.arange(len(estimated.poses), dtype=float) if estimated.times is None else estimated.times
        columns = {"time": times} | _columns(ESTIMATE, estimated.poses)
        if truth:
            true = read_trajectory(truth)
            rows, poses = _matched(estimated, true, f"{estimate} and {truth}")
            _warn_if_unaligned(estimated.poses[rows], poses, estimate)
            for name, values in _columns(TRUTH, poses).items():
                columns[name] = np.full(len(times), np.nan)
                columns[name][rows] = values
        self.names = list(columns)
        cells = pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})
        self._block = Block(cells, estimated.lines, np.full(len(times), len(columns)))

    def blocks(self, rows: int, passed_over: Counter[str]) -> Iterator[Block]:
        return (self._block[start : start + rows] for start in range(0, len(self._block), rows))

    def where(self, line: int) -> str:
        return f"{self.place}, line {line}"


def read_trajectory(path: Path) -> Trajectory:
    """The first line of numbers tells the format."""
    with reading_as("a trajectory", path, OSError, UnicodeError):
        text = [line.strip() for line in path.read_text("utf-8-sig").split("\n")]
    lines = [number for number, line in enumerate(text, 1) if line and not line.startswith(("#", "%"))]
    if lines and text[lines[0] - 1].lstrip('"')[:1].isalpha():  # Names that are not marked as a comment
        del lines[0]
    if not lines:
        raise ValueError(f"{path} holds no poses")
    separator = "," if "," in text[lines[0] - 1] else None
    width = len(text[lines[0] - 1].rstrip(",").split(separator))
    values = np.empty((len(lines), min(width, 8) if separator else width))
    for row, number in enumerate(lines):
        cells = text[number - 1].rstrip(",").split(separator)
        if len(cells) != width or not (width >= 8 if separator else width in (8, 12)):
            raise ValueError(f"{path}, line {number}: {len(cells)} cells; {_FORMATS}, as the first is")
        try:
            values[row] = [float(cell) for cell in cells[: values.shape[1]]]
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}; {_FORMATS}") from None
    try:
        if not separator and width == 12:
            return Trajectory(Poses().validate(values), None, np.array(lines))
        if len(bad := np.flatnonzero(~np.isfinite(values[:, 0]))):
            raise PointError((bad[0],), "the time is not a finite number")
        header = text[lines[0] - 2] if lines[0] > 1 else ""
        is_whole = bool(separator) and all(
            text[n - 1].partition(",")[0].strip().isdigit() for n in lines[:10]
        )
        order = _order_in(header, separator) or ("wxyz" if is_whole else None if separator else "xyzw")
        if not order:
            raise ValueError(
                f"{path}, line {lines[0]}: no header says whether qw is first or last; {_FORMATS}"
            )
        poses = Poses.from_quaternions(
            values[:, 1:4], values[:, 4:], order="wxyz" if order == "wxyz" else "xyzw"
        )
    except PointError as error:
        raise ValueError(f"{path}, line {lines[error.row or 0]}: {error.cause}; {_FORMATS}") from None
    in_nanoseconds = (is_whole and order == "wxyz") or values[:, 0].max() > _LEAST_NANOSECONDS
    return Trajectory(poses, values[:, 0] / (1e9 if in_nanoseconds else 1), np.array(lines))


def _order_in(header: str, separator: str | None) -> str | None:
    """That of the quaternion, if the line above the poses names its entries."""
    names = re.sub(r"\[.*?\]|\(.*?\)", "", header.lstrip("#% ")).split(separator)
    letters = "".join(words(name.strip('" '))[-1:] for name in names[4:8])
    return letters if letters in ("wxyz", "xyzw") else None


def _matched(estimated: Trajectory, true: Trajectory, files: str) -> tuple[Array, Array]:
    """The estimates that have a true pose, and those poses. Between close times the truth is interpolated."""
    if estimated.times is None or true.times is None:
        if len(estimated.poses) != len(true.poses):
            raise ValueError(
                f"{files} have {len(estimated.poses):,} and {len(true.poses):,} poses, "
                "but a KITTI file has no times, and so is matched line by line"
            )
        return np.arange(len(true.poses)), true.poses
    times, firsts = np.unique(true.times, return_index=True)
    after = np.searchsorted(times, estimated.times).clip(max=len(times) - 1)
    before = (after - 1).clip(0)
    gaps, since = times[after] - times[before], estimated.times - times[before]
    shares = (since / np.where(gaps > 0, gaps, 1)).clip(0, 1)
    is_between = (since >= 0) & (since <= gaps) & (gaps <= 1.01 * _LONGEST_GAP)
    shares = np.where(is_between, shares, shares.round())
    if not len(rows := np.flatnonzero(abs(since - shares * gaps) <= _MOST_OFFSET)):
        raise ValueError(
            f"{files} have no times in common: one runs from {estimated.times.min():.2f} to "
            f"{estimated.times.max():.2f} seconds, and the other from {times[0]:.2f} to {times[-1]:.2f}"
        )
    start, end = (true.poses[firsts[side[rows]]] for side in (before, after))
    return rows, Poses().exp(start, shares[rows, None] * Poses().log(start, end))


def _warn_if_unaligned(estimated: Array, true: Array, path: Path) -> None:
    """A tracker often starts in a frame of its own, and sets would then measure only that."""
    (here, turns), (there, true_turns) = Poses().split(estimated), Poses().split(true)
    turn = Rotation.from_matrix(true_turns @ turns.mT).mean()
    moved = turn.apply(here - here.mean(axis=0)) + there.mean(axis=0)
    before, after = (np.sqrt(((places - there) ** 2).sum(axis=1).mean()) for places in (here, moved))
    if len(true) >= 20 and before > 10 * after + 1e-6:
        warnings.warn(
            f"{path} seems to be in another frame than the ground truth: one rigid motion would cut its "
            f"typical position error from {before:.3g} to {after:.3g}; align the two first",
            stacklevel=1,
        )


def _columns(names: tuple[str, ...], poses: Array) -> dict[str, Array]:
    return dict(zip(names, np.hstack(Poses.to_quaternions(poses, order="xyzw")).T, strict=True))
