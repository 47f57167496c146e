"""Decides when a pytest takes which lock. PYTEST_DONT_REWRITE"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pytest

from runlock._needs import WHOLE_PROJECT, needs_of
from runlock._start import Start

if TYPE_CHECKING:
    from runlock._session import SessionHolds


class Locker:
    """A plugin that takes what the selected tests need, before the first of them runs."""

    def __init__(self, config: pytest.Config, start: Start, rules: dict[str, set[str]]) -> None:
        self._config = config
        self._start = start
        self._rules = rules
        self._had: set[str] = set()
        self._holds: SessionHolds | None = None

    def take(self, needs: set[str], workers: Sequence[int] = ()) -> dict[str, str]:
        """Takes what is not had yet, all at once, and returns its variables. It raises NotHeld otherwise."""
        missing = needs - self._had
        if not missing:
            return {}

        from runlock._session import SessionHolds

        options = [f"--use={name}" for name in sorted(missing - {WHOLE_PROJECT})]
        if WHOLE_PROJECT in missing and options:
            options.append("--scope=project")
        # Joining this pytest's own hold on some resources would not give it the whole project.
        if not (WHOLE_PROJECT in missing and self._had):
            options.append("--join")
        options += [f"--companion={pid}" for pid in workers]
        self._holds = self._holds or SessionHolds(self._config, self._start)
        variables = self._holds.take(options)
        self._had |= missing
        return variables

    def take_or_exit(self, needs: set[str], workers: Sequence[int] = ()) -> dict[str, str]:
        if needs <= self._had:
            return {}

        from runlock._hold import NotHeld

        try:
            return self.take(needs, workers)
        except NotHeld as refusal:
            pytest.exit("the lock was not had, so no test was run", refusal.status)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        # xdist's controller collects nothing, and under pytest 7 has no list of items at all.
        items = getattr(session, "items", ())
        if not session.testsfailed or self._config.option.continue_on_collection_errors:
            self.take_or_exit(needs_of(items, self._rules))

    # xdist starts its workers in this hook, last.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if self._config.pluginmanager.has_plugin("dsession") and self._config.option.dist != "no":
            from runlock._xdist import Controller

            self._config.pluginmanager.register(Controller(self))
