import os

import pytest


@pytest.fixture(scope="session")
def django_db_modify_db_settings(request: pytest.FixtureRequest) -> None:
    """The settings were read before the lock was taken, so the database is named here."""
    from django.conf import settings

    settings.DATABASES["default"]["TEST"]["NAME"] = os.environ["SHOP_TEST_DB"]
    # Under xdist, each worker adds its own name.
    request.getfixturevalue("django_db_modify_db_settings_parallel_suffix")


@pytest.fixture(scope="session")
def django_db_createdb(request: pytest.FixtureRequest) -> bool:
    """A database that another worktree has used since may have that branch's schema."""
    return bool(request.config.getoption("create_db")) or os.environ["RUNLOCK_WARM"] != "1"
