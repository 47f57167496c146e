"""The runlock binary and its pytest plugin. There is no Python API. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder


class _PlainImports:
    """An import finder that loads this package's modules, and no others, before pytest's import hook sees them.

    pytest's hook takes three times as long for each module. It also ignores the installed bytecode, so if it
    cannot write its own, as in many containers, it compiles the whole plugin in every session.
    """

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("runlock.") else None

    @classmethod
    def end(cls) -> None:
        """Removes the finder, so that no test sees it.

        If it stayed, it would also keep pytest's modules alive, which slows Python's exit.
        """
        if cls in sys.meta_path:
            sys.meta_path.remove(cls)


sys.meta_path.insert(0, _PlainImports)
