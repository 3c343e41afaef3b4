"""
How the number of voters grows
==============================

With n rows and d columns, a point has of the order of k·logᵈ⁻¹ n voters. At the centre of uniform data
the leading term is 2ᵈ·k·logᵈ⁻¹(n) / (d − 1)!, and lower powers of the logarithm fade only slowly.
"""

# %%
from math import factorial

import matplotlib.pyplot as plt
import numpy as np

import coverfold as cf

rng = np.random.default_rng(0)
sizes = np.geomspace(1000, 100_000, 5).astype(int)


def mean_voters(n, d, k):
    model = cf.PNNRegressor(k).fit(rng.random((n, d)), np.zeros(n))
    return model.weights(rng.uniform(0.4, 0.6, (100, d))).nnz / 100


# %%
# Against logᵈ⁻¹ n, the voters for each unit of k rise almost in straight lines, under the leading term.
figure, panels = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
for d, panel, label in zip((1, 2, 3), panels, ("log n", "log n", "log² n"), strict=True):
    scale = np.log(sizes) ** max(d - 1, 1)
    for k, marker in [(1, "o"), (4, "s"), (16, ".")]:
        panel.plot(scale, [mean_voters(n, d, k) / k for n in sizes], marker=marker, label=f"k = {k}")
    panel.plot(scale, 2**d * np.log(sizes) ** (d - 1) / factorial(d - 1), "k--", label="leading term")
    panel.set(title=f"d = {d}", xlabel=label, ylim=(0, 4 if d == 1 else None))
panels[0].set_ylabel("voters / k")
panels[0].legend(ncols=2)
plt.show()
