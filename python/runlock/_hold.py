"""One `runlock hold` for this process, from its wait to its release. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import atexit
import contextlib
import io
import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from runlock._binary import binary_path, failure_to_start
from runlock._start import RUNLOCK_FAILED, NotHeld

_INTERRUPTED = 128 + signal.SIGINT


class Hold:
    """Asks for the lock as soon as it is made. Once that is had, it puts the run's variables into the environment.

    `runlock hold` exits as soon as the lock is had, so the tests see no child. Its keeper stays, reads orders from
    a pipe, and closes its output once it has given the lock back.
    """

    def __init__(self, folder_of_tests: Path, options: Sequence[str]) -> None:
        self.variables: dict[str, str] = {}
        self.guarded: list[str] = []
        self._replaced: dict[str, str | None] = {}
        self._owner = os.getpid()
        self._has_after = False
        self._status = RUNLOCK_FAILED
        self._failure_to_start: OSError | None = None
        self._start([f"--tests-in={folder_of_tests}", *options])

    def wait(self) -> bool:
        """Gives False if the binary finds that no lock is needed. It raises NotHeld if one is, and is not had."""
        if self._failure_to_start:
            print(failure_to_start(self._failure_to_start), file=sys.stderr)
            raise NotHeld(RUNLOCK_FAILED)
        grant = json.loads(self._await_grant())
        if grant is None:
            self._let_go(0)
            return False
        self.guarded = grant["guarded"]
        self.set_variables(grant["env"])
        self._has_after = grant["has_after"]
        if self._has_after:
            # Exit handlers run in reverse order, so this one follows all that the project's code registers.
            atexit.register(self._wait_for_after)
        return True

    def changed_variables(self) -> list[str]:
        """The resources' variables that had other values before this hold."""
        return [name for name in self.guarded if self._replaced.get(name) != self.variables.get(name)]

    def set_variables(self, variables: dict[str, str]) -> None:
        """They last until the release."""
        self.variables.update(variables)
        self._replaced.update({name: os.environ.get(name) for name in variables})
        os.environ.update(variables)

    def _start(self, options: Sequence[str]) -> None:
        keepers_end, own_end = os.pipe()
        self._orders = io.FileIO(own_end, "w")
        link = [f"--for={self._owner}", f"--orders-fd={keepers_end}"]
        try:
            self._process = subprocess.Popen(
                [binary_path(), "hold", *link, *options],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                pass_fds=[keepers_end],
            )
        except OSError as error:
            self._orders.close()
            self._failure_to_start = error
        finally:
            os.close(keepers_end)

    def _await_grant(self) -> bytes:
        assert self._process.stdout
        try:
            grant = self._process.stdout.readline()
            status = self._process.wait()
        except KeyboardInterrupt:
            # The signal ends a wait. The order ends a hold that began in the same instant.
            self._process.terminate()
            self._let_go(_INTERRUPTED)
            raise NotHeld(_INTERRUPTED) from None
        if not grant:
            self._let_go(status)
            raise NotHeld(128 - status if status < 0 else status or RUNLOCK_FAILED)
        return grant

    def _order(self, order: object) -> None:
        # If the keeper has been killed, the lock lasts as long as this process.
        with contextlib.suppress(OSError):
            self._orders.write(json.dumps(order).encode() + b"\n")

    def _let_go(self, status: int) -> None:
        self._order({"release": status})
        with contextlib.suppress(OSError):
            self._orders.close()
            self._process.communicate()

    def note_interruption(self) -> None:
        """The tests may have left anything in the run's slots, which no status tells."""
        if os.getpid() == self._owner:
            self._order("interrupted")

    def keep_to_the_end(self, status: int) -> None:
        """Tells the status for the history. The lock lasts until this process has ended."""
        # A test that forks may let its child run on to pytest's end.
        if os.getpid() == self._owner:
            self._order({"status": status})
            self._status = status
            assert self._process.stdout
            # The keeper may have a line to say about a failure, which belongs before the shell's prompt.
            if status != 0:
                self._process.stdout.readline()
            if not self._has_after:
                self._orders.close()
                self._process.stdout.close()

    def _wait_for_after(self) -> None:
        """Has the keeper run `after` now, because a container or a CI job may end as soon as this process does."""
        if os.getpid() == self._owner:
            self._order({"end": self._status})
            assert self._process.stdout
            # Ctrl-C ends only the wait. The keeper goes on with `after`.
            with contextlib.suppress(KeyboardInterrupt), self._orders, self._process.stdout as output:
                output.read()

    def release(self, status: int) -> None:
        if os.getpid() != self._owner:
            return
        atexit.unregister(self._wait_for_after)
        for name, value in self._replaced.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self._let_go(status)
