"""Forgetting something must not send a suite to the developer's own database."""

import subprocess
import sys

import pytest
from conftest import PATIENCE, RUNLOCK

PYTEST = [sys.executable, "-m", "pytest"]
READS_DATABASE = "import os\nDB = os.environ['DB']\nclass Odd(Warning): pass\n"


def settings(name):
    return f"use = ['db']\n[resources.db]\nenv = {{ DB = '{name}_{{slot}}' }}\n"


def noting(value):
    return f"import os\ndef test_it(): open('seen', 'a').write({value} + ' ')\n"


def seen(project):
    return (project.path / "seen").read_text().split() if project.has("seen") else []


def finish(process, status=0):
    assert process.wait(PATIENCE) == status, process.said()
    return process.said()


@pytest.fixture(autouse=True)
def with_database(project):
    project.write(".runlock.toml", settings("top"))
    project.write("pytest.ini", "[pytest]\n")
    project.write("test_it.py", noting("os.environ['DB']"))
    project.env["DB"] = "own"


@pytest.fixture
def with_app(project):
    project.write("app.py", READS_DATABASE)
    project.write("test_it.py", "import app\n" + noting("app.DB"))


@pytest.fixture
def with_package(project):
    project.write("shop/.runlock.toml", settings("shop"))
    (project.path / "test_it.py").rename(project.path / "shop/test_it.py")


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_an_early_import_runs_no_test_unless_the_prefix_gave_the_variables(project, with_app, workers):
    said = finish(project.pytest("-p", "app", workers), 125)
    assert "module app" in said and "runlock -- pytest" in said and seen(project) == []
    finish(project.start(RUNLOCK, "--", *PYTEST, "-p", "app", workers))
    assert seen(project) == ["top_0"]


def test_a_warning_class_of_the_project_never_sees_the_developers_database(project, with_app):
    project.write("pytest.ini", "[pytest]\nfilterwarnings = error::app.Odd\n")
    # Only some versions of pytest import the class before they load plugins.
    assert (project.pytest().wait(PATIENCE), seen(project)) in [(125, []), (0, ["top_0"])]


@pytest.mark.parametrize("folder", [".editor", "site-packages"])
def test_an_installed_plugin_inside_the_project_is_not_its_code(project, folder):
    project.write(f"{folder}/tool.py", "")
    finish(project.pytest("-p", "tool", PYTHONPATH=str(project.path / folder)))


@pytest.mark.parametrize("value, status", [("{slot}", 0), ("{run}", 125)])
def test_a_second_session_in_one_process_needs_the_same_values(project, with_app, value, status):
    project.write(".runlock.toml", settings("top").replace("{slot}", value))
    project.write("twice.py", "import pytest, sys\nsys.exit(pytest.main() or pytest.main())")
    finish(project.python("twice.py"), status)
    assert len(seen(project)) == (2 if status == 0 else 1)


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
@pytest.mark.parametrize("top_file", ["kept", "removed"])
def test_a_test_below_an_unread_file_does_not_run(project, with_package, workers, top_file):
    if top_file == "removed":
        (project.path / ".runlock.toml").unlink()
    assert "shop/.runlock.toml" in finish(project.pytest(workers), 125) and seen(project) == []
    finish(project.pytest(workers, "shop"))
    assert seen(project) == ["shop_0"]


def test_testpaths_count_as_the_folders_that_were_named(project, with_package):
    project.write("pytest.ini", "[pytest]\ntestpaths = shop\n")
    project.write("shop/conftest.py", noting("os.environ['DB']") + "test_it()\n")
    finish(project.pytest())
    assert seen(project) == ["shop_0", "shop_0"]


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
@pytest.mark.parametrize(
    "load",
    [
        "import dotenv; dotenv.load_dotenv('.env', override=True)",
        "import environ; environ.Env.read_env('.env', overwrite=True)",
    ],
)
@pytest.mark.parametrize("place", ["", "import pytest\n@pytest.fixture(autouse=True)\ndef app(): "])
def test_an_env_file_overrides_every_variable_but_a_resources(project, workers, load, place):
    project.write(".env", "DB=own\nOTHER=file\n")
    project.write("conftest.py", place + load)
    project.write("test_it.py", noting("os.environ['DB'] + ' ' + os.environ['OTHER']"))
    finish(project.pytest(workers, OTHER="shell"))
    assert seen(project) == ["top_0", "file"]


def test_a_test_may_change_a_resources_variable(project):
    project.write_test("os.environ['DB'] = 'changed'; assert os.environ['DB'] == 'changed'")
    finish(project.pytest())


@pytest.mark.parametrize(
    "command, value",
    [
        ([*PYTEST, "--no-runlock"], "own"),
        ([RUNLOCK, "--no-config", "--", *PYTEST], "own"),
        ([RUNLOCK, "--project", "shop", "--", *PYTEST], "shop_0"),
    ],
)
def test_a_call_may_say_what_becomes_of_a_file_below(project, with_package, command, value):
    (project.path / ".runlock.toml").unlink()
    finish(project.start(*command))
    assert seen(project) == [value]


@pytest.mark.parametrize("text", ["time-limit = '1h'", "[resources.other]\nenv = { OTHER = '{slot}' }"])
def test_an_unread_file_that_gives_no_variables_stops_nothing(project, with_package, text):
    project.write("shop/.runlock.toml", text)
    finish(project.pytest())
    assert seen(project) == ["top_0"]


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_no_runlock_says_once_which_variables_keep_their_values(project, workers):
    said = finish(project.pytest("--no-runlock", workers))
    [line] = [line for line in said.splitlines() if line.startswith("runlock:")]
    assert line.endswith(": DB") and seen(project) == ["own"]


def test_no_runlock_is_silent_if_the_prefix_gave_the_variables(project):
    assert "keep your own" not in finish(project.start(RUNLOCK, "--", *PYTEST, "--no-runlock"))
    assert seen(project) == ["top_0"]


def test_no_runlock_runs_even_with_a_broken_file(project):
    project.write(".runlock.toml", "use = ")
    assert ".runlock.toml, line 1" in finish(project.pytest("--no-runlock"))


@pytest.mark.parametrize("use", ["use = ['db']\n", ""])
def test_the_plugin_restores_variables_that_a_tool_like_tox_has_dropped(project, use):
    project.write(".runlock.toml", settings("top").replace("use = ['db']\n", use))
    filtered = ["env", "-i", f"RUNLOCK_DIR={project.env['RUNLOCK_DIR']}"]
    finish(project.start(RUNLOCK, "--", *filtered, *PYTEST))
    assert seen(project) == ["top_0"]


def test_a_worktree_without_a_file_follows_those_of_the_main_worktree(project, with_package):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    for step in ("init", "add shop/test_it.py pytest.ini", "commit -m tests", "worktree add linked"):
        subprocess.run([*git, *step.split()], cwd=project.path, env=project.env, check=True)
    linked = project.path / "linked"
    assert "shop/.runlock.toml" in finish(project.pytest(cwd=linked), 125)
    finish(project.pytest("shop", cwd=linked))
    assert (linked / "seen").read_text() == "shop_0 "


def test_a_jujutsu_workspace_without_a_file_follows_the_first_workspace(project):
    (project.path / ".jj/repo/store").mkdir(parents=True)
    project.write(".jj/repo/store/git_target", "../../../.git")
    project.write("second/test_it.py", noting("os.environ['DB']"))
    project.write("second/.jj/repo", str(project.path / ".jj/repo"))
    second = (project.path / "second").rename(project.path.with_name(f"{project.path.name}-second"))
    finish(project.pytest(cwd=second))
    assert (second / "seen").read_text() == "top_0 "
