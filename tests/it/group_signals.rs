//! A suite gets one signal, whether that was sent to the whole group, to the wrapper, or to both.

use crate::support::*;

#[cfg(target_os = "linux")]
fn grandchildren(wrapper: Pid) -> Vec<Pid> {
    children(wrapper).into_iter().flat_map(children).collect()
}

/// Returns the sentinel, which the wrapper starts once the run has lasted a moment.
#[cfg(target_os = "linux")]
pub fn await_sentinel(wrapper: Pid) -> Pid {
    let is_cat = |pid: &Pid| {
        std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "cat\n")
    };
    let find = || grandchildren(wrapper).into_iter().find(is_cat);
    wait_until("the sentinel is there", || find().is_some());
    let sentinel = find().unwrap();
    // The parent blocks its signals after it has started the sentinel, and then sleeps until the sentinel ends.
    wait_until("its parent is ready", || is_asleep(parent_of(sentinel)));
    sentinel
}

/// Starts a run that logs its signals, and suspends its wrapper. The wrapper then sees the next signals together,
/// however slowly the test sends them.
#[cfg(target_os = "linux")]
fn start_suspended(s: &Sandbox) -> Running {
    let run = s.holder("a", "", "catch");
    await_sentinel(run.pid());
    run.signal(SIGSTOP);
    wait_until("the wrapper has stopped", || is_suspended(run.pid()));
    run
}

/// Resumes the wrapper, and checks that the suite gets exactly one SIGTERM.
#[cfg(target_os = "linux")]
#[track_caller]
fn assert_terminated_once(s: &Sandbox, mut run: Running) {
    run.signal(SIGCONT);
    s.await_log("SIGTERM a");
    // The wrapper deals with signals in order, so a second SIGTERM would have come before this signal.
    run.signal(SIGUSR1);
    s.await_log("SIGUSR1 a");
    s.let_go("a");
    run.finish().success();
    assert_eq!(s.log(), ["start a", "SIGTERM a", "SIGUSR1 a", "end a"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_suite_gets_one_signal_from_a_tool_that_signals_the_wrappers_children_or_its_whole_tree() {
    for is_whole_tree in [false, true] {
        let s = Sandbox::new();
        let run = start_suspended(&s);
        let mut targets = children(run.pid());
        if is_whole_tree {
            targets.extend(grandchildren(run.pid()));
        }
        for target in targets {
            kill(target, SIGTERM);
        }
        run.signal(SIGTERM);
        if is_whole_tree {
            s.await_log("SIGTERM a");
        }
        assert_terminated_once(&s, run);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_suspended_sentinel_does_not_keep_the_wrapper_from_ending() {
    let s = Sandbox::new();
    let mut run = s.holder("a", "", "");
    let sentinel = await_sentinel(run.pid());
    kill(parent_of(sentinel), SIGSTOP);
    kill(sentinel, SIGSTOP);
    s.let_go("a");
    run.finish().success();
}

#[cfg(all(target_os = "linux", not(darwin_shim)))]
#[test]
fn a_suspended_sentinel_ends_when_the_wrapper_is_killed() {
    let s = Sandbox::new();
    // The shell stays, because the kernel itself resumes a process group that becomes orphaned.
    let (suite, stay) = (
        s.stand_in("a", "hold"),
        s.stand_in("shell", "hold alone=shell"),
    );
    let _shell = s.shell(&format!("runlock -- {suite}; {stay}")).start();
    s.await_start("a");
    let wrapper = parent_of(parent_of(s.pid("a")));
    let sentinel = await_sentinel(wrapper);
    let both = [parent_of(sentinel), sentinel];
    for pid in both {
        kill(pid, SIGSTOP);
        wait_until("it has stopped", || is_suspended(pid));
    }
    kill(wrapper, SIGKILL);
    wait_until("both have ended", || !both.into_iter().any(is_alive));
}

/// This is the only limit that Linux heeds when `core_pattern` pipes to a program.
#[cfg(target_os = "linux")]
#[test]
fn the_sentinel_has_a_core_limit_of_one_byte() {
    use nix::sys::resource::{Resource, getrlimit};
    let s = Sandbox::new();
    let run = s.holder("a", "", "");
    let limits = s.read(format!("/proc/{}/limits", await_sentinel(run.pid())));
    let (_, core) = limits.split_once("Max core file size").unwrap();
    let (_, hard) = getrlimit(Resource::RLIMIT_CORE).unwrap();
    assert_eq!(
        core.split_whitespace().next().unwrap(),
        hard.min(1).to_string()
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_teardown_is_not_cut_short_by_a_second_signal() {
    for (to_wrapper, to_group) in [(false, true), (true, false), (true, true)] {
        let s = Sandbox::new();
        let run = start_suspended(&s);
        // timeout(1) sends both of these, one right after the other.
        if to_wrapper {
            run.signal(SIGTERM);
        }
        if to_group {
            run.signal_group(SIGTERM);
            s.await_log("SIGTERM a");
        }
        assert_terminated_once(&s, run);
    }
}

#[test]
fn a_command_in_a_group_of_its_own_gets_the_signal_all_the_same() {
    let s = Sandbox::new();
    let run = s.holder("a", "", "catch setsid");
    run.signal_group(SIGTERM);
    s.await_log("SIGTERM a");
}
