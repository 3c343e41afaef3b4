"""Everything in the API reference has Parameters, Returns and an example. Pytest runs the examples."""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest


def listed():
    module = None
    for line in (Path(__file__).parents[1] / "docs" / "api.md").read_text().splitlines():
        if found := re.match(r"\.\. currentmodule:: (\S+)", line):
            module = found[1]
        elif found := re.match(r"   ~?([\w.]+)$", line):
            yield f"{module}.{found[1]}"


def callables(name):
    """It, and the public methods that it has from this library."""
    thing = resolve_name(name)
    yield name, thing
    for key, member in inspect.getmembers(thing) if inspect.isclass(thing) else ():
        is_ours = (getattr(member, "__module__", None) or "").startswith("coverfold")
        is_field = key in getattr(thing, "__dataclass_fields__", ())
        if (
            is_ours
            and callable(member)
            and inspect.isroutine(member)
            and not is_field
            and not key.startswith("_")
        ):
            yield f"{name}.{key}", member


def missing_parts(thing):
    text, missing = inspect.getdoc(thing) or "", []
    is_result = inspect.isclass(thing) and "Attributes\n" in text and "Parameters\n" not in text
    if not is_result and not inspect.isabstract(thing):
        signature = inspect.signature(thing)
        described = " ".join(re.findall(r"^[*\w][*\w, ]*", text.partition("Parameters\n")[2], re.M))
        names = [name for name in signature.parameters if name != "self"]
        missing += [name for name in names if not re.search(rf"\b{name}\b", described)]
        if inspect.isroutine(thing) and signature.return_annotation not in (None, "None"):
            missing += ["Returns"] * ("Returns\n" not in text)
    return missing + ["Examples"] * (">>> " not in text)


@pytest.mark.parametrize("name", list(listed()))
def test_it_is_documented(name):
    assert {key: parts for key, thing in callables(name) if (parts := missing_parts(thing))} == {}
