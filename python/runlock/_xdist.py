"""The two ends of the plugin under xdist. PYTEST_DONT_REWRITE

The workers find out what the tests need, and the controller locks it. Each worker also takes a database of its own.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pytest

from runlock import _databases
from runlock._binary import BinaryFailed
from runlock._start import RUNLOCK_FAILED, NotHeld, worker_input

# The name under which a worker finds its channel to the controller.
_CHANNEL = "runlock_channel"
# The name under which the replacement for a crashed worker finds the variables, if the lock is already held.
_VARIABLES = "runlock_variables"
# The name under which a worker finds the plan for the databases, and its own place in that plan.
_DATABASES = "runlock_databases"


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
        self._first_workers = 0
        self._planned: dict[str, str] = {}
        # The variables that point at each worker's databases, until a test fails in that worker.
        self._databases: dict[Any, dict[str, str]] = {}

    # This is the last hook before the workers start. Any earlier one may still prepare the run's own database.
    @pytest.hookimpl(optionalhook=True, trylast=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[object]) -> None:
        self._first_workers = len(specs)
        try:
            self._planned = _databases.plan(len(specs))
        except BinaryFailed as failure:
            pytest.exit(str(failure), RUNLOCK_FAILED)

    @pytest.hookimpl(optionalhook=True, trylast=True)
    def pytest_configure_node(self, node: Any) -> None:
        number = len(self._channels)
        node.workerinput[_DATABASES] = self._planned, number, number >= self._first_workers
        self._channels[node] = node.workerinput[_CHANNEL] = node.gateway.newchannel()
        # Give a replacement worker its variables in `workerinput`, because xdist may send it tests without
        # ever reporting that it has collected. The channel cannot be used yet, because execnet drops messages
        # for a channel that the worker has not received.
        if self._has_answered:
            node.workerinput[_VARIABLES] = dict(self._variables)
        else:
            self._waiting.append(self._channels[node])
            self._collecting.add(node)

    def _read_message(self, node: Any) -> None:
        """Handles the one message that a worker sends, if it has arrived and has not been handled yet."""
        channel = self._channels[node]
        try:
            message = channel.receive(timeout=0)
        except (channel.TimeoutError, EOFError):
            return
        if "misuse" in message:
            raise pytest.UsageError(message["misuse"])
        if message["problem"]:
            pytest.exit(message["problem"], RUNLOCK_FAILED)
        self._needs.update(message["needs"])
        self._pids.append(message["pid"])
        self._databases[node] = message["databases"]

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        # A worker sends its message before it says that it has collected, unless it lacks the plugin.
        self._read_message(node)
        self._collecting.discard(node)
        if not self._collecting:
            self._answer()

    # xdist also reports a failure for the test that a crashed worker was running.
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        node = getattr(report, "node", None)
        if report.failed and node in self._channels:
            self._read_message(node)
            _databases.note_failure(self._databases.pop(node, {}))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        self._collecting.discard(node)
        # End the session if the worker has refused to start. Otherwise xdist would replace it again and again.
        if error:
            self._read_message(node)

    def _answer(self) -> None:
        self._variables.update(self._take(self._needs, self._pids))
        self._has_answered = True
        while self._waiting:
            # Sending fails if the worker has crashed during collection.
            with contextlib.suppress(OSError):
                self._waiting.pop().send(self._variables)


class Worker:
    def __init__(self) -> None:
        # Remove runlock's entries from `workerinput`, because the project's hooks may expect only plain data
        # there.
        given = worker_input()
        self._channel = given.pop(_CHANNEL, None)
        self._variables: dict[str, str] | None = given.pop(_VARIABLES, None)
        self._place_in_plan = given.pop(_DATABASES, None)
        self._must_wait = False
        # The variables that point at this worker's own databases. There are none if the workers share.
        self.databases: dict[str, str] = {}

    def take_databases(self, folder: Path) -> None:
        """Points the variables at this worker's databases. If that fails, tells the controller and raises NotHeld."""
        if self._place_in_plan is None:
            return
        planned, number, is_replacement = self._place_in_plan
        try:
            self.databases = _databases.enter(planned, number, is_replacement, folder)
        except BinaryFailed as failure:
            self._channel.send({"problem": str(failure)})
            raise NotHeld(RUNLOCK_FAILED) from None
        os.environ.update(self.databases)

    def report(self, find_needs: Callable[[], set[str]], problem: str | None) -> set[str]:
        """Tells the controller what the collected tests need, and returns those needs."""
        if self._channel is None:
            return set()
        try:
            needs = find_needs()
        except pytest.UsageError as error:
            self._channel.send({"misuse": str(error)})
            return set()
        self._channel.send(
            {"needs": sorted(needs), "pid": os.getpid(), "problem": problem, "databases": self.databases}
        )
        self._must_wait = bool(needs or problem)
        return needs

    def await_variables(self) -> dict[str, str]:
        if not self._must_wait:
            return {}
        self._must_wait = False
        return dict(self._channel.receive()) if self._variables is None else self._variables
