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
# Each direction stays within its cone. The grey dots are the directions of all 500 responses.
ax = cf.plots.plot_cones(region, observed=observed, background=y)
ax.set_title("Principal directions at x = 0.1, with all responses in grey")
plt.show()
