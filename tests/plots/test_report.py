import base64
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure

import coverfold as cf
from coverfold.evaluation import Examples
from coverfold.plots.gallery import draw_alike
from tests.cases import MANIFOLDS, regression
from tests.evaluation.rows import ball, check

LABELS = [
    "<script>document.title=1</script>",
    '"><img src=x>',
    r"$\nosuch$",
    "風向",
    "صيف",
    "{{ 7*7 }}",
    "a&b",
]
COLUMN, NAMES = "<b>site</b> $x$", ["<script>$x$", "風速\x00" + "W" * 500]
TITLE = "</title><script>1</script>" + "W" * 500

# The page has no script, so a frame around it takes the measurements.
FRAME = """<body><iframe src="report.html" style="width: 360px"></iframe><iframe src="report.html"
style="width: 1200px"></iframe><script>onload = () => { document.body.textContent = JSON.stringify(
  [frames[0], frames[1]].map(({document: page, performance}) => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    images: [...page.images].map(image => image.naturalWidth > 0),
    scripts: page.scripts.length,
    requests: performance.getEntriesByType("resource").length,
    labels: [...page.querySelectorAll("tbody bdi")].map(cell => escape(cell.textContent)),
  }))) }</script>"""


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    @property
    def pictures(self):
        sources = [attributes["src"] for tag, attributes in self.tags if tag == "img"]
        return [ElementTree.fromstring(base64.b64decode(source.split(",")[1])) for source in sources]


@pytest.fixture(scope="module")
def result():
    rng = np.random.default_rng(0)
    y, labels = rng.normal(size=(2400, 2)), np.resize([*LABELS, "W" * 500], 2000)
    y[400:][labels == LABELS[0]] *= 2
    model = cf.conformalize(None, 0 * y[:399], y[:399], shape="ball")
    return cf.evaluate(model, 0 * y[400:], y[400:], by={COLUMN: labels})


@pytest.fixture(scope="module")
def html(result):
    with mpl.rc_context({"text.usetex": True}):
        return cf.plots.report_page(result, title=TITLE, names=NAMES)


def test_the_verdict_comes_first_and_nothing_is_fetched(result, html):
    page = Page(html)
    sections = [attributes["id"] for tag, attributes in page.tags if tag == "section"]
    assert sections == ["verdict", "groups", "calibration", "drift", "typical", "missed"]
    assert result.verdict in " ".join(" ".join(page.texts).split())
    addresses = [
        attributes[key] for _, attributes in page.tags for key in ("src", "href") if key in attributes
    ]
    assert len(addresses) == 11
    assert all(address.startswith("data:") for address in addresses)


def test_names_stay_text_in_the_page_and_its_pictures(html):
    page = Page(html)
    assert "script" not in dict(page.tags)
    assert {*LABELS, COLUMN, NAMES[0]} <= set(page.texts)
    assert "W" * 200 not in html
    for picture in page.pictures[2:]:
        texts = [element.text for element in picture.iter("{http://www.w3.org/2000/svg}text")]
        assert NAMES[0] in texts
        assert any(text.startswith("風速 WWW") for text in texts)


def test_in_a_browser_wide_and_narrow(html, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if chromium is None and os.environ.get("CI") != "true":
        pytest.skip("Chromium is not installed")
    assert chromium, "CI needs Chromium"
    # Frames made from their own source share the outer page's origin, as two local files would not.
    source = html.replace("&", "&amp;").replace('"', "&quot;")
    frame = tmp_path / "frame.html"
    frame.write_text(
        '<meta charset="utf-8">' + FRAME.replace('src="report.html"', f'srcdoc="{source}"'), "utf-8"
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = [chromium, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", frame.as_uri()]
    output = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    views = json.loads(re.search(r"<body>(\[.*\])", output)[1])
    assert len(views) == 2
    for view in views:
        assert (view["overflow"], view["scripts"], view["requests"], view["images"]) == (0, 0, 0, [True] * 10)
        assert {"%3Cscript%3Edocument.title%3D1%3C/script%3E", "%u98A8%u5411"} <= set(view["labels"])


@pytest.mark.parametrize("name", MANIFOLDS)
def test_every_manifold_gets_a_picture_under_its_columns_names(name):
    manifold = MANIFOLDS[name]
    points = regression(manifold, 40, np.random.default_rng(0))[1]
    model = cf.conformalize(manifold, points[:20], points[20:], shape="ball")
    result = cf.evaluate(model, points[:1], points[20:21])
    count = {"sphere": 2, "rotations": 4, "spd": 3, "grassmann": 2}.get(name, points[0].size)
    pictures = Page(cf.plots.report_page(result, names=list("abcdefghi")[:count])).pictures
    assert len(pictures) == 3 + (result.rank_histogram is not None)


@pytest.mark.parametrize("name", ["numbers", "euclidean", "cylinder", "sphere"])
def test_a_small_set_and_a_large_one_are_drawn_to_one_scale(name):
    manifold = MANIFOLDS[name]
    points = regression(manifold, 200, np.random.default_rng(0))[1]
    model = cf.conformalize(manifold, points[:100], points[100:], shape="ball")
    sets = [model.predict_set(points[:1], level)[0] for level in (0.1, 0.9)]
    axes = [Figure(layout="constrained").add_subplot(**cf.plots.subplot_kw(manifold)) for _ in sets]
    draw_alike(sets, points[[0, 0]], axes)
    small, large = (
        [*np.diff(ax.get_xlim()), *np.diff(ax.get_ylim()), *ax.get_position().size] for ax in axes
    )
    np.testing.assert_allclose(small, large)


def test_the_page_has_dates_and_scores():
    y, dates = np.random.default_rng(0).normal(size=400), np.datetime64("2031-03-01") + np.arange(300)
    html = cf.plots.report_page(result := check(ball(y[:100]), y[100:], time=dates, scored_rows=None))
    page = Page(html)
    assert "from 2031-03-01 to 2031-12-25" in html
    assert f"{result.scores['crps'].value:.3g} " in page.texts
    assert str(dates[result.missed.rows[0]]) in page.texts
    assert "Jul" in [element.text for element in page.pictures[1].iter("{http://www.w3.org/2000/svg}text")]


def test_many_groups_show_their_worst_and_a_page_is_reproducible():
    labels = np.arange(1000) // 10
    result = check(ball(np.arange(99.0)), labels, by=labels.astype(str))
    none = Examples(labels[:0], result.missed.sets[:0], labels[:0], labels[:0])
    result = replace(result, typical=none, missed=none)
    html = cf.plots.report_page(result)
    assert "the 60 worst of 100 groups" in html
    assert {str(label) for label in range(90, 100)} <= set(Page(html).texts)
    assert html == cf.plots.report_page(result)


@pytest.mark.filterwarnings("ignore:Glyph", "ignore:Matplotlib currently")
def test_the_figure_shows_the_results_numbers(result):
    figure = cf.plots.plot_evaluation(result, Figure())
    figure.draw_without_rendering()
    groups, calibration, drift = figure.axes
    coverages = [result.coverage, *result.by_group["coverage"], result.worst_slice.coverage]
    assert sorted(np.concatenate([line.get_xdata() for line in groups.lines[:2]])) == sorted(coverages)
    np.testing.assert_array_equal(calibration.lines[0].get_ydata(), result.calibration["coverage"])
    np.testing.assert_array_equal(drift.patches[0].get_data().values, result.timeline["coverage"])
