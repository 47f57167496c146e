//! `runlock doctor`: what a call with these options would use here, and what its surroundings take away.

use std::time::Duration;

use super::args::CallArgs;
use super::settings::{Settings, Source, Use, file};
use super::{hints, messages, output, units, values};
use crate::lock::{Request, Result, admin, server};
use crate::record::{BackendKind, Limit};
use crate::run::{Exit, Program, learning};
use crate::sys::{Domain, Stat, files, fork, machine, process, user};

#[derive(Default)]
struct Findings {
    rows: Vec<Vec<String>>,
    limits: Vec<String>,
    problems: Vec<String>,
}

pub fn examine(args: &CallArgs) -> Result<Exit> {
    let features = if cfg!(feature = "postgres") {
        "with --server"
    } else {
        "without --server"
    };
    let mut findings = Findings::default();
    findings.add(
        "version",
        format!("{}, {features}", env!("CARGO_PKG_VERSION")),
        "",
    );
    if let Err(error) =
        Settings::resolve(args, Use::Run).and_then(|settings| findings.look(settings, args))
    {
        findings.problems.push(error.to_string());
    }
    let lines = |label: &str, all: &[String]| {
        all.iter()
            .map(|it| format!("{label}: {}\n", output::plain(it)))
            .collect::<String>()
    };
    let verdict = if findings.problems.is_empty() {
        "a run can start here\n".into()
    } else {
        lines("a run cannot start", &findings.problems)
    };
    output::answer(&format!(
        "{}\n{}{verdict}",
        output::aligned(findings.rows.into_iter()),
        lines("note", &findings.limits)
    ))?;
    Ok(if findings.problems.is_empty() {
        Exit::SUCCESS
    } else {
        Exit::FAILURE
    })
}

fn name_of<T: PartialEq>(choices: values::Choices<T>, value: T) -> String {
    choices
        .iter()
        .find(|(_, it)| *it == value)
        .map_or("", |(name, _)| name)
        .into()
}

impl Findings {
    fn add(&mut self, name: &str, value: String, source: &str) {
        self.rows.push(vec![
            name.into(),
            if source.is_empty() {
                value
            } else {
                format!("{value} ({source})")
            },
        ]);
    }

    fn add_setting(&mut self, settings: &Settings, name: &str, value: String) {
        let source = match settings.source(name) {
            Source::Default => "default".into(),
            Source::File { line } => format!("{}, line {line}", file::NAME),
            Source::Variable(variable) => variable.into(),
            Source::Flag => "flag".into(),
        };
        self.add(
            if name == "dir" { "lock folder" } else { name },
            value,
            &source,
        );
    }

    fn look(&mut self, mut settings: Settings, args: &CallArgs) -> Result<()> {
        self.limits.extend(hints::warnings(&settings));
        let lock = settings.call.lock.clone();
        self.add_setting(&settings, "dir", lock.location.path().display().to_string());
        self.add_setting(&settings, "backend", lock.backend.name().into());
        let intent = learning::intent(&settings.call, &args.command.words)?;
        let need = intent.room.map(|(need, _)| messages::room(need));
        let request = Request::new(&lock, &settings.call.workplace, intent)?;
        self.add_setting(&settings, "lock", request.header.terms.keys.label());
        let project = settings.call.workplace.project_identity().ok().flatten();
        self.add(
            "project",
            project
                .unwrap_or("none: this folder is in no git repository that can be read")
                .into(),
            "",
        );
        self.add(
            "settings file",
            settings
                .file
                .path
                .as_ref()
                .map_or("none".into(), |path| path.display().to_string()),
            "",
        );
        self.add_settings(&settings);
        need.into_iter()
            .for_each(|need| self.add("this call needs", need, ""));

        match settings
            .read_machine_size()
            .and_then(|()| learning::budget(&settings.call.sharing))
        {
            Ok(budget) => {
                self.add(
                    "machine",
                    format!(
                        "{} of memory, {} cores",
                        units::size(machine::memory_bytes()?),
                        machine::cores()
                    ),
                    "",
                );
                self.add_setting(
                    &settings,
                    "machine memory",
                    format!("{} for --fit runs", units::size(budget.memory_bytes)),
                );
                self.add_setting(
                    &settings,
                    "machine cores",
                    format!("{} for --fit runs", budget.cpus()),
                );
            }
            Err(error) => self
                .limits
                .push(format!("{error}; a call with --fit would fail")),
        }
        if let (Some(name), Err(why)) = (
            args.command.words.first(),
            Program::find(&args.command.words),
        ) {
            self.problems
                .push(hints::cannot_run(&name.to_string_lossy(), why));
        }
        self.look_at_surroundings(&request);
        match admin::try_folder(&lock, &request.header) {
            Ok(true) => {}
            Ok(false) => self.limits.push(
                "the lock folder is not on a file system that is known to be local; across machines, use --server".into(),
            ),
            Err(error) => self.problems.push(error.to_string()),
        }
        if let Some(url) = &lock.server {
            self.add_setting(
                &settings,
                "server",
                server::examine(&server::Address::parse(url)?)?,
            );
        }
        Ok(())
    }

    fn add_settings(&mut self, settings: &Settings) {
        let (lock, sharing, run) = (
            &settings.call.lock,
            &settings.call.sharing,
            &settings.call.run,
        );
        let time = |time: Option<Duration>, none: &str| {
            time.map_or(none.into(), |it| humantime::format_duration(it).to_string())
        };
        let slots = match lock.limit {
            Limit::Exclusive => "none: exclusive".into(),
            Limit::Shared => "none: shared".into(),
            Limit::Slots(count) => count.to_string(),
        };
        for (name, value) in [
            (
                "scope",
                lock.target
                    .scope
                    .map_or("project".into(), |scope| name_of(values::SCOPES, scope)),
            ),
            ("slots", slots),
            ("wait", time(lock.wait, "forever")),
            ("priority", name_of(values::PRIORITIES, sharing.priority)),
            ("fit", sharing.waits_for_room.to_string()),
            (
                "memory",
                sharing.memory_bytes.map_or("learned".into(), units::size),
            ),
            (
                "cpus",
                sharing
                    .millicpus
                    .map_or("learned".into(), |it| (it as f64 / 1000.0).to_string()),
            ),
            ("time-limit", time(run.time_limit, "none")),
            ("idle-limit", time(run.idle_limit, "none")),
            ("grace", time(Some(run.ending.grace()), "")),
            (
                "leftovers",
                name_of(values::LEFTOVERS, run.ending.leftovers),
            ),
            ("private-tmp", run.has_private_tmp.to_string()),
            (
                "holder",
                lock.holder
                    .as_ref()
                    .map_or("none".into(), |holder| holder.name.clone()),
            ),
        ] {
            self.add_setting(settings, name, value);
        }
    }

    fn look_at_surroundings(&mut self, request: &Request) {
        let domain: &Domain = &request.header.domain;
        let is_flock = request.header.backend == BackendKind::Flock;
        let backstop = request
            .backstop_folder()
            .filter(|objects| files::is_folder(objects));
        self.add(
            "backstop",
            backstop.map_or("none".into(), |objects| objects.display().to_string()),
            "",
        );
        let device = |path: &str| Stat::at(path.as_ref()).ok().map(|it| it.identity.0);
        let has_own_tmp = !domain.is_outermost()
            && request.location.path().starts_with("/tmp")
            && device("/tmp") != device("/");
        let limits = [
            (
                !domain.is_outermost() && is_flock,
                "this is a sandbox or container with pids of its own, so callers outside cannot see a lease's --pid end; give leases a short --ttl",
            ),
            (
                !domain.is_outermost() && !is_flock,
                "if this sandbox or container is killed, its mkdir lock stays until `runlock break`; use --backend flock",
            ),
            (
                has_own_tmp,
                "if this /tmp is private, only the project's lock in one clone excludes callers outside; share the lock folder with the sandbox",
            ),
            (
                process::has_outer_view(),
                "/proc is another namespace's, which makes each look at a process slower; mount a fresh one if you can",
            ),
            (
                domain.boot.is_empty(),
                "the boot's id is hidden, so leases go by the wall clock, and version 0.1 cannot judge these runs; upgrade every caller",
            ),
            (
                user::real() != user::effective(),
                "you are root only in a user namespace, so your real user's lock folder is used, and other users' leases are not yours",
            ),
            (
                !fork::adopt_orphans(),
                "orphans cannot be adopted here, so they are found by RUNLOCK_RUN in their environment; pass that on, as with tox's pass_env",
            ),
        ];
        self.limits.extend(
            limits
                .into_iter()
                .filter(|(applies, _)| *applies)
                .map(|(_, limit)| limit.to_owned()),
        );
    }
}
