import sys

import pytest
from conftest import PATIENCE, RUNLOCK, wait_until

TESTS = """
import os, pytest

@pytest.fixture
def pg():
    return os.environ["RUNLOCK_SLOT_DB"]

def test_unit():
    pass

def test_fixture(pg):
    assert pg == "0"

def test_fetched(request):
    assert request.getfixturevalue("pg") == "0"

@pytest.mark.runlock("DB")
def test_marked():
    assert os.environ["RUNLOCK_SLOT_DB"] == "0"

@pytest.mark.runlock
def test_whole():
    assert os.environ["RUNLOCK_RUN"]
"""
WITH_VARIABLE = "[resources.db]\nenv = { DB = 'pg:///shop_{slot}' }\n[resources.web]\n"
NOTES_DATABASE = "import os\nopen('seen', 'w').write(os.environ['DB'])\ndef test_it(): open('ran', 'w')\n"


@pytest.fixture(autouse=True)
def with_resources(project):
    project.write(".runlock.toml", "[resources.db]\n[resources.web]\n")
    project.write("pytest.ini", "[pytest]\nrunlock_needs = db: pg\n")
    project.write("test_it.py", TESTS)


@pytest.fixture
def with_database(project):
    project.write(".runlock.toml", f"use = ['db']\n{WITH_VARIABLE}")
    project.write("pytest.ini", "[pytest]\n")
    project.write("test_it.py", NOTES_DATABASE)
    project.env["DB"] = "own"


def finish(process, status=0):
    assert process.wait(PATIENCE) == status, process.said()
    return process.said()


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
@pytest.mark.parametrize(
    "held, selected, status",
    [
        ("db", "unit", 0),
        ("db", "fixture", 75),
        ("db", "marked", 75),
        ("web", "marked", 0),
        ("web", "fetched", 0),
        ("web", "whole", 75),
    ],
)
def test_it_waits_only_for_what_the_selected_tests_need(project, workers, held, selected, status):
    project.holder("--use", held)
    finish(project.pytest(workers, "-k", selected, RUNLOCK_WAIT="0"), status)


def test_a_fetched_fixture_waits_too(project):
    project.holder("--use", "db")
    assert "gave up" in finish(project.pytest("-k", "fetched", RUNLOCK_WAIT="0"), 75)


def test_a_worker_that_replaces_a_crashed_one_runs_under_the_same_hold(project):
    project.write(
        "test_it.py",
        "import os, pytest\n"
        "pytestmark = pytest.mark.runlock('db')\n"
        "def test_crash(): os._exit(1)\n"
        "def test_later(): assert os.environ['RUNLOCK_SLOT_DB'] == '0'\n",
    )
    assert "1 failed, 1 passed" in finish(project.pytest("-n1"), 1)


def test_with_no_setting_and_no_marker_the_locker_is_not_even_imported(project):
    (project.path / ".runlock.toml").unlink()
    project.write("pytest.ini", "[pytest]\n")
    project.write_test("assert 'runlock._locker' not in sys.modules")
    finish(project.pytest())


def test_the_workers_share_one_hold(project):
    finish(project.pytest("-n2"))
    wait_until(lambda: project.ask("history")["runs"])
    assert len(project.ask("history")["runs"]) == 1


@pytest.mark.parametrize(
    "use, setting, words, seen",
    [
        ("use = ['db']", "", [], "pg:///shop_0"),
        ("use = ['db']", "", ["-n2"], "pg:///shop_0"),
        ("use = ['db']", "", ["--collect-only"], "pg:///shop_0"),
        ("use = ['db']", "env = DB=fixed", [], "pg:///shop_0"),
        ("use = ['db']", "env = DB=fixed", ["-n2"], "pg:///shop_0"),
        ("use = ['db']", "runlock = false", [], "own"),
        ("use = ['db']", "", ["--no-runlock"], "own"),
        ("", "", [], "own"),
        ("", "runlock = true", [], "pg:///shop_0"),
        ("", "runlock_needs = db: pg", [], "pg:///shop_0"),
    ],
)
def test_modules_are_imported_with_the_resources_variables(project, with_database, use, setting, words, seen):
    project.write(".runlock.toml", f"{use}\n{WITH_VARIABLE}")
    project.write("pytest.ini", f"[pytest]\n{setting}\n")
    finish(project.pytest(*words))
    assert (project.path / "seen").read_text() == seen


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
@pytest.mark.parametrize("file", ["conftest.py", "test_settings.py"])
@pytest.mark.parametrize("value, status", [("pg:///shop", 125), ("pg+async:///shop_0_gw0", 0)])
def test_a_replaced_variable_runs_no_test(project, with_database, workers, file, value, status):
    project.write(file, f"import os\nos.environ['DB'] = {value!r}\n")
    said = finish(project.pytest(workers), status)
    assert project.has("ran") == (status == 0) and ("replaced DB" in said) == (status != 0)


def test_under_the_prefix_the_variables_are_guarded_with_no_setting(project, with_database):
    project.write(".runlock.toml", WITH_VARIABLE)
    project.write("conftest.py", "import os\nos.environ['DB'] = 'own'\n")
    finish(project.start(RUNLOCK, "--", sys.executable, "-m", "pytest"), 125)


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
@pytest.mark.parametrize(
    "marker, advice", [("runlock('db')", 'use = ["db"]'), ("runlock", "--scope project")]
)
def test_a_marker_that_comes_too_late_runs_no_test(project, with_database, workers, marker, advice):
    project.write(".runlock.toml", WITH_VARIABLE)
    project.write("test_it.py", f"import pytest\npytestmark = pytest.mark.{marker}\n{NOTES_DATABASE}")
    assert advice in finish(project.pytest(workers), 125) and not project.has("ran")


def test_a_workers_input_holds_only_plain_data(project):
    project.write(
        "conftest.py",
        "import json\ndef pytest_configure(config): json.dumps(getattr(config, 'workerinput', 0))",
    )
    finish(project.pytest("-n1", "-k", "unit"))


def test_runlock_use_comes_before_any_conftest(project):
    project.write(".runlock.toml", WITH_VARIABLE)
    project.write("pytest.ini", "[pytest]\nrunlock_use = db\n")
    project.write("conftest.py", "import os\nassert os.environ['DB'] == 'pg:///shop_0'\n")
    project.holder("--use", "web")
    run = project.pytest("-k", "unit", RUNLOCK_WAIT="0")
    assert run.wait(PATIENCE) == 0, run.said()


@pytest.mark.parametrize("rule, status, cause", [("pg", 4, "RESOURCE:"), ("bd: pg", 125, "bd")])
def test_a_bad_rule_is_named(project, rule, status, cause):
    project.write("pytest.ini", f"[pytest]\nrunlock_needs = {rule}\n")
    run = project.pytest("-k", "fixture")
    assert run.wait(PATIENCE) == status and cause in run.said(), run.said()
