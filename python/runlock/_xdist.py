"""Under xdist, the workers find out what the tests need, and the controller takes it for all. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import pytest

from runlock._needs import needs_of

if TYPE_CHECKING:
    from runlock._locker import Locker

# The name under which a worker finds its channel to the controller.
_CHANNEL = "runlock_channel"


class Controller:
    """It waits until every worker has collected, so that all their processes become the run's."""

    def __init__(self, locker: Locker) -> None:
        self._locker = locker
        self._channels: dict[Any, Any] = {}
        self._collecting: set[Any] = set()
        self._waiting: list[Any] = []
        self._needs: set[str] = set()
        self._pids: list[int] = []
        self._variables: dict[str, str] = {}

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._channels[node] = node.workerinput[_CHANNEL] = node.gateway.newchannel()
        self._collecting.add(node)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        channel = self._channels[node]
        try:
            # A worker sends this before it says that it has collected, unless it lacks the plugin.
            message = channel.receive(timeout=0)
        except (channel.TimeoutError, EOFError):
            pass
        else:
            if "problem" in message:
                raise pytest.UsageError(message["problem"])
            self._needs.update(message["needs"])
            self._pids.append(message["pid"])
            self._waiting.append(channel)
        self._collecting.discard(node)
        if not self._collecting:
            self._answer()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._collecting.discard(node)

    def _answer(self) -> None:
        self._variables.update(self._locker.take_or_exit(self._needs, self._pids))
        while self._waiting:
            channel = self._waiting.pop()
            if not channel.isclosed():
                channel.send(self._variables)


class Worker:
    def __init__(self, rules: dict[str, set[str]]) -> None:
        self._rules = rules
        self._awaited: Any = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        channel = getattr(session.config, "workerinput", {}).pop(_CHANNEL, None)
        if channel is None:
            return
        try:
            needs = needs_of(session.items, self._rules)
        except pytest.UsageError as error:
            channel.send({"problem": str(error)})
            return
        channel.send({"needs": sorted(needs), "pid": os.getpid()})
        self._awaited = channel if needs else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self) -> None:
        if self._awaited:
            os.environ.update(self._awaited.receive())
            self._awaited = None
