//! Comparing snapshots. `tests/it/inputs.rs` tests which files count.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use super::{CLOCK_TICK, Snapshot};
use crate::resources::recipe::Inputs;

fn inputs() -> Inputs {
    Inputs {
        entries: vec!["db".into(), "db/*.sql".into()],
        place: "here".into(),
    }
}

fn shell(folder: &Path, script: &str) {
    let path = std::env::var_os("PATH").unwrap();
    let command = duct::cmd!("sh", "-ec", script).full_env([("PATH", path)]);
    command.dir(folder).run().unwrap();
}

/// The files' times are set far back, so that any later write shows, however coarse the clock is.
fn project() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    shell(
        folder.path(),
        "git init -q; echo __pycache__ >.gitignore; mkdir -p db/seeds; echo one >db/1.sql; echo rows >db/seeds/a
         touch -t 200001010000 db db/1.sql db/seeds db/seeds/a",
    );
    folder
}

#[test]
fn changes_and_writes_are_told_apart() {
    for (script, changed, written) in [
        ("cat db/1.sql >copy", None, None),
        ("echo two >db/1.sql", Some("db/1.sql"), Some("db/1.sql")),
        ("echo two >db/2.sql", Some("db/2.sql"), Some("db/2.sql")),
        ("rm db/seeds/a", Some("db/seeds/a"), Some("db/seeds/a")),
        ("echo one >db/1.sql", None, Some("db/1.sql")),
        ("cp -p db/1.sql x; mv x db/1.sql", None, Some("db/1.sql")),
        ("touch db/2.sql; rm db/2.sql", None, Some("db")),
        ("mkdir db/seeds/x; rmdir db/seeds/x", None, Some("db/seeds")),
        ("mkdir db/__pycache__; touch db/__pycache__/1", None, None),
    ] {
        let folder = project();
        let before = Snapshot::take(folder.path(), &inputs()).unwrap();
        shell(folder.path(), script);
        let after = before.take_again(folder.path(), &inputs()).unwrap();
        assert_eq!(
            [after.first_changed(&before), after.first_written(&before)],
            [changed, written].map(|name| name.map(PathBuf::from)),
            "{script}"
        );
        assert_eq!(after.digest() == before.digest(), changed.is_none());
    }
}

#[test]
fn the_digest_and_the_counts_do_not_depend_on_where_the_files_are() {
    let [one, other] = [(); 2].map(|()| Snapshot::take(project().path(), &inputs()).unwrap());
    assert_eq!(one.digest(), other.digest());
    assert_eq!(one.counts(), [("db".into(), 2), ("db/*.sql".into(), 1)]);
}

#[test]
fn a_file_is_read_again_unless_its_metadata_proves_it_unchanged() {
    let folder = project();
    let name = Path::new("db/1.sql");
    let mut earlier = Snapshot::take(folder.path(), &inputs()).unwrap();
    // A wrong hash survives only if the file is not read.
    earlier.files.get_mut(name).unwrap().contents = 0;
    let is_read = |earlier: &Snapshot| {
        let later = earlier.take_again(folder.path(), &inputs()).unwrap();
        later.files[name].contents != 0
    };
    earlier.taken_at = earlier.files[name].metadata.changed;
    assert!(is_read(&earlier));
    earlier.taken_at += 2 * CLOCK_TICK;
    assert!(!is_read(&earlier));

    // The same size and modification time, as `cp -p` or `rsync -t` may leave, with another change time.
    let state = earlier.files.get_mut(name).unwrap();
    state.metadata.changed = UNIX_EPOCH;
    fs::write(folder.path().join(name), "two\n").unwrap();
    let file = File::open(folder.path().join(name)).unwrap();
    file.set_modified(state.metadata.stat.modified).unwrap();
    assert!(is_read(&earlier));
}
