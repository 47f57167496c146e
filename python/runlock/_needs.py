"""What the selected tests need: `runlock_needs` and the marker. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import sys
from collections.abc import Iterable

import pytest

# Among the names of resources, this stands for the whole project.
WHOLE_PROJECT = ""


class Rules:
    """Each marker or fixture that `runlock_needs` names, with the resources that it needs."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._needs: dict[str, set[str]] = {}
        for line in lines:
            resource, _, signs = line.rpartition(":")
            names = signs.replace(",", " ").split()
            if not resource.strip() or not names:
                raise pytest.UsageError(
                    f"runlock_needs: write RESOURCE: MARKERS AND FIXTURES, such as 'db: django_db', not {line!r}"
                )
            # pytest-django fetches this fixture for every test that it gives a database.
            if "django_db" in names:
                names.append("django_db_setup")
            for name in names:
                self._needs.setdefault(name, set()).add(resource.strip())

    def resources(self) -> list[str]:
        return sorted(set().union(*self._needs.values()))

    def needs_of_fixture(self, name: str) -> set[str]:
        return self._needs.get(name, set())

    def needs_of(self, items: Iterable[pytest.Item]) -> set[str]:
        needs: set[str] = set()
        for item in items:
            for marker in item.iter_markers():
                if marker.name == "runlock":
                    needs |= _named_by(marker, item)
                needs.update(self._needs.get(marker.name, ()))
            for fixture in self._needs.keys() & getattr(item, "fixturenames", ()):
                needs |= self._needs[fixture]
            if "django_db" in self._needs and _is_django_database_case(item):
                needs |= self._needs["django_db"]
        return needs


def _is_django_database_case(item: pytest.Item) -> bool:
    """Returns whether the test is in one of Django's database test classes.

    pytest-django gives such tests no marker and no fixture. TestCase is a subclass of TransactionTestCase.
    """
    base = getattr(sys.modules.get("django.test"), "TransactionTestCase", None)
    case = getattr(item, "cls", None)
    return base is not None and case is not None and issubclass(case, base)


def _named_by(marker: pytest.Mark, item: pytest.Item) -> set[str]:
    if marker.kwargs or not all(isinstance(name, str) and name.strip() for name in marker.args):
        raise pytest.UsageError(
            f'{item.nodeid}: the marker runlock takes names of resources, as in @pytest.mark.runlock("db")'
        )
    return {name.strip() for name in marker.args} or {WHOLE_PROJECT}
