//! What a call names as its lock, and the keys for that.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::paths;
use super::project::Project;
use super::repository::{Repository, Rules};
use super::resolve::resolve;
use super::workplace::Workplace;
use crate::lock::environment::expand_home;
use crate::lock::{Error, Result};
use crate::record::{Key, Keys, LockSpec, Resource, Slot, text};
use crate::sys::files;

const NAME_PREFIX: &str = "name/";
const PROJECT_PREFIX: &str = "project/";
const MAX_NAME_BYTES: usize = 200;
const MAX_KEYS: usize = 1000;
const LOCK_FILE_PREFIX: &str = "file/";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Project,
    Clone,
    Worktree,
}

#[derive(Clone, Debug, Default)]
pub struct Target {
    pub scope: Option<Scope>,
    pub names: Vec<OsString>,
    pub paths: Vec<PathBuf>,
    pub lock_file: Option<PathBuf>,
    /// The name of each resource, and how many slots it has.
    pub resources: Vec<(String, Slot)>,
    /// A folder of the project, in place of the current one.
    pub project: Option<PathBuf>,
    /// The terms of a run around the call, which it asks for in place of the project's lock.
    pub borrowed: Option<LockSpec>,
}

/// The name of a lock, holder or ticket, without outer spaces. `text::fold` makes it comparable.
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
    /// Whether no lock was named. For a run, that means the project's.
    pub fn is_unspecified(&self) -> bool {
        self.scope.is_none()
            && self.project.is_none()
            && self.resources.is_empty()
            && !self.names_other_locks()
    }

    fn names_other_locks(&self) -> bool {
        !self.names.is_empty() || !self.paths.is_empty() || self.lock_file.is_some()
    }

    pub fn takes_project_lock(&self) -> bool {
        self.takes_scope() || !self.resources.is_empty()
    }

    /// Whether the call takes the project's lock in some scope, and not just resources of it.
    fn takes_scope(&self) -> bool {
        self.scope.is_some() || (self.resources.is_empty() && !self.names_other_locks())
    }

    /// The resources that the call needs a slot of.
    pub fn resources(&self, workplace: &Workplace) -> Result<Vec<Resource>> {
        let mut resources = self
            .borrowed
            .as_ref()
            .map(|outer| outer.resources.clone())
            .unwrap_or_default();
        if self.resources.is_empty() {
            return Ok(resources);
        }
        let project = &project_keys(workplace, Scope::Project, false)?[0];
        for (name, count) in &self.resources {
            let key = project.resource(name).path;
            resources.retain(|known| known.key != key);
            resources.push(Resource {
                name: name.clone(),
                key,
                count: *count,
            });
        }
        Ok(resources)
    }

    /// Where the call's project is looked for.
    pub fn workplace(&self) -> Result<Workplace> {
        match &self.project {
            Some(folder) => Workplace::of_project(&expand_home(text::trim_path(folder))),
            None => Ok(Workplace::default()),
        }
    }

    /// The keys that the call would have with the project's widest scope.
    pub fn widest_keys(&self, workplace: &Workplace) -> Result<Keys> {
        let widest = Self {
            scope: self.takes_project_lock().then_some(Scope::Project),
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
            keys.extend(borrowed.keys.iter().cloned());
        } else if self.takes_scope() {
            keys.extend(project_keys(
                workplace,
                self.scope.unwrap_or(Scope::Project),
                is_across_machines,
            )?);
        }
        if !self.resources.is_empty() {
            for project in project_keys(workplace, Scope::Project, false)? {
                keys.extend(
                    self.resources
                        .iter()
                        .map(|(name, _)| project.resource(name)),
                );
            }
        }
        for path in &self.paths {
            keys.extend(paths::keys(
                workplace.repository()?,
                workplace.folder()?,
                &expand_home(text::trim_path(path)),
            )?);
        }
        Keys::try_from(keys).map_err(Error::invalid)
    }

    /// The clone's `objects` folder if this is the project's lock, and whether the lock covers the whole clone.
    pub fn backstop(&self, workplace: &Workplace) -> Result<Option<(PathBuf, bool)>> {
        if !self.takes_project_lock() {
            return Ok(None);
        }
        let is_whole = self.takes_scope() && self.scope != Some(Scope::Worktree);
        Ok(workplace
            .repository()?
            .map(|repository| (repository.objects(), is_whole)))
    }

    pub fn absolute_lock_file(&self) -> Result<Option<PathBuf>> {
        let Some(file) = &self.lock_file else {
            return Ok(None);
        };
        paths::check_length("--lock-file", file)?;
        Ok(Some(files::absolute(&expand_home(file))?))
    }

    fn refuse_contradictions(&self, is_across_machines: bool) -> Result<()> {
        let count = self.names.len() + self.paths.len() + self.resources.len();
        let local_only = [
            (self.lock_file.is_some(), "--lock-file"),
            (!self.paths.is_empty(), "--path"),
            (!self.resources.is_empty(), "--use"),
            (
                self.scope.is_some_and(|scope| scope != Scope::Project),
                "a --scope narrower than the project",
            ),
        ];
        let problem = if count > MAX_KEYS {
            format!("{count} names, paths and resources are too many: the limit is 1,000")
        } else if self.lock_file.is_some() && (count > 0 || self.scope.is_some()) {
            "--lock-file cannot be combined with --name, --path, --use or --scope".into()
        } else if let Some((_, option)) = local_only
            .iter()
            .find(|(is_given, _)| *is_given && is_across_machines)
        {
            format!(
                "{option} has no meaning across machines, so --server cannot serve it; use --name"
            )
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}

fn name_key(name: String) -> Key {
    Key::new(
        format!("{NAME_PREFIX}{:032x}/", text::digest(text::fold(&name))),
        name,
    )
}

fn lock_file_key(file: &Path) -> Key {
    let digest = text::digest(resolve(file).as_os_str().as_bytes());
    Key {
        path: format!("{LOCK_FILE_PREFIX}{digest:032x}/"),
        label: text::decode(file),
        alias: false,
    }
}

/// The lock file that a key stands for, if it stands for one.
pub fn lock_file_of(key: &Key) -> Option<&Path> {
    key.path
        .starts_with(LOCK_FILE_PREFIX)
        .then(|| Path::new(&key.label))
}

/// The name that a key stands for, if it stands for one.
pub fn name_of(key: &Key) -> Option<&str> {
    key.path.starts_with(NAME_PREFIX).then_some(&key.label)
}

/// Whether two keys are of one project's lock, in any scope.
pub fn is_same_project(one: &Key, other: &Key) -> bool {
    let project = |key: &Key| {
        Some(
            key.path
                .strip_prefix(PROJECT_PREFIX)?
                .split('/')
                .next()?
                .to_owned(),
        )
    };
    project(one).is_some_and(|digest| Some(digest) == project(other))
}

/// The key, and then its alias.
fn project_keys(workplace: &Workplace, scope: Scope, is_across_machines: bool) -> Result<Vec<Key>> {
    let project = workplace.project()?;
    if is_across_machines && !project.is_some_and(|project| project.is_remote) {
        let problem = "this is no project with a remote origin, so other machines cannot name its lock; use --name";
        return Err(Error::invalid(problem));
    }
    let (Some(repository), Some(project)) = (workplace.repository()?, project) else {
        return Ok(vec![name_key("default".into())]);
    };
    let label = match scope {
        Scope::Project => project.name.clone(),
        Scope::Clone => format!(
            "{} (clone {})",
            project.name,
            text::decode(repository.home(Rules::Current))
        ),
        Scope::Worktree => format!(
            "{} (worktree {})",
            project.name,
            text::decode(&repository.top)
        ),
    };
    let key = |project: &Project, rules| Key {
        path: project_path(repository, project, scope, rules),
        label: label.clone(),
        alias: rules == Rules::Released,
    };
    // Where the earlier rules fail, the earlier release runs nothing.
    let released = Project::of(repository, Rules::Released).ok();
    Ok([key(project, Rules::Current)]
        .into_iter()
        .chain(released.map(|old_project| key(&old_project, Rules::Released)))
        .collect())
}

fn project_path(repository: &Repository, project: &Project, scope: Scope, rules: Rules) -> String {
    let path = format!("{PROJECT_PREFIX}{:032x}/", text::digest(&project.identity));
    match scope {
        Scope::Project => path,
        Scope::Clone => format!("{path}{}/", repository.clone_id(rules)),
        Scope::Worktree => format!(
            "{path}{}/{}/",
            repository.clone_id(rules),
            repository.worktree_id(rules)
        ),
    }
}
