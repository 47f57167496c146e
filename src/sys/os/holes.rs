//! Holes in files on Linux. The macOS shim uses them too.

use std::fs::File;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};

pub fn punch_hole(file: &File, length: u64) -> nix::Result<()> {
    let mode = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
    fallocate(file, mode, 0, length.try_into().or(Err(Errno::EFBIG))?)
}
