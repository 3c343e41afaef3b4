"""Run the code of every page, in order and in an empty folder: `make test-docs`.

A page's `python` blocks share one namespace. Of its `sh` blocks, the `coverfold` commands are run.
A `text` block right after a `python` block shows what that prints, with `...` for any lines left out.
Code that cannot run here goes in a `{code-block}` directive.
"""

import io
import os
import re
import subprocess
import sysconfig
from contextlib import redirect_stdout
from itertools import pairwise
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from markdown_it import MarkdownIt

import coverfold as cf
from coverfold import evaluation

DOCS = Path(__file__).parent
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
NUMBER = re.compile(r"-?\d+(?:,\d{3})*\.?\d*")


def blocks(page):
    """Each block of code, and the lines that the page says it prints."""
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    return [
        (token, after.content.splitlines() if after and after.info == "text" else [])
        for token, after in pairwise([*tokens, None])
        if token.type == "fence" and token.info in ("python", "sh")
    ]


def words(line):
    return "".join(NUMBER.sub("#", line).split())


def agrees(shown, printed):
    """The words must be the same. The numbers may differ as much as those of another fit do."""
    ours, theirs = ([float(n.replace(",", "")) for n in NUMBER.findall(line)] for line in (shown, printed))
    return words(shown) == words(printed) and ours == pytest.approx(theirs, rel=0.25, abs=0.05)


@pytest.mark.parametrize("page", [*filter(blocks, PAGES)], ids=lambda page: page.stem)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    plt.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    for block, shown in blocks(page):
        if block.info == "python":
            with redirect_stdout(io.StringIO()) as output:
                # The blank lines make a traceback point at the page's own line.
                exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), namespace)
            printed = output.getvalue().splitlines()
            for line in shown:
                assert line == "..." or any(agrees(line, other) for other in printed), output.getvalue()
        else:
            for command in re.findall(r"^coverfold .*", block.content.replace("\\\n", " "), re.MULTILINE):
                subprocess.run(command, shell=True, check=True)
    plt.close("all")


@pytest.mark.parametrize("package", [cf, cf.datasets, evaluation, cf.plots], ids=lambda p: p.__name__)
def test_the_reference_lists_every_public_name(package):
    listed = re.findall(r"^   (?:~\S+\.)?(\w+)$", (DOCS / "api.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert {name for name in package.__all__ if callable(getattr(package, name))} <= set(listed)
