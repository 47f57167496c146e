"""Makes pytest wait for the project's lock. PYTEST_DONT_REWRITE

The plugin only passes its settings on: the binary decides what they take. Every pytest in the environment imports
this module, so whatever starts a process is imported only when needed.
"""

from __future__ import annotations

import sys
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from runlock import _PlainImports
from runlock._project import folder_of_tests, folders_with_unread_file, has_settings_file
from runlock._start import Start, how_pytest_was_started

if TYPE_CHECKING:
    from runlock._locker import Locker

# The options with which pytest imports the project's code, and runs no test.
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
# The second option is pytest-django's `--create-db`.
_MEANS_FRESH = ("runlock_fresh", "create_db")
_NOT_SET = object()
# How and where pytest was started. It is kept while the plugin is dormant, which means that no setting asks
# for a lock but a marker still might.
_DORMANT: pytest.StashKey[tuple[Start, Path]] = pytest.StashKey()


def __dir__() -> list[str]:
    """Lists only the hooks. That saves time, because pytest examines each name twice, for hooks and fixtures."""
    return [name for name in globals() if name.startswith("pytest_")]


def pytest_addoption(parser: pytest.Parser) -> None:
    purpose = "wait for the project's lock, and hold it while the tests run"
    group = parser.getgroup("runlock")
    group.addoption("--runlock", action="store_const", const=True, help=purpose)
    opposite = "take no lock, and set none of the variables in .runlock.toml"
    group.addoption("--no-runlock", action="store_const", const=False, dest="runlock", help=opposite)
    fresh = "run the setup of the project's resources again, as `runlock --fresh` does"
    group.addoption("--runlock-fresh", action="store_true", help=fresh)
    parser.addini("runlock", f"{purpose} (default: as .runlock.toml says)", type="bool", default=_NOT_SET)
    parser.addini("runlock_use", "use these resources of the project", type="args")
    parser.addini(
        "runlock_needs",
        "the markers and fixtures that need each resource, as in 'db: django_db'",
        type="linelist",
    )


def pytest_configure(config: pytest.Config) -> None:
    _PlainImports.end()
    config.addinivalue_line(
        "markers", "runlock(*resources): wait for these resources, or for the whole project if you list none"
    )


def _switch(config: pytest.Config) -> object:
    try:
        return config.known_args_namespace.runlock or config.getini("runlock")
    except (TypeError, ValueError, pytest.UsageError) as error:
        raise pytest.UsageError(f"the setting `runlock` must be true or false: {error}") from None


def _used_names(config: pytest.Config) -> list[str]:
    return [name for word in config.getini("runlock_use") for name in word.split(",") if name.strip()]


def _has_any_setting(config: pytest.Config, folder: Path) -> bool:
    switch = _switch(config)
    if switch is True or _used_names(config) or config.getini("runlock_needs"):
        return True
    return switch is not False and has_settings_file(folder)


def _options_for_binary(config: pytest.Config) -> list[str]:
    from runlock._needs import Rules

    switch = _switch(config)
    names = _used_names(config)
    words = [f"--use={name}" for name in names]
    if switch is True and not names:
        words.append("--plain")
    words += [f"--may-need={name}" for name in Rules(config.getini("runlock_needs")).resources()]
    if switch is False:
        words.append("--opted-out")
    if _only_looks(config):
        words.append("--only-looks")
    elif any(getattr(config.known_args_namespace, name, False) for name in _MEANS_FRESH):
        words.append("--fresh")
    return words


def _only_looks(config: pytest.Config) -> bool:
    return any(getattr(config.known_args_namespace, name, False) for name in _ONLY_LOOKS)


def _is_only_watching(config: pytest.Config, start: Start) -> bool:
    return getattr(config.known_args_namespace, "looponfail", False) and start is not Start.ROUND


def _warn_of_variables_not_given(config: pytest.Config, folder: Path) -> None:
    if has_settings_file(folder) and not _only_looks(config):
        from runlock._binary import ask

        if warning := ask(folder, ["--without-lock", *_options_for_binary(config)]):
            print(warning, file=sys.stderr)


def _new_locker(config: pytest.Config, start: Start, folder: Path) -> Locker:
    from runlock._locker import Locker

    locker = Locker(config, start, folder, _options_for_binary(config))
    config.pluginmanager.register(locker)
    return locker


def _wake(session: pytest.Session) -> None:
    start, folder = session.config.stash[_DORMANT]
    del session.config.stash[_DORMANT]
    _new_locker(session.config, start, folder).pytest_sessionstart(session)


# As the outermost wrapper, this runs before any conftest.py is loaded and before output is captured.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Generator[None]:
    start = how_pytest_was_started()
    if _is_only_watching(early_config, start):
        yield
        return

    folder = folder_of_tests(early_config)
    if early_config.known_args_namespace.runlock is False:
        if start is not Start.WORKER:
            _warn_of_variables_not_given(early_config, folder)
        yield
        return

    if start is not Start.WORKER and not _has_any_setting(early_config, folder):
        early_config.stash[_DORMANT] = start, folder
        yield
        return

    if start is Start.WORKER:
        locker = _new_locker(early_config, start, folder)
        locker.start_worker(args)
    else:
        from runlock._hold import Hold

        # Start the hold first, so that the locker's module is imported while the binary works.
        hold = Hold(folder, _options_for_binary(early_config))
        locker = _new_locker(early_config, start, folder)
        locker.wait_before_imports(hold, args)
    yield
    locker.refuse_if_replaced_at_start()


# Under xdist, always create the controller's locker. Only the workers see the markers, and they report to it.
@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    if _DORMANT in session.config.stash and session.config.pluginmanager.has_plugin("dsession"):
        _wake(session)


@pytest.hookimpl(trylast=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    if _DORMANT not in session.config.stash:
        return
    _, folder = session.config.stash[_DORMANT]
    has_marker = any(item.get_closest_marker("runlock") for item in session.items)
    if has_marker or folders_with_unread_file(folder, session.items):
        _wake(session)
