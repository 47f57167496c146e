"""Three suites at once, each with its own port and database: runlock --slots 3 -- pytest"""

import os
import socket
import sqlite3
from collections.abc import Iterator
from contextlib import closing

import pytest

SLOT = int(os.environ["RUNLOCK_SLOT"])
FIRST_PORT = int(os.environ.get("FIRST_PORT", "8400"))


@pytest.fixture(scope="session")
def server() -> Iterator[socket.socket]:
    with socket.create_server(("127.0.0.1", FIRST_PORT + SLOT)) as listener:
        yield listener


@pytest.fixture
def database() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(f"test_{SLOT}.db")) as connection:
        connection.executescript("DROP TABLE IF EXISTS visits; CREATE TABLE visits (port)")
        yield connection
