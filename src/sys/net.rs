//! Connects to a server. Looking up a host may start a thread, so a process must never fork after it has used this
//! module.

use std::cell::OnceCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::runtime::{Builder, Runtime};

use super::fork;

/// Makes the kernel drop the connection after about 6 s without an answer, even while this process is suspended.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(2))
    .with_interval(Duration::from_secs(1))
    .with_retries(4);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Socket {
    pub stream: Box<dyn Stream>,
    /// A duplicate of the socket's file descriptor, for `poll`. It becomes readable when the server sends data or
    /// disconnects.
    pub alarm: OwnedFd,
    /// The local port and the remote port, for a TCP connection.
    pub ports: Option<(u16, u16)>,
}

/// Runs `work` to completion. Returns `None` if it takes longer than `limit`.
pub fn within<T>(limit: Duration, work: impl Future<Output = T>) -> io::Result<Option<T>> {
    thread_local! {
        /// A connection is driven only by the thread that opened it.
        static RUNTIME: OnceCell<Runtime> = const { OnceCell::new() };
    }
    RUNTIME.with(|cell| {
        let runtime = match cell.get() {
            Some(runtime) => runtime,
            None => {
                fork::forbid();
                let new = Builder::new_current_thread()
                    .enable_io()
                    .enable_time()
                    .build()?;
                cell.get_or_init(|| new)
            }
        };
        Ok(runtime.block_on(async { tokio::time::timeout(limit, work).await.ok() }))
    })
}

pub async fn connect_tcp(host: &str, port: u16) -> io::Result<Socket> {
    use_built_in_lookups();
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
    let ports = Some((stream.local_addr()?.port(), stream.peer_addr()?.port()));
    Ok(Socket {
        alarm: stream.as_fd().try_clone_to_owned()?,
        ports,
        stream: Box::new(stream),
    })
}

pub async fn connect_unix(path: &Path) -> io::Result<Socket> {
    let stream = UnixStream::connect(path).await?;
    Ok(Socket {
        alarm: stream.as_fd().try_clone_to_owned()?,
        ports: None,
        stream: Box::new(stream),
    })
}

/// Returns the name of this process's user, which libpq uses as the default role.
pub fn user_name() -> Option<String> {
    use_built_in_lookups();
    let user = nix::unistd::User::from_uid(nix::unistd::geteuid()).ok()??;
    Some(user.name)
}

/// Makes a static binary look up hosts and users with glibc's built-in code only. Otherwise it would load the machine's
/// NSS modules, which are built for another version of glibc.
fn use_built_in_lookups() {
    // SAFETY: This only reads a number. It is 0 if no dynamic loader has started the program.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if unsafe { libc::getauxval(libc::AT_BASE) } == 0 {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                services: *const libc::c_char,
            ) -> libc::c_int;
        }
        for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
            // SAFETY: Both are C strings.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}
