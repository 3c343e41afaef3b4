"""
The voters around a point
=========================

A row votes for a point when fewer than k other rows lie in the box that the two span. Voters hug the
axes through the point, however far away, and a forest gives most of its weight to the nearest of them.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Rectangle

import coverfold as cf

rng = np.random.default_rng(0)
X, y, point = rng.random((500, 2)), np.zeros(500), np.array([0.45, 0.55])
models = {
    "k = 1, equal weights": cf.PNNRegressor(1),
    "k = 5, equal weights": cf.PNNRegressor(5),
    "k = 5, forest weights": cf.PNNRegressor(5, weighting="forest", n_estimators=1000, random_state=0),
}

# %%
# A dot's area is its weight. The first panel also shows each voter's empty box.
figure, panels = plt.subplots(1, 3, figsize=(11, 4.3), sharey=True, layout="constrained")
for panel, (name, model) in zip(panels, models.items(), strict=True):
    weights = model.fit(X, y).weights([point])
    voters = X[weights.indices]
    panel.scatter(*X.T, s=3, color="0.75")
    panel.scatter(*voters.T, s=1200 * weights.data, alpha=0.8, linewidths=0)
    panel.scatter(*point, marker="+", s=150, color="C3")
    panel.set(title=f"{name}: {len(voters)} rows", xlabel="$x_1$", aspect="equal")
    if model.k == 1:
        for voter in voters:
            panel.add_patch(Rectangle(point, *(voter - point), alpha=0.15, zorder=0))
panels[0].set_ylabel("$x_2$")
plt.show()
