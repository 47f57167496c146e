//! Checks whether a TCP port is free.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, sockopt};

use super::{Context, Errno, Result, os};

/// Binding a lower port than this may need a privilege.
const FIRST_UNPRIVILEGED: u16 = 1024;

/// The states of a port, ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum PortState {
    Free,
    /// The port seems to be used only by connections that are closing.
    Closing,
    Unavailable,
}

/// Checks whether a plain `bind` to the port would succeed on every address, for both IPv4 and IPv6.
pub fn state(port: u16) -> Result<PortState> {
    let mut worst = PortState::Free;
    let families: [[IpAddr; 2]; 2] = [
        [Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::LOCALHOST.into()],
        [Ipv6Addr::UNSPECIFIED.into(), Ipv6Addr::LOCALHOST.into()],
    ];
    for family in families {
        let [any_address, loopback] = family.map(|address| SocketAddr::new(address, port));
        // Try the loopback address as well. With SO_REUSEADDR, macOS allows binding the wildcard address even while
        // another socket listens on a specific address.
        let state = if can_bind(any_address, false)? {
            PortState::Free
        } else if can_bind(any_address, true)? && can_bind(loopback, true)? {
            PortState::Closing
        } else {
            PortState::Unavailable
        };
        if state > worst {
            worst = state;
        }
    }
    Ok(worst)
}

/// Whether a socket can be bound to `address`. If a sandbox denies sockets or the machine has no IPv6, the answer is
/// yes, because nothing shows that the port is in use.
fn can_bind(address: SocketAddr, reuses_address: bool) -> Result<bool> {
    let family = if address.is_ipv4() {
        AddressFamily::Inet
    } else {
        AddressFamily::Inet6
    };
    let socket = match socket::socket(family, SockType::Stream, SockFlag::empty(), None) {
        Err(errno @ (Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM | Errno::ENOBUFS)) => {
            return Err(errno).doing("check whether a port is free");
        }
        Err(_) => return Ok(true),
        Ok(socket) => socket,
    };
    // If the option cannot be set, count a closing port as one that is in use.
    if reuses_address && socket::setsockopt(&socket, sockopt::ReuseAddr, &true).is_err() {
        return Ok(false);
    }
    Ok(match os::bind(&socket, address) {
        Err(Errno::EADDRINUSE) => false,
        Err(Errno::EACCES) => address.port() >= FIRST_UNPRIVILEGED,
        _ => true,
    })
}
