"""
Two angles with several basins
==============================

Simulated backbone angles of a protein, φ and ψ, fall in three basins, and one covariate shifts the odds from
a sheet to a helix. A set on the torus takes in the likely basins and leaves out the space between them.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np

import coverfold as cf

rng, torus, n = np.random.default_rng(0), cf.Torus(2, period=360, centred=True), 5000
propensity = rng.random((n, 1))
helix, sheet, left_handed = basins = np.array([[-63, -43], [-120, 155], [60, 40]])
basin = np.where(rng.random(n) < 0.08, 2, rng.random(n) > propensity[:, 0])
spreads = np.array([[[11, 0], [-7, 10]], [[24, 0], [-8, 18]], [[9, 0], [-6, 10]]])
y = torus.exp(basins[basin], np.radians(spreads[basin] @ rng.normal(size=(n, 2, 1)))[..., 0])

model = cf.ConformalForest(torus, random_state=0).fit(propensity[:4000], y[:4000])
print(f"90% sets hold {model.predict_set(propensity[4000:], 0.9).contains(y[4000:]).mean():.1%} of new rows")

# %%
# The sheet's basin leaves by the top and comes back at the bottom, and is one piece. The grey dots are new
# rows with about the same covariate.
figure, panels = cf.plots.subplots(torus, 1, 3)
for ax, value in zip(panels, (0.1, 0.5, 0.9), strict=True):
    nested = [model.predict_set([[value]], level)[0] for level in (0.5, 0.9)]
    alike = y[4000:][abs(propensity[4000:, 0] - value) < 0.1]
    cf.plots.plot_torus(nested, ax, background=alike, names=["φ", "ψ"])
    ax.set_title(f"Helix propensity {value}")
    modes = [piece.mode.round().tolist() for piece in nested[1].pieces()]
    print(f"at {value}: {nested[1].share():.1%} of the torus, with modes at {modes}")
figure.suptitle("Simulated backbone angles")
plt.show()
