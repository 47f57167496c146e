"""How this pytest was started. No hook tells, so the stack is asked. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import enum
import sys
from types import FrameType

_OWN_PACKAGES = ("_pytest", "pytest", "pluggy", "runlock")


class Start(enum.Enum):
    PROGRAM = "pytest is the program, so the process ends with it"
    CALL = "a program has called pytest.main(), and may go on afterwards"
    WORKER = "xdist has started it for a controller, which has whatever lock is needed"
    ROUND = "--looponfail has started it for one round"


def how_pytest_was_started() -> Start:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _OWN_PACKAGES:
        if frame.f_code.co_name.endswith("console_main"):
            return Start.PROGRAM
        frame = frame.f_back
    if frame and frame.f_globals.get("__name__") == "__channelexec__":
        if "workerinput" in frame.f_globals:
            return Start.WORKER
        if frame.f_code.co_name == "init_worker_session":
            return Start.ROUND
    return Start.CALL
