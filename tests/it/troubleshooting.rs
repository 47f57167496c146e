//! Users find a section of the troubleshooting page by searching for a message, so each heading must quote a real one.

use std::path::{Path, PathBuf};

const PAGE: &str = include_str!("../../docs/troubleshooting.md");

/// Returns the text of each source file, without comments and with continued string literals joined.
fn sources() -> Vec<String> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pending: Vec<PathBuf> = ["src", "python/runlock", "npm/package/lib"]
        .map(|folder| top.join(folder))
        .into();
    let mut sources = Vec::new();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path
            .extension()
            .is_some_and(|it| it == "rs" || it == "py" || it == "js")
        {
            let text = std::fs::read_to_string(path).unwrap();
            let code: Vec<&str> = text
                .lines()
                .map(str::trim_start)
                .filter(|line| !line.starts_with("//") && !line.starts_with("# "))
                .collect();
            sources.push(code.join("\n").replace("\\\n", ""));
        }
    }
    sources
}

#[test]
fn each_heading_quotes_a_message_that_is_in_the_source() {
    let sources = sources();
    let headings: Vec<&str> = PAGE
        .lines()
        .filter_map(|line| line.strip_prefix("### "))
        .collect();
    assert!(!headings.is_empty());
    let is_real = |heading: &str| {
        let fixed_parts = || heading.split("...").map(str::trim);
        sources
            .iter()
            .any(|source| fixed_parts().all(|part| source.contains(part)))
    };
    let missing: Vec<&str> = headings
        .into_iter()
        .filter(|heading| !is_real(heading))
        .collect();
    assert!(missing.is_empty(), "{missing:#?}");
}
