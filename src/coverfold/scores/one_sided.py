"""The score behind an upper bound on a number."""

from coverfold.compute.arrays import Array
from coverfold.manifolds import Euclidean
from coverfold.scores.base import Rows, Score


class OneSided(Score):
    """How far a number lies below the prediction, in units of the row's root."""

    manifold = Euclidean()

    @property
    def block_size(self) -> int:
        return 2**16

    def conformity(self, rows: Rows, points: Array) -> Array:
        return (rows.predicted[:, None] - points) / rows.roots[:, 0]

    @staticmethod
    def limits(rows: Rows, thresholds: Array) -> Array:
        """The largest number that scores each row's threshold."""
        return rows.predicted - thresholds * rows.roots[:, 0, 0]
