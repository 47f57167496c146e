"""Keeps other plugins and the project's code from replacing a resource's variables. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any

import pytest

from runlock._project import imported_modules

# The modules of python-dotenv and django-environ that copy a .env file into the environment.
_ENV_FILE_LOADERS = ("dotenv.main", "environ.environ")


class GivenVariables:
    def __init__(self, names: Iterable[str]) -> None:
        self._values = {name: os.environ[name] for name in names if name in os.environ}

    def _replaced(self) -> list[str]:
        # A value counts as unchanged if it still contains the original, ignoring any URL scheme. Adding a
        # driver's name to the scheme, or a worker's suffix, still leads to this run's own data.
        return [
            name
            for name, value in self._values.items()
            if name not in os.environ or value.split("://", 1)[-1] not in os.environ[name]
        ]

    def replacement(self) -> str | None:
        """Returns an error message if a variable has been replaced, and otherwise None."""
        names = ", ".join(self._replaced())
        if not names:
            return None
        return (
            f"runlock: the project's code has replaced {names}, which a resource of .runlock.toml sets, so "
            "no tests ran; make the code keep variables that are already set, for example with "
            "os.environ.setdefault"
        )

    def keep_from_env_files(self, config: pytest.Config) -> None:
        """Makes the loaders of .env files skip these variables, even if they are told to override.

        A check afterwards would come too late for a fixture that loads the file and then empties the database.
        The project's own assignments still take effect, because a test may mean to change a value.
        """
        guarded = self._values
        original: Any = type(os.environ)

        def set_item(environ: Any, name: str, value: str) -> None:
            if name not in guarded or not _is_called_by_loader():
                original.__setitem__(environ, name, value)

        os.environ.__class__ = type(original.__name__, (original,), {"__setitem__": set_item})
        config.add_cleanup(lambda: setattr(os.environ, "__class__", original))

    def put_back_after_early_hooks(self, config: pytest.Config, folder: Path) -> None:
        """Restores the variables after each `pytest_load_initial_conftests` hook of another plugin.

        pytest-env sets its variables in one such hook, and pytest-django reads the settings in a later one.
        """
        for hook in _early_hooks_of_other_plugins(config):
            if not _is_wrapper(hook):
                hook.function = self._putting_back(hook.function, folder)

    def _putting_back(self, function: Callable[..., object], folder: Path) -> Callable[..., object]:
        def hook(*arguments: object) -> object:
            modules_before = set(sys.modules)
            result = function(*arguments)
            # Restore the values only if the hook imported none of the project's modules. Such a module may
            # have read the wrong value, so in that case the change stays, and is reported later.
            if self._replaced() and imported_modules(folder) <= modules_before:
                os.environ.update(self._values)
            return result

        return hook


def _is_called_by_loader() -> bool:
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__") in _ENV_FILE_LOADERS for frame, _ in frames)


def _early_hooks_of_other_plugins(config: pytest.Config) -> list[Any]:
    hooks = config.hook.pytest_load_initial_conftests.get_hookimpls()
    return [hook for hook in hooks if not hook.function.__module__.startswith(("_pytest.", "runlock."))]


def _is_wrapper(hook: Any) -> bool:
    return bool(hook.hookwrapper or getattr(hook, "wrapper", False))


def skip_early_hooks(config: pytest.Config) -> None:
    """Disables other plugins' early hooks in a pytest that did not get the lock.

    Otherwise pytest-cov's hook would erase the coverage data of the run that has the lock.
    """
    for hook in _early_hooks_of_other_plugins(config):
        hook.function = _empty_wrapper if _is_wrapper(hook) else _empty_hook


def _empty_hook(*_arguments: object) -> None:
    pass


def _empty_wrapper(*_arguments: object) -> Generator[None, Any, Any]:
    return (yield)
