//! The calls that only Darwin has, or that behave differently there. In a build with `--cfg darwin_shim`, `shim.rs`
//! replaces this file.

pub use libc::{proc_listallpids, proc_listchildpids, proc_pid_rusage, sysctl, sysctlbyname};
pub use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};
pub use nix::sys::signal::kill;
pub use nix::unistd::getsid;

pub fn bind(socket: &std::os::fd::OwnedFd, address: std::net::SocketAddr) -> nix::Result<()> {
    use nix::sys::socket::{self, SockaddrStorage};
    use std::os::fd::AsRawFd;
    socket::bind(socket.as_raw_fd(), &SockaddrStorage::from(address))
}

pub const MNT_LOCAL: nix::mount::MntFlags = nix::mount::MntFlags::MNT_LOCAL;
pub const MAX_RSS_UNIT: u64 = 1;

unsafe extern "C" {
    /// Fills in a numerator and a denominator. libc has deprecated its own declaration.
    pub safe fn mach_timebase_info(ratio: &mut [u32; 2]) -> libc::c_int;
}
