//! Parses the `[resources.NAME]` tables of `.runlock.toml`.

use super::commands::CommandList;
use super::toml_input::{Assignment, FileLine, refuse_repeated_keys};
use super::values;
use crate::error::Result;
use crate::lock::keys::target::checked_name;
use crate::project::workplace::Workplace;
use crate::record::Slot;
use crate::resources::postgres::developer::{DATABASE_VARIABLE, DeveloperDatabase};
use crate::resources::postgres::settings::{DatabaseSource, PostgresSettings};
use crate::resources::readiness::Reuse;
use crate::resources::recipe::{Inputs, Recipe};
use crate::resources::request::EnvRule;
use crate::resources::template::Template;
use crate::text;

const MAX_PORTS: usize = 100;
const DEFAULT_POSTGRES_SLOTS: Slot = 8;

#[derive(Clone, Debug)]
pub struct ResourceTable {
    pub name: String,
    /// Where the resource is defined, or `None` if it is known only by its name.
    pub line: Option<FileLine>,
    pub slots: Slot,
    pub ports: Vec<String>,
    pub env: Vec<EnvRule>,
    /// A call that runs one of these commands uses the resource.
    pub commands: CommandList,
    pub recipe: Recipe,
}

impl ResourceTable {
    /// Makes a resource that has only a name, with the default for every key.
    pub fn named(name: String) -> Self {
        Self {
            name,
            line: None,
            slots: 1,
            ports: Vec::new(),
            env: Vec::new(),
            commands: CommandList::default(),
            recipe: Recipe::default(),
        }
    }

    pub fn is_named(&self, name: &str) -> bool {
        text::is_same_name(&self.name, name)
    }

    /// Returns the names of the variables that the resource's keys say it sets.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        let of_env = || self.env.iter().map(|rule| rule.name.as_str());
        let postgres = self.recipe.postgres.as_ref();
        let of_postgres =
            postgres.map(|postgres| postgres.source.variable().unwrap_or(DATABASE_VARIABLE));
        let of_postgres = of_postgres.filter(|name| of_env().all(|other| other != *name));
        self.ports
            .iter()
            .map(String::as_str)
            .chain(of_env())
            .chain(of_postgres)
    }

    pub fn has_variables(&self) -> bool {
        self.variables().next().is_some()
    }

    /// Returns whether the resource is only a lock, with one slot and no variables or scripts. Such a resource can be
    /// taken after the project's code has been imported.
    pub fn is_plain(&self) -> bool {
        self.slots == 1 && !self.has_variables() && !self.recipe.has_scripts()
    }

    /// Finds the developer's database, if the resource has the `postgres` key.
    pub fn developer_database(&self, workplace: &Workplace) -> Result<Option<DeveloperDatabase>> {
        let find = |settings| {
            DeveloperDatabase::find(&self.name, settings, &self.recipe.folder, workplace)
        };
        self.recipe.postgres.as_ref().map(find).transpose()
    }

    pub fn parse_all(resources: &Assignment) -> Result<Vec<Self>> {
        let mut tables: Vec<Self> = Vec::new();
        for assignment in resources.table("[resources.db]")? {
            let table = Self::parse(&assignment)?;
            let namesake = tables.iter().find(|known| known.is_named(&table.name));
            if let Some(first) = namesake.and_then(|first| first.line.as_ref()) {
                return Err(assignment.flaw(format!(
                    "this resource is already defined on line {}",
                    first.number
                )));
            }
            tables.push(table);
        }
        Ok(tables)
    }

    fn parse(resource: &Assignment) -> Result<Self> {
        let name = checked_name("resource's name", resource.name.as_ref())
            .map_err(|why| resource.flaw(why))?;
        let mut table = Self {
            line: Some(resource.line.clone()),
            ..Self::named(name)
        };
        table.recipe.folder = resource.line.folder().into();
        let mut assignments = resource.table("[resources.db]")?;
        refuse_repeated_keys(&assignments)?;
        // Parse `postgres` first, because it changes what other keys mean. Parse `env` last, because its values may
        // refer to the ports.
        assignments
            .sort_by_key(|assignment| (assignment.key() != "postgres", assignment.key() == "env"));
        for assignment in &assignments {
            table.set(assignment)?;
            if table.recipe.setup.is_some() && !table.ports.is_empty() {
                return Err(assignment.flaw(
                    "a resource cannot have both setup and ports, because ports change from run to run; \
                     to give each slot a fixed port, write {slot+N} in env, or put the ports in another resource",
                ));
            }
        }
        if table.recipe.postgres.is_some()
            && table.recipe.inputs.is_none()
            && let Some(setup) = assignments
                .iter()
                .find(|assignment| assignment.key() == "setup")
        {
            return Err(setup.flaw(
                r#"with `postgres`, setup needs `inputs`: the files that decide the schema, such as inputs = ["migrations"]"#,
            ));
        }
        Ok(table)
    }

    fn set(&mut self, assignment: &Assignment) -> Result<()> {
        match assignment.key().as_str() {
            "slots" => {
                self.slots =
                    values::slots(&assignment.text()?).map_err(|why| assignment.flaw(why))?
            }
            "ports" => self.ports = parse_ports(assignment)?,
            "env" => self.env = self.parse_env(assignment)?,
            "commands" => self.commands = CommandList::parse(assignment)?,
            "setup" => self.recipe.setup = Some(parse_script(assignment)?),
            "before" => self.recipe.before = Some(parse_script(assignment)?),
            "after" => self.recipe.after = Some(parse_script(assignment)?),
            "inputs" => self.recipe.inputs = Some(parse_inputs(assignment)?),
            "postgres" => {
                self.recipe.postgres = Some(parse_postgres(assignment)?);
                self.slots = DEFAULT_POSTGRES_SLOTS;
            }
            "per-worker" => {
                let postgres = self.recipe.postgres.as_mut();
                let postgres = postgres.ok_or_else(|| {
                    assignment.flaw("this needs the key `postgres` in the same resource")
                })?;
                let choice = assignment.boolean();
                postgres.per_worker = Some(
                    choice.ok_or_else(|| assignment.flaw("write true or false, without quotes"))?,
                );
            }
            "reuse" if self.recipe.postgres.is_some() => {
                return Err(assignment.flaw("a resource with `postgres` gives every run a new database, and reuses none; remove this line"));
            }
            "reuse" => self.recipe.reuse = parse_reuse(assignment)?,
            "use" => {
                return Err(assignment
                    .flaw("this belongs at the top of the file, before any [resources.NAME]"));
            }
            _ => {
                return Err(assignment.flaw(
                    "a resource has no such key; its keys are postgres, per-worker, slots, env, ports, inputs, setup, before, after, reuse and commands",
                ));
            }
        }
        Ok(())
    }

    fn parse_env(&self, env: &Assignment) -> Result<Vec<EnvRule>> {
        let mut rules: Vec<EnvRule> = Vec::new();
        for variable in env.table(r#"{ DATABASE_URL = "postgres:///test_{slot}" }"#)? {
            let name = values::variable_name(variable.name).map_err(|why| variable.flaw(why))?;
            if self.ports.contains(&name) || rules.iter().any(|rule| rule.name == name) {
                return Err(variable.flaw("this resource already sets that variable"));
            }
            let text = variable.text()?;
            if text.replace("${", "$").contains("$RUNLOCK_SLOT") {
                return Err(
                    variable.flaw("no shell expands $RUNLOCK_SLOT in `env`; write {slot} instead")
                );
            }
            let value = Template::parse(&text, &self.ports).map_err(|why| variable.flaw(why))?;
            if value.names_database() && self.recipe.postgres.is_none() {
                return Err(variable
                    .flaw("{database} and {url} need the key `postgres` in the same resource"));
            }
            rules.push(EnvRule {
                resource: self.name.clone(),
                name,
                value,
                place: variable.line.to_string(),
            });
        }
        Ok(rules)
    }
}

fn parse_postgres(postgres: &Assignment) -> Result<PostgresSettings> {
    let source = DatabaseSource::parse(postgres.string().unwrap_or_default())
        .map_err(|why| postgres.flaw(why))?;
    if let Some(name) = source.variable() {
        values::variable_name(name).map_err(|why| postgres.flaw(why))?;
    }
    Ok(PostgresSettings {
        source,
        place: postgres.line.to_string(),
        per_worker: None,
    })
}

fn parse_script(script: &Assignment) -> Result<String> {
    match script.string() {
        Some(text) if text.contains('\0') => Err(script.flaw("a command cannot contain a NUL character")),
        Some(text) if has_slot_placeholder(text) => Err(script.flaw(
            "{slot} is filled in only in `env`; in a script, write $RUNLOCK_SLOT instead, or $((RUNLOCK_SLOT + N)) for {slot+N}",
        )),
        // Convert CRLF, because a file that was saved on Windows must give the same fingerprint, and a shell treats a
        // CR as part of a word.
        Some(text) if !text.trim().is_empty() => Ok(text.replace("\r\n", "\n")),
        _ => Err(script.flaw(r#"write a shell command as one string, such as "make db""#)),
    }
}

/// Returns whether a script contains `{slot}` or `{slot+N}`, other than as the shell's own `${slot}` or in a comment
/// line.
fn has_slot_placeholder(script: &str) -> bool {
    let mut lines = script
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    lines.any(|line| {
        line.match_indices('{').any(|(start, _)| {
            let Some(length) = line[start..].find('}') else {
                return false;
            };
            let placeholder = Template::parse(&line[start..=start + length], &[]);
            !line[..start].ends_with('$') && placeholder.is_ok_and(|found| found.contains_slot())
        })
    })
}

fn parse_reuse(reuse: &Assignment) -> Result<Reuse> {
    let choices = [("worktree", Reuse::Worktree), ("project", Reuse::Project)];
    let chosen = reuse
        .string()
        .and_then(|typed| text::chosen(&choices, typed).ok());
    chosen.ok_or_else(|| reuse.flaw(r#"write reuse = "worktree" or reuse = "project""#))
}

fn parse_inputs(inputs: &Assignment) -> Result<Inputs> {
    let typed = inputs.strings().filter(|entries| !entries.is_empty());
    let entries: Vec<String> = typed
        .iter()
        .flatten()
        .map(|entry| entry.trim().into())
        .collect();
    if entries.is_empty() || entries.iter().any(String::is_empty) {
        return Err(
            inputs.flaw(r#"write a list of files, folders or globs, such as ["migrations"]"#)
        );
    }
    Ok(Inputs {
        entries,
        place: inputs.line.to_string(),
    })
}

fn parse_ports(ports: &Assignment) -> Result<Vec<String>> {
    let typed = ports
        .strings()
        .ok_or_else(|| ports.flaw(r#"write a list of variables, such as ["PORT"]"#))?;
    let names: std::result::Result<_, _> = typed.into_iter().map(values::variable_name).collect();
    names
        .and_then(distinct_ports)
        .map_err(|why| ports.flaw(why))
}

pub fn distinct_ports(mut names: Vec<String>) -> std::result::Result<Vec<String>, String> {
    names.sort();
    names.dedup();
    if names.len() > MAX_PORTS {
        return Err(format!(
            "{} ports are too many: the limit is {MAX_PORTS}",
            names.len()
        ));
    }
    Ok(names)
}
