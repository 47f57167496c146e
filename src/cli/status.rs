//! `runlock status`.

use std::collections::{HashMap, HashSet};
use std::io::stdout;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::settings::Settings;
use super::{hints, messages, output, units};
use crate::lock::status::{Overview, status};
use crate::lock::{Error, Listing, LockStatus, Result, State, Whereabouts};
use crate::record::{Id, Room};
use crate::run::forecast::Forecast;
use crate::run::learning;
use crate::sys::{fork, terminal, user};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const ENTER_ALTERNATE_SCREEN: &str = "\x1b[?1049h";
const LEAVE_ALTERNATE_SCREEN: &str = "\x1b[?1049l";

pub fn show(mut settings: Settings, is_json: bool, is_watched: bool, is_ids: bool) -> Result<()> {
    #[derive(serde::Serialize)]
    struct StatusJson {
        locks: Vec<LockStatus>,
    }
    let budget = settings
        .read_machine_size()
        .and_then(|()| learning::budget(&settings.call.sharing))
        .ok();
    let render = || -> Result<String> {
        let Overview {
            mut locks,
            room_in_use,
        } = status(&settings.call.lock)?;
        if is_ids {
            return Ok(own_ids(&locks));
        }
        add_expected_starts(&mut locks, &mut Forecast::new(&settings.call.lock.location));
        Ok(match is_json {
            true => output::json(&StatusJson { locks }),
            false => {
                table(&locks, &settings)
                    + &room_in_use.zip(budget).map(room_line).unwrap_or_default()
            }
        })
    };
    settings.say_if_narrowed();
    if !is_watched {
        return output::answer(&render()?);
    }
    // The handler has a thread of its own.
    fork::forbid();
    let (interrupt, interrupted) = mpsc::channel();
    ctrlc::set_handler(move || interrupt.send(()).unwrap_or_default())
        .map_err(|error| Error::invalid(format!("cannot watch for Ctrl-C: {error}")))?;
    let is_screen = output::can_redraw(&stdout()) && !is_json;
    let watch = || {
        let mut shown = String::new();
        loop {
            let text = render()?;
            if is_screen {
                output::answer(&screen(&text))?;
            } else if text != shown {
                output::answer(&text)?;
            }
            shown = text;
            if interrupted.recv_timeout(WATCH_INTERVAL) != Err(RecvTimeoutError::Timeout) {
                return Ok(());
            }
        }
    };
    if !is_screen {
        return watch();
    }
    output::answer(ENTER_ALTERNATE_SCREEN)?;
    watch().and(output::answer(LEAVE_ALTERNATE_SCREEN))
}

/// Drawn over the last frame, which does not flicker as clearing would.
fn screen(text: &str) -> String {
    let lines = text.lines().take(terminal::size(stdout()).rows - 1);
    format!(
        "\x1b[H{}\x1b[J",
        lines
            .map(|line| format!("\x1b[K{line}\n"))
            .collect::<String>()
    )
}

fn own_ids(locks: &[LockStatus]) -> String {
    let all = locks
        .iter()
        .flat_map(|lock| lock.holders.iter().chain(&lock.waiters));
    let ids: std::collections::BTreeSet<Id> = all
        .filter(|it| it.user == Some(user::effective()))
        .filter_map(|it| it.id)
        .collect();
    ids.iter().map(|id| format!("{id}\n")).collect()
}

fn add_expected_starts(locks: &mut [LockStatus], forecast: &mut Forecast) {
    for lock in locks.iter_mut().filter(|lock| !lock.waiters.is_empty()) {
        // A waiter inside a run is not in line with the others.
        let in_line = |waiter: &Listing| waiter.inside.is_none() && waiter.state == State::Alive;
        let waiters: Vec<&Listing> = lock.waiters.iter().filter(|it| in_line(it)).collect();
        let starts = forecast.starts(&lock.holders.iter().collect::<Vec<_>>(), &waiters, 1);
        lock.waiters
            .iter_mut()
            .filter(|it| in_line(it))
            .zip(starts)
            .for_each(|(waiter, start)| waiter.expected_start = Some(start));
    }
}

fn room_line((in_use, budget): (Room, Room)) -> String {
    let (memory, all_memory) = (
        units::size(in_use.memory_bytes),
        units::size(budget.memory_bytes),
    );
    format!(
        "\nroom in use: {memory} of {all_memory} of memory, {} of {}\n",
        in_use.cpus(),
        units::cores(budget.cpus())
    )
}

struct Row<'a> {
    lock: &'a str,
    role: String,
    listing: &'a Listing,
}

fn table(locks: &[LockStatus], settings: &Settings) -> String {
    if locks.is_empty() {
        return "no lock is in use\n".into();
    }
    let mut rows = Vec::new();
    let mut notes: Vec<String> = Vec::new();
    for lock in locks {
        let holders = lock.holders.iter().map(|it| {
            (
                it.slot
                    .map_or("holding".into(), |slot| format!("slot {slot}")),
                it,
            )
        });
        let waiters = lock
            .waiters
            .iter()
            .enumerate()
            .map(|(ahead, it)| (format!("waiting {}", ahead + 1), it));
        rows.extend(holders.chain(waiters).map(|(role, listing)| Row {
            lock: &lock.name,
            role,
            listing,
        }));
        for note in lock
            .holders
            .iter()
            .filter_map(|holder| hints::unknown(holder, settings))
        {
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
    }
    let shows_room = rows.iter().any(|row| row.listing.memory_bytes.is_some());
    let mut heading = ["LOCK", "STATE", "FOR", "ID", "PID", "FOLDER", "COMMAND"]
        .map(String::from)
        .to_vec();
    heading.splice(5..5, shows_room.then(|| "ROOM".into()));
    let lines = nested(&rows)
        .into_iter()
        .map(|(depth, row)| cells(row, depth, shows_room));
    output::table([heading].into_iter().chain(lines))
        + &notes
            .iter()
            .map(|note| format!("\n{}\n", output::plain(note)))
            .collect::<String>()
}

/// The rows with their depths, with each nested call right below the first row of the run around it.
fn nested<'a>(rows: &'a [Row<'a>]) -> Vec<(usize, &'a Row<'a>)> {
    let shown: HashSet<Id> = rows.iter().filter_map(|row| row.listing.id).collect();
    let mut below: HashMap<Option<Id>, Vec<&Row>> = HashMap::new();
    rows.iter().for_each(|row| {
        below
            .entry(row.listing.inside.filter(|outer| shown.contains(outer)))
            .or_default()
            .push(row)
    });
    let mut pending: Vec<(usize, &Row)> = below
        .remove(&None)
        .into_iter()
        .flatten()
        .rev()
        .map(|row| (0, row))
        .collect();
    let mut ordered = Vec::new();
    while let Some((depth, row)) = pending.pop() {
        ordered.push((depth, row));
        pending.extend(
            below
                .remove(&row.listing.id)
                .into_iter()
                .flatten()
                .rev()
                .map(|inner| (depth + 1, inner)),
        );
    }
    // Only forged records can be inside each other, and they are shown all the same.
    ordered.extend(below.into_values().flatten().map(|row| (0, row)));
    ordered
}

fn cells(
    Row {
        lock,
        role,
        listing,
    }: &Row,
    depth: usize,
    shows_room: bool,
) -> Vec<String> {
    let turn = listing
        .expected_start
        .map(|start| format!("in {}", units::time_until(start)));
    let state = messages::condition(listing)
        .or(turn)
        .map_or(role.clone(), |more| format!("{role}, {more}"));
    let what = match (&listing.holder, listing.expires) {
        (Some(holder), Some(expires)) => {
            format!("lease of {holder}, {} left", units::time_until(expires))
        }
        (Some(holder), None) => format!("lease of {holder}"),
        (None, _) => messages::running_command(&listing.command),
    };
    let pid = listing.pid.map(|pid| match listing.whereabouts {
        Whereabouts::InSandbox => "sandbox".into(),
        Whereabouts::Outside => "outside".into(),
        _ => pid.to_string(),
    });
    let place = listing
        .cwd
        .as_deref()
        .map(messages::folder)
        .or(listing.host.as_ref().map(|host| format!("(on {host})")));
    let cells = [
        listing.since.map(units::time_since),
        listing.id.map(|id| id.to_string()),
        pid,
    ];
    let cells = cells
        .into_iter()
        .chain(shows_room.then(|| messages::need(listing)))
        .chain([place]);
    let lock = if depth == 0 {
        lock.to_string()
    } else {
        format!("{}> {lock}", "  ".repeat(depth - 1))
    };
    [lock, state]
        .into_iter()
        .chain(cells.map(|cell| cell.unwrap_or_else(|| "-".into())))
        .chain([what])
        .collect()
}
