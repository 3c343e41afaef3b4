"""Pictures of prediction sets and confidence regions, on the caller's Matplotlib axes."""

from coverfold.plots.bars import plot_ranges
from coverfold.plots.choice import plot_set, subplot_kw, subplots
from coverfold.plots.cones import plot_cones
from coverfold.plots.dials import plot_polar, plot_ring
from coverfold.plots.ellipses import plot_ellipses
from coverfold.plots.evaluation import (
    plot_calibration,
    plot_drift,
    plot_evaluation,
    plot_groups,
    plot_leads,
    plot_ranks,
    plot_timeline,
)
from coverfold.plots.flat import plot_plane, plot_ternary, plot_torus
from coverfold.plots.forecasts import plot_forecast
from coverfold.plots.poses import plot_pose
from coverfold.plots.regions import plot_band, plot_joint
from coverfold.plots.report import report_page
from coverfold.plots.spheres import plot_globe, plot_map, plot_stereonet
from coverfold.plots.tubes import plot_tube

__all__ = [
    "plot_band",
    "plot_calibration",
    "plot_cones",
    "plot_drift",
    "plot_ellipses",
    "plot_evaluation",
    "plot_forecast",
    "plot_globe",
    "plot_groups",
    "plot_joint",
    "plot_leads",
    "plot_map",
    "plot_plane",
    "plot_polar",
    "plot_pose",
    "plot_ranges",
    "plot_ranks",
    "plot_ring",
    "plot_set",
    "plot_stereonet",
    "plot_ternary",
    "plot_timeline",
    "plot_torus",
    "plot_tube",
    "report_page",
    "subplot_kw",
    "subplots",
]
