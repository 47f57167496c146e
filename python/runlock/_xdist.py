"""Under xdist, the workers find out what the tests need, and the controller locks it. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import pytest

from runlock._start import RUNLOCK_FAILED

# The name under which a worker finds its channel to the controller.
_CHANNEL = "runlock_channel"
# The name under which the replacement for a crashed worker finds the variables, if the lock is already held.
_VARIABLES = "runlock_variables"


class Controller:
    """Takes the lock once every worker has collected its tests, so that all the workers become part of the run."""

    def __init__(self, take: Callable[[set[str], Sequence[int]], dict[str, str]]) -> None:
        self._take = take
        self._channels: dict[Any, Any] = {}
        self._collecting: set[Any] = set()
        self._has_answered = False
        self._waiting: list[Any] = []
        self._needs: set[str] = set()
        self._pids: list[int] = []
        self._variables: dict[str, str] = {}

    @pytest.hookimpl(optionalhook=True, trylast=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._channels[node] = node.workerinput[_CHANNEL] = node.gateway.newchannel()
        # Give a replacement worker its variables in `workerinput`, because xdist may send it tests without
        # ever reporting that it has collected. The channel cannot be used yet, because execnet drops messages
        # for a channel that the worker has not received.
        if self._has_answered:
            node.workerinput[_VARIABLES] = dict(self._variables)
        else:
            self._waiting.append(self._channels[node])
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
            if "misuse" in message:
                raise pytest.UsageError(message["misuse"])
            if message["problem"]:
                pytest.exit(message["problem"], RUNLOCK_FAILED)
            self._needs.update(message["needs"])
            self._pids.append(message["pid"])
        self._collecting.discard(node)
        if not self._collecting:
            self._answer()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._collecting.discard(node)

    def _answer(self) -> None:
        self._variables.update(self._take(self._needs, self._pids))
        self._has_answered = True
        while self._waiting:
            channel = self._waiting.pop()
            if not channel.isclosed():
                channel.send(self._variables)


class Worker:
    def __init__(self, config: pytest.Config) -> None:
        # Remove runlock's entries from `workerinput`, because the project's hooks may expect only plain data
        # there.
        given = getattr(config, "workerinput", {})
        self._channel = given.pop(_CHANNEL, None)
        self._variables: dict[str, str] | None = given.pop(_VARIABLES, None)
        self._must_wait = False

    def report(self, find_needs: Callable[[], set[str]], problem: str | None) -> set[str]:
        """Tells the controller what the collected tests need, and returns those needs."""
        if self._channel is None:
            return set()
        try:
            needs = find_needs()
        except pytest.UsageError as error:
            self._channel.send({"misuse": str(error)})
            return set()
        self._channel.send({"needs": sorted(needs), "pid": os.getpid(), "problem": problem})
        self._must_wait = bool(needs or problem)
        return needs

    def await_variables(self) -> dict[str, str]:
        if not self._must_wait:
            return {}
        self._must_wait = False
        return dict(self._channel.receive()) if self._variables is None else self._variables
