"""Finds the project's settings files and its imported modules. PYTEST_DONT_REWRITE

Every pytest runs this code, so it only checks whether files exist. The binary reads them.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path

import pytest

_SETTINGS_FILE = ".runlock.toml"
_REPOSITORY_FOLDERS = (".git", ".jj")
_LIBRARY_FOLDERS = ("site-packages", "dist-packages")


def folder_of_tests(config: pytest.Config) -> Path:
    """Returns the folder that identifies the project, preferring the paths of tests to the current folder.

    An editor may start pytest outside the project, and `-c` or `--rootdir` may point outside it.
    """
    started_in = config.invocation_params.dir
    words = config.known_args_namespace.file_or_dir
    if not words and started_in == config.rootpath:
        words = config.getini("testpaths")
    paths = [started_in / str(word).partition("::")[0] for word in words]
    folders = [(path if path.is_dir() else path.parent).resolve() for path in paths if path.exists()]
    # Try folders inside pytest's root first. The value of an option that only a conftest.py defines looks
    # like a path of tests too.
    folders.sort(key=lambda folder: not folder.is_relative_to(config.rootpath))
    return next((folder for folder in folders if _top(folder)), started_in)


def has_settings_file(folder: Path) -> bool:
    """Returns whether a .runlock.toml applies. If none does, a pytest with no settings skips the binary."""
    return bool(_with_settings_file(_at_and_above(folder), folder))


def folders_with_unread_file(folder: Path, items: Iterable[pytest.Item]) -> list[Path]:
    """Returns the folders above these tests that have a settings file which a call for `folder` does not read."""
    read = set(_at_and_above(folder))
    unread: set[Path] = set()
    for place in {path.parent for path in {item.path for item in items}}:
        while place not in read and place not in unread:
            unread.add(place)
            place = place.parent
    return sorted(_with_settings_file(unread, folder))


def imported_modules(folder: Path) -> set[str]:
    """The names of the project's own modules that Python has imported, apart from the script that started it."""
    top = os.path.join(os.path.realpath(_top(folder) or folder), "")
    # Python itself, or packages from `pip install --target`, may be inside the project.
    installed = [Path(os.__file__).parent, Path(pytest.__file__).parents[1], Path(__file__).parents[1]]
    libraries = tuple(os.path.join(os.path.realpath(library), "") for library in installed)
    libraries = tuple(library for library in libraries if not top.startswith(library))

    def is_own(place: str) -> bool:
        if any(name in _LIBRARY_FOLDERS for name in place.split(os.sep)):
            return False
        place = os.path.join(os.path.realpath(place), "")
        # Hidden folders hold tools, such as an editor's plugin for pytest.
        return place.startswith(top) and not place.startswith(libraries) and "/." not in place[len(top) - 1 :]

    main = sys.modules.get("__main__")
    by_folder: dict[str, list[str]] = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__file__", None)
        if isinstance(file, str) and os.path.isabs(file) and module is not main:
            by_folder.setdefault(os.path.dirname(file), []).append(name)
    return {name for place, names in by_folder.items() if is_own(place) for name in names}


def _at_and_above(folder: Path) -> list[Path]:
    return [folder, *folder.parents]


def _nearest_with(folder: Path, *names: str) -> Path | None:
    places = _at_and_above(folder)
    return next((place for place in places for name in names if os.path.lexists(f"{place}/{name}")), None)


def _top(folder: Path) -> Path | None:
    """The top of the worktree, or outside a repository the folder of the settings file."""
    return _nearest_with(folder, *_REPOSITORY_FOLDERS) or _nearest_with(folder, _SETTINGS_FILE)


def _with_settings_file(places: Iterable[Path], folder: Path) -> list[Path]:
    """Returns the places that have a settings file, either in this worktree or in the main worktree."""
    top = _nearest_with(folder, *_REPOSITORY_FOLDERS)
    main = _main_worktree(top) if top else None

    def has_file(place: Path) -> bool:
        if os.path.lexists(f"{place}/{_SETTINGS_FILE}"):
            return True
        if top and main and place.is_relative_to(top):
            return os.path.lexists(main / place.relative_to(top) / _SETTINGS_FILE)
        return False

    return [place for place in places if has_file(place)]


def _main_worktree(top: Path) -> Path | None:
    """Returns None unless `top` is a linked worktree of git or a second workspace of Jujutsu."""
    with contextlib.suppress(OSError):
        git_folder = top / _path_in(top / ".git").removeprefix("gitdir:").lstrip()
        return (git_folder / _path_in(git_folder / "commondir")).resolve().parent
    with contextlib.suppress(OSError):
        return (top / ".jj" / _path_in(top / ".jj/repo")).resolve().parent.parent
    return None


def _path_in(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).strip()
