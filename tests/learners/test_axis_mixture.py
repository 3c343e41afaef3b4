import numpy as np
import pytest

from coverfold.learners.axis_mixture import AxisMixture


@pytest.mark.parametrize("wraps", [False, True])
def test_its_density_is_that_of_the_roots_written_out(wraps):
    rng = np.random.default_rng(0)
    basis = np.diag(rng.uniform(0.5, 2, 8)) + (not wraps) * np.tril(rng.normal(size=(8, 8)), -1)
    shares, offsets, scales = (
        rng.dirichlet([1, 1], 5),
        rng.normal(size=(5, 2, 8)),
        rng.uniform(1, 2, (5, 2, 8)),
    )
    mixture = AxisMixture(np.zeros((5, 8)), shares, offsets, scales, basis, np.linalg.inv(basis.T), 12.0)
    mixture, v = mixture.take(np.array([4, 0, 2])), 3 * rng.normal(size=(3, 6, 8))
    periods = np.where(wraps & (np.arange(8) < 3), 2 * np.pi, np.inf)
    assert mixture.log_density(v, periods) == pytest.approx(mixture.dense().log_density(v, periods))
