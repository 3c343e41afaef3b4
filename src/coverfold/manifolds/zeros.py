"""Whether a direction of 0 is north. Weather services often write north as 360, and keep 0 for a calm."""

import numpy as np

from coverfold.compute.arrays import Array

_FEWEST, _LEAST_SHARE = 5, 0.005


def check_zeros(angles: Array, period: float, name: str) -> None:
    """Refuse a column that has both many zeros and whole turns, unless they plainly share north's rows."""
    angles = angles[~np.isnan(angles)]
    is_zero, is_whole = angles == 0, np.isclose(angles, period, rtol=1e-4)
    zeros, whole = int(is_zero.sum()), int(is_whole.sum())
    if not whole or zeros < max(_FEWEST, _LEAST_SHARE * len(angles)):
        return
    # Rounding gives 0 as many rows as a whole turn, and it takes both to match the directions beside them.
    beside = _rows_beside_north(angles[~is_zero & ~is_whole], period)
    if zeros > whole - 3 * np.sqrt(zeros + whole) and whole + zeros / 2 < beside:
        return
    raise ValueError(
        f"{name!r} is 0 in {zeros:,} rows and {period:g} in {whole:,}, so 0 may stand for a calm; "
        "give --zero calm if it does, or --zero north if both are the same direction"
    )


def _rows_beside_north(angles: Array, period: float) -> float:
    """The mean count of the two steps of the angles' grid that lie next to north."""
    values, counts = np.unique(angles % period, return_counts=True)
    step = np.diff(np.r_[0, values, period]).min()
    return float(counts[np.minimum(values, period - values) < 1.5 * step].sum() / 2)
