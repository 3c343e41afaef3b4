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
# The sphere is seen from above (1, 0, 0).
east, north = np.meshgrid(np.linspace(-0.4, 0.4, 200), np.linspace(-0.3, 0.7, 250))
margin = region.margin(np.stack([np.sqrt(1 - east**2 - north**2), east, north], axis=-1))
in_cell = (x >= 0) & (x < 0.5)

_, ax = plt.subplots(figsize=(7.5, 5.5), layout="constrained")
ax.add_patch(plt.Circle((0, 0), 1, facecolor="whitesmoke", edgecolor="grey", zorder=0))
ax.contourf(east, north, margin, [0, np.inf], colors="tab:green", alpha=0.35)
ax.fill([], [], color="tab:green", alpha=0.35, label="90% set at x = 0")
ax.plot(*y[in_cell, 1:].T, ".", color="tab:red", markersize=4, label="responses in the cell")
ax.plot(*y[~in_cell, 1:].T, ".", color="darkgrey", markersize=3, label="other responses")
ax.add_patch(
    plt.Circle((0, 0), np.sqrt(1 - (1 - height) ** 2), fill=False, color="blue", zorder=3, label="oracle cap")
)
ax.plot(0, 0, "o", color="purple", label="true mean at x = 0")
ax.set(xlim=(-1.02, 1.02), ylim=(-1.02, 1.02), aspect="equal")
ax.axis("off")
ax.legend(loc="upper left", bbox_to_anchor=(0.95, 1), frameon=False)
plt.show()
