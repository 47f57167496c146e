//! Shows the progress of a wait: one live line on a terminal, or a few lines every 30 s in a log.

use std::collections::HashSet;
use std::io::stderr;
use std::time::{Duration, Instant};

use super::{hints, messages, output, units};
use crate::capacity::forecast::Forecast;
use crate::record::listing::{Listing, WaitStatus, Whereabouts};
use crate::settings::Settings;
use crate::settings::Verbosity;
use crate::sys::{Pid, process, terminal};

const LOG_INTERVAL: Duration = Duration::from_secs(30);
const LIVE_INTERVAL: Duration = Duration::from_secs(2);
/// A wait that is shorter than this is not mentioned, unless the call is verbose.
const BRIEF_WAIT: Duration = Duration::from_millis(200);
const HOLDERS_NAMED: usize = 5;
/// A live line drops other details before it shows less of the holder's command than this.
const COMMAND_COLUMNS: usize = 16;

pub struct WaitDisplay<'a> {
    settings: &'a Settings,
    is_for_run: bool,
    forecast: Forecast,
    waiting_since: Option<Instant>,
    logged_at: Option<Instant>,
    /// The holders whose commands are in the log already.
    introduced: HashSet<String>,
    has_live_line: bool,
    hints_given: Vec<String>,
    /// The first few holders that blocked this call, for the line that ends the wait in a log.
    seen: Vec<String>,
}

impl<'a> WaitDisplay<'a> {
    pub fn new(settings: &'a Settings, is_for_run: bool) -> Self {
        Self {
            settings,
            is_for_run,
            forecast: Forecast::new(&settings.call.lock.location),
            waiting_since: None,
            logged_at: None,
            introduced: HashSet::new(),
            has_live_line: false,
            hints_given: Vec::new(),
            seen: Vec::new(),
        }
    }

    pub fn refresh_interval(&self) -> Option<Duration> {
        match self.settings.verbosity {
            Verbosity::Quiet => None,
            _ if self.is_silent() => Some(BRIEF_WAIT),
            _ if output::can_redraw(&stderr()) => Some(LIVE_INTERVAL),
            _ => Some(LOG_INTERVAL),
        }
    }

    /// Returns whether the wait is still too brief to mention.
    fn is_silent(&self) -> bool {
        self.settings.verbosity != Verbosity::Verbose
            && self
                .waiting_since
                .is_none_or(|since| since.elapsed() < BRIEF_WAIT)
    }

    pub fn show(&mut self, status: &WaitStatus, is_news: bool) {
        if self.settings.verbosity == Verbosity::Quiet {
            return;
        }
        for (_, holder) in status.holders.iter().take(HOLDERS_NAMED) {
            let name = messages::brief(holder);
            if self.seen.len() <= HOLDERS_NAMED && !self.seen.contains(&name) {
                self.seen.push(name);
            }
        }
        self.waiting_since.get_or_insert_with(Instant::now);
        if self.is_silent() {
            return;
        }
        if suits_live_line(status) {
            self.give_hints(status, true);
            self.draw(status);
            return;
        }
        // Forget the live line without erasing it, because the job that now has the terminal may have written on that
        // line.
        self.has_live_line = false;
        if self
            .logged_at
            .is_none_or(|at| is_news && at.elapsed() >= LOG_INTERVAL)
        {
            let verb = match self.logged_at {
                None => "waiting for",
                Some(_) => "still waiting for",
            };
            self.log(status, verb);
        }
        self.give_hints(status, false);
    }

    /// Tells a call that gives up who was blocking it, unless that has already been logged.
    pub fn show_refusal(&mut self, status: &WaitStatus) {
        if self.logged_at.is_none() && self.settings.verbosity != Verbosity::Quiet {
            // With no holder, queue or shortage to name, this line would only repeat the call's final message.
            if !status.holders.is_empty() || status.ahead > 0 || !status.is_for_lock() {
                self.log(status, "cannot take");
            }
            self.give_hints(status, false);
        }
    }

    /// Returns the words that name the holders which this call waited for, or `None` if the wait was not announced in a
    /// log.
    pub fn logged_wait(&self) -> Option<String> {
        self.logged_at?;
        Some(match self.seen.len() {
            0 => String::new(),
            1..=HOLDERS_NAMED => format!(", behind {}", self.seen.join(", ")),
            _ => format!(
                ", behind {} and others",
                self.seen[..HOLDERS_NAMED].join(", ")
            ),
        })
    }

    pub fn erase(&mut self) {
        if self.has_live_line {
            self.has_live_line = false;
            output::erase_live_line();
        }
    }

    /// Estimates the time until this call's turn. There is no estimate when it waits for capacity or ports, because
    /// those can become free in too many ways.
    fn time_to_turn(&mut self, status: &WaitStatus) -> Option<String> {
        if !status.is_for_lock() {
            return None;
        }
        let holders: Vec<&Listing> = status.holders.iter().map(|(_, holder)| holder).collect();
        let waiters: Vec<&Listing> = status.waiters.as_ref()?.iter().collect();
        let starts = self.forecast.starts(&holders, &waiters, status.max_holders);
        starts
            .get(waiters.len())
            .map(|&start| units::time_until(start))
    }

    /// Says how many calls are ahead in the queue, and how long they should take.
    fn outlook(&mut self, status: &WaitStatus) -> Option<String> {
        let mut parts = Vec::new();
        if let Some(count) = ahead(status) {
            parts.push(format!("{count} ahead of you{}", capacity_note(status)));
        }
        if status.is_for_lock()
            && let Some((_, holder)) = status.holders.first()
            && let Some(seconds) = self.forecast.usual_duration(holder)
        {
            parts.push(format!(
                "that command usually takes {}",
                units::exact_duration(seconds)
            ));
        }
        if let Some(time) = self.time_to_turn(status) {
            parts.push(format!("your turn should come in about {time}"));
        }
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    fn log(&mut self, status: &WaitStatus, verb: &str) {
        let lock = &status.lock;
        let count = if self.logged_at.is_none() {
            HOLDERS_NAMED
        } else {
            1
        };
        let mut holders = holder_lines(status, count, &mut self.introduced);
        let headline = match (&status.shortage, status.full_range) {
            (Some(shortage), _) => format!(
                "{verb} {} to run under {lock}: {}",
                messages::what_is_short(shortage),
                messages::shortage(shortage)
            ),
            (_, Some(range)) => {
                format!(
                    "{verb} a port to run under {lock}: too few ports in the range {range} are free"
                )
            }
            _ if holders.is_empty() => format!("{verb} {lock}"),
            _ => format!("{verb} {lock}: {}", holders.remove(0)),
        };
        let outlook = self.outlook(status);
        let mut lines = vec![headline];
        if self.logged_at.is_none() {
            let also = if status.is_for_lock() { "also " } else { "" };
            lines.extend(outlook);
            lines.extend(holders.iter().map(|line| format!("{also}{line}")));
        } else if let Some(outlook) = outlook {
            lines[0] += &format!(" ({outlook})");
        }
        self.logged_at = Some(Instant::now());
        // Write all lines at once, so that they stay together in a shared log.
        let text: String = lines.iter().map(|line| output::line(line) + "\n").collect();
        output::write_stderr(&text);
    }

    /// Returns the details that appear in brackets on the live line.
    fn live_notes(&mut self, status: &WaitStatus) -> String {
        let mut notes = Vec::new();
        if let Some(count) = ahead(status) {
            notes.push(format!("{count} ahead{}", capacity_note(status)));
        }
        if status.holders.len() > 1 {
            notes.push(format!("{} holders", status.holders.len()));
        }
        if let Some(time) = self.time_to_turn(status) {
            notes.push(format!("about {time}"));
        }
        if notes.is_empty() {
            String::new()
        } else {
            format!(" ({})", notes.join(", "))
        }
    }

    fn draw(&mut self, status: &WaitStatus) {
        let columns = output::live_columns();
        let notes = self.live_notes(status);
        let what = match (&status.shortage, status.full_range) {
            (Some(shortage), _) => messages::what_is_short(shortage),
            (_, Some(_)) => "a port",
            _ => &status.lock,
        };
        let holder = status.holders.first().map(|(_, holder)| holder);
        let task = holder.map(messages::task).unwrap_or_default();
        let [full, with_folder, short, shortest] = match holder {
            Some(holder) => messages::holder_forms(holder).map(|form| format!(": {form}")),
            None => Default::default(),
        };
        let cut = output::fit(what, 12);
        let starts = [
            format!("{what}{notes}{full}"),
            format!("{what}{notes}{with_folder}"),
            format!("{cut}{notes}{with_folder}"),
            format!("{what}{notes}{short}"),
            format!("{cut}{notes}{shortest}"),
            format!("{cut}{shortest}"),
        ];
        let starts = starts.map(|start| output::line(&format!("waiting for {start}")));
        let fits = |start: &&String| {
            output::width(start) + output::width(&task).min(COMMAND_COLUMNS) <= columns
        };
        let start = starts.iter().find(fits).unwrap_or(&starts[5]);
        output::draw_live_line(&format!("{start}{}", output::plain(&task)));
        self.has_live_line = true;
    }

    /// Prints each hint once, on a line that is not redrawn.
    fn give_hints(&mut self, status: &WaitStatus, is_live: bool) {
        let hint = |(_, holder): &(String, Listing)| {
            hints::about_holder(holder, self.settings, self.is_for_run, is_live)
        };
        let mut hints: Vec<String> = status
            .holders
            .iter()
            .filter_map(hint)
            .take(HOLDERS_NAMED)
            .collect();
        if let Some(trouble) = &status.server_trouble {
            hints.push(format!("{trouble}; trying again"));
        }
        for hint in hints {
            if !self.hints_given.contains(&hint) {
                self.erase();
                self.settings.verbosity.say(&hint);
                self.hints_given.push(hint);
            }
        }
    }
}

fn ahead(status: &WaitStatus) -> Option<String> {
    match status.ahead {
        0 => None,
        count if status.may_be_more_ahead => Some(format!("{count} or more")),
        count => Some(count.to_string()),
    }
}

/// Returns a note if nobody holds the lock and the first waiter is waiting for capacity, which explains why the queue
/// is not moving.
fn capacity_note(status: &WaitStatus) -> &'static str {
    let first = status.waiters.iter().flatten().next();
    let lacks_capacity =
        status.holders.is_empty() && first.is_some_and(|waiter| waiter.memory_bytes.is_some());
    if lacks_capacity {
        ", waiting for memory or cores"
    } else {
        ""
    }
}

/// Describes the first `count` holders. Each holder's command is given only once, because it can be long.
fn holder_lines(
    status: &WaitStatus,
    count: usize,
    introduced: &mut HashSet<String>,
) -> Vec<String> {
    let line = |(lock, holder): &(String, Listing)| {
        let [mut held, ..] = messages::holder_forms(holder);
        if introduced.insert(messages::who(holder)) || holder.expires.is_some() {
            held += &messages::task(holder);
        }
        match (
            messages::need(holder),
            messages::allocation(&holder.allocation),
        ) {
            (Some(need), _) if status.shortage.is_some() => format!("{need} are {held}"),
            (_, Some(given)) if status.full_range.is_some() => format!("{given}: {held}"),
            _ if *lock == status.lock => held,
            _ => format!("{lock} is {held}"),
        }
    };
    status.holders.iter().take(count).map(line).collect()
}

/// Returns whether a live line is safe to draw. It is not if it would erase the output of another job, or of a holder
/// in this job, as under `make -j`.
fn suits_live_line(status: &WaitStatus) -> bool {
    let shares_terminal = |(_, holder): &(String, Listing)| {
        holder.host.is_none()
            && matches!(
                holder.details.whereabouts,
                Whereabouts::Here | Whereabouts::OtherFolder
            )
            && holder
                .pid
                .is_some_and(|pid| process::is_in_my_group(Pid::from_raw(pid)))
    };
    output::can_redraw(&stderr())
        && !terminal::is_in_background(stderr())
        && !status.holders.iter().any(shares_terminal)
}
