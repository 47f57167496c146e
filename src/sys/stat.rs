//! A file's kind, owner and times.

use std::fs::{File, FileTimes};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::sys::stat::{self, FileStat};
use nix::sys::time::TimeSpec;

use super::{Context, Result};

#[derive(Clone, Copy, Debug)]
pub struct Stat {
    /// Device and inode.
    pub identity: (u64, u64),
    pub owner: u32,
    pub group: u32,
    pub mode: u32,
    pub size: u64,
    pub modified: SystemTime,
}

impl Stat {
    pub fn of(file: impl AsFd, path: &Path) -> Result<Self> {
        stat::fstat(file).map(Self::from).at("examine", path)
    }

    /// Follows links.
    pub fn at(path: &Path) -> Result<Self> {
        stat::stat(path).map(Self::from).at("examine", path)
    }

    pub fn is_folder(&self) -> bool {
        self.mode & 0o170_000 == 0o040_000
    }

    pub fn is_file(&self) -> bool {
        self.mode & 0o170_000 == 0o100_000
    }

    pub fn is_open_to_others(&self) -> bool {
        self.mode & 0o077 != 0
    }

    /// A time in the future counts too, so that a step of the clock keeps nothing young for long.
    pub fn age(&self) -> Duration {
        self.modified.elapsed().unwrap_or_else(|ahead| ahead.duration())
    }
}

impl From<FileStat> for Stat {
    #[allow(clippy::unnecessary_cast, reason = "the widths differ between systems")]
    fn from(raw: FileStat) -> Self {
        let since_epoch = Duration::new(raw.st_mtime.max(0) as u64, raw.st_mtime_nsec as u32);
        Self {
            identity: (raw.st_dev as u64, raw.st_ino as u64),
            owner: raw.st_uid,
            group: raw.st_gid,
            mode: raw.st_mode as u32,
            size: raw.st_size as u64,
            modified: SystemTime::UNIX_EPOCH + since_epoch,
        }
    }
}

/// Sets a file's times to now.
pub fn touch(file: &File) {
    let _ = stat::futimens(file, &TimeSpec::UTIME_NOW, &TimeSpec::UTIME_NOW);
}

/// Shields a file that no process looks after: cleaners of `/tmp` spare what has a recent access time.
pub fn keep_until(file: &File, time: SystemTime) {
    let _ = file.set_times(FileTimes::new().set_accessed(time));
}
