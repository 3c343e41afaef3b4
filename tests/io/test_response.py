"""Response columns become the right points, and come back as they were."""

import dataclasses
import json

import numpy as np
import pytest

from coverfold.io.response import ResponseFormat
from coverfold.io.table import Table

TURN = [[0.28, -0.96, 0], [0.96, 0.28, 0], [0, 0, 1]]


def responses(tmp_path, form, *rows):
    (path := tmp_path / "a.csv").write_text(
        "\n".join(["id," + ",".join(form.names), *(f"1,{row}" for row in rows)])
    )
    return form.read(next(Table(path, form.columns).chunks()))


@pytest.mark.parametrize(
    ("name", "options", "row", "point"),
    [
        ("circle", {"period": [24]}, [6], 6),
        ("torus", {"period": [360, 24]}, [350, 6], [350, 6]),
        ("cylinder", {"period": [360]}, [90, 6], [90, 6]),
        ("sphere", {}, [30, -90], [0, -(0.75**0.5), 0.5]),
        ("sphere", {}, [0, 0.6, 0.8], [0, 0.6, 0.8]),
        ("axis", {}, [30, 270], [[0], [-(0.75**0.5)], [0.5]]),
        ("axis", {}, [0, 0.6, 0.8], [[0], [0.6], [0.8]]),
        ("rotations", {"quaternion_order": "wxyz"}, [0.8, 0, 0, 0.6], TURN),
        ("rotations", {"quaternion_order": "xyzw", "symmetry": "D2"}, [0, 0, 0.6, 0.8], TURN),
        ("rotations", {}, np.ravel(TURN), TURN),
        ("pose", {"quaternion_order": "xyzw"}, [1, 2, 3, 0, 0, 0.6, 0.8], [1, 2, 3, *np.ravel(TURN)]),
        ("stiefel", {"vectors": 2}, [0, 0.6, 0.8, 1, 0, 0], [[0, 1], [0.6, 0], [0.8, 0]]),
        ("grassmann", {"vectors": 2}, [0, 0.6, 0.8, 1, 0, 0], [[0, 1], [0.6, 0], [0.8, 0]]),
        ("spd", {}, [4, 1, 2], [[4, 1], [1, 2]]),
        ("simplex", {}, [70, 30, 0], [70, 30, 0]),
        ("euclidean", {}, [3], 3),
        ("euclidean", {}, [3, 4], [3, 4]),
    ],
)
def test_points_and_back(tmp_path, name, options, row, point):
    form = ResponseFormat(name, list("abcdefghi"[: len(row)]), **options)
    assert ResponseFormat(**json.loads(json.dumps(dataclasses.asdict(form)))) == form
    points = responses(tmp_path, form, ",".join(map(str, row))).points
    np.testing.assert_allclose(points, [point], atol=1e-12)
    assert points.shape[1:] == form.manifold.shape
    np.testing.assert_allclose(np.ravel(list(form.readable(points).values())), row, atol=1e-12)
    nothing = responses(tmp_path, form, "," * (len(row) - 1))
    assert nothing.skipped == {"no response": 1}
    assert [len(column) for column in form.readable(nothing.points).values()] == [0] * len(row)


def test_a_calm_is_kept_and_a_variable_wind_skipped(tmp_path):
    wind = ResponseFormat("cylinder", ["d", "s"], [360])
    found = responses(tmp_path, wind, "NE,4", "M,0", ",Calm", "VRB,3", "M,2", "10,M", "M,M")
    assert found.points.tolist() == [[45, 4], [0, 0], [0, 0]]
    assert found.used.tolist() == [True] * 3 + [False] * 4
    assert found.skipped == {"speed but no direction": 2, "direction but no speed": 1, "no response": 1}


@pytest.mark.parametrize(
    ("form", "good", "bad"),
    [
        (ResponseFormat("sphere", "ab"), "10,20", "120,20"),
        (ResponseFormat("sphere", "abc"), "0,0.6,0.8", "0,0.6,0.9"),
        (ResponseFormat("spd", "abc"), "1,0,1", "4,2,1"),
        (ResponseFormat("cylinder", "ab", [360]), "10,2", "10,-2"),
        (ResponseFormat("rotations", "abcd", quaternion_order="xyzw"), "0,0,0,1", "0,0,0,0"),
    ],
)
def test_a_point_off_the_manifold_names_its_line(tmp_path, form, good, bad):
    with pytest.raises(ValueError, match=r"a.csv, line 4 \(a = "):
        responses(tmp_path, form, good, "", bad)


@pytest.mark.parametrize(
    ("name", "names", "options", "message"),
    [
        ("sphere", "lon_24h lat_24h", {}, "--response lat_24h lon_24h"),
        ("axis", "Paz Ppl", {}, "--response Ppl Paz"),
        ("cylinder", "WSPD WDIR", {"period": [360]}, "--response WDIR WSPD"),
        ("rotations", "qw qx qy qz", {"quaternion_order": "xyzw"}, "but the columns are"),
        ("pose", "qx qy qz qw tx ty tz", {"quaternion_order": "wxyz"}, "--response tx ty tz qx"),
        ("spd", "xx yy zz xy xz yz", {}, "--response xx xy xz yy yz zz"),
        ("rotations", "r11 r21 r31 r12 r22 r32 r13 r23 r33", {}, "--response r11 r12 r13"),
        ("rotations", "a b c d", {}, "needs --quaternion-order"),
        ("circle", "a", {}, "needs --period"),
        ("stiefel", "a b c", {}, "needs --vectors"),
        ("sphere", "a b", {"period": [6.28]}, "--period does not apply"),
        ("spd", "a b c d", {}, "upper triangle"),
        ("euclidean", "a a", {}, "twice"),
        ("ball", "a", {}, "must be one of"),
    ],
)
def test_refused_descriptions(name, names, options, message):
    with pytest.raises(ValueError, match=message):
        ResponseFormat(name, names.split(), **options)


def test_names_in_the_right_order_pass():
    assert ResponseFormat("sphere", ["london_lat", "london_lon"]).manifold.dim == 2
    assert (
        ResponseFormat("pose", ["x", "y", "z", "qw", "qx", "qy", "qz"], quaternion_order="wxyz").manifold.dim
        == 6
    )


def test_a_swapped_wind_is_caught_by_its_ranges(tmp_path):
    with pytest.raises(ValueError, match="--response b a"):
        responses(tmp_path, ResponseFormat("cylinder", "ab", [360]), *(f"5,{10 * i}" for i in range(36)))


def test_a_faults_two_planes_are_one_mechanism(tmp_path):
    form = ResponseFormat("mechanism", ["strike", "dip", "rake"])
    points = responses(tmp_path, form, "0,60,90", "180,30,90", "0,45,-90").points
    assert form.manifold.distance(points[0], points[1]) < 1e-7
    # A normal fault that strikes north is pulled east and west, and pressed from above.
    np.testing.assert_allclose(abs(points[2]), [[0, 1, 0], [1, 0, 0], [0, 0, 1]], atol=1e-12)
    assert [form.readable(points)[name][1] for name in ("dip", "rake")] == pytest.approx([60, 90])
    with pytest.raises(ValueError, match=r"line 2 .* a dip lies between"):
        responses(tmp_path, form, "0,120,90")
    with pytest.raises(ValueError, match="--response strike dip rake"):
        ResponseFormat("mechanism", ["dip", "strike", "rake"])
