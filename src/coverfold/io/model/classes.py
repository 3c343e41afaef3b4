"""The only classes that a model file can name.

A key is part of the format and never changes. A class that moves or is renamed changes only its value.
"""

from inspect import get_annotations
from pkgutil import resolve_name
from typing import Any

MODELS = {
    "ConformalBound": "estimators.conformal_bound:ConformalBound",
    "ConformalForest": "estimators.conformal_forest:ConformalForest",
    "ConformalPartition": "estimators.conformal_partition:ConformalPartition",
    "ConformalPredictions": "estimators.conformal_predictions:ConformalPredictions",
    "ConformalRegressor": "estimators.conformal_regressor:ConformalRegressor",
    "ForestRegressor": "estimators.forest_regressor:ForestRegressor",
    "LikelihoodRatio": "estimators.likelihood_ratio:LikelihoodRatio",
    "OnlineConformal": "estimators.online_conformal:OnlineConformal",
    "PNNRegressor": "estimators.pnn_regressor:PNNRegressor",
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
    "Axes": "learners.series.axes:Axes",
    "Ball": "scores.ball:Ball",
    "Boxes": "learners.cells:Boxes",
    "Calibration": "calibration.ranks:Calibration",
    "CellDensities": "scores.cells:CellDensities",
    "Clues": "estimators.side_inputs:Clues",
    "Covariates": "inputs.covariates:Covariates",
    "ErrorDensity": "calibration.calibrated:ErrorDensity",
    "Features": "learners.features:Features",
    "Forest": "learners.trees.forest:Forest",
    "GivenEllipsoid": "scores.ellipsoid:GivenEllipsoid",
    "Grid": "learners.cells:Grid",
    "Guide": "learners.trees.guide:Guide",
    "Kernels": "learners.kernels.neighbours:Kernels",
    "LearntDensity": "scores.density:LearntDensity",
    "LearntEllipsoid": "scores.ellipsoid:LearntEllipsoid",
    "Link": "learners.series.link:Link",
    "LocalBias": "regions.local_bias:LocalBias",
    "MeanModel": "regions.mean_model:MeanModel",
    "NeighbourIndex": "learners.neighbours.index:NeighbourIndex",
    "NetworkMixture": "learners.networks.ensemble:NetworkMixture",
    "NonAdaptiveForest": "learners.neighbours.random_trees:NonAdaptiveForest",
    "Occupied": "learners.cells:Occupied",
    "Pending": "calibration.pending:Pending",
    "Ranked": "calibration.calibrated:Ranked",
    "Ranking": "calibration.ranking:Ranking",
    "Scaling": "learners.scaling:Scaling",
    "Series": "learners.series.smoother:Series",
    "Strays": "estimators.conformal_bound:_Strays",
    "Support": "learners.support.ignorance:Support",
    "Terms": "learners.series.terms:Terms",
    "Widening": "calibration.widening:Widening",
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
