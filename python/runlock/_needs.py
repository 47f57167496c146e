"""What the selected tests need: `runlock_needs` and the marker. PYTEST_DONT_REWRITE"""

from __future__ import annotations

from collections.abc import Iterable

import pytest

# Among the names of resources, this stands for the whole project.
WHOLE_PROJECT = ""


def resource_name(typed: str) -> str:
    """runlock itself makes no difference between these spellings."""
    return typed.strip().casefold()


def parse_rules(lines: Iterable[str]) -> dict[str, set[str]]:
    """Each marker or fixture that `runlock_needs` names, with the resources that it needs."""
    rules: dict[str, set[str]] = {}
    for line in lines:
        resource, _, signs = line.rpartition(":")
        names = signs.replace(",", " ").split()
        if not resource.strip() or not names:
            raise pytest.UsageError(
                f"runlock_needs: write RESOURCE: MARKERS AND FIXTURES, such as 'db: django_db', not {line!r}"
            )
        for name in names:
            rules.setdefault(name, set()).add(resource_name(resource))
    return rules


def needs_of(items: Iterable[pytest.Item], rules: dict[str, set[str]]) -> set[str]:
    needs: set[str] = set()
    for item in items:
        for marker in item.iter_markers():
            if marker.name == "runlock":
                needs |= _named_by(marker, item)
            needs.update(rules.get(marker.name, ()))
        for fixture in rules.keys() & getattr(item, "fixturenames", ()):
            needs |= rules[fixture]
    return needs


def _named_by(marker: pytest.Mark, item: pytest.Item) -> set[str]:
    if marker.kwargs or not all(isinstance(name, str) and name.strip() for name in marker.args):
        raise pytest.UsageError(
            f'{item.nodeid}: the marker runlock takes names of resources, as in @pytest.mark.runlock("db")'
        )
    return {resource_name(name) for name in marker.args} or {WHOLE_PROJECT}
