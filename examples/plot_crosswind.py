"""
Crosswind on a runway
=====================

JFK's runways 4 and 22 lie along about 31° true. From the wind at LaGuardia and Newark, how strong may the
wind across them be? The records are real, from 2013. They are hourly means, without gusts, and this is an
example of the method, not a tool for flying.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.dates import DateFormatter

import coverfold as cf

RUNWAY = 31
hours = cf.datasets.load_wind()
X = hours[["lga_dir_deg", "lga_speed_kt", "ewr_dir_deg", "ewr_speed_kt"]]
y = hours[["jfk_dir_deg", "jfk_speed_kt"]].to_numpy()


def crosswind(winds):
    return winds[:, 1] * abs(np.sin(np.radians(winds[:, 0] - RUNWAY)))


# %%
# One hour gives away the next, so the rows are shared out by whole weeks.
week = hours["time"].str[:10].factorize()[0] // 7
fit, calibrate, test = week % 2 == 0, week % 4 == 1, week % 4 == 3
periodic = {"lga_dir_deg": 360, "ewr_dir_deg": 360}
model = cf.ConformalForest(cf.Cylinder(period=360), calibration_size=0, periodic=periodic, random_state=0)
model.fit(X[fit], y[fit]).conformalize(X[calibrate], y[calibrate])

# %%
# A set answers any question at once: where the wind is from, how fast it is, and how much of it is across.
shown = np.flatnonzero(week == 3)
hour = shown[X["lga_speed_kt"].to_numpy()[shown].argmax()]
nested = [model.predict_set(X.iloc[[hour]], level)[0] for level in (0.5, 0.9)]
for arc in nested[1].arcs():
    print(f"from {arc.start:.0f}° to {arc.end:.0f}°")
from_set = nested[1].bounds(crosswind).high
print(f"crosswind of up to {from_set:.0f} knots")

# %%
# If the crosswind is the only question, a one-sided bound on it is tighter.
bound = cf.ConformalBound(model, crosswind).conformalize(X[calibrate], y[calibrate])
print(f"one-sided 90% bound: {bound.predict_bound(X.iloc[[hour]], 0.9)[0]:.0f} knots")
held = crosswind(y[test]) <= bound.predict_bound(X[test], 0.9)
print(f"such bounds hold in {held.mean():.1%} of {test.sum():,} new hours")

# %%
figure = plt.figure(figsize=(11, 5.6), layout="constrained")
axes = figure.subplot_mosaic("ab", width_ratios=[2, 3], per_subplot_kw={"a": {"polar": True}})
dial = cf.plots.plot_polar(nested, axes["a"], y[hour], names=["", "knots"])
dial.plot(np.radians([RUNWAY, RUNWAY + 180]), 2 * [dial.get_rmax()], color="0.3", linewidth=3, zorder=1.5)
dial.set_title(f"Runway and wind, {hours['time'][hour].replace('T', ' ')} UTC")

figure.get_layout_engine().set(wspace=0.08)
ax, times = axes["b"], hours["time"].to_numpy("datetime64[m]")[shown]
ax.plot(times, bound.predict_bound(X.iloc[shown], 0.9), color="#0072B2", label="one-sided 90% bound")
ax.plot(times, crosswind(y[shown]), ".", color="#D55E00", label="observed")
ax.set(ylabel="crosswind (knots)", ylim=0, title="The first new week")
ax.xaxis.set_major_formatter(DateFormatter("%d %b"))
ax.legend(frameon=False)
plt.show()
