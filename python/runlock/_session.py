"""The holds of one pytest session. PYTEST_DONT_REWRITE"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from runlock._hold import Hold
from runlock._start import Start


class SessionHolds:
    """A plugin that ends its holds with the session's status."""

    def __init__(self, config: pytest.Config, start: Start) -> None:
        self._config = config
        self._start = start
        self._holds: list[Hold] = []
        self._session: pytest.Session | None = None
        config.pluginmanager.register(self)

    def take(self, options: Sequence[str]) -> dict[str, str]:
        """Waits for the lock, and returns the run's variables."""
        hold = Hold([f"--project={_folder_of_tests(self._config)}", *options])
        if not self._holds:
            # Clean-ups run in reverse order, so one that is added early follows every other.
            self._config.add_cleanup(self._end)
        self._holds.append(hold)
        return hold.variables

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._session = session

    def _end(self) -> None:
        status = int(self._session.exitstatus if self._session else pytest.ExitCode.USAGE_ERROR)
        for hold in reversed(self._holds):
            if self._start is Start.CALL:
                hold.release(status)
            else:
                hold.keep_to_the_end(status)


def _folder_of_tests(config: pytest.Config) -> Path:
    """An editor may start pytest outside the project, and `-c` or `--rootdir` may point outside it."""
    started_in = config.invocation_params.dir
    paths = [started_in / str(word).partition("::")[0] for word in config.known_args_namespace.file_or_dir]
    folders = [(path if path.is_dir() else path.parent).resolve() for path in paths if path.exists()]
    # The value of an option that only a conftest.py knows looks like a path of tests too, so the likeliest come first.
    folders.sort(key=lambda folder: not folder.is_relative_to(config.rootpath))
    for folder in folders:
        if any((above / ".git").exists() for above in (folder, *folder.parents)):
            return folder
    return started_in


def run_nothing(config: pytest.Config, args: list[str], status: int) -> None:
    """Makes a pytest that did not get the lock go on, to nothing.

    An exception would not become the result of `pytest.main()`. The early hooks of other plugins are on their way
    already, so they are emptied: that of pytest-cov would erase the data of whoever has the lock.
    """
    config.known_args_namespace.noconftest = True
    args.clear()
    for hook in config.hook.pytest_load_initial_conftests.get_hookimpls():
        if not hook.function.__module__.startswith(("_pytest.", "runlock.")):
            is_wrapper = hook.hookwrapper or getattr(hook, "wrapper", False)
            setattr(hook, "function", _empty_wrapper if is_wrapper else _empty_hook)  # noqa: B010
    config.pluginmanager.register(_Refusal(status))


def _empty_hook(*_arguments: object) -> None:
    pass


def _empty_wrapper(*_arguments: object) -> Generator[None, Any, Any]:
    return (yield)


class _Refusal:
    def __init__(self, status: int) -> None:
        self._status = status

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self) -> int:
        return self._status
