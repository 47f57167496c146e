"""Makes pytest wait for the project's lock. PYTEST_DONT_REWRITE

Every pytest in the environment imports this module, so whatever starts a process is imported only when needed.
"""

from __future__ import annotations

from collections.abc import Generator

import pytest

from runlock._locker import Locker
from runlock._needs import WHOLE_PROJECT, parse_rules, resource_name
from runlock._start import Start, how_pytest_was_started

# The options with which pytest runs no test.
_ONLY_LOOKS = (
    "cacheshow",
    "collectonly",
    "help",
    "markers",
    "setupplan",
    "show_fixtures_per_test",
    "showfixtures",
    "version",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    purpose = "wait for the project's lock, and hold it while the tests run"
    group = parser.getgroup("runlock")
    group.addoption("--runlock", action="store_const", const=True, help=purpose)
    group.addoption("--no-runlock", action="store_const", const=False, dest="runlock", help="take no lock")
    parser.addini("runlock", purpose, type="bool", default=False)
    parser.addini(
        "runlock_use", "take these resources of the project, in place of its whole lock", type="args"
    )
    parser.addini(
        "runlock_needs", "RESOURCE: the markers and fixtures with which a test needs it", type="linelist"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "runlock(*resources): wait for these resources, or with none for the whole project"
    )


def _is_turned_off(config: pytest.Config, start: Start) -> bool:
    options = config.known_args_namespace
    is_only_watching = getattr(options, "looponfail", False) and start is not Start.ROUND
    is_only_looking = any(getattr(options, name, False) for name in _ONLY_LOOKS)
    return options.runlock is False or is_only_watching or is_only_looking


def _wants_project(config: pytest.Config) -> bool:
    try:
        return bool(config.known_args_namespace.runlock or config.getini("runlock"))
    except (TypeError, ValueError, pytest.UsageError) as error:
        raise pytest.UsageError(f"the setting `runlock` must be true or false: {error}") from None


def _early_needs(config: pytest.Config) -> set[str]:
    """What is to be had before any conftest.py is loaded."""
    wants_project = _wants_project(config)
    resources = {resource_name(name) for word in config.getini("runlock_use") for name in word.split(",")}
    resources.discard("")
    return resources or ({WHOLE_PROJECT} if wants_project else set())


def _begin(config: pytest.Config, args: list[str], start: Start) -> None:
    rules = parse_rules(config.getini("runlock_needs"))
    if start is Start.WORKER:
        from runlock._xdist import Worker

        config.pluginmanager.register(Worker(rules))
        return
    locker = Locker(config, start, rules)
    config.pluginmanager.register(locker)
    if needs := _early_needs(config):
        from runlock._hold import NotHeld
        from runlock._session import run_nothing

        try:
            locker.take(needs)
        except NotHeld as refusal:
            run_nothing(config, args, refusal.status)


# As the outermost wrapper, this runs before any conftest.py is loaded and before output is captured.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Generator[None]:
    start = how_pytest_was_started()
    if not _is_turned_off(early_config, start):
        _begin(early_config, args, start)
    yield
