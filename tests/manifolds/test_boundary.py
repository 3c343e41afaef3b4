"""Outside `manifolds/`, nothing asks which manifold it holds, and nothing knows of calms."""

import ast
import re
from pathlib import Path

import pytest

import coverfold as cf
from coverfold.manifolds.layout import LAYOUTS

ROOT = Path(cf.__file__).parent
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in sorted(ROOT.rglob("*.py"))
    if path.parent.name != "manifolds"
}
# For each file that may say "calm", what its lines that do so must hold.
CALMS = {
    "cli/options.py": r'Literal\["calm", "north"\]',  # The values of --zero
    "datasets/__init__.py": r"A calm is \(0, 0\)",  # It describes the winds.
    "estimators/dask_frames.py": r"holds?_calm|hold the calm",
    "inputs/cells.py": r'"calm"',  # A word that weather files have in their cells, in any column
    "io/convert.py": r'"calm"',
    "sets/readings.py": r'holds_calm|holds the calm|\["calm"\]',
}


def subclasses(cls):
    for child in cls.__subclasses__():
        if child.__module__.startswith("coverfold"):
            yield from (child, *subclasses(child))


CLASSES = {cls.__name__ for cls in subclasses(cf.Manifold)}


def switches(source):
    """The lines that test for a class of manifold, or compare a name with a value of --manifold."""

    def mentions(node, names, texts):
        return any(
            getattr(part, "id", getattr(part, "attr", None)) in names
            or (isinstance(part, ast.Constant) and part.value in texts)
            for part in ast.walk(node)
        )

    lines = set()
    for node in ast.walk(ast.parse(source)):
        is_type_test = isinstance(node, ast.Call) and mentions(node.func, {"isinstance", "issubclass"}, ())
        is_test = is_type_test or isinstance(node, ast.Compare | ast.MatchClass | ast.MatchValue)
        if is_test and mentions(node, CLASSES, CLASSES | set(LAYOUTS)):
            lines.add(source.splitlines()[node.lineno - 1].strip())
    return lines


@pytest.mark.parametrize(
    "source",
    [
        "isinstance(m, Circle | list)",
        "m != mf.Sphere(2)",
        "type(m) is Product",
        "type(m).__name__ == 'SPD'",
        "form.name in ('pose', 'other')",
        "match m:\n case Factored(): pass",
        "match form.name:\n case 'torus': pass",
    ],
)
def test_a_switch_is_noticed(source):
    assert switches(source)


def test_nothing_asks_which_manifold_it_holds():
    assert {name: lines for name, source in SOURCES.items() if (lines := switches(source))} == {}


def test_nothing_knows_of_calms():
    lines = [
        f"{name}: {line.strip()}"
        for name, source in SOURCES.items()
        for line in source.splitlines()
        if re.search("(?<!lo)calm", line.lower()) and not (name in CALMS and re.search(CALMS[name], line))
    ]
    assert lines == []
