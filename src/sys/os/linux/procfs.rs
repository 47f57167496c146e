//! Reads information about processes from `/proc`.
//!
//! A sandbox may have its own pid namespace but keep the outer `/proc`, which then shows different numbers. Every `Pid`
//! that this module takes or returns belongs to this process's own namespace, and is translated where necessary.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::{Pid, SysconfVar, sysconf};

use crate::sys::os::pidfd;
use crate::sys::os::types::{KEEPER_NAME, Life, Process, ProcessInfo};
use crate::sys::{Context, Result, Stat, SysError, unless_missing};

/// How many namespaces this process is below the one that `/proc` shows.
static DEPTH: OnceLock<usize> = OnceLock::new();

/// Reads a file of up to 1 KiB with a single read, which saves three system calls over `fs::read`.
pub fn read_short(path: &str) -> Result<String> {
    let mut buffer = [0; 1024];
    let length = File::open(path)
        .and_then(|mut file| file.read(&mut buffer))
        .at("read", path)?;
    Ok(String::from_utf8_lossy(&buffer[..length])
        .trim_end()
        .to_owned())
}

fn read(path: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path).at("read", path)?).into_owned())
}

pub fn malformed(path: &str) -> SysError {
    SysError::new(
        "read",
        path,
        io::Error::other("it is not in the expected form"),
    )
}

/// Returns the numbers on the line that starts with `label`.
pub fn numbers(text: &str, label: &str) -> Vec<i64> {
    let line = text
        .lines()
        .find_map(|line| line.strip_prefix(label))
        .unwrap_or_default();
    line.split_whitespace()
        .map_while(|word| word.parse().ok())
        .collect()
}

fn unless_ended<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is(Errno::ESRCH) => Ok(None),
        other => unless_missing(other),
    }
}

fn system_value(name: SysconfVar) -> u64 {
    sysconf(name)
        .ok()
        .flatten()
        .map_or(1, |value| value.max(1) as u64)
}

pub fn duration_of_ticks(ticks: u64) -> Duration {
    Duration::from_millis(ticks * 1000 / system_value(SysconfVar::CLK_TCK))
}

/// Describes this process. The first call also finds out which pid namespace `/proc` shows.
pub fn current_process() -> Result<ProcessInfo> {
    // Read the thread's file, because QEMU's user mode fakes `/proc/self/stat` but passes this path on to the kernel.
    let path = format!("/proc/self/task/{}/stat", Pid::this());
    let may_be_own_proc = DEPTH.get().is_none_or(|&depth| depth == 0);
    if may_be_own_proc && let Some(line) = unless_missing(read_short(&path))? {
        let info = parse_stat(&line).ok_or_else(|| malformed(&path))?;
        // Compare the parent too. One pid can be the same in both namespaces by chance, but two are very unlikely to
        // be.
        if DEPTH.get().is_some() || info.parent == Pid::parent() {
            DEPTH.get_or_init(|| 0);
            return Ok(info);
        }
    }
    let unmounted = || {
        io::Error::other(
            "it is not mounted for this process; mount it, as `unshare --mount-proc` does",
        )
    };
    let status = unless_missing(read("/proc/self/status"))?
        .ok_or_else(unmounted)
        .at("use", "/proc")?;
    DEPTH.get_or_init(|| numbers(&status, "NSpid:").len().saturating_sub(1));
    process(Pid::this())?
        .ok_or_else(unmounted)
        .at("use", "/proc")
}

pub fn depth() -> Result<usize> {
    if DEPTH.get().is_none() {
        current_process()?;
    }
    Ok(DEPTH.get().copied().unwrap_or_default())
}

/// Returns the number under which `/proc` shows a process, or `None` if there is no such process.
fn shown_pid(pid: Pid) -> Result<Option<i64>> {
    if depth()? == 0 {
        return Ok(Some(pid.as_raw().into()));
    }
    // Replace the errno with a message, so that callers do not mistake a refusal for a process that is merely hidden.
    let refused = |errno: Errno| {
        io::Error::other(format!(
            "{}; mount a fresh /proc",
            crate::sys::reason(&io::Error::from(errno))
        ))
    };
    let handle = match pidfd::open(pid) {
        // `EINVAL` means that the number is a thread's id.
        Err(Errno::ESRCH | Errno::EINVAL | Errno::ENOENT) => {
            return Ok(None);
        }
        other => other
            .map_err(refused)
            .doing("find a process in another namespace's /proc")?,
    };
    let path = format!("/proc/self/fdinfo/{}", handle.as_raw_fd());
    let shown = numbers(&read(&path)?, "Pid:")
        .first()
        .copied()
        .ok_or_else(|| malformed(&path))?;
    Ok((shown > 0).then_some(shown))
}

/// Translates a number that `/proc` shows into this namespace's pid. Returns `None` for a process outside this
/// namespace.
pub fn own_pid(shown: i64) -> Option<Pid> {
    let own = match depth().ok()? {
        0 => shown,
        depth => {
            let status = read(&format!("/proc/{shown}/status")).ok()?;
            *numbers(&status, "NSpid:").get(depth)?
        }
    };
    if own <= 0 {
        return None;
    }
    let pid = Pid::from_raw(own as i32);
    // Translate the pid back to check it, because a sibling namespace also has pids at this depth.
    let is_same_process = shown_pid(pid).ok()? == Some(shown);
    is_same_process.then_some(pid)
}

fn path_of(pid: Pid, file: &str) -> Option<String> {
    let shown = shown_pid(pid).ok()??;
    Some(format!("/proc/{shown}/{file}"))
}

pub fn read_of(pid: Pid, file: &str) -> Option<String> {
    read(&path_of(pid, file)?).ok()
}

/// Reads one of a process's files that holds NUL-terminated strings, such as `cmdline`.
pub fn strings(pid: Pid, file: &str) -> Option<Vec<OsString>> {
    let bytes = fs::read(path_of(pid, file)?).ok()?;
    if bytes.is_empty() {
        return Some(Vec::new());
    }
    let strings = bytes
        .strip_suffix(b"\0")
        .unwrap_or(&bytes)
        .split(|&byte| byte == 0);
    Some(
        strings
            .map(|text| OsStr::from_bytes(text).to_owned())
            .collect(),
    )
}

pub fn process(pid: Pid) -> Result<Option<ProcessInfo>> {
    let Some(shown) = shown_pid(pid)? else {
        return Ok(None);
    };
    let path = if pid == Pid::this() {
        format!("/proc/{shown}/task/{shown}/stat")
    } else {
        format!("/proc/{shown}/stat")
    };
    let Some(line) = unless_ended(read_short(&path))? else {
        return Ok(None);
    };
    let mut info = parse_stat(&line).ok_or_else(|| malformed(&path))?;
    if let depth @ 1.. = depth()? {
        let Some(status) = unless_ended(read(&format!("/proc/{shown}/status")))? else {
            return Ok(None);
        };
        info.process.pid = pid;
        info.parent = own_pid(info.parent.as_raw().into()).unwrap_or(Pid::from_raw(0));
        let session = numbers(&status, "NSsid:").get(depth).copied();
        info.session = Pid::from_raw(session.unwrap_or(0) as i32);
    }
    Ok(Some(info))
}

/// Parses a line in the format of proc_pid_stat(5). The name may contain any character, including parentheses.
fn parse_stat(line: &str) -> Option<ProcessInfo> {
    let (pid, rest) = line.split_once(" (")?;
    let (name, rest) = rest.rsplit_once(") ")?;
    let fields: Vec<&str> = rest.split(' ').take(22).collect();
    let field = |number: usize| fields.get(number - 3).copied();
    let count = |number| {
        field(number)?
            .parse::<i64>()
            .ok()
            .map(|count| count.max(0) as u64)
    };
    let pid_in = |text: &str| text.parse().ok().map(Pid::from_raw);
    let has_threads = count(20)? > 1;
    let ticks = (14..=17).map(count).sum::<Option<u64>>()?;
    Some(ProcessInfo {
        process: Process {
            pid: pid_in(pid)?,
            start: count(22)?,
        },
        name: name.to_owned(),
        life: match field(3)? {
            // A process whose main thread has exited shows as a zombie, even while its other threads still run.
            "Z" | "X" if !has_threads => Life::Ended,
            "T" => Life::Suspended,
            _ => Life::Running,
        },
        parent: pid_in(field(4)?)?,
        session: pid_in(field(6)?)?,
        is_keeper: name.as_bytes() == KEEPER_NAME.to_bytes(),
        has_threads,
        is_plain_fork: count(9)? & libc::PF_FORKNOEXEC as u64 != 0,
        cpu: duration_of_ticks(ticks),
        resident_bytes: count(24)? * system_value(SysconfVar::PAGE_SIZE),
    })
}

/// Returns the wait status of a process that has ended, but that its parent has not reaped yet.
pub fn status_of_zombie(process: Process) -> Option<i32> {
    const EXIT_CODE_FIELD: usize = 52;
    let line = read_of(process.pid, "stat")?;
    let info = parse_stat(&line)?;
    if info.process.start != process.start || info.life != Life::Ended {
        return None;
    }
    let (_, fields) = line.rsplit_once(") ")?;
    fields
        .split_whitespace()
        .nth(EXIT_CODE_FIELD - 3)?
        .parse()
        .ok()
}

/// Compares the sizes of the two processes' memory, which are equal to the page if it is one and the same. A real
/// fork differs from the start, because it does not inherit the resident pages of mapped files.
///
/// kcmp(2) would answer directly, but Docker denies that call by default.
pub fn borrows_parents_memory(child: &ProcessInfo) -> bool {
    let sizes = |pid| numbers(&read_of(pid, "statm").unwrap_or_default(), "");
    // The parent is read twice, because its other threads may change the sizes meanwhile.
    let [before, own, after] = [child.parent, child.process.pid, child.parent].map(sizes);
    let is_between = |(own, (before, after)): (&i64, (&i64, &i64))| {
        (before.min(after)..=before.max(after)).contains(&own)
    };
    [&before, &own, &after]
        .iter()
        .all(|sizes| !sizes.is_empty())
        && own.iter().zip(before.iter().zip(&after)).all(is_between)
}

pub fn standard_error(pid: Pid) -> Option<(u64, u64)> {
    let link = path_of(pid, "fd/2")?;
    Some(Stat::at(Path::new(&link)).ok()?.identity)
}

/// Reads a process's environment. A process shows no arguments and no variables in the middle of an exec, so this waits
/// up to about 200 ms for an exec to finish.
pub fn environment(pid: Pid) -> Option<Vec<OsString>> {
    let variables = strings(pid, "environ")?;
    if !variables.is_empty() {
        return Some(variables);
    }
    for _ in 0..200 {
        if !is_in_exec(pid) {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    strings(pid, "environ")
}

/// Whether a process is in the middle of an exec. A kernel thread shows no arguments either, but it has no executable.
fn is_in_exec(pid: Pid) -> bool {
    let shows_no_arguments = strings(pid, "cmdline").is_some_and(|all| all.is_empty());
    shows_no_arguments && path_of(pid, "exe").is_some_and(|link| fs::read_link(link).is_ok())
}

pub fn pids() -> Result<Vec<Pid>> {
    Ok(numbered_entries("/proc")?
        .into_iter()
        .filter_map(own_pid)
        .collect())
}

pub fn children(parent: &ProcessInfo) -> Result<Option<Vec<Pid>>> {
    static HAS_LISTS: OnceLock<bool> = OnceLock::new();
    if !HAS_LISTS.get_or_init(|| Path::new("/proc/thread-self/children").exists()) {
        return Ok(None);
    }
    let mut children = Vec::new();
    for thread in thread_folders(parent)? {
        if let Some(listed) = unless_ended(read(&format!("{thread}/children")))? {
            children.extend(numbers(&listed, "").into_iter().filter_map(own_pid));
        }
    }
    Ok(Some(children))
}

/// Returns the folder in `/proc` of each of a process's threads.
pub fn thread_folders(process: &ProcessInfo) -> Result<Vec<String>> {
    let Some(shown) = shown_pid(process.process.pid)? else {
        return Ok(Vec::new());
    };
    let tasks = format!("/proc/{shown}/task");
    let threads = if process.has_threads {
        numbered_entries(&tasks)?
    } else {
        vec![shown]
    };
    Ok(threads
        .iter()
        .map(|thread| format!("{tasks}/{thread}"))
        .collect())
}

fn numbered_entries(folder: &str) -> Result<Vec<i64>> {
    let list = || {
        fs::read_dir(folder)?
            .map(|entry| Ok(entry?.file_name()))
            .collect::<io::Result<Vec<_>>>()
    };
    let names = unless_ended(list().at("list", folder))?.unwrap_or_default();
    Ok(names
        .iter()
        .filter_map(|name| name.to_str()?.parse().ok())
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stat_line(name: &str, state: &str, threads: u32) -> String {
        format!("7 ({name}) {state} 3 7 5 0 -1 0 0 0 0 0 100 50 30 20 20 0 {threads} 0 999 0 0")
    }

    #[test]
    fn a_name_cannot_forge_the_fields_after_it() {
        let found = parse_stat(&stat_line("a) Z 1 (b", "S", 1)).unwrap();
        assert_eq!(
            (found.life, found.parent.as_raw(), found.session.as_raw()),
            (Life::Running, 3, 5)
        );
        assert_eq!(
            (found.process.start, found.cpu),
            (999, Duration::from_secs(2))
        );
    }

    #[test]
    fn a_zombie_has_ended_only_when_its_threads_have() {
        assert_eq!(
            parse_stat(&stat_line("a", "Z", 1)).unwrap().life,
            Life::Ended
        );
        assert_eq!(
            parse_stat(&stat_line("a", "Z", 2)).unwrap().life,
            Life::Running
        );
    }
}
