//! Warnings, and hints that tell the user what to do next. Following a hint must never lead to a lock that excludes
//! nobody.

use std::io::{IsTerminal, stderr};
use std::path::Path;

use super::messages;
use super::messages::IDLE_TOLD_S;
use crate::environment::{DIR_VARIABLE, NAME_VARIABLE, expand_home, variable};
use crate::record::BackendKind;
use crate::record::listing::{Listing, State, Whereabouts};
use crate::settings::Settings;
use crate::settings::layers::Source;
use crate::shell::words::{is_assignment, quoted};
use crate::supervise::command::CannotRun;
use crate::sys::{Stat, files, user};
use crate::text;

const OTHER_FOLDER: &str = "the holder uses another lock folder, so `runlock status` does not show it here; it may \
    be in a sandbox with a private /tmp";

/// Returns warnings about options that are valid, but probably do not do what the user intends.
pub fn warnings(settings: &Settings) -> Vec<String> {
    let lock = &settings.call.lock;
    let mut warnings = Vec::from_iter(about_relative_folder(settings));
    if let Some(file) = &lock.target.lock_file {
        warnings.extend(about_lock_file(&expand_home(file), lock.backend));
    }
    warnings
}

/// Tells the user if `RUNLOCK_NAME` has limited a subcommand to one lock, because a variable is easy to forget.
pub fn say_if_narrowed(settings: &Settings) {
    if settings.source("lock") == Source::Variable(NAME_VARIABLE) {
        let name = text::decode(variable(NAME_VARIABLE).unwrap_or_default());
        let name = name.trim();
        settings.verbosity.say(format_args!(
            "this covers only the lock {name}, because {NAME_VARIABLE} is set"
        ));
    }
}

fn about_relative_folder(settings: &Settings) -> Option<String> {
    if settings.source("dir") != Source::Variable(DIR_VARIABLE) {
        return None;
    }
    let dir = variable(DIR_VARIABLE)?;
    if expand_home(text::trim_path(dir.as_ref())).is_absolute() {
        return None;
    }
    Some(format!(
        "{DIR_VARIABLE} is the relative path {}, so callers in other folders will not see this lock; make it absolute",
        dir.display()
    ))
}

fn about_lock_file(file: &Path, backend: BackendKind) -> Vec<String> {
    let name = file.display();
    let has_pid = |folder: &Path| files::is_regular(&folder.join("pid"));
    let mut warnings = Vec::new();
    if file.as_os_str().as_encoded_bytes().ends_with(b"\r") {
        warnings.push(format!(
            "the lock file {name} ends in a CR (carriage return), which makes it a different lock; save the script \
             with LF line endings"
        ));
    }
    if has_pid(file) {
        warnings.push(format!(
            "{name} looks like a script's mkdir lock, which this call does not wait for; to share a lock, make the \
             script use the folder FILE.d, and pass --backend mkdir --lock-file FILE"
        ));
    } else if backend == BackendKind::Flock && has_pid(Path::new(&format!("{name}.d"))) {
        warnings.push(format!(
            "{name}.d is a mkdir lock, which this call does not wait for; to share that lock, pass --backend mkdir"
        ));
    }
    warnings
}

fn subcommand(name: &str, holder: &Listing, settings: &Settings) -> Option<String> {
    let mut words = vec!["runlock".into(), name.into(), holder.id?.to_string()];
    words.extend_from_slice(&settings.place_options);
    Some(quoted(&words))
}

/// Explains why a holder's state is unknown, and gives the command that removes the holder.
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
        Some(stop) if is_mine => format!("; to end it, run `{stop}`"),
        _ => String::new(),
    };
    if holder.state == State::Unknown {
        return unknown(holder, settings);
    }
    if holder.state == State::Suspended && !is_live {
        let advice = or_stop();
        return Some(format!(
            "{who} is suspended; it keeps the lock until it is resumed or ended{advice}"
        ));
    }
    if holder.details.whereabouts == Whereabouts::OtherFolder {
        return Some(OTHER_FOLDER.into());
    }
    if !holder.details.leftovers.is_empty() && !is_mine {
        let left = messages::processes(&holder.details.leftovers);
        return Some(format!(
            "{who} was killed and left {left} running, which only the user who started them can stop"
        ));
    }
    if holder.idle_s.is_some_and(|idle| idle >= IDLE_TOLD_S) {
        // Suggest stopping the holder only on a terminal. An agent would follow the advice, and the holder may be a
        // person's debugger.
        let advice = if stderr().is_terminal() {
            or_stop()
        } else {
            String::new()
        };
        return Some(format!(
            "{who} is idle, perhaps at a debugger's prompt or in a watch mode{advice}"
        ));
    }
    if is_for_run
        && holder.expires.is_some()
        && let Some(name) = &holder.holder
    {
        let option = quoted(&["--holder".into(), name.clone()]);
        return Some(format!(
            "if this command should run under that lease, pass {option}"
        ));
    }
    None
}

pub fn cannot_run(name: &str, why: CannotRun) -> String {
    let quoted = quoted(&[name.to_owned()]);
    let is_shell = name.contains(|c: char| c.is_whitespace() || "&|;<>".contains(c))
        && !name.trim().is_empty();
    let advice = match why {
        CannotRun::NotExecutable(crate::sys::Errno::ENOEXEC) => {
            "; it may be built for another processor or system".into()
        }
        CannotRun::NotExecutable(_) => String::new(),
        _ if name.contains('/') && Stat::at(Path::new(name)).is_ok() => {
            "; the file exists, so check that its #! line names an installed interpreter and does not end in CRLF"
                .into()
        }
        _ if ["cd", "pushd", "source", ".", "export", "set"].contains(&name) => format!(
            "; this is a shell built-in, so put it before runlock, as in `{name} ... && runlock -- COMMAND`, \
             or use `runlock -- bash -c '{name} ... && COMMAND'`"
        ),
        _ if is_shell => format!("; to run a shell command line, use `runlock -- sh -c {quoted}`"),
        _ if is_assignment(name) => {
            format!("; to set a variable, use `runlock -- env {quoted} COMMAND`")
        }
        _ => String::new(),
    };
    format!("{quoted}: {why}{advice}")
}
