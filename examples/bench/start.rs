//! What one call costs.

use std::fs::File;
use std::path::Path;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::rig::{Locker, Rig, interleaved, report, report_excess, run_true};

pub fn uncontended(rig: &Rig) {
    let lockers = rig.beside_peers(rig.on_each_backend());
    report(
        "uncontended run of `true`, with an option",
        2.0,
        &interleaved(&lockers, rig.count(1000), run_true),
    );
}

/// pueue queues a task for its daemon, so a run is `add` and then `wait`.
pub fn pueue(rig: &Rig) {
    let home = rig.folder("pueue");
    std::fs::create_dir(&home).unwrap();
    let at_home = |locker: Locker| {
        let variables = [
            "HOME",
            "XDG_CONFIG_HOME",
            "XDG_DATA_HOME",
            "XDG_RUNTIME_DIR",
        ];
        variables.into_iter().fold(locker, |locker, name| {
            locker.with(name, home.to_str().unwrap())
        })
    };
    let Some(daemon) = rig.peer("pueued", &[]).map(at_home) else {
        return;
    };
    let mut daemon = daemon.command(&[]).spawn().unwrap();
    let client = at_home(rig.locker(
        "pueue",
        &["sh", "-c", "pueue add -- $0 && pueue wait --quiet"],
    ));
    let is_up = || {
        client
            .command(&["true"])
            .stderr(Stdio::null())
            .status()
            .unwrap()
            .success()
    };
    while !is_up() {
        assert!(daemon.try_wait().unwrap().is_none(), "pueued has ended");
        sleep(Duration::from_millis(100));
    }
    report(
        "a run of `true` in pueue",
        2.0,
        &interleaved(&[rig.flock(), client], rig.count(10), run_true),
    );
    daemon.kill().unwrap();
    daemon.wait().unwrap();
}

pub fn handoff(rig: &Rig) {
    let stamp = |child: Child| {
        let output = child.wait_with_output().unwrap().stdout;
        Duration::from_nanos(String::from_utf8(output).unwrap().trim().parse().unwrap())
    };
    let gap = |locker: &Locker| {
        let holder = locker.hold("date +%s%N");
        let waiter = locker
            .command(&["date", "+%s%N"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        // flock(1) does not say when it has begun to wait.
        sleep(Duration::from_millis(20));
        let ended = stamp(holder);
        stamp(waiter) - ended
    };
    report(
        "hand-off gap",
        2.1,
        &interleaved(
            &rig.beside_peers(rig.on_each_backend()),
            rig.count(300),
            gap,
        ),
    );
}

pub fn options(rig: &Rig) {
    let with = |options: &[&str]| {
        rig.runlock("flock", "locks", options)
            .named(options.join(" "))
    };
    let repository = rig.project("configured", "wait = '1m'\ngrace = 5\n");
    let deep = repository.join("a/b/c/d/e");
    std::fs::create_dir_all(&deep).unwrap();
    let lockers = [
        with(&[]).named("no option"),
        with(&["-w", "60"]),
        with(&[]).inside(repository).named("a .runlock.toml"),
        with(&[]).inside(deep).named("the same, five folders down"),
        with(&["--fit", "--priority", "auto"]),
    ];
    report_excess(
        "options, with a full history",
        "3 ms",
        &interleaved(&lockers, rig.count(500), run_true),
    );
}

/// Only the default lock folder has a repository lock, so this process gets a folder of its own in that place.
pub fn repository_lock(rig: &Rig) {
    let default = format!("/tmp/runlock-{}", nix::unistd::getuid());
    if let Err(error) = mount_privately(&rig.folder("locks"), Path::new(&default)) {
        return println!("\nrepository lock: not measured; it needs root ({error})");
    }
    let in_folder = |name, folder: &str| {
        rig.runlock("flock", "locks", &[])
            .with("RUNLOCK_DIR", folder)
            .named(name)
    };
    let lockers = [
        in_folder("without it", &default),
        in_folder("with it", ""),
        rig.flock(),
    ];
    let times = interleaved(&lockers, rig.count(2000), run_true);
    report_excess("the repository lock", "0.1x flock(1)", &times[..2]);
    println!(
        "  that is {:.3}x flock(1)",
        (times[1].1.as_secs_f64() - times[0].1.as_secs_f64()) / times[2].1.as_secs_f64()
    );
}

#[cfg(target_os = "linux")]
fn mount_privately(folder: &Path, at: &Path) -> nix::Result<()> {
    use nix::mount::{MsFlags, mount};
    const NONE: Option<&str> = None;
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
    let _ = nix::unistd::mkdir(at, nix::sys::stat::Mode::S_IRWXU);
    mount(Some(folder), at, NONE, MsFlags::MS_BIND, NONE)
}

#[cfg(not(target_os = "linux"))]
fn mount_privately(_: &Path, _: &Path) -> nix::Result<()> {
    Err(nix::errno::Errno::ENOSYS)
}

pub fn hook(rig: &Rig) {
    let asked = |name: &str, command: &str| {
        let event =
            serde_json::json!({"cwd": rig.folder("app"), "tool_input": {"command": command}});
        std::fs::write(rig.folder(name), event.to_string()).unwrap();
        rig.subcommand("locks", &["hook"]).named(name)
    };
    let lockers = [
        rig.flock(),
        asked("let through", "git status && ls -l src | wc"),
        asked("refused", "cd api && CI=1 uv run pytest -x"),
    ];
    let answer = |locker: &Locker| {
        let Ok(event) = File::open(rig.folder(&locker.name)) else {
            return run_true(locker);
        };
        let mut command = locker.command(&[]);
        let began = Instant::now();
        let status = command.stdin(event).stderr(Stdio::null()).status().unwrap();
        assert_eq!(status.success(), locker.name != "refused");
        began.elapsed()
    };
    report(
        "the hook's answer",
        2.0,
        &interleaved(&lockers, rig.count(1000), answer),
    );
}
