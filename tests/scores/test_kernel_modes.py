from dataclasses import replace

import numpy as np
import pytest

import coverfold as cf


def test_every_reading_finds_a_piece_that_only_the_kernels_know(monkeypatch):
    monkeypatch.setattr("coverfold.learners.density.suits_pooling", lambda *_: False)
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1000, 2))
    y = rng.uniform(-4, 4, (25, 2))[rng.integers(25, size=1000)] + rng.normal(0, 0.25, (1000, 2))
    model = cf.ConformalForest(random_state=0).fit(X, y)
    density, mode = model.density_, np.array([90.0, -60.0])
    centres = density.kernels.centres.copy()
    centres[::15] = mode / density.scale
    rule = np.array([0.0, 0, 0, -2, 0, 0, 0])  # Heavy and narrow, whatever the fit chose
    model.density_ = replace(density, kernels=replace(density.kernels, centres=centres, coefficients=rule))
    found = model.predict_set(X[:1])[0]
    assert found.contains(mode)

    steps = np.arange(-6, 6, 0.03)
    grid = np.stack(np.meshgrid(steps, steps), axis=-1)
    near, far = found.contains(grid), found.contains(mode + grid)
    assert found.volume() == pytest.approx((near.sum() + far.sum()) * 0.03**2, rel=0.02)
    assert found.bounds(lambda points: points[:, 0]).high == pytest.approx(90 + grid[far, 0].max(), abs=0.05)
    [piece] = [piece for piece in found.pieces() if piece.mode[0] > 50]
    assert piece.volume == pytest.approx(far.sum() * 0.03**2, rel=0.15)
