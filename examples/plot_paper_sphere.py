"""
A set on the sphere
===================

Section 4.1 of Cholaquidis, Gamboa and Moreno, with its parameters: 400 simulated directions, each von
Mises–Fisher with κ = 200 about a mean that climbs with x, in four cells, with a bandwidth of 0.5.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import vonmises_fisher

import coverfold as cf

KAPPA, LEVEL = 200, 0.9
rng = np.random.default_rng(0)
x = rng.uniform(-1, 1, 400)
y = np.array([vonmises_fisher(np.array([1, 0, t]) / np.hypot(1, t), KAPPA).rvs(1, rng)[0] for t in x])

model = cf.ConformalPartition(cf.Sphere(2), bins=[[-1, -0.5, 0, 0.5, 1]], bandwidth=0.5).fit(x[:, None], y)
region = model.predict_set([[0.0]], confidence_level=LEVEL)[0]

# %%
# The oracle, which knows the law at x = 0, gives a cap about (1, 0, 0). The estimated set serves all of
# the cell [0, 0.5), so it is larger and lies higher.
height = -np.log(1 - LEVEL * (1 - np.exp(-2 * KAPPA))) / KAPPA
print(f"oracle cap: {2 * np.pi * height:.4f} sr; estimated set: {region.volume():.4f} sr")

# %%
# Seen from above (1, 0, 0), the cap is a circle whose radius is its chord.
in_cell = (x >= 0) & (x < 0.5)
ax = cf.plots.plot_globe(region, background=y[in_cell], centre=[1, 0, 0], radius_degrees=40, legend=False)
ax.add_patch(
    plt.Circle((0, 0), np.sqrt(2 * height), fill=False, linestyle="--", zorder=3, label="oracle cap")
)
ax.set_title("The set at x = 0, and the responses in its cell")
ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, frameon=False)
plt.show()
