//! Resolves symbolic links and `..` in a path, even if part of the path does not exist.

use std::path::{Component, Path, PathBuf};

use crate::sys::files;

/// Resolves `path`, which must be absolute.
pub fn resolve(path: &Path) -> PathBuf {
    resolve_from(Path::new("/"), path)
}

/// Resolves `path` relative to `base`, which must already be resolved.
pub fn resolve_from(base: &Path, path: &Path) -> PathBuf {
    follow(base, path, &mut 40)
}

/// Follows at most `links_left` links, so that a loop of links cannot recurse forever.
fn follow(base: &Path, path: &Path, links_left: &mut u8) -> PathBuf {
    let mut resolved = base.to_owned();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => {
                resolved.pop();
            }
            Component::RootDir | Component::Prefix(_) => resolved.push(part),
            Component::Normal(name) => match files::link_target(&resolved.join(name)) {
                Some(target) if *links_left > 0 => {
                    *links_left -= 1;
                    resolved = follow(&resolved, &target, links_left);
                }
                _ => resolved.push(name),
            },
        }
    }
    resolved
}
