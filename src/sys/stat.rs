//! A file's kind, owner and times. They are read past libc, where faketime(1) would shift the times.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{self, FileType, Timespec, Timestamps};

use super::{Context, Result, clock};

const NOW: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: fs::UTIME_NOW,
};
const BOTH_TIMES_NOW: Timestamps = Timestamps {
    last_access: NOW,
    last_modification: NOW,
};

#[derive(Clone, Copy, Debug)]
pub struct Stat {
    /// The device and the inode.
    pub identity: (u64, u64),
    pub owner: u32,
    pub group: u32,
    pub mode: u32,
    pub links: u64,
    pub size: u64,
    pub modified: SystemTime,
    kind: FileType,
}

impl Stat {
    pub fn of(file: impl AsFd, path: &Path) -> Result<Self> {
        Self::of_nameless(file).at("examine", path)
    }

    /// Follows links.
    pub fn at(path: &Path) -> Result<Self> {
        fs::stat(path).map(Self::from).at("examine", path)
    }

    /// Examines a link itself.
    pub fn at_link(path: &Path) -> Result<Self> {
        fs::lstat(path).map(Self::from).at("examine", path)
    }

    /// Examines a name in an open folder, and follows no link.
    pub(super) fn inside(folder: impl AsFd, name: &Path) -> rustix::io::Result<Self> {
        fs::statat(folder, name, fs::AtFlags::SYMLINK_NOFOLLOW).map(Self::from)
    }

    pub(super) fn of_nameless(file: impl AsFd) -> rustix::io::Result<Self> {
        fs::fstat(file).map(Self::from)
    }

    pub fn is_folder(&self) -> bool {
        self.kind.is_dir()
    }

    pub fn is_regular(&self) -> bool {
        self.kind.is_file()
    }

    pub fn is_link(&self) -> bool {
        self.kind.is_symlink()
    }

    pub fn is_fifo(&self) -> bool {
        self.kind.is_fifo()
    }

    pub fn is_socket(&self) -> bool {
        self.kind.is_socket()
    }

    pub fn is_open_to_others(&self) -> bool {
        self.mode & 0o077 != 0
    }

    /// A time in the future counts too, so that a step of the clock keeps nothing young for long.
    pub fn age(&self) -> Duration {
        clock::now()
            .duration_since(self.modified)
            .unwrap_or_else(|ahead| ahead.duration())
    }
}

impl From<fs::Stat> for Stat {
    #[allow(clippy::unnecessary_cast, reason = "the widths differ between systems")]
    fn from(raw: fs::Stat) -> Self {
        let since_epoch = Duration::new(
            (raw.st_mtime as i64).max(0) as u64,
            raw.st_mtime_nsec as u32,
        );
        Self {
            identity: (raw.st_dev as u64, raw.st_ino as u64),
            owner: raw.st_uid,
            group: raw.st_gid,
            mode: raw.st_mode as u32,
            links: raw.st_nlink as u64,
            size: raw.st_size as u64,
            modified: SystemTime::UNIX_EPOCH + since_epoch,
            kind: FileType::from_raw_mode(raw.st_mode),
        }
    }
}

/// Sets a file's times to now.
pub fn touch(file: &File) {
    let _ = fs::futimens(file, &BOTH_TIMES_NOW);
}

pub(super) fn touch_inside(folder: impl AsFd, name: &Path) -> rustix::io::Result<()> {
    fs::utimensat(folder, name, &BOTH_TIMES_NOW, fs::AtFlags::SYMLINK_NOFOLLOW)
}

/// Shields a file that no process looks after. Cleaners of `/tmp` spare what has a recent access time.
pub fn keep_until(file: &File, from_now: Duration) {
    let until = Timespec {
        tv_sec: (clock::unix_time() as u64 + from_now.as_secs() + 1) as i64,
        tv_nsec: 0,
    };
    let unchanged = Timespec {
        tv_sec: 0,
        tv_nsec: fs::UTIME_OMIT,
    };
    let _ = fs::futimens(
        file,
        &Timestamps {
            last_access: until,
            last_modification: unchanged,
        },
    );
}
