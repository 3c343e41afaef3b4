"""An output is whole or unchanged, and never an input."""

import pytest

from coverfold.io.atomic import atomic_write


def test_a_failure_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out").write_text("old")
    with pytest.raises(TypeError), atomic_write(path) as file:
        file.writelines([b"new", None])
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out", "old")]


def test_permissions_are_ordinary_and_links_stay(tmp_path):
    (plain := tmp_path / "plain").touch()
    with atomic_write(tmp_path / "new"):
        pass
    assert (tmp_path / "new").stat().st_mode == plain.stat().st_mode
    plain.chmod(0o600)
    (link := tmp_path / "link").symlink_to(plain)
    with atomic_write(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), plain.read_text(), plain.stat().st_mode & 0o777) == (True, "new", 0o600)


@pytest.mark.parametrize("output", ["in/a", "in/../in/a", "soft", "hard"])
@pytest.mark.parametrize("source", ["in/a", "in"])
def test_no_input_is_overwritten(tmp_path, output, source):
    (tmp_path / "in").mkdir()
    (data := tmp_path / "in/a").write_text("data")
    (tmp_path / "soft").symlink_to(data)
    (tmp_path / "hard").hardlink_to(data)
    with pytest.raises(ValueError, match="the input"), atomic_write(tmp_path / output, [tmp_path / source]):
        pass
    assert data.read_text() == "data"


def test_nothing_is_added_to_an_input_folder(tmp_path):
    with (
        pytest.raises(ValueError, match="inside the input folder"),
        atomic_write(tmp_path / "new", [tmp_path]),
    ):
        pass
