//! Describes which locks a call asks for.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use super::kinds::{Scope, lock_file_key, name_key, project_key};
use super::paths;
use crate::environment::expand_home;
use crate::error::{Error, Result};
use crate::project::repository::Repository;
use crate::project::workplace::Workplace;
use crate::record::{Keys, Resource, Slot};
use crate::sys::files;
use crate::text;

const MAX_NAME_BYTES: usize = 200;
const MAX_KEYS: usize = 1000;

#[derive(Clone, Debug, Default)]
pub struct Target {
    pub scope: Option<Scope>,
    pub names: Vec<OsString>,
    pub paths: Vec<PathBuf>,
    pub lock_file: Option<PathBuf>,
    pub resources: Vec<SelectedResource>,
    /// A folder of the project, in place of the current one.
    pub project: Option<PathBuf>,
    /// The keys of a run around the call, which it asks for in place of the project's lock.
    pub borrowed: Option<Keys>,
}

#[derive(Clone, Debug)]
pub struct SelectedResource {
    pub name: String,
    pub count: Slot,
    /// The environment variables that each get a port along with the slot.
    pub ports: Vec<String>,
}

impl SelectedResource {
    /// Selects a resource by name alone, which is enough to inspect it. To take the resource, fill in the other
    /// fields from the settings file.
    pub fn named(name: String) -> Self {
        Self {
            name,
            count: 1,
            ports: Vec::new(),
        }
    }
}

/// Validates the name of a lock, holder or ticket, and trims its outer spaces. Use `text::fold` to compare names.
pub fn checked_name(what: &str, typed: &OsStr) -> Result<String> {
    let is_padding = |c: char| c.is_whitespace() || c == '\u{feff}';
    let name = text::compose(text::decode(typed).trim_matches(is_padding));
    match name.len().min(typed.len()) {
        0 => Err(Error::invalid(format!("the {what} is blank"))),
        1..=MAX_NAME_BYTES => Ok(name),
        length => Err(Error::invalid(format!(
            "the {what} '{name:.30}...' has {length} bytes; the limit is {MAX_NAME_BYTES}"
        ))),
    }
}

impl Target {
    /// Whether no lock was named. A run then takes the project's lock.
    pub fn is_unspecified(&self) -> bool {
        self.scope.is_none()
            && self.project.is_none()
            && self.resources.is_empty()
            && !self.names_other_locks()
    }

    pub fn names_other_locks(&self) -> bool {
        !self.names.is_empty() || !self.paths.is_empty() || self.lock_file.is_some()
    }

    fn takes_project_lock(&self) -> bool {
        self.takes_scope() || !self.resources.is_empty()
    }

    /// Whether the call takes the project's lock in some scope, and not just resources of it.
    fn takes_scope(&self) -> bool {
        self.scope.is_some() || (self.resources.is_empty() && !self.names_other_locks())
    }

    /// The resources that the call needs a slot of.
    pub fn resources(&self, workplace: &Workplace) -> Result<Vec<Resource>> {
        let resource = |selection: &SelectedResource| {
            let project = project_key(workplace, Scope::Project, false)?;
            Ok(Resource {
                ports: selection.ports.clone(),
                ..Resource::new(
                    selection.name.clone(),
                    project.resource(&selection.name).path,
                    selection.count,
                )
            })
        };
        self.resources.iter().map(resource).collect()
    }

    /// Returns the place in which to look for the call's project.
    pub fn workplace(&self) -> Result<Workplace> {
        match &self.project {
            Some(folder) => Workplace::of_project(&expand_home(text::trim_path(folder))),
            None => Ok(Workplace::default()),
        }
    }

    /// The keys that the call would have with the project's widest scope.
    pub fn widest_keys(&self, workplace: &Workplace) -> Result<Keys> {
        let widest = Self {
            scope: Some(Scope::Project),
            ..self.clone()
        };
        widest.keys(workplace, false)
    }

    pub fn keys(&self, workplace: &Workplace, is_across_machines: bool) -> Result<Keys> {
        self.refuse_contradictions(is_across_machines)?;
        let names = self
            .names
            .iter()
            .map(|name| checked_name("name", name).map(name_key));
        let mut keys = names.collect::<Result<Vec<_>>>()?;
        keys.extend(self.absolute_lock_file()?.map(|file| lock_file_key(&file)));
        if let Some(borrowed) = &self.borrowed {
            keys.extend(borrowed.iter().cloned());
        } else if self.takes_scope() {
            keys.push(project_key(
                workplace,
                self.scope.unwrap_or(Scope::Project),
                is_across_machines,
            )?);
        }
        if !self.resources.is_empty() {
            let project = project_key(workplace, Scope::Project, false)?;
            keys.extend(
                self.resources
                    .iter()
                    .map(|selection| project.resource(&selection.name)),
            );
        }
        for path in &self.paths {
            keys.push(paths::key(
                workplace.repository()?,
                workplace.folder()?,
                &expand_home(text::trim_path(path)),
            )?);
        }
        Keys::try_from(keys).map_err(Error::invalid)
    }

    /// The clone's `objects` folder, if this is the project's lock.
    pub fn repository_lock_folder(&self, workplace: &Workplace) -> Result<Option<PathBuf>> {
        if !self.takes_project_lock() {
            return Ok(None);
        }
        Ok(workplace.repository()?.map(Repository::objects))
    }

    pub fn covers_whole_clone(&self) -> bool {
        self.takes_scope() && self.scope != Some(Scope::Worktree)
    }

    pub fn absolute_lock_file(&self) -> Result<Option<PathBuf>> {
        let Some(file) = &self.lock_file else {
            return Ok(None);
        };
        paths::check_length("--lock-file", file)?;
        Ok(Some(files::absolute(&expand_home(file))?))
    }

    fn local_only_option(&self) -> Option<&'static str> {
        if self.lock_file.is_some() {
            Some("--lock-file")
        } else if !self.paths.is_empty() {
            Some("--path")
        } else if self.scope.is_some_and(|scope| scope != Scope::Project) {
            Some("a --scope narrower than the project")
        } else {
            None
        }
    }

    fn refuse_contradictions(&self, is_across_machines: bool) -> Result<()> {
        let count = self.names.len() + self.paths.len() + self.resources.len();

        let problem = if count > MAX_KEYS {
            format!("{count} names, paths and resources are too many: the limit is 1,000")
        } else if self.lock_file.is_some() && (count > self.resources.len() || self.scope.is_some())
        {
            "--lock-file cannot be combined with --name, --path or --scope".into()
        } else if is_across_machines && let Some(option) = self.local_only_option() {
            format!(
                "{option} has no meaning across machines, so it cannot be combined with --server; use --name instead"
            )
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}
