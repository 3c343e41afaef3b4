"""
The orientation of a box
========================

A box looks the same after a half-turn about any of its axes, so a camera cannot tell four orientations
apart. Here a simulated camera reports any of the four, and errs most about the box's z axis. Told of the
symmetry, the sets stay narrow. Otherwise they must reach the half-turns too.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial.transform import Rotation

import coverfold as cf

rng, n = np.random.default_rng(0), 2000
truth, distance = Rotation.random(n, rng=rng), rng.uniform(1, 3, (n, 1))
errors = Rotation.from_rotvec(distance * rng.normal(0, [0.8, 0.8, 3], (n, 3)), degrees=True)
reported = truth * errors * Rotation.create_group("D2")[rng.integers(4, size=n)]

# %%
# ``conformalize`` needs only the camera's saved reports, and an ellipsoid
# learns how the error grows with the distance.
box, old, new = cf.Rotations(symmetry="D2"), slice(1500), slice(1500, None)
model = cf.conformalize(box, reported[old], truth[old], X=distance[old], shape="ellipsoid", random_state=0)
sets = model.predict_set(reported[new], 0.9, X=distance[new])
print(f"90% sets hold {sets.contains(truth[new]).mean():.1%} of new orientations")

unaware = cf.conformalize(cf.Rotations(), reported[old], truth[old], shape="ball")
radius = unaware.predict_set(reported[:1], 0.9)[0].radius()
print(f"without the symmetry, a ball's radius is {np.degrees(radius):.0f}°")

# %%
# A turn about z swings x and y, so their cones are wide and flat, and z's is narrow.
figure, panels = cf.plots.subplots(box, 1, 2)
for ax, row in zip(panels, (distance[new].argmin(), distance[new].argmax()), strict=True):
    cf.plots.plot_cones(sets[row], ax, observed=truth[new][row])
    ax.set_title(f"At {distance[new][row, 0]:.1f} m: within {np.degrees(sets[row].radius()):.1f}°")
figure.suptitle("Where the axes of a simulated box can point")
plt.show()
