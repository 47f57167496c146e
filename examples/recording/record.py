"""Makes the README's recording from real runs, on a PostgreSQL server that it starts in a temporary folder.

    python examples/recording/record.py > docs/recording.svg

runlock, git, PostgreSQL's programs and a pytest that can import psycopg must be on PATH.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from pathlib import Path

WORKTREES = ["shop", "cart", "login", "search"]
PYTEST = "pytest -q --tb=no"
SETUP = "psql -X -v ON_ERROR_STOP=1 -f migrations/001_orders.sql"
SETTINGS = f"""use = ["db"]

[resources.db]
postgres = "DATABASE_URL"
setup = "{SETUP}"
inputs = ["migrations"]
"""
NOBODY = 65534
CHARACTER_WIDTH = 8
LINE_HEIGHT = 19
SECONDS_PER_LINE = 0.15
STYLE = """
text { font: 13px ui-monospace, Menlo, Consolas, monospace; fill: #c9d1d9; white-space: pre;
       animation: appear 0.1s backwards }
.title { fill: #79c0ff; font-weight: bold } .failed { fill: #ff7b72 } .passed { fill: #7ee787 }
.runlock { fill: #8b949e }
@keyframes appear { from { opacity: 0 } }
@media (prefers-reduced-motion) { text { animation: none } }
"""


@dataclass
class Run:
    worktree: str
    command: str
    output: str
    has_passed: bool


def shell(line: str, folder: Path, user: int | None = None) -> None:
    subprocess.run(line, shell=True, cwd=folder, user=user, check=True, stdout=sys.stderr)


@contextmanager
def server(folder: Path) -> Iterator[None]:
    """Runs a server that listens only on a socket in `folder`."""
    # PostgreSQL refuses to run as root.
    user = NOBODY if os.geteuid() == 0 else None
    folder.mkdir()
    if user is not None:
        folder.parent.chmod(0o711)
        shutil.chown(folder, user)
    shell("initdb --no-sync --auth=trust --username=shop data", folder, user)
    shell("pg_ctl -D data -l log -o \"-k $PWD -h ''\" start", folder, user)
    try:
        yield
    finally:
        shell("pg_ctl -D data -m immediate stop", folder, user)


def make_worktrees(top: Path) -> None:
    shop = top / "shop"
    shutil.copytree(Path(__file__).with_name("shop"), shop)
    shell(f"createdb shop && {SETUP}", shop)
    shell(
        "git init -q && git add . && git -c user.name=shop -c user.email=shop@example.com commit -qm Shop",
        shop,
    )
    for name in WORKTREES[1:]:
        shell(f"git worktree add -q ../{name}", shop)


def run_everywhere(command: str, top: Path) -> list[Run]:
    """Runs the command in all worktrees at the same time."""

    def run(worktree: str) -> Run:
        done = subprocess.run(
            command.split(),
            cwd=top / worktree,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        return Run(worktree, command, done.stdout, done.returncode == 0)

    with ThreadPoolExecutor(len(WORKTREES)) as pool:
        return list(pool.map(run, WORKTREES))


def scene(title: str, runs: list[Run]) -> Iterator[tuple[str, str]]:
    """Yields the style and text of each line. Only pytest's progress bar and rulers are left out."""
    yield "title", title
    for run in runs:
        yield "prompt", f"~/{run.worktree} $ {run.command}"
        for line in run.output.splitlines():
            if line.startswith("runlock: "):
                yield "runlock", line
            elif not re.search(r"^=|\[100%\]$", line):
                yield "passed" if run.has_passed else "failed", line


def svg(lines: list[tuple[str, str]]) -> str:
    width = (max(len(text) for _, text in lines) + 4) * CHARACTER_WIDTH
    height = (len(lines) + 1) * LINE_HEIGHT + 8
    texts = "".join(
        f'<text x="16" y="{(index + 1) * LINE_HEIGHT + 8}" class="{style}" '
        f'style="animation-delay: {index * SECONDS_PER_LINE:.2f}s">{escape(text)}</text>\n'
        for index, (style, text) in enumerate(lines)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">\n'
        f'<style>{STYLE}</style>\n<rect width="100%" height="100%" rx="8" fill="#0d1117"/>\n{texts}</svg>'
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        top = Path(temporary).resolve()
        # The caller's own variables must not lead any of these programs to another server.
        for name in [name for name in os.environ if name.startswith(("PG", "RUNLOCK_"))]:
            del os.environ[name]
        os.environ.update(
            # runlock shows the home folder as `~`, so the recording has no temporary path.
            HOME=str(top),
            PGHOST=str(top / "server"),
            PGUSER="shop",
            PGDATABASE="shop",
            DATABASE_URL="postgresql:///shop",
            RUNLOCK_DIR=str(top / "locks"),
            COLUMNS="90",
        )
        with server(top / "server"):
            make_worktrees(top)
            colliding = run_everywhere(PYTEST, top)
            (top / "shop/.runlock.toml").write_text(SETTINGS)
            separate = run_everywhere(f"runlock -- {PYTEST}", top)
    if all(run.has_passed for run in colliding) or not all(run.has_passed for run in separate):
        sys.exit(f"The runs did not end as expected: {colliding + separate}")
    before = scene("Four worktrees test at once, on one database", colliding)
    after = scene("The same with runlock, which gives each run a database of its own", separate)
    print(svg([*before, ("prompt", ""), *after]))


if __name__ == "__main__":
    main()
