"""
Next quarter's covariance
=========================

Each response is the covariance of two simulated assets over 60 days. Under stress both swing more, and they
swing together. Every matrix in a set is positive definite, which intervals for each entry cannot promise.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np

import coverfold as cf

rng, matrices, n = np.random.default_rng(0), cf.SPD(2), 2500
stress = rng.random((n, 1))
shared, own = rng.normal(size=(n, 1, 60)), rng.normal(size=(n, 2, 60))
returns = (0.2 + 1.8 * stress[..., None]) * shared + [[1.0], [0.7]] * own
y = returns @ returns.mT / 60

model = cf.ConformalForest(matrices, random_state=0).fit(stress[:2000], y[:2000])
print(f"90% sets hold {model.predict_set(stress[2000:], 0.9).contains(y[2000:]).mean():.1%} of new quarters")


# %%
# ``bounds`` gives the range of any function over a set. A matrix is drawn as its ellipse of one standard
# deviation, and a set as the band that all its ellipses stay within.
def correlation(covariances):
    return covariances[:, 0, 1] / np.sqrt(covariances[:, 0, 0] * covariances[:, 1, 1])


figure, panels = cf.plots.subplots(matrices, 1, 2)
for ax, value in zip(panels, (0.1, 0.9), strict=True):
    row = 2000 + abs(stress[2000:] - value).argmin()
    nested = [model.predict_set(stress[[row]], level)[0] for level in (0.5, 0.9)]
    low, high = nested[1].bounds(correlation)
    cf.plots.plot_ellipses(nested, ax, observed=y[row], names=["first asset (%)", "second asset (%)"])
    ax.set(title=f"Stress {value}: correlation {low:.2f} to {high:.2f}", xlim=(-3, 3), ylim=(-3, 3))
figure.suptitle("Simulated daily returns")
plt.show()
