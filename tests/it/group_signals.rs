//! A suite gets one signal, whether that was sent to the whole group, to the wrapper, or to both.

use crate::support::*;

/// The wrapper has a sentinel beside its keeper once the run has lasted a moment.
#[cfg(target_os = "linux")]
fn await_sentinel(run: &Running) {
    let children =
        || std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.pid())).unwrap();
    let is_cat = |pid: &str| {
        std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "cat\n")
    };
    wait_until("the sentinel is there", || {
        children().split_whitespace().any(is_cat)
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_teardown_is_not_cut_short_by_a_second_signal() {
    for (to_wrapper, to_group) in [(false, true), (true, false), (true, true)] {
        let s = Sandbox::new();
        let mut run = s.holder("a", "", "catch");
        await_sentinel(&run);
        // This stands for two calls in a row, as timeout(1) makes them, however slow this test is.
        run.signal(SIGSTOP);
        wait_until("the wrapper has stopped", || is_suspended(run.pid()));
        if to_wrapper {
            run.signal(SIGTERM);
        }
        if to_group {
            run.signal_group(SIGTERM);
            s.await_log("SIGTERM a");
        }
        run.signal(SIGCONT);
        s.await_log("SIGTERM a");
        // The wrapper deals with signals in order, so a second SIGTERM would have come before this one.
        run.signal(SIGUSR1);
        s.await_log("SIGUSR1 a");
        s.let_go("a");
        run.finish().success();
        assert_eq!(
            s.log().iter().filter(|line| *line == "SIGTERM a").count(),
            1,
            "{to_wrapper} {to_group}"
        );
    }
}

#[test]
fn a_command_in_a_group_of_its_own_gets_the_signal_all_the_same() {
    let s = Sandbox::new();
    let run = s.holder("a", "", "catch setsid");
    run.signal_group(SIGTERM);
    s.await_log("SIGTERM a");
}
