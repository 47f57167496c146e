//! Works with files by their paths, following symbolic links. This is for paths that users give. See `Dir` for access
//! that follows no links.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::{Context, Errno, Result, Stat, retry, unless_missing};

/// The most of a file's old contents that `overwrite` covers with spaces.
const MAX_PADDED_BYTES: u64 = 1 << 16;

/// A file that has been read, and is still open.
pub struct Contents {
    pub bytes: Vec<u8>,
    pub stat: Stat,
    pub file: File,
}

pub fn current_folder() -> Result<PathBuf> {
    std::env::current_dir().doing("find the current folder")
}

pub fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).at("use the path", path)
}

pub fn link_target(path: &Path) -> Option<PathBuf> {
    path.read_link().ok()
}

/// Returns when a file was created, if its file system records that.
pub fn birth_time(path: &Path) -> Option<std::time::SystemTime> {
    path.metadata().ok()?.created().ok()
}

pub fn is_folder(path: &Path) -> bool {
    Stat::at(path).is_ok_and(|found| found.is_folder())
}

pub fn is_regular(path: &Path) -> bool {
    Stat::at(path).is_ok_and(|found| found.is_regular())
}

pub fn is_executable(path: &Path) -> bool {
    access(path, AccessFlags::X_OK).is_ok()
}

/// Returns open options with the extra flags `more`. They keep `open` from blocking on a FIFO, and from making a
/// terminal the controlling terminal.
fn options(more: i32) -> OpenOptions {
    let mut options = File::options();
    options.custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK | more);
    options
}

/// Reads a regular file of at most `limit` bytes. Returns `None` if there is no such file.
pub fn read(path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
    Ok(read_with_stat(path, limit)?.map(|found| found.bytes))
}

pub fn read_with_stat(path: &Path, limit: u64) -> Result<Option<Contents>> {
    let Some(file) = unless_missing(options(0).read(true).open(path).at("read", path))? else {
        return Ok(None);
    };
    let (bytes, stat) = read_open(&file, limit).at("read", path)?;
    Ok(Some(Contents { bytes, stat, file }))
}

pub(super) fn read_open(mut file: &File, limit: u64) -> io::Result<(Vec<u8>, Stat)> {
    let stat = Stat::of_nameless(file)?;
    refuse_unfit(&stat, limit)?;
    // Ask for one byte more than the file's size. If the read returns exactly that size, no second read is needed.
    let mut bytes = vec![0; stat.size as usize + 1];
    let length = match file.read(&mut bytes) {
        Err(error) if error.kind() == ErrorKind::Interrupted => 0,
        other => other?,
    };
    bytes.truncate(length);
    if length as u64 != stat.size {
        file.take(limit).read_to_end(&mut bytes)?;
    }
    Ok((bytes, stat))
}

fn refuse_unfit(stat: &Stat, limit: u64) -> io::Result<()> {
    let unfit = |why: String| Err(io::Error::new(ErrorKind::InvalidData, why));
    if stat.is_folder() {
        Err(Errno::EISDIR.into())
    } else if !stat.is_regular() {
        unfit("it is not a regular file".into())
    } else if stat.size > limit {
        unfit(format!("it is larger than {limit} bytes"))
    } else {
        Ok(())
    }
}

/// Creates a folder with mode 700, whatever the umask is.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)?;
    // Ignore a failure, because some file systems do not support modes.
    let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
    Ok(())
}

/// Creates a private folder, and any missing folders above it.
pub fn create_private_folders(path: &Path) -> Result<()> {
    let missing: Vec<&Path> = path
        .ancestors()
        .take_while(|folder| !is_folder(folder))
        .collect();
    for folder in missing.into_iter().rev() {
        match create_private_folder(folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            other => other.at("create the folder", path)?,
        }
    }
    Ok(())
}

pub fn open_to_lock(path: &Path, is_writable: bool) -> Result<File> {
    options(0)
        .read(true)
        .write(is_writable)
        .open(path)
        .at("open the lock file", path)
}

pub fn create_to_lock(path: &Path, is_writable: bool) -> Result<File> {
    // Retry, because on macOS the loser of a race to create a file can get `ENOENT`.
    retry(|| {
        options(libc::O_CREAT)
            .read(true)
            .write(is_writable)
            .open(path)
    })
    .at("create the lock file", path)
}

/// Opens a file, a FIFO or a device for appending. Writes to it never block.
pub fn open_to_append(path: &Path) -> io::Result<File> {
    options(0).append(true).create(true).open(path)
}

/// Replaces a file's contents in place, so that a caller that already has the file open sees the new text.
///
/// The text is padded with spaces to the old length until the file has been truncated, so that JSON stays valid
/// throughout.
pub fn overwrite(path: &Path, mut text: Vec<u8>) -> io::Result<()> {
    let file = options(0)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    let length = text.len();
    let old_length = file.metadata()?.len().min(MAX_PADDED_BYTES) as usize;
    text.resize(length.max(old_length), b' ');
    file.write_all_at(&text, 0)?;
    file.set_len(length as u64)
}
