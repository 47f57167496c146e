//! `runlock acquire`, `renew` and `release`.

use std::ffi::OsString;
use std::io::stdout;
use std::os::fd::AsFd;
use std::time::{Duration, SystemTime};

use super::args::{AcquireArgs, HolderName, Ttl};
use super::reporter::{Purpose, Reporter};
use super::{hints, messages, output, units};
use crate::error::{Error, Result};
use crate::lease::lookup::Leases;
use crate::lease::renewal;
use crate::lease::{DEFAULT_TTL, Granted};
use crate::run;
use crate::run::lease::DueAfter;
use crate::settings;
use crate::settings::flags::CallArgs;
use crate::settings::{CallKind, Settings};
use crate::supervise::exit::Exit;
use crate::supervise::outcome::NotRun;
use crate::sys::{Domain, poll, signal_pipe};
use crate::text;

fn holder_name(flag: &HolderName) -> Result<String> {
    match settings::lease_holder(flag.holder.as_ref())? {
        Some(holder) => Ok(holder.name),
        None => Err(Error::invalid(
            "a lease needs the name of its holder; pass --holder NAME, or set RUNLOCK_HOLDER",
        )),
    }
}

pub fn acquire(settings: &Settings, args: &AcquireArgs, words: &[OsString]) -> Result<Exit> {
    let holder = holder_name(&args.holder)?;
    let ttl = args.ttl.ttl.unwrap_or(DEFAULT_TTL);
    for warning in hints::warnings(settings) {
        settings.verbosity.say(warning);
    }
    let reporter = Reporter::new(settings, Purpose::Lease);
    let lease = match run::lease::acquire(&settings.call, &holder, ttl, words, &reporter) {
        Ok(lease) => lease,
        Err(exit) => return Ok(exit),
    };
    // Give up the lease if the call is killed while stdout is blocked, because the caller has not been told about the
    // lease.
    if poll::is_clogged(stdout().as_fd(), Duration::MAX)
        && let Some(signal) = signal_pipe::pending_fatal()
    {
        return Ok(Exit::Signal(signal));
    }
    let answer = if args.json {
        text::json_for_terminal(&lease.granted)
    } else {
        grant(&lease.granted)
    };
    output::answer(&answer)?;
    lease.keep(&reporter);
    if settings.call.run.tied_to.is_some()
        && Domain::current().is_ok_and(|here| !here.is_outermost())
    {
        settings.verbosity.say(
            "--pid names a process in this sandbox or container; for callers outside it, only --ttl and \
             `runlock release` end this lease",
        );
    }
    Ok(Exit::SUCCESS)
}

fn grant(granted: &Granted) -> String {
    let expires = humantime::format_rfc3339_seconds(
        SystemTime::UNIX_EPOCH + Duration::from_secs_f64(granted.expires),
    );
    let mut lines = vec![
        format!("lock: {}", granted.lock),
        format!("holder: {}", granted.holder),
    ];
    lines.extend(granted.slot.map(|slot| format!("slot: {slot}")));
    lines.extend(messages::allocation(&granted.allocation).map(|given| format!("has: {given}")));
    lines.push(format!(
        "expires: {expires} (in {})",
        units::time_until(granted.expires)
    ));
    lines.extend(
        granted
            .reclaimed
            .iter()
            .filter_map(|lease| Some(format!("reclaimed: {}", lease.holder.as_ref()?))),
    );
    lines
        .iter()
        .map(|line| output::plain(line) + "\n")
        .collect()
}

pub fn renew(settings: &Settings, holder: &HolderName, ttl: &Ttl) -> Result<()> {
    let lock = &settings.call.lock;
    let renewed = renewal::renew(lock, &holder_name(holder)?, ttl.ttl.unwrap_or(DEFAULT_TTL));
    if renewed.is_err() {
        hints::say_if_narrowed(settings);
    }
    renewed.map_err(|error| lock.location.with_advice(error))
}

/// Runs a lease's `after` as one last step. If it cannot run now, it stays due for the slot's next holder.
fn run_after(settings: &Settings, holder: &str, due: &DueAfter) -> Result<()> {
    let lock = &settings.call.lock;
    if due.has_lapsed {
        // Renew the lease briefly, because a lease that has lapsed cannot run a step.
        renewal::renew(lock, holder, Duration::from_secs(60))?;
    }
    let mut args = CallArgs::default();
    args.common.project = Some(due.folder.clone());
    args.common.resources = vec![due.resource.clone().into()];
    args.run.holder = Some(holder.into());
    args.wait.nonblock = true;
    let mut step = Settings::resolve(&args, CallKind::Run, &[])?;
    step.verbosity = settings.verbosity;
    step.call.lock.location = lock.location.clone();
    step.call.lock.backend = lock.backend;
    match run::lease::run_after(&step.call, &Reporter::new(&step, Purpose::Lease)) {
        Ok(()) => Ok(()),
        Err(NotRun::Failed(error)) => Err(error),
        Err(NotRun::GaveUp(_)) => Err(Error::invalid("a command is still running under the lease")),
        Err(_) => Err(Error::invalid("it was interrupted")),
    }
}

pub fn release(settings: &Settings, holder: &HolderName) -> Result<()> {
    let lock = &settings.call.lock;
    let holder = holder_name(holder)?;
    let leases = Leases::of(lock, &holder).map_err(|error| lock.location.with_advice(error))?;
    for due in leases.iter().flat_map(run::lease::due_afters) {
        if let Err(error) = run_after(settings, &holder, &due) {
            output::error(&format_args!(
                "the `after` of {} could not run now, so the slot's next holder will run it: {error}",
                due.resource
            ));
        }
    }
    let reporter = Reporter::new(settings, Purpose::Lease);
    if run::lease::release(lock, &holder, &reporter)? == 0 {
        let on_lock = lock
            .keys_if_named()?
            .map(|keys| format!(" on {}", keys.label()))
            .unwrap_or_default();
        settings.verbosity.say(format_args!(
            "{holder} has no lease{on_lock} to release in {}",
            lock.location.path().display()
        ));
        hints::say_if_narrowed(settings);
    }
    Ok(())
}
