"""
A picture for each manifold
===========================

``plot_set`` picks the picture. Each panel has the 50% and 90% sets around one prediction, calibrated on
simulated errors, and a new response.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np

import coverfold as cf

rng = np.random.default_rng(1)
panels = {  # The manifold, the prediction, and the size of the errors
    "Circle": (cf.Circle(period=24), 23, 0.5),
    "Cylinder": (cf.Cylinder(period=360), [300, 12], [0.3, 2.5]),
    "Torus": (cf.Torus(2, period=360), [310, 150], 0.7),
    "Sphere": (cf.Sphere(2), cf.Sphere.from_lat_lon(55, 175), 0.3),
    "Simplex": (cf.Simplex(3), [0.55, 0.35, 0.1], 0.12),
    "Grassmann": (cf.Grassmann(3, 1), cf.Grassmann.from_plunge_azimuth(15, 60), 0.2),
    "Rotations": (cf.Rotations(), np.eye(3), [0.06, 0.06, 0.15]),
    "SPD": (cf.SPD(2), [[2, 0.8], [0.8, 1]], 0.2),
}

# %%
figure = plt.figure(figsize=(14, 8.6), layout="constrained")
for place, (name, (manifold, prediction, size)) in enumerate(panels.items(), start=1):
    predicted = np.array([prediction] * 500)
    mixing = np.eye(manifold.dim) + 0.5 * np.eye(manifold.dim, k=1)
    observed = manifold.exp(predicted, rng.normal(size=(500, manifold.dim)) @ mixing * size)
    model = cf.conformalize(manifold, predicted[1:], observed[1:], shape="ellipsoid", random_state=0)
    ax = figure.add_subplot(2, 4, place, **cf.plots.subplot_kw(manifold))
    cf.plots.plot_set([model.predict_set(predicted[:1], level) for level in (0.5, 0.9)], ax, observed[0])
    ax.set_title(name, weight="bold")
plt.show()
