"""Makes this process's copy the test database of pytest-django. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any


def use_copies_as_test_databases(names: Sequence[str]) -> None:
    """Treats each alias whose NAME is one of these copies as `--reuse-db` would, and leaves the others alone.

    Call this just before Django creates its test databases, when pytest-django has added its suffixes.
    """
    conf = sys.modules.get("django.conf")
    if not names or conf is None or not conf.settings.configured:
        return
    from django.db import connections

    for alias, settings in conf.settings.DATABASES.items():
        if settings.get("NAME") in names:
            connection = connections[alias]
            connection.settings_dict["TEST"]["NAME"] = connection.settings_dict["NAME"]
            _always_keep(connection.creation)


def _always_keep(creation: Any) -> None:
    """Forces `keepdb` for one alias. Django and pytest-django offer it only for all aliases at once."""
    create, destroy = creation.create_test_db, creation.destroy_test_db

    def create_test_db(*arguments: object, **options: object) -> object:
        return create(*arguments[:3], **{**options, "keepdb": True})

    def destroy_test_db(*arguments: object, **options: object) -> object:
        return destroy(*arguments[:2], **{**options, "keepdb": True})

    creation.create_test_db, creation.destroy_test_db = create_test_db, destroy_test_db
