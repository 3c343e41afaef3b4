"""The constants behind a model's answers are part of its file, and the released files would show a change."""

from pathlib import Path

import numpy as np
import pytest

from tests.io.corruptions import with_field
from tests.io.large_models import fine_answers
from tests.io.models import load, save

SAVED = Path(__file__).parent / "saved"
FILES = sorted(SAVED.glob("*/large/*.coverfold"))
# For each file of release 0.1.0: the way to a record of its model, and the constants there.
CONSTANTS = {
    "forest": {
        "density.": "mean_input_scale atom_factor height_share hard_limit easy_limit limit_power",
        "density.kernels.": "neighbours squared_distance_offset",
        "density.networks.": "degrees_of_freedom log_scale_limit",
        "density.pilot.columns.scaling.": "log_threshold",
    },
    "zigzag": {"density.kernels.": "log_factor_limit"},
    "ball": {"calibration.plain_score.score.": "speed_share"},
    "online": {"": "misses_in_window rows_per_step"},
    "bound": {"": "quantiles:0 quantiles:1 quantiles:2", "deviations.": "neighbours min_spread tail_share"},
    "bound_levels": {"deviations.forest.": "max_leaf_rows"},
    "bound_density": {"": "draws"},
    "curves": {
        "mean_model.": "independent_error_share",
        "mean_model.bias.": "shrinkage_factor excess_shrinkage_factor",
        "mean_model.series.": "max_gradient_axes gradient_step extrapolation_error edge_power",
        "mean_model.series.basis.": "stretch",
    },
    "plateau": {"mean_model.link.": "error_share min_slope", "mean_model.bias.": "misfit_factor"},
    "slight": {"mean_model.series.": "min_gradient_share"},
    "pnn": {"": "small_sample_allowances:0 small_sample_allowances:1 small_sample_allowances:2"},
    "ratio": {"": "nonlinear_scale"},
}
# Networks round in float32, differently on each processor.
WITH_NETWORKS = "forest", "zigzag", "wide", "density", "bound_density", "amounts", "counts", "faces", "towns"
CASES = [
    (name, route + field)
    for name, parts in CONSTANTS.items()
    for route, fields in parts.items()
    for field in fields.split()
]


def opened(path):
    return load(path, path.stem.split("_")[0])


def wrong_answers(model, path):
    record = dict(np.load(path.with_suffix(".npz")))
    found = fine_answers(model, record.pop("X"), record.pop("y"))
    tolerance = 1e-3 if path.stem in WITH_NETWORKS else 1e-6
    return [name for name, old in record.items() if not np.allclose(found[name], old, tolerance, tolerance)]


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parents[1].name}-{path.stem}")
def test_an_old_file_gives_its_old_answers_even_when_saved_again(path, tmp_path):
    assert wrong_answers(opened(path), path) == []
    save(opened(path), tmp_path / path.name)
    assert wrong_answers(opened(tmp_path / path.name), path) == []


@pytest.mark.parametrize(("name", "route"), CASES)
def test_a_small_change_to_a_constant_in_the_file_shows(name, route, tmp_path):
    path, edited = SAVED / "0.1.0" / "large" / f"{name}.coverfold", tmp_path / f"{name}.coverfold"
    route, _, position = route.partition(":")

    def lowered(value):
        if isinstance(value, list):
            return [lowered(item) if at == int(position) else item for at, item in enumerate(value)]
        return type(value)(0.9 * value)

    save(opened(path), edited)
    edited.write_bytes(with_field(edited.read_bytes(), route, lowered))
    assert wrong_answers(opened(edited), path)
