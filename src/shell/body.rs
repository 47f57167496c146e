//! Reads the shell code behind a command: a package script, a shell script, or the recipes of a Makefile target.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::catalogue;
use super::catalogue::name_of;
use super::line::ParsedLine;
use super::makefile::Makefile;
use super::meaning::{Interpretation, Meaning};
use super::script;
use super::tool::{lists, values_of};
use super::walk::{is_literal, resolved};
use crate::sys::files;

/// The limit for a `package.json` or a Makefile.
const MAX_FILE_BYTES: u64 = 256 * 1024;
/// A larger script is usually generated, as `configure` is, and would take too long to parse.
const MAX_SCRIPT_BYTES: u64 = 64 * 1024;
/// The text that one reader may read and parse. This bounds the work for scripts that call each other.
const BUDGET_BYTES: usize = 512 * 1024;
/// The least that one file or one recipe line takes from the budget.
const MIN_COST_BYTES: usize = 2048;
const SHELLS: &str = "sh bash dash zsh ksh";

/// The shell code that a command runs.
pub struct Body {
    /// Each part runs in a shell of its own. A script is one part, and a Makefile has one for each recipe line.
    pub parts: Vec<ParsedLine>,
    /// The folder in which each part starts.
    pub folder: PathBuf,
}

/// Reads the bodies for one command line, until its budget is used up.
pub struct BodyReader {
    bytes_left: usize,
    /// The commands whose bodies are being examined, outermost first, each with its folder.
    open: Vec<(String, PathBuf)>,
}

impl Default for BodyReader {
    fn default() -> Self {
        Self {
            bytes_left: BUDGET_BYTES,
            open: Vec::new(),
        }
    }
}

impl BodyReader {
    /// Calls `examine` with the body of a command that is typed in `folder`. Returns `None` if the command has no
    /// body that can be read, or if it is a recursive call of a command that is being examined.
    pub fn with_body<T>(
        &mut self,
        reading: &Interpretation,
        folder: &Path,
        examine: impl FnOnce(&Body, &mut Self) -> T,
    ) -> Option<T> {
        let call = (reading.commands.first()?.join(" "), folder.to_owned());
        if self.open.contains(&call) {
            return None;
        }
        let body = self.body_of(reading, folder)?;
        self.open.push(call);
        let result = examine(&body, self);
        self.open.pop();
        Some(result)
    }

    fn body_of(&mut self, reading: &Interpretation, folder: &Path) -> Option<Body> {
        // This covers commands that only look at the code, such as `make -n` and `bash -n`.
        if reading.meaning == Meaning::Other {
            return None;
        }
        let words = *reading.commands.last()?;
        if runs_make(reading) {
            return self.make_recipes(reading, folder);
        }
        // The place of `../other/go.sh` is the script itself, which still runs in the caller's folder.
        let named = reading.place.filter(|&place| place != words[0]);
        let named = named.and_then(|place| named_folder(folder, place));
        let folder = named.as_deref().unwrap_or(folder);
        let part = self
            .package_script(reading, folder)
            .or_else(|| self.shell_script(reading, folder))?;
        Some(Body {
            parts: vec![part],
            folder: folder.to_owned(),
        })
    }

    /// Takes `bytes` from the budget. Returns `None` if too little was left.
    fn spend(&mut self, bytes: usize) -> Option<()> {
        let left = self.bytes_left.checked_sub(bytes.max(MIN_COST_BYTES));
        self.bytes_left = left.unwrap_or(0);
        left.map(drop)
    }

    /// Reads a text file, with CRLF turned into LF. Returns `None` for a binary file or one above `limit`.
    fn read(&mut self, path: &Path, limit: u64) -> Option<String> {
        if self.bytes_left == 0 {
            return None;
        }
        let bytes = files::read(path, limit).ok()??;
        self.spend(bytes.len())?;
        let text = String::from_utf8_lossy(&bytes);
        (!text.contains('\0')).then(|| text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
    }

    /// The script that a package manager runs from the nearest `package.json`.
    fn package_script(&mut self, reading: &Interpretation, folder: &Path) -> Option<ParsedLine> {
        #[derive(Deserialize)]
        struct Manifest {
            scripts: BTreeMap<String, String>,
        }

        let is_manager = |words: &&[&str]| lists("npm pnpm yarn bun", name_of(words[0]));
        let name = reading
            .task
            .filter(|_| reading.commands.iter().any(is_manager))?;
        let mut manifests = folder.ancestors().map(|folder| folder.join("package.json"));
        let manifest = manifests.find(|path| files::is_regular(path))?;
        let manifest: Manifest =
            serde_json::from_str(&self.read(&manifest, MAX_FILE_BYTES)?).ok()?;
        ParsedLine::of(manifest.scripts.get(name)?)
    }

    fn shell_script(&mut self, reading: &Interpretation, folder: &Path) -> Option<ParsedLine> {
        let (words, launchers) = reading.commands.split_last()?;
        let (path, arguments) = words.split_first()?;
        let is_given_to_shell = launchers
            .last()
            .is_some_and(|words| lists(SHELLS, name_of(words[0])));
        if catalogue::find(path).is_some() {
            return None;
        }
        let text = self.read(&resolved(folder, path), MAX_SCRIPT_BYTES)?;
        let is_shell_code = match text.lines().next()?.strip_prefix("#!") {
            Some(shebang) => shebang
                .split_whitespace()
                .any(|word| lists(SHELLS, name_of(word))),
            None => path.ends_with(".sh"),
        };
        (is_given_to_shell || is_shell_code).then(|| script::parse(&text, arguments))?
    }

    fn make_recipes(&mut self, reading: &Interpretation, folder: &Path) -> Option<Body> {
        let (program, arguments) = reading.commands.last()?.split_first()?;
        let make = catalogue::find(program)?;
        let mut moves = values_of(make.folder, arguments);
        if moves.is_empty() {
            moves.extend(reading.place);
        }
        let folder = moves.iter().try_fold(folder.to_owned(), |folder, to| {
            is_literal(to).then(|| resolved(&folder, to))
        })?;
        let mut names = values_of("-f --file --makefile", arguments);
        if names.is_empty() {
            let mut defaults = ["GNUmakefile", "makefile", "Makefile"].into_iter();
            names.extend(defaults.find(|name| files::is_regular(&folder.join(name))));
        }
        let overrides = arguments
            .iter()
            .filter_map(|word| word.split_once('='))
            .map(|(name, value)| (name.to_owned(), value.to_owned()));
        let makefile = Makefile::parse(&names, overrides.collect(), &mut |name| {
            self.read(&folder.join(name), MAX_FILE_BYTES)
        });
        let mut goals = make.all_operands(arguments);
        // The number in `-j 4` is not a goal.
        goals.retain(|goal| goal.parse::<f64>().is_err());
        let parts = makefile
            .recipe_lines(&goals)
            .map_while(|line| self.spend(line.len()).map(|()| line))
            .filter_map(|line| script::parse(&line, &[]))
            .collect();
        Some(Body { parts, folder })
    }
}

/// Whether the command, behind any launchers, is make.
pub fn runs_make(reading: &Interpretation) -> bool {
    let last = reading.commands.last();
    last.is_some_and(|words| lists("make gmake", name_of(words[0])))
}

/// The folder that a command names as its project. If `place` is a file, this is the file's folder.
pub fn named_folder(folder: &Path, place: &str) -> Option<PathBuf> {
    let place = resolved(folder, place);
    place
        .ancestors()
        .find(|folder| files::is_folder(folder))
        .map(Path::to_owned)
}
