//! The calls that only Darwin has, or that behave differently there. In a build with `--cfg darwin_shim`, `shim.rs`
//! replaces this file.

use std::os::fd::AsRawFd;

pub use libc::{proc_listallpids, proc_listchildpids, proc_pid_rusage, sysctl, sysctlbyname};
pub use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};
pub use nix::sys::signal::kill;
pub use nix::unistd::getsid;

pub fn bind(socket: &std::os::fd::OwnedFd, address: std::net::SocketAddr) -> nix::Result<()> {
    use nix::sys::socket::{self, SockaddrStorage};
    socket::bind(socket.as_raw_fd(), &SockaddrStorage::from(address))
}

pub fn punch_hole(file: &std::fs::File, length: u64) -> nix::Result<()> {
    let hole = libc::fpunchhole_t {
        fp_flags: 0,
        reserved: 0,
        fp_offset: 0,
        fp_length: length.try_into().or(Err(nix::Error::EFBIG))?,
    };
    // SAFETY: The call only reads `hole`, which has the type that this command takes.
    nix::Error::result(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_PUNCHHOLE, &hole) }).map(drop)
}

pub const MNT_LOCAL: nix::mount::MntFlags = nix::mount::MntFlags::MNT_LOCAL;
pub const MAX_RSS_UNIT: u64 = 1;

unsafe extern "C" {
    /// Fills in a numerator and a denominator. libc has deprecated its own declaration.
    pub safe fn mach_timebase_info(ratio: &mut [u32; 2]) -> libc::c_int;
}
