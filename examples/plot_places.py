"""
Where a storm will be tomorrow
==============================

Simulated storms drift west in the tropics. Further north, some turn to the north-east and some do not, so
the set for tomorrow's place has two lobes. This one lies across the antimeridian, which needs no care.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np

import coverfold as cf

EARTH_KM = 6371
rng, sphere, n = np.random.default_rng(0), cf.Sphere(2), 5000
latitude, longitude = rng.uniform(10, 35, n), rng.uniform(170, 190, n)
turns = rng.random(n) < (latitude - 10) / 30
east_and_north = np.where(turns[:, None], [350, 450], [-500, 120]) + rng.normal(0, [110, 70], (n, 2))
y = sphere.exp(sphere.from_lat_lon(latitude, longitude), east_and_north / EARTH_KM)
X = np.c_[latitude, longitude]

model = cf.ConformalForest(sphere, periodic={1: 360}, random_state=0).fit(X[:4000], y[:4000])
print(f"90% sets hold {model.predict_set(X[4000:], 0.9).contains(y[4000:]).mean():.1%} of new storms")

# %%
# Take the new storm nearest to 25°N, 180°. The prediction is a mean, so it falls between the lobes:
# ``pieces`` says where they are. ``to_geojson`` hands the set to a GIS.
row = 4000 + np.hypot(latitude[4000:] - 25, longitude[4000:] - 180).argmin()
nested = [model.predict_set(X[[row]], level)[0] for level in (0.5, 0.9)]
for piece in nested[1].pieces():
    north, east = sphere.to_lat_lon(piece.mode)
    print(f"{EARTH_KM**2 * piece.volume:,.0f} km² about latitude {north:.1f}, longitude {east:.1f}")
print(nested[1].to_geojson()["type"])

# %%
figure, (globe, close_up) = cf.plots.subplots(sphere, 1, 2)
cf.plots.plot_globe(nested, globe, radius_degrees=40)
cf.plots.plot_map(nested, close_up, observed=y[row])
figure.suptitle("A simulated storm, a day on")
plt.show()
