"""
Wind at one airport from wind at another
========================================

Section 5 of Cholaquidis, Gamboa and Moreno: regression from one cylinder to another, for winds of up to
20 m/s, in cells of 45° by 4 m/s, with a bandwidth of 0.4. The paper's Uruguayan records are not
available, so this goes from LaGuardia to JFK, in New York, in 2013.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import coverfold as cf

KNOT = 1852 / 3600  # in m/s
wind = cf.datasets.load_wind()
units = [np.pi / 180, KNOT]
lga, jfk = (wind[[f"{site}_dir_deg", f"{site}_speed_kt"]].to_numpy() * units for site in ("lga", "jfk"))
kept = (lga[:, 1] <= 20) & (jfk[:, 1] <= 20)
lga, jfk = lga[kept], jfk[kept]

# %%
# How closely the stations agree. Chatterjee's ξ wants ties broken at random, and a calm has no direction.
rng = np.random.default_rng(0)
xi = stats.chatterjeexi(lga[:, 1] + rng.uniform(0, 1e-6, len(lga)), jfk[:, 1]).statistic
blowing = (lga[:, 1] > 0) & (jfk[:, 1] > 0)
angles = lga[blowing, 0], jfk[blowing, 0]
angular = np.corrcoef([np.sin(angle - stats.circmean(angle)) for angle in angles])[0, 1]
print(f"Chatterjee's xi of the speeds: {xi:.2f}; angular correlation of the directions: {angular:.2f}")

# %%
# Hold out the hour nearest to the paper's query, 2.3 radians and 5.1 m/s, and ask for its 80% set.
cylinder = cf.Cylinder(period=2 * np.pi)
hour = cylinder.distance(np.array([2.3, 5.1]), lga).argmin()
bins = [np.linspace(0, 2 * np.pi, 9), np.linspace(0, 20, 6)]
model = cf.ConformalPartition(cylinder, bins=bins, bandwidth=0.4, periodic={0: 2 * np.pi})
model.fit(np.delete(lga, hour, axis=0), np.delete(jfk, hour, axis=0))
region = model.predict_set(lga[[hour]], confidence_level=0.8)[0]
print(f"area: {region.volume():.1f} rad·m/s; it holds the wind that blew: {region.contains(jfk[hour])}")

# %%
# The records are rounded, so the scatter plots spread each over its rounding interval.
shown_lga, shown_jfk = (site + rng.uniform(-0.5, 0.5, site.shape) * units * [10, 1] for site in (lga, jfk))
figure, axes = plt.subplot_mosaic(
    "ac;bc",
    figsize=(10, 7.5),
    width_ratios=[1, 2],
    per_subplot_kw={"c": {"polar": True}},
    layout="constrained",
)
dots = {"marker": ".", "linestyle": "", "markersize": 1.5, "alpha": 0.3}
axes["a"].plot(shown_lga[blowing, 0], shown_jfk[blowing, 0], **dots)
axes["a"].set(xlabel="LaGuardia", ylabel="JFK", title=f"Direction (rad): correlation {angular:.2f}")
axes["b"].plot(abs(shown_lga[:, 1]), abs(shown_jfk[:, 1]), **dots)
axes["b"].set(xlabel="LaGuardia", ylabel="JFK", title=f"Speed (m/s): ξ = {xi:.2f}")

ax = cf.plots.plot_polar(
    region, axes["c"], jfk[hour], background=abs(shown_jfk[jfk[:, 1] > 0]), names=["", "m/s"]
)
ax.set_title(
    f"JFK, when LaGuardia has {lga[hour, 0]:.1f} rad and {lga[hour, 1]:.1f} m/s\n(all hours in grey)"
)
plt.show()
