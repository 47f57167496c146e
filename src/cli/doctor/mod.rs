//! `runlock doctor`: shows what a call with these options would use here, and what a sandbox or container prevents.

mod databases;
mod pytest;
mod settings;
mod slots;
mod surroundings;

use self::settings::{
    describe_files, describe_resource, short_place, values_of, what_it_gets, what_it_takes,
};
use super::{hints, messages, output, units};
use crate::error::Result;
use crate::lock::admin;
use crate::lock::server;
use crate::run::turn;
use crate::settings::CallKind;
use crate::settings::Settings;
use crate::settings::flags::CallArgs;
use crate::settings::layers::Source;
use crate::supervise::command::Program;
use crate::supervise::exit::Exit;
use crate::sys::{files, machine};

#[derive(Default)]
struct Findings {
    rows: Vec<Row>,
    notes: Vec<String>,
    problems: Vec<String>,
}

struct Row {
    name: String,
    value: String,
    /// Whether the row only restates a default, and is therefore shown only with `-v`.
    is_default: bool,
}

pub fn examine(args: &CallArgs) -> Result<Exit> {
    let mut findings = Findings::default();
    findings.add("version", env!("CARGO_PKG_VERSION").into());
    if let Err(error) = findings.look(args) {
        findings.problems.push(error.to_string());
    }
    output::answer(&findings.report(args.common.verbose))?;
    Ok(if findings.problems.is_empty() {
        Exit::SUCCESS
    } else {
        Exit::FAILURE
    })
}

impl Findings {
    /// Formats the problems first, then the notes, and then the table.
    fn report(&self, is_verbose: bool) -> String {
        let mut text = String::new();
        if self.problems.is_empty() {
            text += "a run can start here\n";
        }
        for problem in &self.problems {
            text += &format!("a run cannot start: {}\n", output::plain(problem));
        }
        for note in &self.notes {
            text += &format!("note: {}\n", output::plain(note));
        }
        let (shown, hidden): (Vec<&Row>, Vec<&Row>) = self
            .rows
            .iter()
            .partition(|row| is_verbose || !row.is_default);
        let cells = shown
            .iter()
            .map(|row| vec![row.name.clone(), row.value.clone()]);
        text += &format!("\n{}", output::aligned(cells));
        if !hidden.is_empty() {
            text += "\nadd -v to see the settings that have their default values\n";
        }
        text
    }

    fn add(&mut self, name: &str, value: String) {
        self.add_row(name, value, false);
    }

    fn add_row(&mut self, name: &str, value: String, is_default: bool) {
        self.rows.push(Row {
            name: name.into(),
            value,
            is_default,
        });
    }

    fn add_setting(&mut self, settings: &Settings, key: &str, value: String) {
        let source = match settings.source(key) {
            Source::Default => "default".into(),
            Source::File(line) => short_place(&line, settings),
            Source::Variable(variable) => variable.into(),
            Source::Flag => "flag".into(),
        };
        let name = if key == "dir" { "lock folder" } else { key };
        // Always show the lock and its folder, because users compare them between callers.
        let is_default = settings.source(key) == Source::Default && !matches!(key, "dir" | "lock");
        self.add_row(name, format!("{value} ({source})"), is_default);
    }

    fn look(&mut self, args: &CallArgs) -> Result<()> {
        let mut settings = Settings::resolve(args, CallKind::Run, &args.command.words)?;
        self.notes.extend(hints::warnings(&settings));
        let lock = settings.call.lock.clone();
        self.add_setting(&settings, "dir", lock.location.path().display().to_string());
        self.add_setting(&settings, "backend", lock.backend.name().into());
        let intent = turn::intent(&settings.call, &args.command.words)?;
        let (request, allocator) = turn::request(&settings.call, intent)?;
        self.add_setting(&settings, "lock", request.header.terms.keys.label());
        self.look_at_project(&settings);
        self.notes
            .extend(pytest::missing_plugin(&settings.call.workplace));
        for (name, state) in slots::describe(&settings, &request, &allocator)? {
            self.add(&name, state);
        }
        for (key, value) in values_of(&settings.call) {
            // Leave out the default `slots` if there are resources, because each resource's row gives its own count and
            // where it was set.
            if key != "slots"
                || settings.resources.is_empty()
                || settings.source(key) != Source::Default
            {
                self.add_setting(&settings, key, value);
            }
        }
        if let Some(need) = request.header.need {
            self.add("this call needs", messages::capacity(need));
        }
        self.look_at_machine(&mut settings)?;
        if let Some(name) = args.command.words.first()
            && let Err(why) = Program::find(&args.command.words)
        {
            self.problems
                .push(hints::cannot_run(&name.to_string_lossy(), why));
        }
        let repository_lock = request.foreign_sites.repository_lock.as_ref();
        let repository_lock = repository_lock
            .map(|repository_lock| &repository_lock.objects)
            .filter(|objects| files::is_folder(objects));
        let across_sandboxes = match repository_lock {
            Some(objects) => format!(
                "callers with another /tmp also take turns, through a lock on {}",
                objects.display()
            ),
            None => "only callers that share the lock folder take turns".into(),
        };
        self.add_row("sandboxes", across_sandboxes, true);
        self.notes.extend(surroundings::limits(&request));
        match admin::try_folder(&lock, &request.header) {
            Ok(true) => {}
            Ok(false) => self.notes.push(
                "the lock folder may be on a network file system; to lock across machines, use --server"
                    .into(),
            ),
            Err(error) => self.problems.push(error.to_string()),
        }
        // Connect last, because a process that has looked up a host must not fork.
        let resource_request = &settings.call.resource_request;
        for developer in &resource_request.databases {
            self.look_at_database(resource_request, developer)?;
        }
        if let Some(url) = &lock.server {
            let reached = server::examine(&server::Address::parse(url)?)?;
            self.add_setting(&settings, "server", reached);
        }
        Ok(())
    }

    fn look_at_project(&mut self, settings: &Settings) {
        let workplace = &settings.call.workplace;
        let project = workplace.project_identity().ok().flatten();
        let project = match project {
            Some(identity) if identity.starts_with("clone ") => {
                "this clone and its worktrees, because it has no remote named origin"
            }
            Some(identity) => identity,
            None => "none, because this folder is not in a readable git repository",
        };
        self.add("project", project.into());
        for file in describe_files(&settings.file) {
            self.add("settings file", file);
        }
        for table in &settings.file.resources {
            self.add(
                &format!("resource {}", table.name),
                describe_resource(table, settings),
            );
        }
        self.add("this call takes", what_it_takes(settings));
        self.add("this call gets", what_it_gets(settings));
    }

    fn look_at_machine(&mut self, settings: &mut Settings) -> Result<()> {
        let budget = match settings.machine_budget() {
            Ok(budget) => budget,
            Err(error) => {
                self.notes
                    .push(format!("{error}; a call with --fit would fail"));
                return Ok(());
            }
        };
        self.add(
            "machine",
            format!(
                "{} of memory, {} cores",
                units::size(machine::memory_bytes()?),
                machine::cores()
            ),
        );
        self.add_setting(
            settings,
            "machine memory",
            format!("{} for --fit runs", units::size(budget.memory_bytes)),
        );
        self.add_setting(
            settings,
            "machine cores",
            format!("{} for --fit runs", budget.cpus()),
        );
        Ok(())
    }
}
