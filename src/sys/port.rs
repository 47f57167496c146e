//! Whether a TCP port is free.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketType, sockopt};

use super::{Context, Result};

/// Binding a lower port may take a privilege.
const FIRST_UNPRIVILEGED: u16 = 1024;

/// A later state is worse.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum PortState {
    Free,
    /// Only connections that are on their way out seem to have it.
    Closing,
    Unavailable,
}

/// Whether a plain `bind` would succeed, for IPv4 and IPv6 and on any address.
pub fn state(port: u16) -> Result<PortState> {
    let mut worst = PortState::Free;
    for any_address in [
        SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)),
        SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)),
    ] {
        let state = if can_bind(any_address, false)? {
            PortState::Free
        } else if can_bind(any_address, true)? {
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

/// Where a sandbox denies sockets, or the machine has no IPv6, nothing is known against the port.
fn can_bind(address: SocketAddr, reuses_address: bool) -> Result<bool> {
    let family = if address.is_ipv4() {
        AddressFamily::INET
    } else {
        AddressFamily::INET6
    };
    let socket = match net::socket(family, SocketType::STREAM, None) {
        Err(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS)) => {
            return Err(errno).doing("try a port");
        }
        Err(_) => return Ok(true),
        Ok(socket) => socket,
    };
    if reuses_address {
        let _ = sockopt::set_socket_reuseaddr(&socket, true);
    }
    Ok(match net::bind(&socket, &address) {
        Err(Errno::ADDRINUSE) => false,
        Err(Errno::ACCESS) => address.port() >= FIRST_UNPRIVILEGED,
        _ => true,
    })
}
