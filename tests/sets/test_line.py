"""The readings of sets of numbers, against closed forms and a fine grid."""

import numpy as np
import pytest

import coverfold as cf
from coverfold.learners.mixture import TangentMixture
from coverfold.sets.shapes import Shapes


class Waves(Shapes):
    """Peaks a turn apart, of which the outer two barely reach zero. The cover is a little off."""

    covers_every_peak = True

    def margin(self, points):
        gaps = points - self.centre[:, None]
        return np.where(abs(gaps) < 3 * np.pi, np.cos(gaps) - 0.5 - 0.49995 * (abs(gaps) > np.pi), -2)

    def cover(self):
        return [
            TangentMixture.around(self.centre + gap, np.full((1, 1), 0.2), 1 / 3) for gap in (-6.2, 0.1, 6.3)
        ]

    def take(self, rows):
        return Waves(self.manifold, self.centre[rows])


def test_tiny_pieces_are_found_and_every_end_errs_outwards_by_its_error():
    sets = cf.PredictionSets(
        cf.Euclidean(), 0.9, Waves(cf.Euclidean(), np.array([0.0, 100])).take, np.arange(2)
    )
    halves = np.arccos([0.99995, 0.5, 0.99995])[:, None]
    for centre, found in zip([0, 100], sets.intervals(), strict=True):
        beyond = (np.array(found) - centre - 2 * np.pi * np.array([[-1], [0], [1]])) * [-1, 1] - halves
        assert -1e-10 < beyond.min() <= beyond.max() <= found[0].error + 1e-10 < 1e-6
    np.testing.assert_allclose(sets.volume(), 2 * halves.sum(), 1e-6)
    np.testing.assert_allclose(sets.radius(), 2 * np.pi + halves[0, 0], 1e-6)
    np.testing.assert_allclose(sets[0].bounds(np.exp), np.exp(np.array([-1, 1]) * sets[0].radius()), 1e-6)
    # Its extremes lie inside the pieces.
    np.testing.assert_allclose(sets[0].bounds(np.cos), [0.5, 1], atol=2e-3)


@pytest.mark.parametrize("kind", ["comb", "zeros", "shares"])
def test_a_densitys_sets_match_a_fine_grid(kind):
    rng = np.random.default_rng(0)
    X, noise = rng.random((1500, 2)), rng.normal(size=1500)
    y = {
        "comb": rng.integers(-3, 4, 1500) ** 3 / 5 + 0.03 * noise + (X[:, 0] > 0.5),
        "zeros": (rng.random(1500) < X[:, 0]) * np.exp(1 + 0.2 * noise),
        "shares": (2 * X[:, 0] - 0.5 + 0.2 * noise).clip(0, 1),
    }[kind]
    model = cf.ConformalForest(cf.Interval() if kind == "shares" else None, random_state=0, n_jobs=1)
    sets = model.fit(X, y).predict_set(X[:12])
    grid, frame = np.arange(*((0, 5001) if kind == "shares" else (-40_000, 40_000))) / 5000, sets.to_frame()
    for one, (_, row) in zip(sets, frame.iterrows(), strict=True):
        inside = one.contains(grid)
        assert row["volume"] == one.volume() == pytest.approx(inside.sum() / 5000, abs=2e-3)
        np.testing.assert_allclose(row[["low", "high"]].astype(float), grid[inside][[0, -1]], atol=2.1e-4)
        listed = np.any([(low <= grid) & (grid <= high) for low, high in one.intervals()], axis=0)
        assert listed[inside].all()
        assert (listed != inside).sum() <= 2
