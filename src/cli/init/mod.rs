//! `runlock init`, which writes a project's first `.runlock.toml`. It only reads files, and connects to nothing.
//!
//! | Module | Job |
//! | --- | --- |
//! | `stack` | Recognises the tool that builds the schema, and the files that it reads. |
//! | `packages` | Finds the lock file, the prefix that runs an installed tool, and the test command. |
//! | `source` | Chooses the variable that holds the database's URL. |
//! | `render` | Fills in the files in `templates`. |
//! | `folder` | Reads the project's files. |

mod folder;
mod packages;
mod render;
mod source;
mod stack;

use std::path::Path;

use self::folder::Folder;
use self::packages::Packages;
use self::source::{Source, Urls};
use self::stack::Stack;
use super::output;
use crate::error::{Error, Result};
use crate::resources::postgres::developer::definitions::ENV_FILES;
use crate::settings::Settings;
use crate::settings::file::FILE_NAME;
use crate::sys::{Dir, Errno, Stat};

pub fn init(settings: &Settings) -> Result<()> {
    let workplace = &settings.call.workplace;
    let here = Folder::new(workplace.project_folder()?);
    let stack = Stack::find(&here);
    let packages = Packages::find(&stack, workplace.top()?.unwrap_or(&here.path));

    // Prefer this folder, whose file also covers the tests that are started here. But runlock searches for `.env` only
    // upwards, so a subfolder that defines a URL of its own needs the file beside it.
    let urls = Urls::read(&stack.folder.path, workplace)?;
    let is_visible_here = urls.is_same_as(&Urls::read(&here.path, workplace)?);
    let home = if is_visible_here {
        &here
    } else {
        &stack.folder
    };
    for folder in [&here, &stack.folder] {
        let path = folder.path.join(FILE_NAME);
        if Stat::at_link(&path).is_ok() {
            return Err(already_exists(&path));
        }
    }

    let source = urls.choose();
    let text = render::file(home, &stack, &packages, &source);
    let path = home.path.join(FILE_NAME);
    let name = here.route_to(&path);
    let test = format!("{}{}", here.cd_to(&stack.folder), packages.test_command);
    let say = |line: String| settings.verbosity.say(line);
    match &source {
        Source::Local { variable, .. } => {
            create(home, &text)?;
            say(match stack.tool {
                Some(tool) => format!(
                    "wrote {name} for {}, with the database in {variable}",
                    tool.name()
                ),
                None => format!(
                    "wrote {name} with the database in {variable}; it has no `setup`, because runlock found no \
                     migrations that it knows how to apply"
                ),
            });
            say(format!("next, run your tests: {test}"));
            return Ok(());
        }
        Source::Remote { variable, host, .. } => say(format!(
            "wrote nothing, because {variable} names the host {host}, which may be a production server"
        )),
        Source::Missing => say(format!(
            "wrote nothing, because there is no PostgreSQL URL in the environment or in {}",
            ENV_FILES.join(", ")
        )),
    }
    say(format!("runs already take turns without a file: {test}"));
    say(format!(
        "to give each run its own PostgreSQL database, save this as {name} and fill in the URL:"
    ));
    output::answer(&text)
}

/// Creates the file only if nothing has its name, not even a dangling link.
fn create(home: &Folder, text: &str) -> Result<()> {
    match Dir::open(&home.path)?.create(FILE_NAME, text.as_bytes()) {
        Err(error) if error.is(Errno::EEXIST) => Err(already_exists(&home.path.join(FILE_NAME))),
        other => Ok(other.map(drop)?),
    }
}

fn already_exists(path: &Path) -> Error {
    Error::invalid(format!(
        "{} already exists, and init never replaces a file; edit it, or move it away and run init again",
        path.display()
    ))
}
