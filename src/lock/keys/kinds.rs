//! The key of each kind of lock. A key's path begins with its kind.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::error::{Error, Result};
use crate::project::identity::Project;
use crate::project::repository::Repository;
use crate::project::resolve::resolve;
use crate::project::workplace::Workplace;
use crate::record::Key;
use crate::text;

pub const CLONE_STEP: &str = "clone";
const NAME_PREFIX: &str = "name/";
const PROJECT_PREFIX: &str = "project/";
const LOCK_FILE_PREFIX: &str = "file/";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Project,
    Clone,
    Worktree,
}

pub fn name_key(name: String) -> Key {
    let digest = text::digest(text::fold(&name));
    Key::new(format!("{NAME_PREFIX}{digest:032x}/"), name)
}

pub fn lock_file_key(file: &Path) -> Key {
    let digest = text::digest(resolve(file).as_os_str().as_bytes());
    Key::new(
        format!("{LOCK_FILE_PREFIX}{digest:032x}/"),
        text::decode(file),
    )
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
    project_digest(one).is_some() && project_digest(one) == project_digest(other)
}

/// The steps from the project down to a key, such as the clone and then the worktree. Returns `None` for a key of
/// another kind. Every clone is called `clone` here, because a sandbox may see the same clone at another path.
pub fn steps_below_project(key: &Key) -> Option<Vec<&str>> {
    let parts = key.path.strip_prefix(PROJECT_PREFIX)?.split_terminator('/');
    let mut steps: Vec<&str> = parts.skip(1).collect();
    if let Some(clone) = steps.first_mut().filter(|_| !key.is_resource()) {
        *clone = CLONE_STEP;
    }
    Some(steps)
}

fn project_digest(key: &Key) -> Option<&str> {
    key.path.strip_prefix(PROJECT_PREFIX)?.split('/').next()
}

pub fn project_key(workplace: &Workplace, scope: Scope, is_across_machines: bool) -> Result<Key> {
    let project = workplace.project()?;
    if is_across_machines && !project.is_some_and(|project| project.is_remote) {
        let problem = "this folder is not in a git repository with a remote named origin, so other machines cannot \
            identify its lock; use --name";
        return Err(Error::invalid(problem));
    }
    let (Some(repository), Some(project)) = (workplace.repository()?, project) else {
        return Ok(name_key("default".into()));
    };
    let label = match scope {
        Scope::Project => project.name.clone(),
        Scope::Clone => format!(
            "{} (clone {})",
            project.name,
            text::decode(repository.home())
        ),
        Scope::Worktree => format!(
            "{} (worktree {})",
            project.name,
            text::decode(&repository.top)
        ),
    };
    Ok(Key::new(project_path(repository, project, scope), label))
}

fn project_path(repository: &Repository, project: &Project, scope: Scope) -> String {
    let path = format!("{PROJECT_PREFIX}{:032x}/", text::digest(&project.identity));
    match scope {
        Scope::Project => path,
        Scope::Clone => format!("{path}{}/", repository.clone_id()),
        Scope::Worktree => format!(
            "{path}{}/{}/",
            repository.clone_id(),
            repository.worktree_id()
        ),
    }
}
