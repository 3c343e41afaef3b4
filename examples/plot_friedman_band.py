"""
A band and a contrast for the true mean
=======================================

Friedman's first function depends on five of its ten columns. The band holds the mean along a whole line
at once. The contrast shows what a step in each column adds, and is narrower than two separate
intervals would suggest, because the errors at nearby points partly cancel.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_friedman1

import coverfold as cf


def truth(x):
    return 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]


X, y = make_friedman1(2000, noise=2, random_state=0)
model = cf.ForestRegressor(random_state=0).fit(X, y)

# %%
# Move the third column, and hold the others at 0.5.
line = np.full((100, 10), 0.5)
line[:, 2] = np.linspace(0.02, 0.98, 100)
region = model.confidence_region(line, confidence_level=0.95)

# %%
# Step each column in turn from 0.5 to 0.6. The last point is the common start.
points = 0.5 + 0.1 * np.eye(11, 10)
differences = np.column_stack([np.eye(10), -np.ones(10)])
steps = model.confidence_region(points).contrast(differences)

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
left.fill_between(line[:, 2], *region.band().T, color="C0", alpha=0.2, lw=0, label="95% band")
left.fill_between(line[:, 2], *region.intervals().T, color="C0", alpha=0.35, lw=0, label="95% intervals")
left.plot(line[:, 2], region.estimate, label="estimate")
left.plot(line[:, 2], truth(line), "k--", label="truth")
left.set(xlabel="$x_3$", ylabel="mean response", title="The mean along one column")
left.legend()

columns = np.arange(1, 11)
right.axhline(0, color="0.8", lw=1)
right.vlines(columns, *steps.band().T, lw=7, alpha=0.5, label="95% band")
right.plot(columns, differences @ truth(points), "k_", markersize=14, label="truth")
right.set(xlabel="column", xticks=columns, ylabel="change in the mean", title="A step from 0.5 to 0.6")
right.legend()
plt.show()
