"""
Sand, silt and clay
===================

Simulated sediment grows finer with the water's depth. Its shares are whole per cents, and many shallow
samples have no clay at all. Zeros need no replacing, and a set stops at the triangle's side.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np

import coverfold as cf

PARTS = ["sand", "silt", "clay"]
rng, shares, n = np.random.default_rng(0), cf.Simplex(3), 3000
depth = rng.uniform(0, 100, (n, 1))
amounts = rng.gamma(np.c_[20 * np.exp(-depth / 35), 3 + depth / 8, 0.2 + depth**2 / 700])
y = rng.multinomial(100, amounts / amounts.sum(axis=1, keepdims=True))

model = cf.ConformalForest(shares, random_state=0).fit(depth[:2400], y[:2400])
print(f"{(y == 0).any(axis=1).mean():.0%} of the samples lack a part")
print(f"90% sets hold {model.predict_set(depth[2400:], 0.9).contains(y[2400:]).mean():.1%} of new samples")

# %%
# ``to_frame`` gives each part's range, in the unit of the data.
depths = [10, 45, 90]
print(model.predict_set(np.c_[depths], 0.9).to_frame(PARTS).filter(regex="low|high").round())

# %%
# The grey dots are new samples from about the same depth.
figure, panels = cf.plots.subplots(shares, 1, 3)
for ax, value in zip(panels, depths, strict=True):
    nested = [model.predict_set([[value]], level)[0] for level in (0.5, 0.9)]
    cf.plots.plot_ternary(nested, ax, background=y[2400:][abs(depth[2400:, 0] - value) < 5], names=PARTS)
    ax.set_title(f"At {value} m")
figure.suptitle("Simulated sediment")
plt.show()
