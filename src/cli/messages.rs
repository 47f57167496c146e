//! Describes holders, commands and shortages of capacity for messages.

use std::path::Path;

use super::output::{fit, fit_end};
use super::units::{cores, duration, size, time_since, time_until};
use crate::environment::variable;
use crate::record::listing::{Listing, Shortage, State, Whereabouts};
use crate::record::{Allocation, Capacity};
use crate::shell::words::quoted;
use crate::sys::ProcessInfo;
use crate::text;

/// Messages call a run idle once it has been idle for this many seconds.
pub const IDLE_TOLD_S: f64 = 30.0;
/// A message shows this much of a holder's command.
const COMMAND_COLUMNS: usize = 400;
/// A short description shows this much of the end of a holder's folder, because the end identifies the worktree.
const FOLDER_COLUMNS: usize = 20;
const PROCESSES_NAMED: usize = 20;

/// Formats a command as the user would have typed it. The kernel shows a script as its interpreter followed by its full
/// path, so this shortens that form.
pub fn running_command(words: &[String]) -> String {
    let name = |word: &String| text::last_part(word).to_owned();
    match words {
        [node, script, rest @ ..]
            if name(node) == "node" && script.contains("node_modules/.bin/") =>
        {
            quoted(&[&[name(script)], rest].concat())
        }
        [python, first, rest @ ..]
            if python.starts_with('/') && name(python).starts_with("python") =>
        {
            let start = if first.starts_with('/') {
                vec![name(first)]
            } else {
                vec![name(python), first.clone()]
            };
            quoted(&[&start, rest].concat())
        }
        _ => quoted(words),
    }
}

pub fn folder(path: &str) -> String {
    let home = variable("HOME").filter(|home| home != "/");
    match home.and_then(|home| Path::new(path).strip_prefix(home).ok()?.to_str()) {
        Some("") => "~".into(),
        Some(below) => format!("~/{below}"),
        None => path.to_owned(),
    }
}

pub fn capacity(capacity: Capacity) -> String {
    format!(
        "{} of memory and {}",
        size(capacity.memory_bytes),
        cores(capacity.cpus())
    )
}

/// Describes a call's slots and ports, as in `db 1, PORT=20412`.
pub fn allocation(allocation: &Allocation) -> Option<String> {
    let slots = allocation
        .slots
        .iter()
        .map(|(name, slot)| format!("{name} {slot}"));
    let ports = allocation
        .ports
        .iter()
        .map(|(name, port)| format!("{name}={port}"));
    (!allocation.is_empty()).then(|| slots.chain(ports).collect::<Vec<_>>().join(", "))
}

pub fn need(holder: &Listing) -> Option<String> {
    Some(format!(
        "{} and {}",
        size(holder.memory_bytes?),
        cores(holder.cpus?)
    ))
}

pub fn what_is_short(shortage: &Shortage) -> &'static str {
    if shortage.lacks_memory() {
        "memory"
    } else if shortage.lacks_cores() {
        "cores"
    } else {
        "memory or cores"
    }
}

pub fn shortage(shortage: &Shortage) -> String {
    let Shortage {
        need,
        in_use,
        budget,
        available_bytes,
    } = shortage;
    if let Some(available) = *available_bytes {
        return format!(
            "it needs {} of memory, and other programs leave only {}",
            size(need.memory_bytes),
            size(available)
        );
    }
    let memory = format!(
        "{} of memory, with {} of {} in use",
        size(need.memory_bytes),
        size(in_use.memory_bytes),
        size(budget.memory_bytes)
    );
    let cores = format!(
        "{}, with {} of {} in use",
        cores(need.cpus()),
        in_use.cpus(),
        budget.cpus()
    );
    match (shortage.lacks_memory(), shortage.lacks_cores()) {
        (true, true) => format!("it needs {memory}, and {cores}"),
        (true, false) => format!("it needs {memory}"),
        (false, true) => format!("it needs {cores}"),
        (false, false) => "a call that is ahead in the queue gets memory and cores first".into(),
    }
}

/// Identifies a holder. If the holder is in another PID namespace, this gives its id instead of its pid, which would be
/// misleading.
pub fn who(holder: &Listing) -> String {
    let on_host = holder
        .host
        .as_ref()
        .map(|host| format!(" on {host}"))
        .unwrap_or_default();
    match (
        &holder.holder,
        holder.details.whereabouts,
        holder.pid,
        holder.id,
    ) {
        (Some(name), ..) => format!("the lease of {name}"),
        (_, Whereabouts::InSandbox, _, Some(id)) => format!("run {id} (in a sandbox or container)"),
        (_, Whereabouts::Outside, _, Some(id)) => {
            format!("run {id} (outside this sandbox or container)")
        }
        (_, Whereabouts::OtherFolder, Some(pid), _) => {
            format!("pid {pid}, which uses another lock folder")
        }
        (_, Whereabouts::OtherFolder, ..) => "a run that uses another lock folder".into(),
        (_, _, Some(pid), Some(id)) => format!("run {id} (pid {pid}{on_host})"),
        (_, _, Some(pid), None) => format!("pid {pid}{on_host}"),
        (.., Some(id)) => id.to_string(),
        _ => "another program".into(),
    }
}

/// Describes anything unusual about a holder, for example that it is suspended.
pub fn condition(holder: &Listing) -> Option<String> {
    match holder.state {
        State::Suspended => Some("suspended".into()),
        State::Unknown => Some("state unknown".into()),
        State::Alive if !holder.details.leftovers.is_empty() => {
            Some("killed, but its processes are still running".into())
        }
        State::Alive if holder.details.has_outlived_its_tests => {
            Some("its tests have ended".into())
        }
        State::Alive => holder
            .idle_s
            .filter(|&idle| idle >= IDLE_TOLD_S)
            .map(|idle| format!("idle {}", duration(idle))),
    }
}

/// Returns four descriptions of a holder, of different lengths. Each includes the id that `stop` takes. The longest is
/// `held 42s by run ykc3z1ada7 (pid 4121) in ~/src/wt1`.
pub fn holder_forms(holder: &Listing) -> [String; 4] {
    let held = match holder.since {
        Some(since) => format!("held {}", time_since(since)),
        None => "held".into(),
    };
    let condition = condition(holder)
        .map(|detail| format!(" ({detail})"))
        .unwrap_or_default();
    let (place, short_place) = match holder.cwd.as_deref() {
        None | Some("") => Default::default(),
        Some(cwd) => (
            format!(" in {}", folder(cwd)),
            format!(" in {}", fit_end(&folder(cwd), FOLDER_COLUMNS)),
        ),
    };
    let id = holder.id.map_or_else(|| who(holder), |id| id.to_string());
    let sandbox = if holder.details.whereabouts == Whereabouts::InSandbox {
        " (sandbox)"
    } else {
        ""
    };
    [
        format!("{held} by {}{condition}{place}", who(holder)),
        format!("{held} by {id}{sandbox}{condition}{short_place}"),
        format!("{held} by {id}{sandbox}{condition}"),
        format!("{id}{condition}"),
    ]
}

/// Describes a holder's command, or a lease's remaining time. The text is meant to follow one of `holder_forms`.
pub fn task(holder: &Listing) -> String {
    match holder.expires {
        Some(expires) => format!(", for at most {} more", time_until(expires)),
        None if holder.command.is_empty() => String::new(),
        None => format!(
            ": {}",
            fit(&running_command(&holder.command), COMMAND_COLUMNS)
        ),
    }
}

/// Describes a holder briefly, in words that stay the same for as long as it holds the lock.
pub fn brief(holder: &Listing) -> String {
    let is_run = holder.holder.is_none() && !holder.command.is_empty();
    match holder.id {
        Some(id) if is_run => format!("{id} ({})", fit(&running_command(&holder.command), 40)),
        _ => who(holder),
    }
}

pub fn processes(all: &[ProcessInfo]) -> String {
    let mut named: Vec<String> = all
        .iter()
        .take(PROCESSES_NAMED)
        .map(|info| format!("{} ({})", info.process.pid, info.name))
        .collect();
    if all.len() > named.len() {
        named.push(format!("and {} more", all.len() - named.len()));
    }
    named.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_python_script_is_shown_by_its_name() {
        let shown = |line: &str| running_command(&shlex::split(line).unwrap());
        assert_eq!(shown("/venv/bin/python3 /venv/bin/pytest -q"), "pytest -q");
        assert_eq!(shown("/venv/bin/python3 -m pytest"), "python3 -m pytest");
        assert_eq!(shown("/bin/cat /etc/hosts"), "/bin/cat /etc/hosts");
    }
}
