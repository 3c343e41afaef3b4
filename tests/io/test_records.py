"""What each kind of record holds is fixed, whatever becomes of the classes."""

from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest

from coverfold.io.model.records import KINDS, UPGRADES, attributes, evaluator

SAVED = Path(__file__).parent / "saved"
LISTED = {kind: names for kind, *names in map(str.split, (SAVED / "records.txt").read_text().splitlines())}


def test_records_have_the_listed_fields():
    """A line of a released kind never changes. A record with other fields is a new version, on a new line."""
    assert {kind: sorted(attributes(kind)) for kind in KINDS.values()} == {
        kind: names for kind, names in LISTED.items() if kind not in UPGRADES
    }


@pytest.mark.parametrize("kind", KINDS.values())
def test_a_record_holds_every_field_of_its_class(kind):
    cls, held = evaluator(kind), sorted(attributes(kind).values())
    assert KINDS[f"{cls.__module__}:{cls.__qualname__}"] == kind
    if is_dataclass(cls):
        assert held == sorted(field.name for field in fields(cls) if field.init)
