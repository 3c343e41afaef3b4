"""An output is whole or unchanged, and never an input."""

import errno
import signal
import subprocess
import sys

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


WRITER = """
import signal, sys
from coverfold.io.atomic import atomic_write
signal.signal(signal.SIGHUP, getattr(signal, sys.argv[2]))
with atomic_write(sys.argv[1]) as file:
    file.write(b"new")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
@pytest.mark.parametrize(
    ("name", "hangup"), [("SIGTERM", "SIG_DFL"), ("SIGHUP", "SIG_DFL"), ("SIGHUP", "SIG_IGN")]
)
def test_a_signal_leaves_no_draft_and_nohup_is_obeyed(tmp_path, name, hangup):
    (path := tmp_path / "out").write_text("old")
    command, ending = [sys.executable, "-c", WRITER, path, hangup], getattr(signal, name)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert len(list(tmp_path.iterdir())) == 2
        process.send_signal(ending)
    assert (process.returncode, path.read_text()) == ((0, "new") if hangup == "SIG_IGN" else (-ending, "old"))
    assert list(tmp_path.iterdir()) == [path]


def test_a_full_disk_names_the_output(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with (
        pytest.raises(OSError, match=r"cannot write .*out: no space") as error,
        atomic_write(tmp_path / "out"),
    ):
        pass
    assert error.value.errno == errno.ENOSPC
    assert not list(tmp_path.iterdir())
