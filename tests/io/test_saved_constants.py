"""The constants behind a model's answers are part of its file, and the released files would show a change."""

from pathlib import Path

import numpy as np
import pytest

from tests.io.large_models import fine_answers
from tests.io.models import load, save

SAVED = Path(__file__).parent / "saved"
FILES = sorted(SAVED.glob("*/large/*.coverfold"))
# For each file of release 0.1.0: the way to a part of its model, and the constants there.
CONSTANTS = {
    "forest": {
        "density_": "guess_unit atom_favour height_share hard_limit easy_limit limit_power",
        "density_.kernels": "neighbours least_square",
        "density_.networks": "degrees log_scale_limit",
        "density_.guide.scaling": "knee",
    },
    "zigzag": {"density_.kernels": "log_limit"},
    "ball": {"calibration_.plain_.scorer": "speed_share"},
    "online": {"": "misses_in_window_ rows_per_step_"},
    "bound": {"": "quantiles_.0 quantiles_.1 quantiles_.2", "strays_": "neighbours least_spread tail"},
    "bound_levels": {"strays_.forest": "leaf_rows"},
    "bound_density": {"": "draws_"},
    "curves": {
        "model_": "own_doubt",
        "model_.bias": "per_detail per_unusual_detail",
        "model_.series": "steep_axes nudge doubt_beyond edge_power",
        "model_.series.terms": "stretch",
    },
    "plateau": {"model_.link": "carried least_slope", "model_.bias": "per_pattern"},
    "slight": {"model_.series": "least_energy"},
    "pnn": {"": "allowances_.0 allowances_.1 allowances_.2"},
    "ratio": {"": "curve_size_"},
}
CASES = [
    (name, route, field)
    for name, parts in CONSTANTS.items()
    for route, fields in parts.items()
    for field in fields.split()
]


def opened(path):
    return load(path, path.stem.split("_")[0])


def wrong_answers(model, path):
    record = dict(np.load(path.with_suffix(".npz")))
    found = fine_answers(model, record.pop("X"), record.pop("y"))
    # Networks round in float32, differently on each processor.
    tolerance = 1e-3 if path.stem in ("forest", "zigzag", "wide", "density", "bound_density") else 1e-6
    return [name for name, old in record.items() if not np.allclose(found[name], old, tolerance, tolerance)]


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parents[1].name}-{path.stem}")
def test_an_old_file_gives_its_old_answers(path):
    assert wrong_answers(opened(path), path) == []


@pytest.mark.parametrize(("name", "route", "field"), CASES)
def test_a_small_change_to_a_constant_is_stored_and_shows(name, route, field, tmp_path):
    path = SAVED / "0.1.0" / "large" / f"{name}.coverfold"
    model = part = opened(path)
    for step in filter(None, route.split(".")):
        part = getattr(part, step)
    field, _, position = field.partition(".")
    value = getattr(part, field)
    if position:
        value = tuple(lowered(item) if at == int(position) else item for at, item in enumerate(value))
    vars(part)[field] = value if position else lowered(value)
    save(model, tmp_path / path.name)
    assert wrong_answers(opened(tmp_path / path.name), path)


def lowered(value):
    return type(value)(0.9 * value)
