//! Reads a file's type, owner and times. The calls bypass libc, so that faketime(1) cannot shift the times.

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
    /// Examines an open file. `path` is used only in the error message.
    pub fn of(file: impl AsFd, path: &Path) -> Result<Self> {
        Self::of_nameless(file).at("examine", path)
    }

    /// Examines the file at `path`, following symbolic links.
    pub fn at(path: &Path) -> Result<Self> {
        fs::stat(path).map(Self::from).at("examine", path)
    }

    /// Examines the file at `path`. If that is a symbolic link, this describes the link itself.
    pub fn at_link(path: &Path) -> Result<Self> {
        fs::lstat(path).map(Self::from).at("examine", path)
    }

    /// Examines a name in an open folder, without following a symbolic link.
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

    /// Returns how far the modification time is from now, in either direction. A time in the future counts as age too,
    /// so that a file does not look new for a long time after the clock is set back.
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

/// Protects a file from cleaners of `/tmp`, by setting its access time in the future. Cleaners spare files that were
/// accessed recently. Use this for a file that no running process will refresh.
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
