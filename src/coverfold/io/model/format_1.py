"""Format 1, which release 0.1.0 wrote, translated into records of version 1.

That format named the release's classes and attributes, and left its constants in the code. Nothing here
depends on today's classes, so nothing here changes when they do.
"""

from typing import Any

from coverfold.compute.arrays import require
from coverfold.io.model.records import Node, record

_UNCHANGED = "Circle Cylinder Euclidean Grassmann Product SPD Simplex Sphere Stiefel Torus"
_TABLE_KEYS = "response columns covariates gapped labels predicted strata groups fingerprint"

# Each class's kind; its renamed attributes, as `field=attribute`; and the fields that it lacked.
# Any other attribute is the field of the same name, less a final underscore.
_CLASSES: dict[str, tuple[str, str, Node]] = {
    **{name: (f"{name.lower()}/1", "", {}) for name in _UNCHANGED.split()},
    "ConformalBound": (
        "conformal_bound/1",
        "calibration=ranking_ deviations=strays_",
        {"widening": None, "quantiles": [0.25, 0.9, 0.97], "draws": 256},
    ),
    "ConformalForest": (
        "conformal_forest/1",
        "fitted_manifold=manifold_ calibration=ranking_",
        {"response_names": None, "training_hashes": None, "widening": None, "training_widening": None}
        | {"ranked_rows": None, "effort": "full"},
    ),
    "ConformalPartition": (
        "conformal_partition/1",
        "fitted_manifold=manifold_ pooled_means=pooled_",
        {"response_names": None, "training_hashes": None, "widening": None},
    ),
    "ConformalPredictions": (
        "conformal_predictions/1",
        "fitted_manifold=manifold_ side_covariates=clues_ plain_score=plain_ learnt_score=learnt_",
        {"response_names": None, "widening": None, "prediction_widening": None, "prediction_names": None}
        | {"ranked_rows": None, "max_members": 0, "has_own_density": False},
    ),
    "ConformalRegressor": ("conformal_regressor/1", "fitted_manifold=manifold_", {"response_names": None}),
    "ForestRegressor": (
        "forest_regressor/1",
        "fitted_manifold=manifold_ training_values=values_ mean_model=model_",
        {"response_names": None, "training_hashes": None, "outlier_rows": []}
        | {"row_places": None, "learnt_range": None, "substitutes": 16},
    ),
    "LikelihoodRatio": (
        "likelihood_ratio/1",
        "fourier_features=waves_ coefficients=slopes_ intercept=offset_ fitted_max_ratio=max_ratio_",
        {"nonlinear_scale": 0.5},
    ),
    "OnlineConformal": (
        "online_conformal/1",
        "recent_scores=recent_",
        {"misses_in_window": 30, "rows_per_step": 100},
    ),
    "PNNRegressor": (
        "pnn_regressor/1",
        "fitted_manifold=manifold_ fitted_k=k_ embedded_responses=embedded_",
        {"response_names": None, "training_hashes": None, "small_sample_allowances": [30, 1.5, 0.5]}
        | {"units": None, "learnt_range": None},
    ),
    "Rotations": ("rotations/1", "", {"side": "right"}),
    "Axes": ("series_axes/1", "max_degree=degree", {}),
    "Ball": ("ball_score/1", "ring_ends=ends ring_gaps=links", {"speed_share": 0.5}),
    "Boxes": ("box_partition/1", "feature=columns threshold=cuts left_child=lefts", {}),
    "Calibration": ("calibration_scores/1", "", {"tolerance": 1e-9}),
    "CellDensities": ("cell_densities/1", "kernel_sums=sums", {"is_outlier": None}),
    "Clues": ("side_covariates/1", "", {}),
    "Covariates": ("covariates/1", "", {"time_zones": []}),
    "ErrorDensity": ("error_density/1", "", {"feature_limits": None}),
    "Features": ("feature_map/1", "covariate_count=width fill_value=filler", {"limits": None}),
    "Forest": ("forest/1", "left_child=left importances=relevance", {"max_leaf_rows": 64}),
    "GivenEllipsoid": ("given_ellipsoid/1", "", {}),
    "Grid": ("grid_partition/1", "edges=cuts is_periodic=wraps", {}),
    "Guide": ("pilot/1", "feature_weights=emphasis trees=forest", {}),
    "Kernels": (
        "kernel_mixture/1",
        "bandwidths=widths volume_ratios=stretches predictor_means=usual_signs coefficients=rule",
        {"neighbours": 96, "log_factor_limit": 8.0, "squared_distance_offset": 0.01, "metric": None},
    ),
    "LearntDensity": (
        "conditional_density/1",
        "centre=middle pilot=guide typical_height=usual_height",
        {
            "mean_input_scale": 2.0,
            "mean_axes": None,
            "outlier_radius": {"float": "inf"},
            "atom_factor": 4.0,
            "height_share": 0.7,
            "hard_limit": 0.7,
            "easy_limit": 2.0,
            "limit_power": 0.3,
            "line_smoothing": 0.0,
            "pooled_kernels": None,
        },
    ),
    "LearntEllipsoid": (
        "learnt_ellipsoid/1",
        "pooled_root=pooled size_power=power shape_weight=trust",
        {"columns": None},
    ),
    "Link": (
        "link_function/1",
        "leave_one_out_fits=levels covariance_root=root",
        {"error_share": 0.8, "min_slope": 0.3},
    ),
    "LocalBias": (
        "local_bias/1",
        "correction_weight=trust squared_shrinkage=detail misfit=pattern",
        {"shrinkage_factor": 5.0, "excess_shrinkage_factor": 12.0, "misfit_factor": 1.5},
    ),
    "MeanModel": (
        "mean_model/1",
        "removed_trend=flattened forest_features=local_features",
        {
            "independent_error_share": 0.5,
            "omitted_effect": None,
        }
        | dict.fromkeys(("tail_share", "tail_floor", "bias_doubt"), 0.0)
        | dict.fromkeys(("noise", "family", "trees", "refit", "level_errors")),
    ),
    "NeighbourIndex": ("neighbour_index/1", "", {}),
    "NetworkMixture": (
        "student_mixture/1",
        "component_counts=counts input_gains=gains layer_ends=ends",
        {"degrees_of_freedom": 12.0, "log_scale_limit": 12.0},
    ),
    "NonAdaptiveForest": ("non_adaptive_forest/1", "periodic_origins=seams", {}),
    "Occupied": ("occupied_cells/1", "", {}),
    "Pending": ("pending_sets/1", "is_repeat=repeats", {}),
    "Ranked": ("calibrated_score/1", "score=scorer calibration=ranking", {}),
    "Ranking": (
        "split_calibration/1",
        "strata=labels scores=calibrations has_likelihood_ratios=has_ratios",
        {},
    ),
    "Scaling": ("scaling/1", "centre=middle scale=spread normal_scores=scores", {"log_threshold": 3.0}),
    "Series": (
        "series_regression/1",
        "basis=terms",
        {
            "max_gradient_axes": 6,
            "min_gradient_share": 0.01,
            "gradient_step": 0.01,
            "extrapolation_error": 3.0,
            "edge_power": 0.25,
        },
    ),
    "Strays": (
        "bound_deviations/1",
        "side_covariates=clues deviations=strays",
        {"neighbours": 256, "min_spread": 0.01, "tail_share": 0.01},
    ),
    "Terms": ("series_basis/1", "scale=spread", {"stretch": 1.335176877775662}),
}


def translate(document: Node) -> Any:
    """The record of a document's model. Every array keeps its number and its meaning."""
    model, description = _translated(document["model"]), document["description"]
    if isinstance(description, dict) and description.keys() == set(_TABLE_KEYS.split()):
        return _table_model(model, **description)
    return model


def _translated(node: Any) -> Any:
    match node:
        case {"class": str(name), "fields": dict(state)}:
            require(name in _CLASSES, f"a class of release 0.1.0, not {name[:60]!r}")
            kind, renames, constants = _CLASSES[name]
            names = {old: new for new, old in (entry.split("=") for entry in renames.split())}
            fields = {names.get(old, old.removesuffix("_")): _translated(part) for old, part in state.items()}
            require(len(fields | constants) == len(state) + len(constants), f"{name} as 0.1.0 wrote it")
            return record(kind, _pilot(**fields) if name == "Guide" else fields | constants)
        case dict():
            return {key: _translated(part) for key, part in node.items()}
        case list():
            return [_translated(part) for part in node]
    return node


def _pilot(scaling: Node, feature_weights: Node, **forest: Node) -> Node:
    """The pilot was a forest alone."""
    return {
        "columns": record(
            "columns/1", {"scaling": scaling} | dict.fromkeys(("projection", "codes", "effects"))
        ),
        "feature_weights": feature_weights,
        "forest": record("oblique_forest/1", forest),
        "boosted": None,
    }


def _table_model(
    model: Node, response: Node, columns: list[Node], labels: Node, gapped: Any, **rest: Any
) -> Node:
    """The command line kept its columns in the description."""
    response_format = {key: response[key] for key in ("period", "quaternion_order", "symmetry", "vectors")}
    response_format |= dict.fromkeys(("columns", "observed_columns"), response["names"])
    response_format |= {"manifold": {"pose": "pose-0.1"}.get(response["name"], response["name"])}
    response_format |= {"euler": None, "symmetry_side": None, "zero": None}
    response_format |= {"low": None, "high": None, "convention": None, "steps": None}
    options: Node = {"decimal": None, "date_order": None, "separator": None, "encoding": None, "header": []}
    options["is_trajectory"] = False
    fields = {
        "model": model,
        "response": record("response_format/1", response_format),
        "columns": [_column(labels.get(column["name"], []), **column) for column in columns],
        "sometimes_missing": gapped,
        "ensemble": None,
        "read_options": record("read_options/1", options),
    }
    return record("table_model/1", rest | fields)


def _column(labels: Any, codes: Any, span: Any, **rest: Any) -> Node:
    fields = {"missing_codes": codes, "range": span, "labels": labels, "time_zone": None, "unit": None}
    return record("column/1", rest | fields)
