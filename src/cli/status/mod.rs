//! `runlock status`.

mod table;

use std::collections::BTreeSet;
use std::io::stdout;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use super::hints;
use super::{output, units};
use crate::capacity::forecast::Forecast;
use crate::error::{Error, Result};
use crate::record::listing::{Listing, LockStatus, State};
use crate::record::{Capacity, Id};
use crate::settings::Settings;
use crate::status::{Overview, status};
use crate::sys::{fork, terminal, user};
use crate::text;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const ENTER_ALTERNATE_SCREEN: &str = "\x1b[?1049h";
const LEAVE_ALTERNATE_SCREEN: &str = "\x1b[?1049l";

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Table,
    Json,
    /// Only the ids that `stop` takes, for shell completion.
    Ids,
}

impl Form {
    pub fn new(is_json: bool, is_ids: bool) -> Self {
        match (is_ids, is_json) {
            (true, _) => Self::Ids,
            (_, true) => Self::Json,
            _ => Self::Table,
        }
    }
}

#[derive(serde::Serialize)]
struct StatusJson {
    locks: Vec<LockStatus>,
}

pub fn show(mut settings: Settings, form: Form, is_watched: bool) -> Result<()> {
    let budget = settings.machine_budget().ok();
    let render = || render(&settings, form, budget);
    hints::say_if_narrowed(&settings);
    if !is_watched {
        return output::answer(&render()?);
    }
    let interrupted = catch_ctrl_c()?;
    if form == Form::Json || !output::can_redraw(&stdout()) {
        let mut shown = String::new();
        return repeat(&interrupted, || {
            let text = render()?;
            if text != shown {
                output::answer(&text)?;
                shown = text;
            }
            Ok(())
        });
    }
    output::answer(ENTER_ALTERNATE_SCREEN)?;
    let watched = repeat(&interrupted, || output::answer(&frame(&render()?)));
    let left = output::answer(LEAVE_ALTERNATE_SCREEN);
    watched.and(left)
}

fn render(settings: &Settings, form: Form, budget: Option<Capacity>) -> Result<String> {
    let Overview {
        mut locks,
        capacity_in_use,
    } = status(&settings.call.lock)?;
    if form == Form::Ids {
        return Ok(own_ids(&locks));
    }
    add_expected_starts(&mut locks, &mut Forecast::new(&settings.call.lock.location));
    if form == Form::Json {
        return Ok(text::json_for_terminal(&StatusJson { locks }));
    }
    let mut text = table::render(&locks, settings);
    if let (Some(in_use), Some(budget)) = (capacity_in_use, budget) {
        text += &capacity_line(in_use, budget);
    }
    Ok(text)
}

fn catch_ctrl_c() -> Result<Receiver<()>> {
    // Forbid forking from here on, because the Ctrl-C handler starts a thread.
    fork::forbid();
    let (interrupt, interrupted) = mpsc::channel();
    ctrlc::set_handler(move || interrupt.send(()).unwrap_or_default())
        .map_err(|error| Error::invalid(format!("cannot watch for Ctrl-C: {error}")))?;
    Ok(interrupted)
}

fn repeat(interrupted: &Receiver<()>, mut show: impl FnMut() -> Result<()>) -> Result<()> {
    loop {
        show()?;
        if interrupted.recv_timeout(WATCH_INTERVAL) != Err(RecvTimeoutError::Timeout) {
            return Ok(());
        }
    }
}

/// Returns the text that draws a frame over the previous one. Clearing the screen first would flicker.
fn frame(text: &str) -> String {
    let lines = text.lines().take(terminal::size(stdout()).rows - 1);
    let lines: String = lines.map(|line| format!("\x1b[K{line}\n")).collect();
    format!("\x1b[H{lines}\x1b[J")
}

fn own_ids(locks: &[LockStatus]) -> String {
    let all = locks
        .iter()
        .flat_map(|lock| lock.holders.iter().chain(&lock.waiters));
    let own = all.filter(|listing| listing.user == Some(user::effective()));
    let ids: BTreeSet<Id> = own.filter_map(|listing| listing.id).collect();
    ids.iter().map(|id| format!("{id}\n")).collect()
}

fn add_expected_starts(locks: &mut [LockStatus], forecast: &mut Forecast) {
    // Leave out nested waiters, because they do not queue with the others.
    let is_in_line = |waiter: &Listing| waiter.inside.is_none() && waiter.state == State::Alive;
    for lock in locks.iter_mut().filter(|lock| !lock.waiters.is_empty()) {
        let holders: Vec<&Listing> = lock.holders.iter().collect();
        let waiters: Vec<&Listing> = lock
            .waiters
            .iter()
            .filter(|waiter| is_in_line(waiter))
            .collect();
        let starts = forecast.starts(&holders, &waiters, 1);
        let in_line = lock.waiters.iter_mut().filter(|waiter| is_in_line(waiter));
        for (waiter, start) in in_line.zip(starts) {
            waiter.expected_start = Some(start);
        }
    }
}

fn capacity_line(in_use: Capacity, budget: Capacity) -> String {
    format!(
        "\nreserved by runs: {} of {} of memory, {} of {}\n",
        units::size(in_use.memory_bytes),
        units::size(budget.memory_bytes),
        in_use.cpus(),
        units::cores(budget.cpus())
    )
}
