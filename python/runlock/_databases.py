"""Asks the binary for a database for each of xdist's workers. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from runlock._binary import BinaryFailed, call
from runlock._project import imported_modules

# Each `postgres` resource sets a variable with this prefix. The value's first word is the name of the copy.
_COPY_PREFIX = "RUNLOCK_POSTGRES_"
# This variable is empty if the workers share the run's databases.
_PER_WORKER = "RUNLOCK_PER_WORKER"


def names_of_copies(variables: Mapping[str, str]) -> list[str]:
    return [value.split(" ")[0] for name, value in variables.items() if name.startswith(_COPY_PREFIX)]


def plan(count: int) -> dict[str, str]:
    """Starts making the copies for `count` workers, and returns the variables that the workers need."""
    return dict(call(["worker", f"--plan={count}"])) if names_of_copies(os.environ) else {}


def enter(planned: Mapping[str, str], number: int, is_replacement: bool, folder: Path) -> dict[str, str]:
    """Makes this worker's copies, and returns the variables that point at them."""
    if planned.get(_PER_WORKER) and imported_modules(folder):
        # A module may already have read the run's URL, so only `per-worker = true` still gives a copy. The
        # workers all start in the same way, and this answer depends only on the settings, so they all agree.
        planned = call(["worker", "--plan=0", "--prepared"])
    if not planned.get(_PER_WORKER):
        return {}
    options = ["--replacement"] if is_replacement else []
    return dict(call(["worker", f"--number={number}", *options], planned))


def note_failure(variables: Mapping[str, str]) -> None:
    """Makes the line about kept databases name the copy of the worker that has these variables."""
    if names_of_copies(variables):
        # Ignore errors, because they must not hide the test's own failure.
        with contextlib.suppress(BinaryFailed):
            call(["worker", "--failed"], variables)
