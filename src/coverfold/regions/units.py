"""Units: the clusters or blocks of rows over which noise is summed, since only they are independent."""

from typing import Any

import numpy as np
from scipy import sparse

from coverfold.compute.arrays import Array

_COLUMNS, _WIDEST = 2048, 16


def sketch_width(count: int) -> int:
    """How many columns of a `sketch` each of so many units gets."""
    return min(max(_COLUMNS // count, 1), _WIDEST)


def sketch(units: Array, width: int) -> Any:
    """CSR `(rows, units × width)`. It sums each unit's rows with random signs, in `width` parts.

    A unit's share of any sum of squares is then nearly kept, which is all that degrees of freedom need.
    """
    rows = np.arange(len(units))
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(rows))
    shape = len(rows), (units.max() + 1) * width
    return sparse.csr_array((signs, units * width + rows % width, np.arange(len(rows) + 1)), shape)
