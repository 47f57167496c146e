//! What a waiter sees: one live line on a terminal, or a few lines every 30 s in a log.

use std::io::stderr;
use std::time::Instant;

use super::output::{self, Verbosity};
use super::settings::{LOG_INTERVAL, Settings};
use super::{hints, messages, units};
use crate::lock::environment::variable;
use crate::lock::{Listing, WaitStatus, Whereabouts};
use crate::run::forecast::Forecast;
use crate::sys::{Pid, process, terminal};

const HOLDERS_NAMED: usize = 5;
const ERASE_LINE: &str = "\r\x1b[K";
/// A live line drops other details before it shows less of the holder's command than this.
const COMMAND_COLUMNS: usize = 16;

pub struct WaitDisplay<'a> {
    settings: &'a Settings,
    is_for_run: bool,
    forecast: Forecast,
    logged_at: Option<Instant>,
    has_live_line: bool,
    hints_given: Vec<String>,
    /// The first few holders that were in the way, as the last line of a log names them.
    seen: Vec<String>,
}

impl<'a> WaitDisplay<'a> {
    pub fn new(settings: &'a Settings, is_for_run: bool) -> Self {
        let forecast = Forecast::new(&settings.call.lock.location);
        Self {
            settings,
            is_for_run,
            forecast,
            logged_at: None,
            has_live_line: false,
            hints_given: Vec::new(),
            seen: Vec::new(),
        }
    }

    pub fn show(&mut self, status: &WaitStatus, is_news: bool) {
        if self.settings.verbosity == Verbosity::Quiet {
            return;
        }
        for name in status
            .holders
            .iter()
            .take(HOLDERS_NAMED)
            .map(|(_, holder)| messages::brief(holder))
        {
            if self.seen.len() <= HOLDERS_NAMED && !self.seen.contains(&name) {
                self.seen.push(name);
            }
        }
        if suits_live_line(status) {
            self.give_hints(status, true);
            return self.draw(status);
        }
        // Whoever has the terminal now may have written on that line.
        self.has_live_line = false;
        if self
            .logged_at
            .is_none_or(|at| is_news && at.elapsed() >= LOG_INTERVAL)
        {
            self.log(status, "waiting for");
        }
        self.give_hints(status, false);
    }

    /// Tells a call that gives up who was in its way, unless a log has that already.
    pub fn show_refusal(&mut self, status: &WaitStatus) {
        if self.logged_at.is_none() && self.settings.verbosity != Verbosity::Quiet {
            self.log(status, "cannot take");
            self.give_hints(status, false);
        }
    }

    /// If the wait was announced in a log, this says whom it was for.
    pub fn logged_wait(&self) -> Option<String> {
        let (named, more) = self.seen.split_at(self.seen.len().min(HOLDERS_NAMED));
        let more = if more.is_empty() { "" } else { " and others" };
        self.logged_at.map(|_| {
            if named.is_empty() {
                String::new()
            } else {
                format!(", behind {}{more}", named.join(", "))
            }
        })
    }

    pub fn erase(&mut self) {
        if std::mem::take(&mut self.has_live_line) {
            output::write_stderr(ERASE_LINE);
        }
    }

    /// How long it should be until this call's turn. Room can come free in too many ways to tell.
    fn time_to_turn(&mut self, status: &WaitStatus) -> Option<String> {
        let holders: Vec<&Listing> = status.holders.iter().map(|(_, holder)| holder).collect();
        let waiters: Vec<&Listing> = status
            .waiters
            .as_ref()
            .filter(|_| status.shortage.is_none())?
            .iter()
            .collect();
        self.forecast
            .starts(&holders, &waiters, status.capacity)
            .get(waiters.len())
            .map(|&start| units::time_until(start))
    }

    fn log(&mut self, status: &WaitStatus, verb: &str) {
        let mut holders = holder_lines(status).into_iter();
        let headline = match &status.shortage {
            Some(shortage) => {
                format!(
                    "{verb} room to run under {}: {}",
                    status.lock,
                    messages::shortage(shortage)
                )
            }
            None => format!(
                "{verb} {}{}",
                status.lock,
                holders
                    .next()
                    .map(|line| format!(": {line}"))
                    .unwrap_or_default()
            ),
        };
        let usual = status
            .holders
            .first()
            .filter(|_| status.shortage.is_none())
            .and_then(|(_, it)| self.forecast.usual_duration(it));
        let outlook = [
            ahead(status).map(|count| format!("{count} ahead of you{}", for_room(status))),
            usual.map(|seconds| {
                format!(
                    "that command usually takes {}",
                    units::exact_duration(seconds)
                )
            }),
            self.time_to_turn(status)
                .map(|time| format!("your turn should come in about {time}")),
        ];
        let outlook = Some(outlook.into_iter().flatten().collect::<Vec<_>>().join("; "))
            .filter(|it| !it.is_empty());
        let lines: Vec<String> = if self.logged_at.replace(Instant::now()).is_some() {
            vec![
                headline
                    + &outlook
                        .map(|outlook| format!(" ({outlook})"))
                        .unwrap_or_default(),
            ]
        } else {
            let also = if status.shortage.is_some() {
                ""
            } else {
                "also "
            };
            [headline]
                .into_iter()
                .chain(outlook)
                .chain(holders.map(|line| format!("{also}{line}")))
                .collect()
        };
        // This is one write, so that the lines stay together in a shared log.
        output::write_stderr(
            &lines
                .iter()
                .map(|line| output::line(line) + "\n")
                .collect::<String>(),
        );
    }

    fn draw(&mut self, status: &WaitStatus) {
        // Room is left for the `^C` that the terminal echoes, which must not wrap.
        let columns = terminal::size(stderr()).columns.saturating_sub(3);
        let time = self
            .time_to_turn(status)
            .map(|time| format!("about {time}"));
        let more = (status.holders.len() > 1).then(|| format!("{} holders", status.holders.len()));
        let notes: Vec<String> = [
            ahead(status).map(|count| format!("{count} ahead{}", for_room(status))),
            more,
            time,
        ]
        .into_iter()
        .flatten()
        .collect();
        let notes = if notes.is_empty() {
            String::new()
        } else {
            format!(" ({})", notes.join(", "))
        };
        let what = status
            .shortage
            .as_ref()
            .map_or(status.lock.as_str(), |it| messages::what_is_short(it));
        let holder = status.holders.first().map(|(_, holder)| holder);
        let [full, short, shortest] = holder.map_or_else(Default::default, |it| {
            messages::holder_forms(it).map(|form| format!(": {form}"))
        });
        let task = holder.map(messages::task).unwrap_or_default();

        let cut = output::fit(what, 12);
        let starts = [
            format!("{what}{notes}{full}"),
            format!("{what}{notes}{short}"),
            format!("{cut}{notes}{shortest}"),
            format!("{cut}{shortest}"),
        ];
        let starts = starts.map(|start| output::line(&format!("waiting for {start}")));
        let fits = |start: &&String| {
            output::width(start) + output::width(&task).min(COMMAND_COLUMNS) <= columns
        };
        let line = output::fit(
            &format!(
                "{}{}",
                starts.iter().find(fits).unwrap_or(&starts[3]),
                output::plain(&task)
            ),
            columns,
        );
        let (dim, undim) = if variable("NO_COLOR").is_some() {
            ("", "")
        } else {
            ("\x1b[2m", "\x1b[0m")
        };
        output::write_stderr(&format!("\r{dim}{line}{undim}\x1b[K"));
        self.has_live_line = true;
    }

    /// Each hint is given once, on a line that stays.
    fn give_hints(&mut self, status: &WaitStatus, is_live: bool) {
        let hint = |(_, holder): &(String, Listing)| {
            hints::about_holder(holder, self.settings, self.is_for_run, is_live)
        };
        let trouble = status
            .server_trouble
            .as_ref()
            .map(|trouble| format!("{trouble}; trying again"));
        let hints: Vec<String> = status
            .holders
            .iter()
            .filter_map(hint)
            .take(HOLDERS_NAMED)
            .chain(trouble)
            .collect();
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
    (status.ahead > 0).then(|| {
        format!(
            "{}{}",
            status.ahead,
            if status.may_be_more_ahead {
                " or more"
            } else {
                ""
            }
        )
    })
}

/// Why a lock that nobody holds is not had yet.
fn for_room(status: &WaitStatus) -> &'static str {
    let first = status.waiters.iter().flatten().next();
    let lacks_room = status.holders.is_empty() && first.is_some_and(|it| it.memory_bytes.is_some());
    if lacks_room { ", waiting for room" } else { "" }
}

fn holder_lines(status: &WaitStatus) -> Vec<String> {
    let line =
        |(what, holder): &(String, Listing)| match (messages::need(holder), messages::held(holder))
        {
            (Some(need), held) if status.shortage.is_some() => format!("{need} are {held}"),
            (_, held) if *what == status.lock => held,
            (_, held) => format!("{what} is {held}"),
        };
    status
        .holders
        .iter()
        .take(HOLDERS_NAMED)
        .map(line)
        .collect()
}

/// A live line would erase the output of another job, or of a holder in this job, as under `make -j`.
fn suits_live_line(status: &WaitStatus) -> bool {
    let shares_terminal = |(_, holder): &(String, Listing)| {
        holder.host.is_none()
            && matches!(
                holder.whereabouts,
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
