"""Response columns become the right points, and come back as they were."""

import dataclasses
import json

import numpy as np
import pytest

from coverfold.io.response import ResponseFormat
from coverfold.io.stated_format import StatedFormat
from coverfold.io.table import Table
from coverfold.manifolds.circle import check_zeros

TURN = [[0.28, -0.96, 0], [0.96, 0.28, 0], [0, 0, 1]]
POSE = np.r_[np.c_[TURN, [1, 2, 3]], [[0, 0, 0, 1]]]
YAW = float(np.degrees(np.arccos(0.28)))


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
        ("pose", {"quaternion_order": "xyzw"}, [1, 2, 3, 0, 0, 0.6, 0.8], POSE),
        ("pose", {}, POSE[:3].ravel(), POSE),
        ("pose", {}, POSE.ravel(), POSE),
        ("uv", {}, [3, 0], [270, 3]),
        ("uv", {"convention": "to"}, [0, -2], [180, 2]),
        ("rotations", {"euler": "intrinsic-zyx", "period": [360]}, [YAW, 0, 0], TURN),
        (
            "pose",
            {"euler": "extrinsic-xyz", "period": [1]},
            [1, 2, 3, 0, 0, YAW / 360],
            POSE,
        ),
        ("stiefel", {"vectors": 2}, [0, 0.6, 0.8, 1, 0, 0], [[0, 1], [0.6, 0], [0.8, 0]]),
        ("grassmann", {"vectors": 2}, [0, 0.6, 0.8, 1, 0, 0], [[0, 1], [0.6, 0], [0.8, 0]]),
        ("spd", {}, [4, 1, 2], [[4, 1], [1, 2]]),
        ("simplex", {}, [70, 30, 0], [70, 30, 0]),
        ("euclidean", {}, [3], 3),
        ("euclidean", {}, [3, 4], [3, 4]),
    ],
)
def test_points_and_back(tmp_path, name, options, row, point):
    form = ResponseFormat(name, list("abcdefghijklmnop"[: len(row)]), **options)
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
        ("rotations", "a b c", {}, "--euler bunge"),
        ("rotations", "a b c", {"euler": "bunge"}, "needs --period"),
        ("rotations", "a b c", {"euler": "bunge", "period": [360], "symmetry_side": "left"}, "applies only"),
        ("sphere", "a b", {"zero": "calm"}, "--zero does not apply"),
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


def test_a_faults_two_planes_are_one_mechanism(tmp_path):
    form = ResponseFormat("mechanism", ["strike", "dip", "rake"])
    points = responses(tmp_path, form, "0,60,90", "180,30,90", "0,45,-90").points
    assert form.manifold.distance(points[0], points[1]) < 1e-7
    # A normal fault that strikes north is pulled east and west, and pressed from above.
    np.testing.assert_allclose(abs(points[2]), [[0, 1, 0], [1, 0, 0], [0, 0, 1]], atol=1e-12)
    assert [form.readable(points)[name][1] for name in ("dip", "rake")] == pytest.approx([60, 90])
    with pytest.raises(ValueError, match=r"line 2 .* a dip lies between"):
        responses(tmp_path, form, "0,120,90")


@pytest.mark.parametrize(
    ("name", "names", "options", "row", "right"),
    [
        ("sphere", "lon_24h lat_24h", {}, "-70,30", "lat_24h lon_24h"),
        ("sphere", "dir_dec dir_inc", {}, "350,60", "dir_inc dir_dec"),
        ("sphere", "RA Dec", {}, "20,60", "Dec RA"),
        ("sphere", "lon y", {}, "120,60", "y lon"),
        ("axis", "Paz Ppl", {}, "20,30", "Ppl Paz"),
        ("cylinder", "WSPD WDIR", {"period": [360]}, "5,90", "WDIR WSPD"),
        ("cylinder", "a b", {"period": [360]}, "5,350", "b a"),
        ("mechanism", "dip1 strike1 rake1", {}, "30,40,50", "strike1 dip1 rake1"),
        ("rotations", "qw qx qy qz", {"quaternion_order": "xyzw"}, "1,0,0,0", "qx qy qz qw"),
        ("pose", "qx qy qz qw x y z", {"quaternion_order": "xyzw"}, "0,0,0,1,4,5,6", "x y z qx qy qz qw"),
        ("spd", "xx yy zz xy xz yz", {}, "2,2,2,0,0,0", "xx xy xz yy yz zz"),
        ("rotations", "r11 r21 r31 r12 r22 r32 r13 r23 r33", {}, "1,0,0,0,1,0,0,0,1", "r11 r12 r13 r21"),
    ],
)
def test_a_wrong_order_is_refused_with_the_right_one(tmp_path, name, names, options, row, right):
    with pytest.raises(ValueError, match=f"give --response {right}"):
        responses(tmp_path, StatedFormat(name, names.split(), **options), *[row] * 20)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "names", "options", "row"),
    [
        ("sphere", "dir_inc dir_dec", {}, "60,350"),
        ("sphere", "dir_inc dir_dec", {}, "60,10"),
        ("sphere", "london_y platform_x", {}, "51,0"),
        ("sphere", "lon lat", {}, "60,170"),  # The header is wrong, as the values show.
        ("axis", "dip dip_direction", {}, "20,30"),
        ("cylinder", "velocity_angle level", {"period": [360]}, "5,350"),
        ("pose", "origin_x origin_y origin_z qw qx qy qz", {"quaternion_order": "wxyz"}, "4,5,6,1,0,0,0"),
        ("spd", "zz zy zx yy yx xx", {}, "2,0,0,2,0,2"),
    ],
)
def test_no_name_blocks_the_right_order(tmp_path, name, names, options, row):
    assert responses(tmp_path, StatedFormat(name, names.split(), **options), *[row] * 20).used.all()


def test_one_name_alone_only_warns(tmp_path):
    with pytest.warns(UserWarning, match="--response y lon"):
        assert responses(tmp_path, StatedFormat("sphere", ["lon", "y"]), "20,30").used.all()


def test_whole_degrees_in_radians_are_told_from_small_angles(tmp_path):
    form = StatedFormat("circle", "a", [360])
    with pytest.raises(ValueError, match="holds radians"):
        responses(tmp_path, form, *np.radians(np.arange(150, 300, 10)).round(3))
    assert responses(tmp_path, form, *np.arange(2, 5, 0.01).round(2)).used.all()


@pytest.mark.parametrize(("step", "period"), [(10, 360), (1, 360), (1, 36), (1, 16)])
def test_calms_are_told_from_zeros_that_share_north(step, period):
    rng = np.random.default_rng(0)
    for _ in range(10):
        rounded = (rng.vonmises(0.5, 1, 20_000) / (2 * np.pi) % 1 * period / step).round() * step
        check_zeros(rounded, period, "d")
        north_is_zero = np.r_[rounded % period, period]
        check_zeros(north_is_zero, period, "d")
        north_is_whole = np.where(rounded == 0, period, rounded)
        check_zeros(np.r_[north_is_whole, [0] * 9], period, "d")
        with pytest.raises(ValueError, match="--zero calm"):
            check_zeros(np.r_[north_is_whole, [0] * 400], period, "d")
