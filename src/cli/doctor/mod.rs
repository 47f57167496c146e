//! `runlock doctor`: shows what a call with these options would use here, and what a sandbox or container prevents.

mod databases;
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
    rows: Vec<Vec<String>>,
    notes: Vec<String>,
    problems: Vec<String>,
}

pub fn examine(args: &CallArgs) -> Result<Exit> {
    let mut findings = Findings::default();
    findings.add("version", env!("CARGO_PKG_VERSION").into());
    if let Err(error) = findings.look(args) {
        findings.problems.push(error.to_string());
    }
    let mut text = output::aligned(findings.rows.into_iter()) + "\n";
    for note in &findings.notes {
        text += &format!("note: {}\n", output::plain(note));
    }
    for problem in &findings.problems {
        text += &format!("a run cannot start: {}\n", output::plain(problem));
    }
    if !findings.problems.is_empty() {
        output::answer(&text)?;
        return Ok(Exit::FAILURE);
    }
    output::answer(&(text + "a run can start here\n"))?;
    Ok(Exit::SUCCESS)
}

impl Findings {
    fn add(&mut self, name: &str, value: String) {
        self.rows.push(vec![name.into(), value]);
    }

    fn add_setting(&mut self, settings: &Settings, key: &str, value: String) {
        let source = match settings.source(key) {
            Source::Default => "default".into(),
            Source::File(line) => short_place(&line, settings),
            Source::Variable(variable) => variable.into(),
            Source::Flag => "flag".into(),
        };
        let name = if key == "dir" { "lock folder" } else { key };
        self.add(name, format!("{value} ({source})"));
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
                "callers with another /tmp are kept apart by a lock on {}",
                objects.display()
            ),
            None => "only callers that share the lock folder are kept apart".into(),
        };
        self.add("sandboxes", across_sandboxes);
        self.notes.extend(surroundings::limits(&request));
        match admin::try_folder(&lock, &request.header) {
            Ok(true) => {}
            Ok(false) => self.notes.push(
                "the lock folder is not on a file system that is known to be local; \
                 across machines, use --server"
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
                "this clone and its worktrees, as it has no origin"
            }
            Some(identity) => identity,
            None => "none: this folder is in no git repository that can be read",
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
