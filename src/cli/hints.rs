//! What to do next. Following a hint must never lead to a lock that excludes nobody.

use std::io::{IsTerminal, stderr};
use std::path::Path;

use super::messages::{self, IDLE_TOLD_S};
use super::settings::{Settings, Source};
use crate::lock::environment::{DIR_VARIABLE, expand_home, variable};
use crate::lock::{Listing, State, Whereabouts};
use crate::record::{BackendKind, text};
use crate::run::CannotRun;
use crate::sys::{Stat, files, user};

/// Options that work as they are given, but hardly as they are meant.
pub fn warnings(settings: &Settings) -> Vec<String> {
    let lock = &settings.call.lock;
    let mut warnings = Vec::new();
    if settings.source("dir") == Source::Variable(DIR_VARIABLE)
        && let Some(dir) = variable(DIR_VARIABLE)
            .filter(|dir| expand_home(text::trim_path(dir.as_ref())).is_relative())
    {
        warnings.push(format!(
            "{DIR_VARIABLE} is the relative path {}, so callers in other folders will not see this lock; make it absolute",
            dir.display()
        ));
    }
    let Some(file) = lock.target.lock_file.as_deref().map(expand_home) else {
        return warnings;
    };
    if file.as_os_str().as_encoded_bytes().ends_with(b"\r") {
        warnings.push(format!(
            "the lock file {} ends in a CR, which makes it another lock; save the script with LF line ends",
            file.display()
        ));
    }
    let has_pid = |folder: &Path| files::is_regular(&folder.join("pid"));
    if has_pid(&file) {
        warnings.push(format!(
            "{} looks like a script's mkdir lock, which this call does not wait for; have the script use FILE.d, \
             and give --backend mkdir --lock-file FILE",
            file.display()
        ));
    } else if lock.backend == BackendKind::Flock
        && has_pid(Path::new(&format!("{}.d", file.display())))
    {
        warnings.push(format!(
            "{}.d is a mkdir lock, which a flock does not exclude; to share it, give --backend mkdir",
            file.display()
        ));
    }
    warnings
}

fn subcommand(name: &str, holder: &Listing, settings: &Settings) -> Option<String> {
    Some(messages::command(
        &[
            &["runlock".into(), name.into(), holder.id?.to_string()],
            &settings.place_options[..],
        ]
        .concat(),
    ))
}

/// The reason and the way out, for a holder whose state is unknown.
pub fn unknown(holder: &Listing, settings: &Settings) -> Option<String> {
    let who = messages::who(holder);
    let why = holder.reason.as_ref()?;
    Some(format!(
        "cannot tell whether {who} is gone: {why}; if you know that it is, run `{}`",
        subcommand("break", holder, settings)?
    ))
}

pub fn about_holder(
    holder: &Listing,
    settings: &Settings,
    is_for_run: bool,
    is_live: bool,
) -> Option<String> {
    let who = messages::who(holder);
    let is_mine = holder.user == Some(user::effective());
    let or_stop = || match subcommand("stop", holder, settings) {
        Some(stop) if is_mine => format!("; `{stop}` ends it"),
        _ => String::new(),
    };
    match (holder.state, &holder.holder) {
        (State::Unknown, _) => unknown(holder, settings),
        (State::Suspended, _) if !is_live => Some(format!("{who} is suspended; it keeps the lock until it is resumed or ended{}", or_stop())),
        _ if holder.details.whereabouts == Whereabouts::OtherFolder => Some(
            "the holder uses another lock folder, as a sandbox with a private /tmp does, so `runlock status` does not show it here".into(),
        ),
        _ if !holder.details.leftovers.is_empty() && holder.user != Some(user::effective()) => {
            Some(format!("{who} was killed and left {} running, which only their user can end", messages::processes(&holder.details.leftovers)))
        }
        _ if holder.idle_s.is_some_and(|idle| idle >= IDLE_TOLD_S) => {
            // An agent would follow the advice, and the holder may be a person's debugger.
            let advice = if stderr().is_terminal() { or_stop() } else { String::new() };
            Some(format!("{who} is idle, perhaps at a debugger's prompt or in a watch mode{advice}"))
        }
        (_, Some(name)) if is_for_run && holder.expires.is_some() => {
            Some(format!("if this run is part of that lease's work, give it {}", messages::command(&["--holder".into(), name.clone()])))
        }
        _ => None,
    }
}

pub fn cannot_run(name: &str, why: CannotRun) -> String {
    let is_assignment = name.split_once('=').is_some_and(|(name, _)| {
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_')
    });
    let quoted = messages::command(&[name.to_owned()]);
    let is_shell = name.contains(|c: char| c.is_whitespace() || "&|;<>".contains(c))
        && !name.trim().is_empty();
    let advice = match why {
        CannotRun::NotExecutable(crate::sys::Errno::ENOEXEC) => {
            "; it may be built for another processor or system".into()
        }
        CannotRun::NotExecutable(_) => String::new(),
        _ if name.contains('/') && Stat::at(Path::new(name)).is_ok() => {
            "; the file exists, so check the interpreter in its #! line, and for a CRLF there"
                .into()
        }
        _ if ["cd", "pushd", "source", ".", "export", "set"].contains(&name) => format!(
            "; only a shell knows it, so put it before runlock, as in `{name} ... && runlock -- COMMAND`, \
             or use `runlock -- bash -c '{name} ... && COMMAND'`"
        ),
        _ if is_shell => format!("; for a line of shell, use `runlock -- sh -c {quoted}`"),
        _ if is_assignment => format!("; to set a variable, use `runlock -- env {quoted} COMMAND`"),
        _ => String::new(),
    };
    format!("{quoted}: {why}{advice}")
}
