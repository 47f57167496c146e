import pytest
from conftest import PATIENCE, wait_until

TESTS = """
import os, pytest

@pytest.fixture
def pg():
    return os.environ["DB"]

def test_unit():
    pass

def test_fixture(pg):
    assert pg == "shop_0"

@pytest.mark.runlock("DB")
def test_marked():
    assert os.environ["DB"] == "shop_0"

@pytest.mark.runlock
def test_whole():
    assert os.environ["RUNLOCK_RUN"]
"""


@pytest.fixture(autouse=True)
def with_resources(project):
    project.write(".runlock.toml", "[resources.db]\nenv = { DB = 'shop_{slot}' }\n[resources.web]\n")
    project.write("pytest.ini", "[pytest]\nrunlock_needs = db: pg\n")
    project.write("test_it.py", TESTS)


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
@pytest.mark.parametrize(
    "held, selected, status",
    [
        ("db", "unit", 0),
        ("db", "fixture", 75),
        ("db", "marked", 75),
        ("web", "marked", 0),
        ("web", "whole", 75),
    ],
)
def test_it_waits_only_for_what_the_selected_tests_need(project, workers, held, selected, status):
    project.holder("--use", held)
    run = project.pytest(workers, "-k", selected, RUNLOCK_WAIT="0")
    assert run.wait(PATIENCE) == status, run.said()


def test_the_workers_share_one_hold(project):
    run = project.pytest("-n2")
    assert run.wait(PATIENCE) == 0, run.said()
    wait_until(lambda: project.ask("history")["runs"])
    assert len(project.ask("history")["runs"]) == 1


def test_runlock_use_comes_before_any_conftest(project):
    project.write("pytest.ini", "[pytest]\nrunlock_use = db\n")
    project.write("conftest.py", "import os\nassert os.environ['DB'] == 'shop_0'\n")
    project.holder("--use", "web")
    run = project.pytest("-k", "unit", RUNLOCK_WAIT="0")
    assert run.wait(PATIENCE) == 0, run.said()


@pytest.mark.parametrize("rule, status, cause", [("pg", 4, "RESOURCE:"), ("bd: pg", 125, "bd")])
def test_a_bad_rule_is_named(project, rule, status, cause):
    project.write("pytest.ini", f"[pytest]\nrunlock_needs = {rule}\n")
    run = project.pytest("-k", "fixture")
    assert run.wait(PATIENCE) == status and cause in run.said(), run.said()
