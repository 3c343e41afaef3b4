"""The only classes that a model file can name.

A key is part of the format and never changes. A class that moves or is renamed changes only its value.
"""

from inspect import get_annotations
from pkgutil import resolve_name
from typing import Any

MODELS = {
    "ConformalBound": "conformal.bound:ConformalBound",
    "ConformalForest": "conformal.forest:ConformalForest",
    "ConformalPartition": "conformal.partition:ConformalPartition",
    "ConformalPredictions": "conformal.wrapping.predictions:ConformalPredictions",
    "ConformalRegressor": "conformal.wrapping.wrapper:ConformalRegressor",
    "ForestRegressor": "gaussian.forest:ForestRegressor",
    "LikelihoodRatio": "conformal.shift:LikelihoodRatio",
    "OnlineConformal": "conformal.online:OnlineConformal",
    "PNNRegressor": "gaussian.pnn:PNNRegressor",
}
CLASSES = MODELS | {
    # Manifolds
    "Circle": "manifolds.circle:Circle",
    "Cylinder": "manifolds.cylinder:Cylinder",
    "Euclidean": "manifolds.euclidean:Euclidean",
    "Grassmann": "manifolds.grassmann:Grassmann",
    "Product": "manifolds.product:Product",
    "Rotations": "manifolds.rotations:Rotations",
    "SPD": "manifolds.spd:SPD",
    "Simplex": "manifolds.simplex:Simplex",
    "Sphere": "manifolds.sphere:Sphere",
    "Stiefel": "manifolds.stiefel:Stiefel",
    "Torus": "manifolds.torus:Torus",
    # Fitted state
    "Axes": "weights.series.axes:Axes",
    "Ball": "conformal.wrapping.ball:Ball",
    "Boxes": "weights.cells:Boxes",
    "Calibration": "conformal.ranks:Calibration",
    "CellDensities": "conformal.cell_densities:CellDensities",
    "Clues": "conformal.wrapping.forecasts:Clues",
    "Covariates": "inputs.covariates:Covariates",
    "ErrorDensity": "conformal.wrapping.ranked:ErrorDensity",
    "Features": "weights.features:Features",
    "Forest": "weights.forest:Forest",
    "GivenEllipsoid": "conformal.wrapping.ellipsoid:GivenEllipsoid",
    "Grid": "weights.cells:Grid",
    "Guide": "conformal.learnt.guide:Guide",
    "Kernels": "conformal.learnt.kernels:Kernels",
    "LearntDensity": "conformal.learnt.density:LearntDensity",
    "LearntEllipsoid": "conformal.wrapping.ellipsoid:LearntEllipsoid",
    "Link": "weights.series.link:Link",
    "LocalBias": "gaussian.local_bias:LocalBias",
    "MeanModel": "gaussian.mean_model:MeanModel",
    "NeighbourIndex": "weights.neighbours:NeighbourIndex",
    "NetworkMixture": "density.network_mixture:NetworkMixture",
    "NonAdaptiveForest": "weights.neighbours_forest:NonAdaptiveForest",
    "Occupied": "weights.cells:Occupied",
    "Pending": "conformal.pending:Pending",
    "Ranked": "conformal.wrapping.ranked:Ranked",
    "Ranking": "conformal.ranking:Ranking",
    "Scaling": "weights.scaling:Scaling",
    "Series": "weights.series.smoother:Series",
    "Strays": "conformal.bound:_Strays",
    "Support": "conformal.outside.support:Support",
    "Terms": "weights.series.terms:Terms",
    "Widening": "conformal.outside.widening:Widening",
}
_NAMES = {f"coverfold.{home}": name for name, home in CLASSES.items()}


def name_of(value: object) -> str | None:
    """The name in a file of the value's class. A user's subclass has none."""
    return _NAMES.get(f"{type(value).__module__}:{type(value).__qualname__}")


def is_model(value: object) -> bool:
    """Whether a file can hold the value by itself."""
    return name_of(value) in MODELS


def is_fitted(attribute: str) -> bool:
    """Whether an estimator's attribute is fitted state, by scikit-learn's convention."""
    return attribute.endswith("_") and not attribute.startswith("_")


def fitted_defaults(cls: type) -> dict[str, Any]:
    """The fitted attributes that an estimator's class gives a value, which stands where a file has none."""
    return {
        name: getattr(cls, name) for name in get_annotations(cls) if is_fitted(name) and name in vars(cls)
    }


def class_named(name: str) -> Any:
    """Import one class of the table."""
    if name not in CLASSES:
        raise ValueError(f"it names {name!r}, which is no class of a model")
    return resolve_name(f"coverfold.{CLASSES[name]}")
