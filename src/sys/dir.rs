//! Works with the entries of an open folder. Every name is resolved inside that folder and no symbolic link is
//! followed, so another user cannot redirect an operation to a different file.

use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{self, AtFlags, OFlag};
use nix::sys::stat::{self, FchmodatFlags, Mode};
use nix::unistd::{self, UnlinkatFlags};

use super::files::Contents;
use super::stat::touch_inside;
use super::{Context, Result, Stat, SysError, entries, files, os, unless_missing, user};

/// New files are readable by everyone, because the folder's permissions decide who can reach them.
const FILE_MODE: u32 = 0o644;
const AS_FOLDER: OFlag = OFlag::O_RDONLY
    .union(OFlag::O_DIRECTORY)
    .union(OFlag::O_CLOEXEC);

#[derive(Clone, Copy)]
pub enum Access {
    Read,
    ReadWrite,
    Append,
    ReadAppend,
}

pub struct Dir {
    file: File,
    path: PathBuf,
}

fn mode(bits: u32) -> Mode {
    Mode::from_bits_truncate(bits as libc::mode_t)
}

/// Gives the owner of the folder `name` full permissions on it. A test suite or an unusual umask may have removed some.
pub(super) fn restore_owners_rights(parent: impl AsFd, name: &Path, folder: &Stat) {
    if folder.is_folder() && folder.mode & 0o700 != 0o700 {
        let _ = stat::fchmodat(parent, name, mode(0o700), FchmodatFlags::NoFollowSymlink);
    }
}

impl Dir {
    /// Opens the folder at `path`, which may be a symbolic link.
    pub fn open(path: &Path) -> Result<Self> {
        Self::adopt(fcntl::open(path, AS_FOLDER, Mode::empty()), path.to_owned())
    }

    pub fn open_unless_link(path: &Path) -> Result<Self> {
        Self::adopt(
            fcntl::open(path, AS_FOLDER | OFlag::O_NOFOLLOW, Mode::empty()),
            path.to_owned(),
        )
    }

    /// Opens the subfolder `name`.
    pub fn folder(&self, name: impl AsRef<Path>) -> Result<Self> {
        let opened = fcntl::openat(
            &self.file,
            name.as_ref(),
            AS_FOLDER | OFlag::O_NOFOLLOW,
            Mode::empty(),
        );
        Self::adopt(opened, self.path.join(name))
    }

    fn adopt(opened: nix::Result<OwnedFd>, path: PathBuf) -> Result<Self> {
        Ok(Self {
            file: opened.at("open the folder", &path)?.into(),
            path,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds the full path of `name` to the error in `result`.
    fn with_path<T>(
        &self,
        doing: &'static str,
        name: impl AsRef<Path>,
        result: std::result::Result<T, impl Into<io::Error>>,
    ) -> Result<T> {
        result.map_err(|cause| SysError::new(doing, self.path.join(name), cause))
    }

    pub fn stat(&self) -> Result<Stat> {
        Stat::of(&self.file, &self.path)
    }

    pub fn stat_of(&self, name: impl AsRef<Path>) -> Result<Option<Stat>> {
        let found = Stat::inside(&self.file, name.as_ref());
        unless_missing(self.with_path("examine", name, found))
    }

    /// Whether no other machine can write to this folder. If that is not certain, the answer is no.
    pub fn is_local(&self) -> bool {
        os::is_local(&self.file)
    }

    pub fn names(&self) -> Result<Vec<OsString>> {
        // A folder that was removed while open is empty.
        let names =
            unless_missing(entries::list(&self.file).at("list", &self.path))?.unwrap_or_default();
        Ok(names
            .into_iter()
            .map(|name| OsString::from_vec(name.into_bytes()))
            .collect())
    }

    pub fn open_file(&self, name: impl AsRef<Path>, access: Access) -> Result<File> {
        let flags = match access {
            Access::Read => OFlag::O_RDONLY,
            Access::ReadWrite => OFlag::O_RDWR,
            Access::Append => OFlag::O_WRONLY | OFlag::O_APPEND,
            Access::ReadAppend => OFlag::O_RDWR | OFlag::O_APPEND,
        };
        self.open_with("open", name, flags, 0)
    }

    /// Opens `name` without blocking, because somebody may have put a FIFO there.
    fn open_with(
        &self,
        doing: &'static str,
        name: impl AsRef<Path>,
        flags: OFlag,
        new_mode: u32,
    ) -> Result<File> {
        let flags =
            flags | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let opened = fcntl::openat(&self.file, name.as_ref(), flags, mode(new_mode));
        self.with_path(doing, name, opened.map(File::from))
    }

    /// Reads a regular file of at most `limit` bytes. Returns `None` if there is no such file.
    pub fn read(&self, name: impl AsRef<Path>, limit: u64) -> Result<Option<Contents>> {
        let Some(file) = unless_missing(self.open_file(&name, Access::Read))? else {
            return Ok(None);
        };
        let (bytes, stat) = self.with_path("read", &name, files::read_open(&file, limit))?;
        Ok(Some(Contents { bytes, stat, file }))
    }

    /// Creates a new file that others can read whatever the umask, and leaves it open for appending.
    pub fn create(&self, name: impl AsRef<Path>, bytes: &[u8]) -> Result<File> {
        self.create_with_mode(name, bytes, FILE_MODE)
    }

    /// Works like `create`, but no other user can read the file.
    pub fn create_private(&self, name: impl AsRef<Path>, bytes: &[u8]) -> Result<File> {
        self.create_with_mode(name, bytes, 0o600)
    }

    fn create_with_mode(&self, name: impl AsRef<Path>, bytes: &[u8], bits: u32) -> Result<File> {
        let flags = OFlag::O_RDWR | OFlag::O_APPEND | OFlag::O_CREAT | OFlag::O_EXCL;
        let mut file = self.open_with("create", &name, flags, bits)?;
        // Ignore a failure, because some file systems do not support modes.
        let _ = file.set_permissions(Permissions::from_mode(bits));
        if let Err(error) = self.with_path("write", &name, file.write_all(bytes)) {
            let _ = self.remove(&name);
            return Err(error);
        }
        Ok(file)
    }

    /// Writes a file atomically, by writing it under the name `draft` and then renaming it.
    pub fn publish(&self, draft: &str, name: impl AsRef<Path>, bytes: &[u8]) -> Result<File> {
        self.publish_prepared(draft, name, bytes, |_| Ok(()))
    }

    /// Works like `publish`, but calls `prepare` on the file before the rename.
    pub fn publish_prepared(
        &self,
        draft: &str,
        name: impl AsRef<Path>,
        bytes: &[u8],
        prepare: impl FnOnce(&File) -> io::Result<()>,
    ) -> Result<File> {
        let file = match self.create(draft, bytes) {
            Err(error) if error.is(Errno::EEXIST) => {
                self.remove(draft)?;
                self.create(draft, bytes)?
            }
            created => created?,
        };
        let prepared = self.with_path("prepare", draft, prepare(&file));
        if let Err(error) = prepared.and_then(|()| self.rename(draft, name)) {
            let _ = self.remove(draft);
            return Err(error);
        }
        Ok(file)
    }

    /// Opens `name` for both reading and writing. Returns `None` if that fails, or if it is not a FIFO.
    pub fn open_fifo(&self, name: &str) -> Option<File> {
        let file = self.open_file(name, Access::ReadWrite).ok()?;
        Stat::of(&file, &self.path).ok()?.is_fifo().then_some(file)
    }

    /// Opens the FIFO `name`, and creates it first if it is missing.
    pub fn create_fifo(&self, name: &str) -> Option<File> {
        let is_new = os::make_fifo(&self.file, &self.path, name).is_ok();
        let fifo = self.open_fifo(name)?;
        if is_new {
            let _ = fifo.set_permissions(Permissions::from_mode(0o666));
        }
        Some(fifo)
    }

    /// Creates the subfolder `name`, and gives other users the same access to it as they have to this folder.
    ///
    /// The subfolder is never sticky, so that anyone who can use it can also remove what a dead process left there.
    pub fn make_folder(&self, name: impl AsRef<Path>) -> Result<()> {
        let name = name.as_ref();
        let made = stat::mkdirat(&self.file, name, mode(0o700));
        self.with_path("create the folder", name, made)?;
        if let Err(error) = unless_missing(self.pass_access_to(name)) {
            let _ = self.remove_folder(name);
            return Err(error);
        }
        Ok(())
    }

    fn pass_access_to(&self, new_folder: &Path) -> Result<()> {
        if let Some(made) = self.stat_of(new_folder)? {
            restore_owners_rights(&self.file, new_folder, &made);
        }
        let own = self.stat()?;
        if own.is_open_to_others() || own.owner != user::effective() {
            self.folder(new_folder)?.copy_permissions(&own);
        }
        Ok(())
    }

    /// Gives this folder the owner, group and mode of `model`, as far as this user and this file system allow.
    pub fn copy_permissions(&self, model: &Stat) {
        let is_root = user::effective() == 0;
        let owner = is_root.then_some(model.owner);
        let _ = fchown(&self.file, owner, Some(model.group));
        let bits = model.mode & 0o777 | 0o700 | os::INHERIT_GROUP;
        let _ = self.file.set_permissions(Permissions::from_mode(bits));
    }

    /// Creates a hard link to `name` in the folder `into`.
    pub fn link(&self, name: &str, into: &Dir, new_name: &str) -> Result<()> {
        let linked = unistd::linkat(&self.file, name, &into.file, new_name, AtFlags::empty());
        into.with_path("create", new_name, linked)
    }

    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        self.move_into(from, self, to)
    }

    pub fn move_into(
        &self,
        from: impl AsRef<Path>,
        into: &Dir,
        to: impl AsRef<Path>,
    ) -> Result<()> {
        let renamed = fcntl::renameat(&self.file, from.as_ref(), &into.file, to.as_ref());
        self.with_path("rename", from, renamed)
    }

    pub fn rename_no_replace(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let renamed = entries::rename_no_replace(&self.file, from.as_ref(), to.as_ref());
        self.with_path("rename", from, renamed)
    }

    /// Removes a file, and returns whether it existed.
    pub fn remove(&self, name: impl AsRef<Path>) -> Result<bool> {
        self.unlink(name.as_ref(), UnlinkatFlags::NoRemoveDir)
    }

    pub fn remove_folder(&self, name: impl AsRef<Path>) -> Result<bool> {
        self.unlink(name.as_ref(), UnlinkatFlags::RemoveDir)
    }

    /// Removes a file or an empty folder. Use this for an entry that somebody else created, whose type is unknown.
    pub fn remove_any(&self, name: impl AsRef<Path>) -> Result<bool> {
        self.remove(&name)
            .or_else(|error| self.remove_folder(&name).map_err(|_| error))
    }

    fn unlink(&self, name: &Path, flags: UnlinkatFlags) -> Result<bool> {
        let unlinked = unistd::unlinkat(&self.file, name, flags);
        let removed = unless_missing(self.with_path("remove", name, unlinked))?;
        Ok(removed.is_some())
    }

    /// Writes the file `name` in the subfolder `folder`, which is created if it is missing.
    ///
    /// Root gives what it creates to this folder's owner, who could not replace it otherwise.
    pub fn publish_for_owner(
        &self,
        folder: &str,
        draft: &str,
        name: &str,
        bytes: &[u8],
    ) -> Result<()> {
        match self.make_folder(folder) {
            Err(error) if error.is(Errno::EEXIST) => {}
            made => made?,
        }
        let own = self.stat()?;
        let give_away = |file: &File| {
            if user::effective() == 0 {
                // The owner may not exist in this user namespace. The file can be replaced through its folder anyway.
                let _ = fchown(file, Some(own.owner), Some(own.group));
            }
        };
        let subfolder = self.folder(folder)?;
        give_away(&subfolder.file);
        give_away(&subfolder.publish(draft, name, bytes)?);
        Ok(())
    }

    /// Sets the access and modification times of `name` to now.
    pub fn touch(&self, name: impl AsRef<Path>) -> Result<()> {
        let touched = touch_inside(&self.file, name.as_ref());
        self.with_path("touch", name, touched)
    }
}
