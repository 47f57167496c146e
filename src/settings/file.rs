//! Reads and merges every `.runlock.toml` from the top of the worktree down to the call's folder.
//!
//! A worktree that has none of these files gets the main worktree's, so that a branch which is older than the file does
//! not run its tests on the developer's own database.

use std::path::{Path, PathBuf};

use super::commands::CommandList;
use super::layers::FileValues;
use super::resource::ResourceTable;
use super::table;
use super::toml_input::{Assignment, Document, FileLine, refuse_repeated_keys};
use crate::error::{Error, Result};
use crate::lock::keys::target::checked_name;
use crate::project::workplace::Workplace;
use crate::sys::{Stat, files, user};
use crate::text;

pub const FILE_NAME: &str = ".runlock.toml";
const MAX_BYTES: u64 = 64 * 1024;

/// The merged contents of the files that apply to a folder.
#[derive(Debug, Default)]
pub struct SettingsFile {
    /// The paths of the files in this worktree. The file nearest to the call's folder comes last.
    pub paths: Vec<PathBuf>,
    /// The main worktree's files that were read in place of the first few `paths`.
    pub paths_in_main_worktree: Vec<PathBuf>,
    pub values: FileValues,
    pub uses: Option<UseList>,
    /// The project's own test commands, which the hook treats as suites.
    pub commands: CommandList,
    /// The suites that the hook lets through.
    pub except: CommandList,
    pub resources: Vec<ResourceTable>,
}

/// The resources that every call uses.
#[derive(Debug)]
pub struct UseList {
    pub names: Vec<String>,
    pub line: FileLine,
}

impl SettingsFile {
    pub fn of(workplace: &Workplace) -> Result<Self> {
        let top = workplace.top()?.unwrap_or(Path::new("/"));
        let folder = workplace.project_folder()?;
        let mut folders: Vec<&Path> = folder
            .ancestors()
            .take_while(|above| above.starts_with(top))
            .collect();
        folders.reverse();
        let read = |path: &Path| files::read_with_stat(path, MAX_BYTES);
        let mut own = Vec::new();
        for folder in &folders {
            own.push(read(&folder.join(FILE_NAME))?);
        }
        let mut file = Self::default();
        // Above the worktree's outermost file, read the main worktree's. Those may be untracked, or newer than the branch.
        let without_own = own.iter().take_while(|found| found.is_none()).count();
        for folder in &folders[..without_own] {
            if let Some(path) = workplace.in_main_worktree(&folder.join(FILE_NAME))?
                && path.parent().is_some_and(files::is_folder)
                && let Some(found) = read(&path)?
            {
                file.add_file(&found, &path, folder, workplace)?;
                file.paths_in_main_worktree.push(path);
            }
        }
        for (folder, found) in folders.iter().zip(own) {
            if let Some(found) = found {
                file.add_file(&found, &folder.join(FILE_NAME), folder, workplace)?;
            }
        }
        Ok(file)
    }

    /// Where the file that stands for `paths[index]` really is.
    pub fn source(&self, index: usize) -> &Path {
        let in_main = self.paths_in_main_worktree.get(index);
        in_main.unwrap_or(&self.paths[index])
    }

    /// Adds the file that was found at `path` as the settings of `folder`.
    fn add_file(
        &mut self,
        found: &files::Contents,
        path: &Path,
        folder: &Path,
        workplace: &Workplace,
    ) -> Result<()> {
        refuse_strangers(path, &found.stat, workplace)?;
        self.add(&Document {
            path: path.into(),
            folder: folder.into(),
            text: text::decode_file(&found.bytes),
        })?;
        self.paths.push(folder.join(FILE_NAME));
        Ok(())
    }

    /// Merges in a file that is nearer to the call's folder. It replaces each key that it sets, and replaces a resource
    /// as a whole.
    fn add(&mut self, nearer: &Document) -> Result<()> {
        let table = nearer.parse()?;
        let assignments = nearer.assignments(table.get_ref());
        refuse_repeated_keys(&assignments)?;
        for assignment in &assignments {
            match assignment.key().as_str() {
                "use" => self.uses = Some(UseList::parse(assignment)?),
                "commands" => self.commands = CommandList::parse(assignment)?,
                "except" => self.except = CommandList::parse(assignment)?,
                "resources" => self.add_resources(ResourceTable::parse_all(assignment)?),
                _ => self.set(assignment)?,
            }
        }
        Ok(())
    }

    fn add_resources(&mut self, nearer: Vec<ResourceTable>) {
        for table in nearer {
            match self
                .resources
                .iter_mut()
                .find(|known| known.is_named(&table.name))
            {
                Some(known) => *known = table,
                None => self.resources.push(table),
            }
        }
    }

    fn set(&mut self, assignment: &Assignment) -> Result<()> {
        let settings = table::in_file();
        let Some(setting) = settings
            .iter()
            .find(|setting| setting.key() == assignment.key())
        else {
            let keys: Vec<&str> = settings.iter().map(|setting| setting.key()).collect();
            return Err(assignment.flaw(format!(
                "there is no such key; the keys are use, resources, {}, commands and except",
                keys.join(", ")
            )));
        };
        let text = assignment.text()?;
        setting.check(&text).map_err(|why| assignment.flaw(why))?;
        self.values
            .insert(setting.key(), (text, assignment.line.clone()));
        Ok(())
    }

    pub fn resource(&self, name: &str) -> Option<&ResourceTable> {
        self.resources.iter().find(|table| table.is_named(name))
    }
}

impl UseList {
    fn parse(list: &Assignment) -> Result<Self> {
        let typed = list
            .strings()
            .ok_or_else(|| list.flaw(r#"write a list of resource names, such as ["db"]"#))?;
        let name = |typed: &str| {
            checked_name("resource's name", typed.as_ref()).map_err(|why| list.flaw(why))
        };
        Ok(Self {
            names: typed.into_iter().map(name).collect::<Result<_>>()?,
            line: list.line.clone(),
        })
    }
}

/// Refuses a file unless its owner is trusted or owns the project's folder. The file can run commands, as a Makefile
/// can, and anybody may have left one in a folder such as `/tmp`.
fn refuse_strangers(path: &Path, file: &Stat, workplace: &Workplace) -> Result<()> {
    let owns = |folder: &Path| Stat::at(folder).is_ok_and(|folder| folder.owner == file.owner);
    if user::is_trusted(file.owner) || owns(workplace.project_folder()?) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{} belongs to user {}, and not to you, root or the owner of this folder, so runlock does not trust it; ask \
         its owner to remove it, or pass --no-config",
        path.display(),
        file.owner
    )))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::record::MAX_SLOTS;
    use crate::settings::setting::Setting;
    use crate::testing::{cases, mutated};

    fn value<T: Copy>(file: &SettingsFile, setting: &Setting<T>) -> Option<T> {
        let (text, _) = file.values.get(setting.key)?;
        Some(setting.parse(text).unwrap())
    }

    /// Checks that the parsed values are within bounds. The bounds are repeated here, so that the check does not depend
    /// on the parsers that it tests.
    fn is_sane(file: &SettingsFile) -> bool {
        let century = Duration::from_secs(100 * 365 * 24 * 3600);
        let limit = value(file, &table::TIME_LIMIT).and_then(|span| span.0);
        let is_name = |name: &str| {
            let is_plain = name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            is_plain && !name.is_empty() && !name.starts_with("RUNLOCK_")
        };
        value(file, &table::SLOTS).is_none_or(|count| (1..=MAX_SLOTS).contains(&count))
            && value(file, &table::MEMORY).is_none_or(|bytes| (1..=1 << 50).contains(&bytes))
            && limit.is_none_or(|limit| !limit.is_zero() && limit <= century)
            && file.commands.entries.iter().all(|words| !words.is_empty())
            && file
                .uses
                .iter()
                .flat_map(|list| &list.names)
                .all(|name| !name.trim().is_empty())
            && file
                .resources
                .iter()
                .flat_map(ResourceTable::variables)
                .all(is_name)
    }

    #[test]
    fn a_fuzzed_file_holds_only_good_values_or_names_one_of_its_lines() {
        let seed = "use = ['web']\nslots = 10\nfit = true\nTime_Limit = 1.5\nmemory = '2 GiB'\n\
                    commands = [\"./e2e.sh -x\"]\n[resources.web]\nports = ['PORT']\n\
                    env = { RUNLOCK = '{{{PORT}}}/{slot+1}/{env:USER}' }\n";
        for mut random in cases() {
            let text = String::from_utf8_lossy(&mutated(&mut random, seed.as_bytes())).into_owned();
            let document = Document {
                path: Path::new("file").into(),
                folder: Path::new("").into(),
                text,
            };
            let mut file = SettingsFile::default();
            let is_right = match file.add(&document) {
                Ok(()) => is_sane(&file),
                Err(error) => {
                    let mut lines = 1..=document.text.split('\n').count();
                    lines.any(|line| {
                        error
                            .to_string()
                            .starts_with(&format!("file, line {line}: "))
                    })
                }
            };
            assert!(is_right, "{:?}", document.text);
        }
    }
}
