"""How this pytest was started. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import enum
import os
import sys
from types import FrameType
from typing import Any

RUNLOCK_FAILED = 125
_OWN_PACKAGES = ("_pytest", "pytest", "pluggy", "runlock")
# The scripts with which VS Code and PyCharm run tests. Calling `pytest.main()` is their last step.
_EDITORS_RUNNERS = ("run_pytest_script.py", "_jb_pytest_runner.py")


class NotHeld(Exception):
    """runlock could not get the lock. The reason has already been printed to stderr."""

    def __init__(self, status: int) -> None:
        self.status = status


class Start(enum.Enum):
    PROGRAM = "pytest is the program, so the process ends with it"
    CALL = "a program has called pytest.main(), and may go on afterwards"
    WORKER = "xdist has started it for a controller, which takes the lock for all"
    ROUND = "--looponfail has started it for one round"


def how_pytest_was_started() -> Start:
    """Inspects the call stack, because no hook says how pytest was started."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _OWN_PACKAGES:
        if frame.f_code.co_name.endswith("console_main"):
            return Start.PROGRAM
        frame = frame.f_back
    if frame and os.path.basename(frame.f_code.co_filename) in _EDITORS_RUNNERS:
        return Start.PROGRAM
    if frame and frame.f_globals.get("__name__") == "__channelexec__":
        if "workerinput" in frame.f_globals:
            return Start.WORKER
        if frame.f_code.co_name == "init_worker_session":
            return Start.ROUND
    return Start.CALL


def worker_input() -> dict[str, Any]:
    """Returns what xdist's controller has sent to this worker.

    This too comes from the call stack, because xdist sets `config.workerinput` only after conftest.py has loaded.
    """
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") != "__channelexec__":
        frame = frame.f_back
    given: dict[str, Any] = frame.f_globals["workerinput"] if frame else {}
    return given
