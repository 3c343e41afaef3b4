import numpy as np
import pytest
from scipy import special, stats

from coverfold.learners.mixture import TangentMixture


def mixture(dof, dim=3):
    rng = np.random.default_rng(0)
    roots = 0.3 * np.tril(rng.normal(size=(2, 12, dim, dim)), -1) + rng.uniform(
        0.5, 1, (2, 12, 1, 1)
    ) * np.eye(dim)
    shares = np.c_[rng.dirichlet(np.ones(11), 2), np.zeros(2)]
    roots[:, -1] = 0
    return TangentMixture(np.zeros((2, dim)), shares, rng.normal(size=(2, 12, dim)), roots, dof)


def scipy_terms(mix, row, v):
    return np.array(
        [
            np.log(share) + stats.multivariate_t(mean, root @ root.T, df=mix.dof).logpdf(v)
            for share, mean, root in zip(mix.shares[row, :-1], mix.means[row], mix.roots[row], strict=False)
        ]
    )


@pytest.mark.parametrize("dof", [np.inf, 3.0])
def test_log_density_matches_scipy_in_any_batch(dof):
    mix, v = mixture(dof), np.random.default_rng(1).standard_cauchy((2, 1500, 3))
    found = mix.log_density(v)
    np.testing.assert_allclose(found[1], special.logsumexp(scipy_terms(mix, 1, v[1]), axis=0), rtol=1e-10)
    alone = [mix.take([1]).log_density(v[1:, j : j + 1])[0, 0] for j in range(30)]
    assert alone == found[1, :30].tolist()


def test_a_component_reaches_across_the_seam():
    mix = TangentMixture(np.zeros(1), np.ones((1, 1)), np.full((1, 1, 1), 3.0), np.full((1, 1, 1, 1), 0.5))
    found = mix.log_density(np.array([[[-3.0]]]), np.array([2 * np.pi]))
    assert found[0, 0] == pytest.approx(stats.norm(3, 0.5).logpdf(2 * np.pi - 3))


def test_moments_match_plain_sums():
    mix, v = mixture(4.0), np.random.default_rng(1).normal(size=(2, 1100, 3))
    mass, square, first, second = mix.moments(v, np.zeros((2, 1100)), np.full(3, np.inf))
    r, z = np.exp(scipy_terms(mix, 1, v[1])[2]), np.linalg.solve(mix.roots[1, 2], (v[1] - mix.means[1, 2]).T)
    for found, plain in [(mass, r.sum()), (square, r @ r), (first, z @ r), (second, (z * r) @ z.T)]:
        np.testing.assert_allclose(found[1, 2], plain, rtol=1e-4)


@pytest.mark.parametrize("dof", [np.inf, 3.0])
def test_samples_follow_the_mixture(dof):
    mix = mixture(dof, dim=1)
    parts = stats.t(dof, mix.means[0, :-1, 0], mix.roots[0, :-1, 0, 0])
    draws = mix.sample(20_000, np.random.default_rng(2))[0, :, 0]
    assert stats.kstest(draws, lambda x: parts.cdf(x[:, None]) @ mix.shares[0, :-1]).pvalue > 0.01
