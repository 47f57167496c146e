//! The keeper's first moments: it forks the command, which so stays in the caller's group, and then leaves.

use std::ffi::OsStr;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use nix::unistd::{getsid, setsid};

use super::channel::{Channel, FromKeeper, NotStarted, OpenGate, TakeCharge};
use super::family::Family;
use super::warden::{Role, Warden};
use super::{Observer, Options, Program};
use crate::lock::{Guard, RUN_VARIABLE};
use crate::sys::signals::{Inbox, Inherited};
use crate::sys::{self, Context, Errno, Pid, Process, spawn};

/// A Unix socket's path has about 100 bytes, and suites put sockets well below `TMPDIR`.
const MAX_TMP_PARENT_BYTES: usize = 30;

pub struct Charge<'a> {
    pub guard: Guard,
    pub program: &'a Program,
    pub options: &'a Options,
    pub inherited: Inherited,
    pub observer: &'a mut dyn Observer,
}

pub fn keep(charge: Charge, mut wrapper: Channel, gate: Channel) {
    let keeper = Pid::this();
    let fork = || -> sys::Result<_> {
        sys::become_keeper()?;
        Ok((getsid(None).doing("look up the session")?, spawn::fork()?))
    };
    let (session, command) = match fork() {
        Ok((session, Some(command))) => (session, command),
        Ok((_, None)) => {
            drop(wrapper);
            spawn::live_as_child(|| become_command(&charge, keeper, gate));
        }
        Err(fault) => {
            wrapper.send(&FromKeeper::Failed(fault.to_string()));
            return;
        }
    };
    drop(gate);
    let settle = || -> sys::Result<_> {
        setsid().doing("leave the caller's session")?;
        let (inbox, command) = (Inbox::for_keeper(charge.inherited)?, Process::identify(command)?);
        Ok((inbox, command, charge.options.has_private_tmp.then(make_private_tmp).transpose()?))
    };
    let (inbox, command, tmp) = match settle() {
        Ok(settled) => settled,
        Err(fault) => {
            wrapper.send(&FromKeeper::Failed(fault.to_string()));
            return spawn::wait_for(command);
        }
    };
    wrapper.send(&FromKeeper::Ready { command, tmp: tmp.clone() });
    if wrapper.receive::<TakeCharge>().is_none() {
        let _ = tmp.as_deref().map(sys::remove_tree);
        return spawn::wait_for(command.pid);
    }
    let role = Role::Keeper { wrapper: Some(wrapper), family: Family::new(command, session) };
    Warden::new(role, charge.guard, command, tmp, charge.options, &inbox, charge.observer)
        .see_through(Instant::now());
}

fn become_command(charge: &Charge, keeper: Pid, mut gate: Channel) {
    let tied = spawn::terminate_with_parent();
    let Some(OpenGate { tmp }) = gate.receive() else { return };
    // A keeper that died before the tie was made has sent no signal.
    if let Err(errno) = tied.and(if Pid::parent() == keeper { Ok(()) } else { Err(Errno::ESRCH) }) {
        gate.send(&NotStarted::SetUp(errno as i32));
        return;
    }
    let (id, slot) = (charge.guard.id().to_string(), charge.guard.slot().map(|slot| slot.to_string()));
    let mut variables = vec![(RUN_VARIABLE, OsStr::new(&id))];
    variables.extend(slot.as_ref().map(|slot| ("RUNLOCK_SLOT", OsStr::new(slot))));
    variables.extend(tmp.as_ref().map(|tmp| ("TMPDIR", tmp.as_os_str())));
    charge.inherited.restore();
    let errno = charge.program.exec(&variables);
    gate.send(&NotStarted::Exec(errno as i32));
}

/// Below the caller's own `TMPDIR` if that is short, since it may have been chosen for its room.
fn make_private_tmp() -> sys::Result<PathBuf> {
    let is_fit = |dir: &PathBuf| {
        dir.to_str().is_some_and(|it| it.len() <= MAX_TMP_PARENT_BYTES && it.starts_with('/'))
    };
    let callers = std::env::var_os("TMPDIR").map(PathBuf::from).filter(|dir| is_fit(dir) && dir.is_dir());
    let parent = callers.as_deref().unwrap_or(Path::new("/tmp"));
    let made =
        tempfile::Builder::new().prefix("run.").permissions(Permissions::from_mode(0o700)).tempdir_in(parent);
    Ok(made.at("create a private TMPDIR in", parent)?.keep())
}
