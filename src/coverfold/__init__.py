"""Honest uncertainty for regression: prediction sets and confidence regions on manifolds."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that importing the package and asking for help stay quick.
_HOMES = {
    "manifolds": (
        "Circle",
        "Cylinder",
        "Euclidean",
        "Grassmann",
        "Manifold",
        "Product",
        "Rotations",
        "SPD",
        "Simplex",
        "Sphere",
        "Stiefel",
        "Torus",
        "check_manifold",
    ),
    "conformal.bound": ("ConformalBound",),
    "conformal.forest": ("ConformalForest",),
    "conformal.online": ("OnlineConformal",),
    "conformal.partition": ("ConformalPartition",),
    "conformal.predictions": ("ConformalPredictions",),
    "conformal.sets": ("PredictionSets",),
    "conformal.shift": ("LikelihoodRatio",),
    "conformal.wrapper": ("ConformalRegressor", "conformalize"),
    "gaussian.forest": ("ForestRegressor",),
    "gaussian.pnn": ("PNNRegressor",),
    "gaussian.region": ("GaussianRegion",),
    "evaluation": ("evaluate",),
    "io.model_file": ("load", "save"),
}
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names}
_SUBPACKAGES = ("datasets", "plots")

__all__ = [*_MODULE_OF, *_SUBPACKAGES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _MODULE_OF:
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
