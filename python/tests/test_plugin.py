import os
import signal
import sys

import pytest
from conftest import PATIENCE, RUNLOCK, wait_until

# Python would not notice a signal that came just before one long sleep.
UNTIL_STOPPED = "open('running', 'w').close(); [time.sleep(0.05) for _ in range(2000)]"
AS_AN_EDITOR = "import pytest, sys; sys.exit(pytest.main() or pytest.main())"


def finish(process, status=0):
    assert process.wait(PATIENCE) == status, process.said()
    return process.said()


@pytest.mark.parametrize(
    "words",
    [
        ["-m", "pytest"],
        ["-m", "pytest", "-n2"],
        ["-m", "coverage", "run", "-m", "pytest"],
        ["-c", AS_AN_EDITOR],
    ],
)
def test_it_waits_before_any_conftest_is_loaded_however_it_is_started(project, words):
    holder = project.holder()
    run = project.python(*words)
    wait_until(lambda: "waiting for" in run.said())
    assert not project.has("loaded")
    holder.communicate()
    assert "1 passed" in finish(run)
    # The keeper writes the row, and then gives the lock back, once pytest has ended.
    wait_until(lambda: len(project.ask("history")["runs"]) == (3 if AS_AN_EDITOR in words else 2))
    wait_until(lambda: project.ask("status") == {"locks": []})


@pytest.mark.parametrize("option", ["--collect-only", "--help", "--fixtures", "--markers"])
def test_looking_takes_no_lock(project, option):
    project.holder()
    finish(project.pytest(option, RUNLOCK_WAIT="0"))


@pytest.mark.parametrize("words", [["-m", "pytest"], ["-c", AS_AN_EDITOR]])
def test_without_the_lock_no_test_runs_and_the_status_is_runlocks(project, words):
    project.holder()
    assert "gave up" in finish(project.python(*words, RUNLOCK_WAIT="0"), 75)
    assert "RUNLOCK_WAIT" in finish(project.python(*words, RUNLOCK_WAIT="soon"), 125)
    assert not project.has("loaded")


def test_without_its_binary_no_test_runs(project):
    lose_it = "import runlock._hold; runlock._hold.binary_path = lambda: 'lost'"
    pytest_without_it = project.python("-c", f"{lose_it}; import pytest; exit(pytest.main())")
    assert "install the runlock package again" in finish(pytest_without_it, 125)
    assert not project.has("loaded")


def test_it_does_and_imports_nothing_until_it_is_asked(project):
    project.holder()
    project.write("pytest.ini", "[pytest]\n")
    project.write_test("assert 'runlock.plugin' in sys.modules and 'runlock._hold' not in sys.modules")
    finish(project.pytest(RUNLOCK_WAIT="0"))
    finish(project.pytest("--runlock", RUNLOCK_WAIT="0"), 75)


def test_its_modules_load_from_their_installed_bytecode_and_no_test_sees_how(project):
    project.write_test(
        "assert type(sys.modules['runlock._hold'].__loader__).__name__ == 'SourceFileLoader'"
        " and 'runlock' not in repr(sys.meta_path)"
    )
    finish(project.pytest())


def test_a_bad_setting_is_a_usage_error(project):
    project.write("pytest.ini", "[pytest]\nrunlock = perhaps\n")
    assert "must be true or false" in finish(project.pytest(), 4)


def test_the_history_has_pytests_command_and_status(project):
    project.write_test("assert False")
    finish(project.pytest("-x"), 1)
    wait_until(lambda: project.ask("history")["runs"])
    [run] = project.ask("history")["runs"]
    assert (run["command"][-2:], run["exit_code"]) == (["pytest", "-x"], 1)


def test_the_projects_settings_apply_even_from_another_folder(project):
    project.write(".runlock.toml", "slots = 2")
    project.holder()
    project.write_test("assert os.environ['RUNLOCK_SLOT'] == '1'")
    finish(project.pytest(str(project.path / "test_it.py"), cwd=project.path.parent))


def test_it_nests_in_a_run_and_a_test_may_start_a_run(project):
    project.write_test(f"subprocess.run([{RUNLOCK!r}, '-n', '--', 'true'], check=True)")
    finish(project.start(RUNLOCK, "--", sys.executable, "-m", "pytest", RUNLOCK_WAIT="0"))


def test_the_lock_outlasts_the_teardown_after_ctrl_c(project):
    project.write(
        "conftest.py",
        "import subprocess\n"
        "def pytest_unconfigure():\n"
        f"    subprocess.run([{RUNLOCK!r}, 'status'], stdout=open('status', 'w'))\n",
    )
    project.write_test(UNTIL_STOPPED)
    run = project.python("-c", "import signal; signal.signal(2, signal.default_int_handler); " + AS_AN_EDITOR)
    wait_until(lambda: project.has("running"))
    os.killpg(run.pid, signal.SIGINT)
    finish(run, 2)
    assert "holding" in (project.path / "status").read_text()


def test_a_killed_pytests_server_is_gone_before_the_next_run(project):
    server = "import fcntl, time; f = open('port', 'w'); fcntl.flock(f, fcntl.LOCK_EX); "
    project.write_test(f"subprocess.run([sys.executable, '-c', {server + UNTIL_STOPPED!r}])")
    run = project.pytest()
    wait_until(lambda: project.has("running"))
    run.kill()
    probe = "import fcntl; fcntl.flock(open('port'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    finish(project.start(RUNLOCK, "--", sys.executable, "-c", probe))


def test_pytest_has_no_child_and_keeps_the_lock_past_atexit(project):
    status = f"subprocess.run([{RUNLOCK!r}, 'status'], stdout=open('status', 'w'))"
    project.write_test(
        f"import atexit, pytest; atexit.register(lambda: {status}); "
        "pytest.raises(ChildProcessError, os.waitpid, -1, os.WNOHANG)"
    )
    finish(project.pytest())
    assert "holding" in (project.path / "status").read_text()


@pytest.mark.parametrize("status", [0, 1])
@pytest.mark.parametrize("words", [["-m", "pytest"], ["-c", "import pytest; exit(pytest.main())"]])
def test_after_has_finished_when_pytest_exits(project, words, status):
    project.write(".runlock.toml", "[resources.db]\nafter = 'sleep 0.3; echo after >>notes'")
    project.write_test(f"assert {status} == 0")
    finish(project.python(*words), status)
    assert (project.path / "notes").read_text() == "after\n"
    assert [run["exit_code"] for run in project.ask("history")["runs"]] == [status]


def test_after_follows_the_projects_exit_handlers(project):
    project.write(".runlock.toml", "[resources.db]\nafter = 'echo after >>notes'")
    project.write("conftest.py", "import atexit, os\natexit.register(os.system, 'echo exit >>notes')")
    finish(project.pytest())
    assert (project.path / "notes").read_text() == "exit\nafter\n"


def test_a_program_that_calls_pytest_gives_the_lock_back_and_loses_its_variables(project):
    after = f"subprocess.run([{RUNLOCK!r}, 'status', '--json']); assert 'RUNLOCK_RUN' not in os.environ"
    assert '"locks":[]' in finish(
        project.python("-c", f"import os, pytest, subprocess; pytest.main(); {after}")
    )


def test_inside_a_run_it_takes_that_runs_lock_slot_and_limits(project):
    project.write(".runlock.toml", "time-limit = '1ms'")
    project.holder("--no-config", "--slots", "2")
    project.write_test("assert os.environ['RUNLOCK_SLOT'] == '1'")
    outer = [RUNLOCK, "--no-config", "--slots", "2", "--"]
    finish(project.start(*outer, sys.executable, "-m", "pytest", RUNLOCK_WAIT="0"))


@pytest.mark.parametrize(
    "words, variables",
    [([], {"PYTEST_XDIST_WORKER": "gw0"}), (["-c", os.devnull, "--runlock", "test_it.py"], {})],
)
def test_neither_a_stray_variable_nor_a_config_elsewhere_evades_the_lock(project, words, variables):
    project.holder()
    finish(project.pytest(*words, RUNLOCK_WAIT="0", **variables), 75)


def test_no_runlock_takes_no_lock(project):
    project.holder()
    project.write_test("assert 'RUNLOCK_RUN' not in os.environ")
    finish(project.pytest("--no-runlock", RUNLOCK_WAIT="0"))


def test_a_refused_pytest_leaves_the_holders_coverage_data(project):
    project.holder()
    project.write(".coverage", "the holder's")
    finish(project.pytest("--cov", RUNLOCK_WAIT="0"), 75)
    assert (project.path / ".coverage").read_text() == "the holder's"


def test_looponfail_holds_nothing_between_rounds(project):
    watcher = project.pytest("--looponfail")
    wait_until(lambda: "waiting for changes" in watcher.said())
    assert "1 passed" in watcher.said()
    finish(project.start(RUNLOCK, "--", "true"))
