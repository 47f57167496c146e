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
    """Asks for the lock when it is created. Once it has the lock, it puts the run's variables in the environment.

    `runlock hold` exits as soon as it has the lock, so the tests see no child process. Its keeper stays,
    reads orders from a pipe, and closes its output once it has released the lock.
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
        """Waits for the lock. Returns False if no lock is needed, and raises NotHeld if runlock cannot get it."""
        if self._failure_to_start:
            print(failure_to_start(self._failure_to_start), file=sys.stderr)
            raise NotHeld(RUNLOCK_FAILED)
        grant = json.loads(self._await_grant())
        if grant is None:
            self._let_go(0)
            return False
        self.guarded = grant["guarded"]
        self.set_variables(grant["env"])
        self._replaced.update({name: os.environ.pop(name, None) for name in grant.get("unset", ())})
        self._has_after = grant["has_after"]
        if self._has_after:
            # Exit handlers run in reverse order, so this one follows all that the project's code registers.
            atexit.register(self._wait_for_after)
        return True

    def changed_variables(self) -> list[str]:
        """The resources' variables that had other values before this hold."""
        return [name for name in self.guarded if self._replaced.get(name) != self.variables.get(name)]

    def set_variables(self, variables: dict[str, str]) -> None:
        """Sets environment variables until the lock is released."""
        self.variables.update(variables)
        self._replaced.update({name: os.environ.get(name) for name in variables})
        os.environ.update(variables)

    def _start(self, options: Sequence[str]) -> None:
        keeper_end, own_end = os.pipe()
        self._orders = io.FileIO(own_end, "w")
        link = [f"--for={self._owner}", f"--orders-fd={keeper_end}"]
        try:
            self._process = subprocess.Popen(
                [binary_path(), "hold", *link, *options],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                pass_fds=[keeper_end],
            )
        except OSError as error:
            self._orders.close()
            self._failure_to_start = error
        finally:
            os.close(keeper_end)

    def _await_grant(self) -> bytes:
        assert self._process.stdout
        try:
            grant = self._process.stdout.readline()
            status = self._process.wait()
        except KeyboardInterrupt:
            # The signal cancels the wait. The order releases the lock if it was granted at the same instant.
            self._process.terminate()
            self._let_go(_INTERRUPTED)
            raise NotHeld(_INTERRUPTED) from None
        if not grant:
            self._let_go(status)
            raise NotHeld(128 - status if status < 0 else status or RUNLOCK_FAILED)
        return grant

    def _order(self, order: object) -> None:
        # Ignore errors. If the keeper has been killed, the lock lasts as long as this process.
        with contextlib.suppress(OSError):
            self._orders.write(json.dumps(order).encode() + b"\n")

    def _let_go(self, status: int) -> None:
        self._order({"release": status})
        with contextlib.suppress(OSError):
            self._orders.close()
            self._process.communicate()

    def note_interruption(self) -> None:
        """Tells the keeper that the tests were interrupted.

        They may have left the run's slots in any state, and the exit status does not show that.
        """
        if os.getpid() == self._owner:
            self._order("interrupted")

    def keep_to_the_end(self, status: int) -> None:
        """Sends the exit status for the history, and keeps the lock until this process has ended."""
        # Do nothing in a forked child, because a test may let its child run on to the end of pytest.
        if os.getpid() == self._owner:
            self._order({"status": status})
            self._status = status
            assert self._process.stdout
            # Wait for the keeper's reply, so that any message from it precedes the shell's prompt.
            self._process.stdout.readline()
            if not self._has_after:
                self._orders.close()
                self._process.stdout.close()

    def _wait_for_after(self) -> None:
        """Asks the keeper to run `after` now, and waits for it to finish.

        A container or a CI job may end as soon as this process does, which would cut `after` short.
        """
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
