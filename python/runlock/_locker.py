"""Takes the locks that a pytest session needs, as it learns what they are. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from runlock._binary import ask
from runlock._hold import Hold
from runlock._needs import WHOLE_PROJECT, Rules
from runlock._project import folders_with_unread_file, imported_modules
from runlock._start import RUNLOCK_FAILED, NotHeld, Start

if TYPE_CHECKING:
    from runlock._given import GivenVariables
    from runlock._xdist import Worker

# This variable tells xdist's workers which variables the project's code must not replace.
_GUARDED = "RUNLOCK_GUARDED"
# The values of the resources' variables when each module was imported. They matter if a program calls
# `pytest.main()` more than once.
_imported_with: dict[str, dict[str, str]] = {}


class Locker:
    """The plugin of one pytest session. It ends its holds with the session's status."""

    def __init__(self, config: pytest.Config, start: Start, folder: Path, options: Sequence[str]) -> None:
        """`options` holds pytest's settings, translated into the binary's options."""
        self._rules = Rules(config.getini("runlock_needs"))
        self._folder = folder
        self._config = config
        self._start = start
        self._options = options
        self._runs_tests = "--only-looks" not in options
        self._holds: list[Hold] = []
        self._asked: set[str] = set()
        self._given: GivenVariables | None = None
        self._worker: Worker | None = None
        self._session: pytest.Session | None = None
        self._refusal: int | None = None

    def __dir__(self) -> list[str]:
        """Lists only the hooks, because pytest examines every listed name, which takes time."""
        return [name for name in vars(Locker) if name.startswith("pytest_")]

    def _wait_for(self, hold: Hold) -> None:
        if not hold.wait():
            return
        if not self._holds:
            # Clean-ups run in reverse order, so adding this one early makes it run after all the others.
            self._config.add_cleanup(self._end)
        self._holds.append(hold)

    def wait_before_imports(self, hold: Hold, args: list[str]) -> None:
        try:
            self._wait_for(hold)
            self._refuse_early_imports(hold)
        except NotHeld as refusal:
            self._load_nothing_more(refusal, args)
            return
        if hold.guarded:
            hold.set_variables({_GUARDED: " ".join(hold.guarded)})
            self._guard(hold.guarded)

    def start_worker(self, args: list[str]) -> None:
        """Gives an xdist worker its own databases, before it imports the project's code."""
        from runlock._xdist import Worker

        self._worker = Worker()
        try:
            self._worker.take_databases(self._folder)
        except NotHeld as refusal:
            self._load_nothing_more(refusal, args)
            return
        self._guard(os.environ.get(_GUARDED, "").split())

    def _load_nothing_more(self, refusal: NotHeld, args: list[str]) -> None:
        from runlock._given import skip_early_hooks

        # Save the status for `pytest_cmdline_main` to return. An exception raised here would not become the
        # result of `pytest.main()`.
        self._refusal = refusal.status
        self._config.known_args_namespace.noconftest = True
        args.clear()
        skip_early_hooks(self._config)

    def _refuse_early_imports(self, hold: Hold) -> None:
        """Fails if a module of the project was imported before the resources' variables were set.

        pytest imports the modules that `-p` and `filterwarnings` name before any plugin can act.
        """
        changed = hold.changed_variables()
        if not changed:
            return
        for module in sorted(imported_modules(self._folder)):
            seen = _imported_with.get(module, {})
            if names := [name for name in changed if seen.get(name) != hold.variables.get(name)]:
                print(
                    f"runlock: the project's module {module} was imported before the plugin could set "
                    f"{', '.join(names)}, so no tests ran; put `runlock --` before the command, as in "
                    "`runlock -- pytest`",
                    file=sys.stderr,
                )
                raise NotHeld(RUNLOCK_FAILED)

    def _note_imports(self, hold: Hold) -> None:
        if hold.guarded and self._refusal is None:
            for module in imported_modules(self._folder):
                _imported_with.setdefault(module, hold.variables)

    def _take_late(self, needs: set[str], workers: Sequence[int] = ()) -> dict[str, str]:
        """Takes one hold for all the needs that have not been asked for yet, and returns its variables."""
        new = needs - self._asked
        if not new or not self._runs_tests:
            return {}
        words = ["--scope=project" if name == WHOLE_PROJECT else f"--use={name}" for name in sorted(new)]
        hold = Hold(self._folder, ["--late", *words, *(f"--companion={pid}" for pid in workers)])
        try:
            self._wait_for(hold)
        except NotHeld as refusal:
            self._give_up("runlock could not get the lock", refusal.status)
        self._asked |= new
        return hold.variables

    def _give_up(self, why: str, status: int) -> NoReturn:
        # In a worker, fail the test instead of exiting, because xdist treats a worker's exit as a crash.
        if self._start is Start.WORKER:
            pytest.fail(why, pytrace=False)
        pytest.exit(why, status)

    def _guard(self, names: Sequence[str]) -> None:
        if names:
            from runlock._given import GivenVariables

            self._given = GivenVariables(names)
            self._given.keep_from_env_files(self._config)
            self._given.put_back_after_early_hooks(self._config, self._folder)

    def _replacement(self) -> str | None:
        return self._given.replacement() if self._given else None

    def _problem_with(self, items: Sequence[pytest.Item]) -> str | None:
        """Says why these tests would not see their resources' variables, if that is so."""
        if problem := self._replacement():
            return problem
        if not self._runs_tests or "--opted-out" in self._options:
            return None
        unread = [f"--collected-in={folder}" for folder in folders_with_unread_file(self._folder, items)]
        return ask(self._folder, [*unread, *self._options]) if unread else None

    def refuse_if_replaced_at_start(self) -> None:
        """Refuses to run if a resource's variable was replaced while the first conftest.py files loaded.

        The check must be this early, because a conftest.py may use the database in its very first hook. An
        xdist worker reports the problem to its controller later instead.
        """
        if self._start is not Start.WORKER and (problem := self._replacement()):
            print(problem, file=sys.stderr)
            self._refusal = RUNLOCK_FAILED

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self) -> int | None:
        return self._refusal

    # This must run before xdist's own hook, which comes last and starts the workers.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        if problem := self._replacement() if self._start is not Start.WORKER else None:
            self._give_up(problem, RUNLOCK_FAILED)
        if self._config.pluginmanager.has_plugin("dsession") and self._config.option.dist != "no":
            from runlock._xdist import Controller

            self._config.pluginmanager.register(Controller(self._take_late))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._worker:
            self._asked |= self._worker.report(
                lambda: self._rules.needs_of(session.items), self._problem_with(session.items)
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        if self._worker:
            return
        # xdist's controller collects nothing, and under pytest 7 has no list of items at all.
        items = getattr(session, "items", ())
        if problem := self._problem_with(items):
            self._give_up(problem, RUNLOCK_FAILED)
        if not session.testsfailed or self._config.option.continue_on_collection_errors:
            self._take_late(self._rules.needs_of(items))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self) -> None:
        if self._worker:
            os.environ.update(self._worker.await_variables())

    # Check each fixture as it is set up, because no test lists a fixture that `getfixturevalue` fetches.
    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> None:
        if needs := self._rules.needs_of_fixture(fixturedef.argname) - self._asked:
            with self._without_capture():
                self._take_late(needs)
        if fixturedef.argname == "django_db_setup":
            from runlock._databases import names_of_copies
            from runlock._django import use_copies_as_test_databases

            # Workers that share a copy keep the databases that Django builds for them. Django's tests empty
            # tables, so they cannot run side by side in one database.
            use_copies_as_test_databases(
                names_of_copies(self._worker.databases if self._worker else os.environ)
            )

    @contextlib.contextmanager
    def _without_capture(self) -> Generator[None]:
        capture = self._config.pluginmanager.getplugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
            yield

    # Check the exception's type, because pytest also calls this hook for collection errors and `pytest.exit`.
    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if excinfo.type is KeyboardInterrupt:
            for hold in self._holds:
                hold.note_interruption()

    def _end(self) -> None:
        status = self._session.exitstatus if self._session else self._refusal or pytest.ExitCode.USAGE_ERROR
        for hold in reversed(self._holds):
            if self._start in (Start.CALL, Start.WORKER):
                self._note_imports(hold)
                hold.release(int(status))
            else:
                hold.keep_to_the_end(int(status))
