"""The kinds of record that a model file can hold, and the class that evaluates each.

A kind and the names of its fields are part of the format. Classes and attributes are not: to move or rename
one, change its entry here. A manifold needs no entry, because its class states its own `record_kind`.
"""

from collections.abc import Callable
from dataclasses import fields
from functools import cache
from pkgutil import resolve_name
from typing import Any

from coverfold import manifolds
from coverfold.compute.arrays import Array

Node = dict[str, Any]  # An object of the JSON tree

_SETTINGS = "periodic random_state n_jobs"
_SPLIT = f"calibration_size split {_SETTINGS}"
_RESPONSE = "manifold fitted_manifold=manifold_ response_names=response_names_"
_DATA = f"{_RESPONSE} covariates=covariates_ training_hashes=learnt_rows_"

# Each kind's class, and its fields: `field=attribute`, or one name if the two are the same.
ESTIMATORS = {
    "conformal_bound/1": (
        "estimators.conformal_bound:ConformalBound",
        f"model f side {_SPLIT} calibration=ranking_ deviations=residual_quantiles_ widening=widening_ "
        "quantiles=quantiles_ draws=draws_",
    ),
    "conformal_forecaster/1": (
        "estimators.conformal_forecaster:ConformalForecaster",
        f"{_DATA} leads known_ahead effort {_SETTINGS} clock=clock_ fitted_leads=leads_ models=models_ "
        "recent_rows=recent_",
    ),
    "conformal_forest/1": (
        "estimators.conformal_forest:ConformalForest",
        f"{_DATA} {_SPLIT} effort features=features_ density=density_ calibration=ranking_ "
        "widening=widening_ training_widening=fit_widening_ ranked_rows=ranked_",
    ),
    "conformal_partition/1": (
        "estimators.conformal_partition:ConformalPartition",
        f"{_DATA} bins bandwidth {_SETTINGS} strata=strata_ partition=partition_ cells=cells_ "
        "pooled_means=pooled_ densities=densities_ widening=widening_",
    ),
    "conformal_predictions/1": (
        "estimators.conformal_predictions:ConformalPredictions",
        f"{_RESPONSE} shape {_SPLIT} side_covariates=feature_map_ plain_score=plain_ learnt_score=learnt_ "
        "widening=widening_ prediction_widening=prediction_widening_ prediction_names=prediction_names_ "
        "ranked_rows=ranked_ max_members=most_members_ has_own_density=has_own_density_",
    ),
    "conformal_regressor/1": (
        "estimators.conformal_regressor:ConformalRegressor",
        f"estimator {_RESPONSE} shape {_SPLIT} calibration=calibration_",
    ),
    "forest_regressor/1": (
        "estimators.forest_regressor:ForestRegressor",
        f"{_DATA} {_SETTINGS} training_values=values_ features=features_ centre=centre_ scales=scales_ "
        "mean_model=model_ outlier_rows=left_out_ row_places=rows_ learnt_range=range_ "
        "substitutes=substitutes_",
    ),
    "likelihood_ratio/1": (
        "estimators.likelihood_ratio:LikelihoodRatio",
        "periodic max_ratio random_state covariates=covariates_ features=features_ scaling=scaling_ "
        "fourier_features=waves_ coefficients=slopes_ intercept=offset_ fitted_max_ratio=max_ratio_ "
        "effective_size=effective_size_ nonlinear_scale=curve_size_",
    ),
    "online_conformal/1": (
        "estimators.online_conformal:OnlineConformal",
        "model confidence_level step_size window max_pending level=level_ n_seen=n_seen_ "
        "n_covered=n_covered_ recent_scores=recent_ pending=pending_ misses_in_window=misses_in_window_ "
        "rows_per_step=rows_per_step_",
    ),
    "pnn_regressor/1": (
        "estimators.pnn_regressor:PNNRegressor",
        f"{_DATA} k weighting n_estimators {_SETTINGS} fitted_k=k_ embedded_responses=embedded_ index=index_ "
        "forest=forest_ small_sample_allowances=allowances_ units=units_ learnt_range=range_",
    ),
}
RECORDS = ESTIMATORS | {
    # Inputs
    "covariates/1": ("inputs.covariates:Covariates", "names kinds periods categories time_zones=zones"),
    "side_covariates/1": ("learners.features:FeatureMap", "covariates features"),
    "feature_map/1": (
        "learners.features:Features",
        "covariate_count=width source rule argument fill_value=filler limits",
    ),
    "scaling/1": (
        "learners.scaling:Scaling",
        "centre=middle scale=spread skewed quantiles normal_scores=scores log_threshold=knee",
    ),
    # Partitions and neighbours
    "box_partition/1": ("learners.cells:Boxes", "feature=columns threshold=cuts left_child=lefts"),
    "grid_partition/1": ("learners.cells:Grid", "edges=cuts is_periodic=wraps"),
    "occupied_cells/1": ("learners.cells:Occupied", "keys"),
    "neighbour_index/1": ("learners.neighbours.index:NeighbourIndex", "values periods"),
    "non_adaptive_forest/1": (
        "learners.neighbours.random_trees:NonAdaptiveForest",
        "k roots nodes members periodic_origins=seams",
    ),
    # Forests and densities
    "forest/1": (
        "learners.trees.forest:Forest",
        "row_count roots feature threshold left_child=left start stop members importances=relevance "
        "max_leaf_rows=leaf_rows",
    ),
    "columns/1": ("learners.columns:Columns", "scaling projection codes effects"),
    "label_effects/1": ("learners.label_effects:LabelEffects", "category factors tables sums"),
    "oblique_forest/1": ("learners.trees.oblique:ObliqueForest", "directions trees slopes detrended"),
    "boosted_trees/1": (
        "learners.trees.boosting:BoostedTrees",
        "intercepts slopes output_ends=ends depths feature threshold values",
    ),
    "boosted_mean/1": ("learners.pilot:BoostedMean", "trees axes shares"),
    "pilot/1": ("learners.pilot:Pilot", "columns feature_weights forest boosted"),
    "student_mixture/1": (
        "learners.networks.ensemble:NetworkMixture",
        "manifold anchor bases floors component_counts=counts input_gains=gains layer_ends=ends weights "
        "has_atom degrees_of_freedom=degrees log_scale_limit",
    ),
    "kernel_mixture/1": (
        "learners.kernels.neighbours:Kernels",
        "inputs means centres bandwidths=widths volume_ratios dim predictor_means "
        "coefficients neighbours log_factor_limit=log_limit squared_distance_offset metric",
    ),
    "pooled_kernels/1": (
        "learners.kernels.pooled:PooledKernels",
        "centres radii volume_ratios dim cell_starts landmarks log_factors shares",
    ),
    # The mean
    "series_axes/1": (
        "learners.series.axes:Axes",
        "directions kind centre scale low high max_degree=degree",
    ),
    "series_basis/1": ("learners.series.terms:Terms", "axes degrees centre scale=spread stretch"),
    "series_regression/1": (
        "learners.series.smoother:Series",
        "basis=terms penalties whitener coefficients noise max_gradient_axes "
        "min_gradient_share gradient_step extrapolation_error edge_power",
    ),
    "link_function/1": (
        "learners.series.link:Link",
        "knots leave_one_out_fits=levels heights whitened covariance_root=root error_share min_slope",
    ),
    "local_bias/1": (
        "regions.local_bias:LocalBias",
        "forest correction_weight correction squared_shrinkage misfit "
        "shrinkage_factor excess_shrinkage_factor misfit_factor",
    ),
    "mean_model/1": (
        "regions.mean_model:MeanModel",
        "series bias link removed_trend forest_features coordinates residuals "
        "independent_error_share omitted_effect=omitted noise family trees refit tail_share tail_floor "
        "level_errors bias_doubt",
    ),
    "row_noise/1": (
        "learners.series.noise:Noise",
        "weights precisions process units is_known least_variance run_rows leverage_steps",
    ),
    "noise_process/1": ("learners.series.process:Process", "series times shares rates"),
    "link_family/1": ("learners.series.family:Family", "low unit has_top is_whole max_level=farthest"),
    "tree_blend/1": (
        "regions.tree_blend:TreeBlend",
        "features pilot centre unit shares offsets max_step=longest_step",
    ),
    "series_refit/1": ("regions.refit:Refit", "basis=terms penalties departures"),
    # Scores
    "ball_score/1": ("scores.ball:Ball", "manifold ring_ends=ends ring_gaps=links errors speed_share"),
    "given_ellipsoid/1": ("scores.ellipsoid:GivenEllipsoid", "manifold"),
    "learnt_ellipsoid/1": (
        "scores.ellipsoid:LearntEllipsoid",
        "manifold pooled_root=pooled forest moments size_power shape_weight columns",
    ),
    "cell_densities/1": (
        "scores.cells:CellDensities",
        "manifold scale bandwidths offsets points embedded kernel_sums=sums is_outlier=is_wild",
    ),
    "conditional_density/1": (
        "scores.density:LearntDensity",
        "manifold scale centre=middle spread pilot networks kernels typical_height=usual_height "
        "mean_input_scale mean_axes outlier_radius atom_factor=atom_favour height_share "
        "hard_limit easy_limit limit_power line_smoothing pooled_kernels=pooled",
    ),
    "error_density/1": ("scores.density:ErrorDensity", "density feature_limits=limits"),
    "member_density/1": (
        "scores.members:MemberDensity",
        "clustering usual emos parts errors chances typical_height=usual_height floor "
        "atom_factor=atom_favour height_share hard_limit easy_limit limit_power",
    ),
    "member_clustering/1": (
        "scores.members:Clustering",
        "manifold scale roles max_modes=most_modes max_clusters=most_clusters contrast",
    ),
    "member_roles/1": ("learners.members.roles:Roles", "factors steps"),
    "usual_members/1": ("learners.members.dressing:Usual", "spreads units present columns scaling"),
    "dressing_part/1": (
        "learners.members.dressing:Part",
        "level share power slopes pulls root growth inflation",
    ),
    "edged_density/1": (
        "scores.edged:EdgedDensity",
        "manifold support=found unfolding trend density chances typical_height=height unit floor_depth "
        "edge_bonuses floor_width atom_factor=atom_favour chance_power",
    ),
    "tube/1": ("scores.tube:Tube", "manifold step_rows scores scales copula densities"),
    "step_rows/1": ("scores.tube:StepRows", "manifold whole_features roots"),
    "step_scales/1": ("learners.step_scales:StepScales", "tops units in_logs"),
    "copula/1": ("learners.copula:Copula", "root"),
    "unfolding/1": ("learners.unfolding:Unfolding", "shape maps sharpness"),
    "same_map/1": ("learners.unfolding:SameMap", "manifold"),
    "number_map/1": ("learners.unfolding:NumberMap", "manifold warp depths prediction_limits=bulk"),
    "share_map/1": ("learners.unfolding:ShareMap", "manifold depths"),
    "log_linear_trend/1": ("learners.trend:Trend", "warp columns slopes intercept highest"),
    "warp/1": ("learners.warp:Warp", "power origin knee reach"),
    "class_chances/1": (
        "learners.chances:Chances",
        "prepared_by columns bent_columns=bent forest labels coefficients bend smoothing",
    ),
    "bound_deviations/1": (
        "learners.trees.quantiles:ResidualQuantiles",
        "side_covariates=feature_map forest deviations=residuals neighbours min_spread=least_spread "
        "tail_share=tail",
    ),
    # Calibration
    "calibration_scores/1": ("calibration.ranks:Calibration", "scores weights tolerance"),
    "split_calibration/1": (
        "calibration.ranking:Ranking",
        "strata=labels scores=calibrations has_likelihood_ratios=has_ratios",
    ),
    "calibrated_score/1": ("calibration.ranking:Calibrated", "score calibration=ranking"),
    "ranked_rows/1": ("calibration.ranked_rows:RankedRows", "rows responses=points info scores rule"),
    "rows/1": ("scores.base:Rows", "predicted roots features members weights positions"),
    "row_info/1": ("calibration.row_info:RowInfo", "labels strata groups likelihood_ratios=ratios"),
    "interval_rule/1": ("calibration.intervals:IntervalRule", "miss shares softness atom_slack"),
    "pending_sets/1": ("calibration.pending:Pending", "keys batches thresholds is_repeat=repeats"),
    "widening/1": (
        "calibration.widening:Widening",
        "manifold origin scale support is_of_errors=of_errors",
    ),
    "support/1": (
        "learners.support.ignorance:Support",
        "covariates effects drifts seasonal_periods extrapolation_errors ranges "
        "horizons spreads learnt_missing features scaling feature_weights=weights "
        "reference_features=places reference_targets=targets novelty_threshold=novelty noise "
        "range_factor drift_factor distance_factor "
        "ramp_share min_error neighbours local_neighbours gap_quantile "
        "onset_factor",
    ),
    # Forecasts
    "clock/1": ("inputs.times:Clock", "kind time_zone=zone"),
    "history/1": ("inputs.history:History", "labels series times points values positions"),
    "schedule/1": ("learners.schedule:Schedule", "leads step tolerance"),
    "lags/1": (
        "learners.lags:Lags",
        "manifold schedule scale lags groups is_track bounds cycles periods covariates is_ahead labels lines "
        "least_unit log_units swerves repeats few_covariates most_modulated",
    ),
    "autoregression/1": ("learners.autoregression:Autoregression", "intercepts slopes"),
    "lead_score/1": ("scores.lead:LeadScore", "manifold score columns of_steps"),
    "lead_models/1": ("calibration.leads:LeadModels", "lags tube ledgers until complete_share=complete"),
    "ledger/1": (
        "calibration.ledger:Ledger",
        "scores arrivals series known log_p_values window tie "
        "renewals rate delays most_credit most_debt benchmark",
    ),
    # What the command line keeps beside its estimator
    "table_model/1": (
        "cli.table_model:TableModel",
        "model=estimator response columns covariates sometimes_missing=gapped predicted strata groups "
        "fingerprint read_options=options ensemble",
    ),
    "series_model/1": (
        "cli.series:SeriesModel",
        "model=estimator response columns time series covariates read_options=options",
    ),
    "ensemble_columns/1": ("cli.members:Ensemble", "columns=names weights member case labels absent"),
    "response_format/1": (
        "io.response:ResponseFormat",
        "manifold=name columns=names period quaternion_order symmetry vectors euler symmetry_side zero "
        "observed_columns=observed low high convention steps",
    ),
    "column/1": (
        "io.columns:Column",
        "name kind period missing_codes=codes range=span labels time_zone=zone unit",
    ),
    "read_options/1": ("io.columns:Earlier", "decimal date_order separator encoding header is_trajectory"),
}

# For each retired kind, a function from its fields and the file's arrays to the `record` that replaces it.
# It sees only JSON, in which an array is `{"array": n}`, and it may append arrays.
UPGRADES: dict[str, Callable[[Node, list[Array]], Node]] = {}

_MANIFOLDS: dict[str, Any] = {
    vars(cls)["record_kind"]: cls
    for cls in vars(manifolds).values()
    if isinstance(cls, type) and "record_kind" in vars(cls)
}
KINDS = {f"coverfold.{home}": kind for kind, (home, _) in RECORDS.items()} | {
    f"{cls.__module__}:{cls.__qualname__}": kind for kind, cls in _MANIFOLDS.items()
}


def record(kind: str, values: Node) -> Node:
    """A record as it stands in the JSON tree."""
    return {"record": kind, "fields": values}


def kind_of(value: object) -> str | None:
    """The kind of record that stores the value. A user's subclass has none."""
    return KINDS.get(f"{type(value).__module__}:{type(value).__qualname__}")


def evaluator(kind: str) -> Any:
    """The class of a kind, which is imported only now."""
    return _MANIFOLDS.get(kind) or resolve_name(f"coverfold.{RECORDS[kind][0]}")


@cache
def attributes(kind: str) -> dict[str, str]:
    """The attribute that holds each field of a kind. A manifold's fields are its constructor's arguments."""
    if kind in _MANIFOLDS:
        return {field.name: field.name for field in fields(_MANIFOLDS[kind]) if field.init}
    return {entry.partition("=")[0]: entry.rpartition("=")[2] for entry in RECORDS[kind][1].split()}
