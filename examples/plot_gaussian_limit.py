"""
Predictions approach a joint Gaussian
=====================================

The noise here is strongly skewed, and so are the predictions from a few voters. As n and k grow, the
predictions at two nearby points become jointly Gaussian, whether the number of rows is Poisson or fixed.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import coverfold as cf

rng = np.random.default_rng(0)
points = np.array([[0.49, 0.49], [0.51, 0.51]])
settings = [(50, 1), (300, 5), (2000, 50)]
samplings = {"Poisson": rng.poisson, "Fixed size": int}


def predict(rows, k):
    X = rng.random((rows, 2))
    y = X[:, 0] + rng.gamma(0.2, size=rows)
    return cf.PNNRegressor(k).fit(X, y).predict(points)


def gap_to_gaussian(draws):
    """The largest Kolmogorov distance along 16 directions, once the draws are whitened."""
    white = (draws - draws.mean(0)) @ np.linalg.inv(np.linalg.cholesky(np.cov(draws.T))).T
    angles = np.linspace(0, np.pi, 16, endpoint=False)
    return stats.kstest(white @ [np.cos(angles), np.sin(angles)], "norm").statistic.max()


# %%
# Each dot is one training set. The ellipses hold 50% and 95% of the Gaussian with the dots' mean and
# covariance. With 500 dots, even a true Gaussian would show a gap of about 0.04.
figure, panels = plt.subplots(2, 3, figsize=(10, 6.8), sharex=True, sharey=True, layout="constrained")
turn = np.linspace(0, 2 * np.pi, 200)
for row, (name, row_count) in zip(panels, samplings.items(), strict=True):
    for panel, (n, k) in zip(row, settings, strict=True):
        draws = stats.zscore([predict(row_count(n), k) for _ in range(500)])
        panel.scatter(*draws.T, s=6, alpha=0.5, linewidths=0)
        ellipse = np.linalg.cholesky(np.cov(draws.T)) @ [np.cos(turn), np.sin(turn)]
        for share in (0.5, 0.95):
            panel.plot(*np.sqrt(stats.chi2.ppf(share, 2)) * ellipse, color="C3", linewidth=1)
        panel.set(title=f"{name}, n = {n}, k = {k}", xlim=(-3.5, 5), ylim=(-3.5, 5), aspect="equal")
        panel.text(0.04, 0.92, f"gap {gap_to_gaussian(draws):.2f}", transform=panel.transAxes)
figure.supxlabel("standardised prediction at the first point")
figure.supylabel("at the second point")
plt.show()
