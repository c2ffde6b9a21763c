"""A program that was written against a release keeps working."""

from pathlib import Path

from promises.surface import surface

LISTED = (Path(__file__).parent / "surface.txt").read_text().splitlines()


def test_nothing_that_was_released_has_gone_or_changed():
    assert sorted(set(LISTED) - set(surface())) == []


def test_nothing_has_become_public_by_accident():
    """To release something on purpose, add its lines to surface.txt. No line ever leaves it."""
    assert sorted(set(surface()) - set(LISTED)) == []
