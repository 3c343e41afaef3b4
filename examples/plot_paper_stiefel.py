"""
A set of frames from principal components
=========================================

Section 4.2 of Cholaquidis, Gamboa and Moreno, with its parameters. Each of 500 simulated responses is the
first two principal directions of 400 Gaussian points whose covariance turns with x: a point of the Stiefel
manifold. There are five cells, and the bandwidth is 1.

The paper's three eigenvectors are not orthogonal, so they are orthonormalised in order. A principal
direction has no sign of its own, so its second coordinate is made positive.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.collections import LineCollection

import coverfold as cf

rng = np.random.default_rng(0)


def principal_frame(x):
    axes, _ = np.linalg.qr(np.array([[2 + x, 2 + 2 * x, 2 - x], [-2 + x, 2 - 3 * x, -2 + x], [1, 0, 0]]).T)
    cloud = rng.normal(size=(400, 3)) * np.sqrt([2, 1, 0.5]) @ axes.T
    frame = np.linalg.eigh(np.cov(cloud.T)).eigenvectors[:, :0:-1]
    return frame * np.sign(frame[1])


x = rng.uniform(0, 1, 500)
y = np.array([principal_frame(value) for value in x])
frames = cf.Stiefel(3, 2)
model = cf.ConformalPartition(frames, bins=[np.linspace(0, 1, 6)], bandwidth=1).fit(x[:, None], y)
region, observed = model.predict_set([[0.1]], confidence_level=0.95)[0], principal_frame(0.1)
print(f"the set is {region.volume() / frames.volume:.3%} of the manifold")
print(f"it holds a new frame at x = 0.1: {region.contains(observed)}")

# %%
# Frames drawn uniformly near the cell's mean, and kept if they are in the set.
centre, steps = model.predict([[0.1]])[0], rng.uniform(-0.5, 0.5, (10_000, 3))
density = frames.volume_density(centre, steps)
candidates = frames.exp(centre, steps[rng.uniform(0, density.max(), len(steps)) < density])
members = candidates[region.contains(candidates)]


# %%
# A frame is drawn as the quarter circle from its first direction to its second, seen from above (0, 1, 0).
def arcs(points, **style):
    angles = np.linspace(0, np.pi / 2, 30)
    return LineCollection((points @ [np.cos(angles), np.sin(angles)]).swapaxes(1, 2)[..., ::2], **style)


_, ax = plt.subplots(figsize=(7.5, 5.5), layout="constrained")
ax.add_patch(plt.Circle((0, 0), 1, facecolor="whitesmoke", edgecolor="grey", zorder=0))
ax.add_collection(arcs(y, color="grey", linewidth=0.4, alpha=0.5, label="responses"))
ax.add_collection(arcs(members, color="tab:orange", linewidth=0.4, alpha=0.5, label="95% set at x = 0.1"))
ax.add_collection(arcs(observed[None], color="purple", linewidth=2, linestyle=":", label="new frame"))
ax.set(xlim=(-1.02, 1.02), ylim=(-1.02, 1.02), aspect="equal")
ax.axis("off")
ax.legend(loc="upper left", bbox_to_anchor=(0.95, 1), frameon=False)
plt.show()
