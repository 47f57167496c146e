//! The shape of `src`, as docs/design.md gives it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// Each folder of `src` may use only those in later rows.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["hook"],
    &["settings"],
    &["run", "library", "status"],
    &["resources", "hold", "lease", "capacity"],
    &["history"],
    &["supervise"],
    &["lock"],
    &["pg", "shell"],
    &["project"],
    &["environment"],
    &["error"],
    &["record"],
    &["text"],
    &["sys"],
];

/// The same for the parts of `lock`. The rest of that folder is above them all.
const LAYERS_OF_LOCK: &[&[&str]] = &[&["backend", "server"], &["store"], &["admission", "keys"]];

/// Tests, and the binary's `main`, which is in `sys` only because it is `unsafe`.
const NOT_THE_LIBRARYS: [&str; 5] = ["/tests", "/search", "sys/entry", "lib", "main"];

/// Each module's code, without its comments and tests, by a path such as `lock::wait::sleep`.
fn modules() -> BTreeMap<String, String> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut modules = BTreeMap::new();
    let mut pending = vec![source.clone()];
    while let Some(path) = pending.pop() {
        let name = path.strip_prefix(&source).unwrap().to_str().unwrap();
        if name == "testing" {
            continue;
        } else if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if let Some(name) = name
            .strip_suffix(".rs")
            .filter(|path| !NOT_THE_LIBRARYS.iter().any(|end| path.ends_with(end)))
        {
            let text = std::fs::read_to_string(&path).unwrap();
            let lines = text
                .split("#[cfg(test)]\nmod tests {")
                .next()
                .unwrap()
                .lines();
            let code = lines
                .filter(|line| !line.trim_start().starts_with("//"))
                .map(|line| format!("{line}\n"));
            modules.insert(
                name.trim_end_matches("/mod").replace('/', "::"),
                code.collect(),
            );
        }
    }
    modules
}

/// Every path that a module's `use` lines name within the crate, and whether the line only passes it on.
fn imports(module: &str, code: &str) -> Vec<(String, bool)> {
    let mut found = Vec::new();
    for (start, _) in code.match_indices("use ") {
        let visibility = code[..start].rsplit('\n').next().unwrap().trim();
        if !["", "pub", "pub(super)", "pub(crate)"].contains(&visibility) {
            continue;
        }
        let mut prefixes = vec![String::new()];
        for piece in code[start + 4..]
            .split(';')
            .next()
            .unwrap()
            .split_inclusive(['{', '}', ','])
        {
            let word = piece
                .trim_end_matches(['{', '}', ','])
                .split_whitespace()
                .next()
                .unwrap_or_default();
            let path = prefixes.last().unwrap().clone() + word;
            if piece.ends_with('{') {
                prefixes.push(path);
                continue;
            } else if !word.is_empty() {
                found.push((
                    absolute(module, path.trim_end_matches("::self")),
                    !visibility.is_empty(),
                ));
            }
            prefixes.truncate(prefixes.len() - usize::from(piece.ends_with('}')));
        }
    }
    found
}

fn absolute(module: &str, path: &str) -> String {
    match path.split_once("::") {
        Some(("crate", rest)) => rest.into(),
        Some(("self", rest)) => format!("{module}::{rest}"),
        Some(("super", rest)) => absolute(
            module.rsplit_once("::").map_or("", |(parent, _)| parent),
            rest,
        ),
        _ => format!("{module}::{path}"),
    }
}

/// The module that defines what `path` names.
fn home(modules: &BTreeMap<String, String>, path: &str) -> String {
    let (parent, name) = match path.rsplit_once("::") {
        Some(parts) if !modules.contains_key(path) => parts,
        _ => return path.into(),
    };
    let passed_on = modules
        .get(parent)
        .map(|code| imports(parent, code))
        .unwrap_or_default();
    let origin = passed_on.into_iter().find(|(export, is_public)| {
        *is_public && export != path && export.ends_with(&format!("::{name}"))
    });
    home(modules, &origin.map_or(parent.into(), |(origin, _)| origin))
}

#[test]
fn each_folder_uses_only_those_below_it() {
    let row_of = |folder: &str| LAYERS.iter().position(|row| row.contains(&folder));
    for (module, code) in modules() {
        let own = module.split("::").next().unwrap();
        let own_row = row_of(own).unwrap_or_else(|| panic!("{own} has no place in the layers"));
        for path in code.split("crate::").skip(1) {
            let used = path.split(|c: char| !c.is_alphanumeric()).next().unwrap();
            assert!(
                used == own || row_of(used) > Some(own_row),
                "{module} uses {used}"
            );
        }
        for (path, is_passed_on) in imports(&module, &code) {
            assert!(
                !is_passed_on || path.starts_with(own),
                "{module} passes {path} on"
            );
        }
    }
}

#[test]
fn each_part_of_the_lock_uses_only_those_below_it() {
    let part_of = |path: &str| {
        let part = path.strip_prefix("lock::")?.split("::").next()?;
        let row = LAYERS_OF_LOCK.iter().position(|row| row.contains(&part));
        Some((part.to_owned(), row))
    };
    for (module, code) in modules() {
        let Some((own, own_row @ Some(_))) = part_of(&module) else {
            continue;
        };
        for (used, row) in imports(&module, &code)
            .iter()
            .filter_map(|(path, _)| part_of(path))
        {
            assert!(used == own || row > own_row, "{module} uses lock::{used}");
        }
    }
}

#[test]
fn only_sys_makes_system_calls() {
    for (module, code) in modules()
        .iter()
        .filter(|(module, _)| !module.starts_with("sys"))
    {
        let code = code
            .replace("std::fs::File", "")
            .replace("std::os::unix::ffi", "");
        for word in [
            "unsafe",
            "target_os",
            "libc::",
            "nix::",
            "rustix::",
            "fs2::",
            "std::fs",
            "std::process",
            " File::open",
            " File::create",
        ] {
            assert!(!code.contains(word), "{module} has {word}");
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let modules = modules();
    let uses = |(module, code): (&String, &String)| {
        let own = imports(module, code)
            .into_iter()
            .filter(|(_, is_public)| !is_public);
        (
            module.clone(),
            own.map(|(path, _)| home(&modules, &path))
                .filter(|used| used != module)
                .collect(),
        )
    };
    let mut graph: BTreeMap<String, BTreeSet<String>> = modules.iter().map(uses).collect();
    assert!(
        graph["run::wrapper"].contains("supervise::running_job"),
        "the imports are understood"
    );
    // What uses nothing, or is used by nothing, is in no circle.
    let is_end = |graph: &BTreeMap<String, BTreeSet<String>>, module: &String| {
        graph[module].iter().all(|used| !graph.contains_key(used))
            || graph.values().all(|used| !used.contains(module))
    };
    while let Some(end) = graph.keys().find(|module| is_end(&graph, module)).cloned() {
        graph.remove(&end);
    }
    assert!(graph.is_empty(), "{graph:#?}");
}
