//! `[resources.NAME]` in `.runlock.toml`, and what `--use` and `--port` make of those tables.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use super::toml_input::{Assignment, Flaw};
use crate::cli::values;
use crate::lock::provision::{EnvRule, Template, slot_variable};
use crate::lock::{self, checked_name};
use crate::record::{Slot, text};

const MAX_PORTS: usize = 100;

#[derive(Clone, Debug)]
pub struct ResourceTable {
    pub name: String,
    pub line: usize,
    pub slots: Slot,
    pub ports: Vec<String>,
    pub env: Vec<EnvRule>,
    /// The commands, as words, for which the hook asks for this resource.
    pub commands: Vec<Vec<String>>,
}

impl ResourceTable {
    /// A resource that no file describes.
    fn plain(name: String) -> Self {
        Self {
            name,
            line: 0,
            slots: 1,
            ports: Vec::new(),
            env: Vec::new(),
            commands: Vec::new(),
        }
    }

    fn is_named(&self, name: &str) -> bool {
        text::is_same_name(&self.name, name)
    }

    pub fn parse_all(resources: &Assignment) -> Result<Vec<Self>, Flaw> {
        let mut tables: Vec<Self> = Vec::new();
        for assignment in resources.table("[resources.db]")? {
            let table = Self::parse(&assignment)?;
            if let Some(first) = tables.iter().find(|known| known.is_named(&table.name)) {
                return Err(assignment.flaw(format!(
                    "line {} has defined this resource already",
                    first.line
                )));
            }
            tables.push(table);
        }
        Ok(tables)
    }

    fn parse(resource: &Assignment) -> Result<Self, Flaw> {
        let name = checked_name("resource's name", OsStr::new(resource.name))
            .map_err(|why| resource.flaw(why))?;
        let mut table = Self {
            line: resource.line,
            ..Self::plain(name)
        };
        let mut assignments = resource.table("[resources.db]")?;
        // The variables come last, since they may name the ports.
        assignments.sort_by_key(|assignment| assignment.key() == "env");
        let mut lines = BTreeMap::new();
        for assignment in assignments {
            if let Some(first) = lines.insert(assignment.key(), assignment.line) {
                return Err(assignment.flaw(format!("line {first} has set this already")));
            }
            match assignment.key().as_str() {
                "slots" => {
                    table.slots =
                        values::slots(&assignment.text()?).map_err(|why| assignment.flaw(why))?
                }
                "ports" => table.ports = parse_ports(&assignment)?,
                "env" => table.env = table.parse_env(&assignment)?,
                "commands" => table.commands = assignment.commands()?,
                _ => {
                    return Err(assignment.flaw(
                        "a resource has no such key; its keys are slots, ports, env and commands",
                    ));
                }
            }
        }
        Ok(table)
    }

    fn parse_env(&self, env: &Assignment) -> Result<Vec<EnvRule>, Flaw> {
        let mut rules: Vec<EnvRule> = Vec::new();
        for variable in env.table(r#"{ DATABASE_URL = "postgres:///test_{slot}" }"#)? {
            let name = values::variable_name(variable.name).map_err(|why| variable.flaw(why))?;
            if self.ports.contains(&name) || rules.iter().any(|rule| rule.name == name) {
                return Err(variable.flaw("this resource sets that variable already"));
            }
            let value = Template::parse(&variable.text()?, &self.ports)
                .map_err(|why| variable.flaw(why))?;
            rules.push(EnvRule {
                resource: self.name.clone(),
                name,
                value,
            });
        }
        Ok(rules)
    }

    fn variables(&self) -> impl Iterator<Item = String> {
        let set = self
            .ports
            .iter()
            .chain(self.env.iter().map(|rule| &rule.name));
        set.cloned().chain([slot_variable(&self.name)])
    }
}

fn parse_ports(ports: &Assignment) -> Result<Vec<String>, Flaw> {
    let typed = ports
        .strings()
        .ok_or_else(|| ports.flaw(r#"write a list of variables, such as ["PORT"]"#))?;
    let names: Result<Vec<String>, String> = typed.into_iter().map(values::variable_name).collect();
    names
        .and_then(distinct_ports)
        .map_err(|why| ports.flaw(why))
}

fn distinct_ports(mut names: Vec<String>) -> Result<Vec<String>, String> {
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

/// What is wrong with a choice of resources. It has a line if the file is at fault.
pub enum Misuse {
    InFile(Flaw),
    OnCommandLine(lock::Error),
}

/// The tables of the resources that are named, each once.
///
/// If the file defines any resource, a name that it lacks is refused, since a typing error would exclude nobody.
pub fn select(typed: &[OsString], defined: &[ResourceTable]) -> Result<Vec<ResourceTable>, Misuse> {
    let mut used: BTreeMap<String, ResourceTable> = BTreeMap::new();
    for typed in typed {
        let name = checked_name("resource's name", typed).map_err(Misuse::OnCommandLine)?;
        let table = match defined.iter().find(|table| table.is_named(&name)) {
            Some(table) => table.clone(),
            None if defined.is_empty() => ResourceTable::plain(name),
            None => {
                let names: Vec<&str> = defined.iter().map(|table| table.name.as_str()).collect();
                let problem = format!(
                    "there is no resource '{name}'; {} defines {}",
                    super::FILE_NAME,
                    names.join(", ")
                );
                return Err(Misuse::OnCommandLine(lock::Error::invalid(problem)));
            }
        };
        used.entry(text::fold(&table.name)).or_insert(table);
    }
    let mut used: Vec<ResourceTable> = used.into_values().collect();
    used.sort_by_key(|table| table.line);
    refuse_shared_variables(&used)?;
    Ok(used)
}

fn refuse_shared_variables(used: &[ResourceTable]) -> Result<(), Misuse> {
    let mut setters: BTreeMap<String, &str> = BTreeMap::new();
    for table in used {
        for variable in table.variables() {
            let Some(other) = setters.insert(variable.clone(), &table.name) else {
                continue;
            };
            let problem = format!(
                "the resources {other} and {} both set {variable}",
                table.name
            );
            return Err(match table.line {
                0 => Misuse::OnCommandLine(lock::Error::invalid(problem)),
                line => Misuse::InFile(Flaw { line, problem }),
            });
        }
    }
    Ok(())
}

/// The variables that are to get a port: those of `--port`, and those of the resources.
pub fn port_names(flags: &[String], used: &[ResourceTable]) -> lock::Result<Vec<String>> {
    if let Some(rule) = used
        .iter()
        .flat_map(|table| &table.env)
        .find(|rule| flags.contains(&rule.name))
    {
        return Err(lock::Error::invalid(format!(
            "--port {} names a variable that the resource {} sets",
            rule.name, rule.resource
        )));
    }
    let names = flags
        .iter()
        .chain(used.iter().flat_map(|table| &table.ports));
    distinct_ports(names.cloned().collect()).map_err(lock::Error::invalid)
}
