//! Finds the commit that a worktree has checked out.

use std::path::Path;

use super::repository::{MAX_POINTER_BYTES, Repository, path_in, read};
use crate::error::Result;
use crate::sys::git;

const MAX_PACKED_REFS_BYTES: u64 = 1 << 30;
/// The longest chain of symbolic refs to follow. Git gives up at the same depth.
const MAX_SYMBOLIC_REFS: usize = 5;
const REFTABLE_LIST: &str = "reftable/tables.list";

/// Returns the id of the commit that HEAD points at.
///
/// Where there is no such id, as before a branch's first commit or in a Jujutsu workspace, this returns other bytes that
/// change with each commit.
pub fn commit(repository: &Repository) -> Result<Vec<u8>> {
    let tables = read(&repository.common.join(REFTABLE_LIST), MAX_POINTER_BYTES)?;
    // Ask git if the refs are in a reftable, because that is a binary format.
    let id = match tables {
        Some(_) => git::head_commit(&repository.git_dir),
        None => follow_head(repository)?,
    };
    match id {
        Some(id) => Ok(id),
        // If git could not read the reftable, use its list of tables, because every update of a ref changes that list.
        None => Ok([repository.checkout()?, tables.unwrap_or_default()].concat()),
    }
}

fn follow_head(repository: &Repository) -> Result<Option<Vec<u8>>> {
    let mut target = read(&repository.git_dir.join("HEAD"), MAX_POINTER_BYTES)?;
    for _ in 0..=MAX_SYMBOLIC_REFS {
        let Some(text) = target else { break };
        let Some(name) = text.strip_prefix(b"ref:") else {
            return Ok(Some(text.trim_ascii().to_vec()));
        };
        target = read_ref(&repository.common, name.trim_ascii())?;
    }
    Ok(None)
}

/// Reads the loose ref first, because its line in `packed-refs` may be out of date.
fn read_ref(git_folder: &Path, name: &[u8]) -> Result<Option<Vec<u8>>> {
    if let Some(loose) = read(&git_folder.join(path_in(name)), MAX_POINTER_BYTES)? {
        return Ok(Some(loose));
    }
    let packed = read(&git_folder.join("packed-refs"), MAX_PACKED_REFS_BYTES)?.unwrap_or_default();
    let id = packed
        .split(|&byte| byte == b'\n')
        .find_map(|line| line.strip_suffix(name)?.strip_suffix(b" "));
    Ok(id.map(<[u8]>::to_vec))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::project::workplace::Workplace;

    fn git(folder: &Path, words: &str) -> std::io::Result<String> {
        let identity = "-c user.name=t -c user.email=t@example.invalid".split(' ');
        duct::cmd("git", identity.chain(words.split(' ')))
            .full_env(std::env::vars_os().filter(|(name, _)| name == "PATH"))
            .dir(folder)
            .stderr_null()
            .read()
    }

    fn commit_in(folder: &Path) -> String {
        String::from_utf8(Workplace::at(folder).commit().unwrap()).unwrap()
    }

    fn assert_agrees_with_git(main: &Path) {
        let unborn = commit_in(main);
        let linked = main.join("linked");
        for (folder, step) in [
            (main, "commit --allow-empty -m one"),
            (main, "pack-refs --all"),
            (main, "worktree add -b topic/café linked"),
            (main, "commit --allow-empty -m two"),
            (&linked, "commit --allow-empty -m three"),
            (&linked, "pack-refs --all"),
            (
                &linked,
                "symbolic-ref refs/heads/alias refs/heads/topic/café",
            ),
            (&linked, "symbolic-ref HEAD refs/heads/alias"),
            (&linked, "checkout --detach HEAD~"),
            (&linked, "commit --allow-empty -m four"),
        ] {
            git(folder, step).unwrap();
            let id = git(folder, "rev-parse HEAD").unwrap();
            assert_eq!(commit_in(folder), id, "after git {step}");
            assert_ne!(id, unborn);
        }
    }

    #[test]
    fn the_commit_is_the_one_that_git_names() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(commit_in(folder.path()), "");
        git(folder.path(), "init").unwrap();
        assert_agrees_with_git(folder.path());

        // Git has had reftables since version 2.45.
        let folder = tempfile::tempdir().unwrap();
        if git(folder.path(), "init --ref-format=reftable").is_ok() {
            assert_agrees_with_git(folder.path());
        }
    }

    #[test]
    fn a_jujutsu_workspace_has_another_commit_after_each_operation() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path();
        git(top, "init --bare .jj/repo/store/git").unwrap();
        fs::write(top.join(".jj/repo/store/git_target"), "git").unwrap();
        fs::create_dir(top.join(".jj/working_copy")).unwrap();
        let [first, second] = ["one", "two"].map(|operation| {
            fs::write(top.join(".jj/working_copy/checkout"), operation).unwrap();
            commit_in(top)
        });
        assert_ne!(first, second);
    }
}
