"""Poses in every form that they come in, on every estimator."""

import numpy as np
import pytest
from scipy.spatial import transform

import coverfold as cf

POSES = cf.Poses()


@pytest.fixture(scope="module")
def frames():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (700, 2))
    predicted = POSES.exp(np.eye(4), np.c_[X, X[:, 0] ** 2, X, X[:, 1] ** 2])
    return X, predicted, POSES.exp(predicted, 0.05 * rng.normal(size=(700, 6)))


def test_every_form_gives_the_same_matrices(frames):
    poses = frames[2][:5]
    turns = transform.Rotation.from_matrix(poses[:, :3, :3])
    forms = [poses[:, :3], poses[:, :3].reshape(5, 12), poses.reshape(5, 16), poses.tolist()]
    forms.append(POSES.from_quaternions(poses[:, :3, 3], turns.as_quat(), order="xyzw"))
    forms.append(POSES.from_quaternions(poses[:, :3, 3], turns.as_quat(scalar_first=True), order="wxyz"))
    forms.append(POSES.from_quaternions(*POSES.to_quaternions(poses, order="wxyz"), order="wxyz"))
    if hasattr(transform, "RigidTransform"):
        rigid = transform.RigidTransform.from_components(poses[:, :3, 3], turns)
        forms += [rigid, [rigid[i] for i in range(5)]]
    for form in forms:
        np.testing.assert_allclose(POSES.validate(form), poses, atol=1e-14)


def test_what_is_no_pose_is_refused_with_its_row(frames):
    poses = frames[2][:5]
    for wrong, message in [
        (poses[3].T, "row 3: the last row .* transpose"),
        (poses[3] @ np.diag([1, 1, -1, 1]), "row 3: .* reflection"),
        (poses[3] @ np.diag([1.1, 1.1, 1.1, 1]), "row 3: .* not a rotation"),
        (np.where(np.arange(16).reshape(4, 4) == 7, np.nan, poses[3]), "row 3, column 7: .* missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            POSES.validate(np.r_[poses[:3], [wrong]])
    with pytest.raises(ValueError, match=r"Poses\.from_quaternions"):
        cf.conformalize(POSES, np.ones((9, 7)), np.ones((9, 7)))


@pytest.mark.parametrize("kind", ["forest", "partition", "ball", "ellipsoid", "density", "online"])
def test_every_estimator_covers_poses_and_is_saved(kind, frames, tmp_path):
    X, predicted, y = frames
    given = transform.RigidTransform.from_matrix(y) if hasattr(transform, "RigidTransform") else y[:, :3]
    if kind in ("forest", "partition"):
        forest = cf.ConformalForest(POSES, effort="quick", random_state=0)
        model = forest if kind == "forest" else cf.ConformalPartition(POSES, random_state=0)
        model, asked = model.fit(X[:400], given[:400]), X[400:]
    else:
        shape = "ball" if kind == "online" else kind
        model = cf.conformalize(POSES, predicted[:400, :3], given[:400], shape=shape, random_state=0)
        model, asked = cf.OnlineConformal(model) if kind == "online" else model, predicted[400:]
    cf.save(model, tmp_path / "model")
    sets, again = model.predict_set(asked), cf.load(tmp_path / "model").predict_set(asked)
    assert sets.contains(given[400:]).mean() == pytest.approx(0.9, abs=0.08)
    assert sets.centre.shape == (300, 4, 4)
    assert sets[0].radius("rotation") == again[0].radius("rotation") < 1.5


@pytest.mark.parametrize("estimator", [cf.PNNRegressor, cf.ForestRegressor])
def test_means_are_those_of_a_position_and_a_rotation(estimator, frames):
    (X, _, y), both = frames, cf.Product(*POSES.factors)
    model = estimator(manifold=POSES, random_state=0).fit(X[:400], y[:400, :3])
    other = estimator(manifold=both, random_state=0).fit(X[:400], both.join(POSES.split(y[:400])))
    np.testing.assert_allclose(
        model.predict(X[400:]), POSES.join(both.split(other.predict(X[400:]))), atol=1e-6
    )


@pytest.mark.parametrize("kind", ["predictions", "forest"])
def test_a_bound_on_the_rotation_error_is_its_quantile(kind, frames, tmp_path):
    X, predicted, y = frames
    if kind == "forest":
        model, asked = cf.ConformalForest(POSES, effort="quick", random_state=0).fit(X[:250], y[:250]), X
    else:
        model, asked = cf.conformalize(POSES, predicted[:50], y[:50], shape="ball"), predicted

    def angle(points, centres):
        return transform.Rotation.from_matrix(centres[:, :3, :3].mT @ points[:, :3, :3]).magnitude()

    named, own = (
        cf.ConformalBound(model, f, random_state=0).conformalize(asked[250:550], y[250:550])
        for f in ("rotation", angle)
    )
    bounds, errors = named.predict_bound(asked[550:]), angle(y[550:], model.predict(asked[550:]))
    assert np.median(bounds) == pytest.approx(np.quantile(errors, 0.9), rel=0.2)
    assert np.median(own.predict_bound(asked[550:])) == pytest.approx(np.median(bounds), rel=0.02)
    np.testing.assert_array_equal(named.p_value(asked[550:], y[550:]) > 0.1 + 1e-12, errors <= bounds)
    assert cf.evaluate(named, asked[550:], y[550:]).coverage == (errors <= bounds).mean()
    cf.save(named, tmp_path / "bound")
    np.testing.assert_array_equal(cf.load(tmp_path / "bound").predict_bound(asked[550:]), bounds)


def test_a_table_and_a_picture_give_both_radii(frames):
    from matplotlib.figure import Figure

    _, predicted, y = frames
    sets = cf.conformalize(POSES, predicted, y, shape="ellipsoid", random_state=0).predict_set(predicted[:1])
    row = sets.to_frame().iloc[0]
    assert row["position_radius"] == sets[0].radius("position")
    assert row["rotation_radius_degrees"] == pytest.approx(np.degrees(sets[0].radius("rotation")))
    assert row["x_centre"] == predicted[0, 0, 3]
    assert "position within 0.1" in repr(sets[0])
    panels = cf.plots.plot_set(sets, Figure().add_subplot(), y[0]).child_axes
    for panel, name in zip(panels[::2], ["position_radius", "rotation_radius_degrees"], strict=True):
        assert 0.85 < np.hypot(*panel.patches[0].get_xy().T).max() / row[name] <= 1
