"""Finds the package's binary, and asks it questions that need no lock. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import contextlib
import csv
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


class BinaryFailed(Exception):
    """The text of this exception is the binary's message for the user."""


def call(words: Sequence[str], variables: Mapping[str, str] | None = None) -> Any:
    """Runs the binary with these additional variables, and returns the JSON that it prints."""
    try:
        answer = subprocess.run(
            [binary_path(), *words],
            env={**os.environ, **(variables or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
        )
    except OSError as error:
        raise BinaryFailed(failure_to_start(error)) from None
    except subprocess.CalledProcessError as error:
        raise BinaryFailed(os.fsdecode(error.stderr).strip() or f"runlock: {error}") from None
    return json.loads(answer.stdout)


def ask(folder_of_tests: Path, options: Sequence[str]) -> str | None:
    """Returns the message that the binary has for the user, if any. A failure gives its error message."""
    try:
        message: str | None = call(["hold", f"--tests-in={folder_of_tests}", *options])
    except BinaryFailed as failure:
        return str(failure)
    return message


def failure_to_start(error: OSError) -> str:
    return f"runlock: {error}; install the runlock package again"


def binary_path() -> str:
    """Returns the path of the binary that was installed with this package, regardless of `PATH`."""
    site = os.path.dirname(os.path.dirname(__file__))
    # `pip install --target` moves the binary here, but still lists its old path in the RECORD file.
    if os.path.isfile(moved := os.path.join(site, "bin", "runlock")):
        return moved
    for folder in (site, *sys.path):
        for file in _installed_files(folder):
            if os.path.basename(file) == "runlock" and os.path.isfile(place := os.path.join(folder, file)):
                return place
    raise FileNotFoundError("the runlock binary is missing from the Python package")


def _installed_files(site: str) -> list[str]:
    """Lists the package's files from its RECORD file.

    Using importlib.metadata would take longer than all the rest of the plugin.
    """
    with contextlib.suppress(OSError):
        for name in os.listdir(site):
            if name.startswith("runlock-") and name.endswith(".dist-info"):
                with open(os.path.join(site, name, "RECORD"), encoding="utf-8", newline="") as record:
                    return [row[0] for row in csv.reader(record) if row]
    return []
