import re

import pytest
from matplotlib.image import imread

from coverfold.cli.demo import demo


def test_the_demo_covers_and_saves_its_picture(tmp_path, capsys):
    demo(out=tmp_path / "new" / "folder")
    printed = capsys.readouterr().out
    rows = re.findall(r"^(\w+) +[\d,]+ +([\d.]+)% .*% +([\d,]+) ", printed, re.M)
    leads, coverages, areas = zip(*rows, strict=True)
    assert leads == ("1h", "3h", "12h", "tube")
    assert all(86 < float(coverage) < 94 for coverage in coverages)
    first, _, last, _ = (float(area.replace(",", "")) for area in areas)
    assert 2 * first < last
    (picture,) = (tmp_path / "new" / "folder").iterdir()
    assert printed.rstrip().endswith(str(picture))
    assert imread(picture).std() > 0.05


def test_a_folder_that_cannot_be_made_is_refused_before_any_work(tmp_path, capsys):
    (tmp_path / "file").write_text("kept")
    with pytest.raises(NotADirectoryError, match="is a file"):
        demo(out=tmp_path / "file")
    assert not capsys.readouterr().out
    assert (tmp_path / "file").read_text() == "kept"
