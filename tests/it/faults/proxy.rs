//! A proxy in front of a test's PostgreSQL server, which lets the test act just before any statement reaches the server.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// The first byte of a message that holds SQL.
const QUERY: u8 = b'Q';

/// What the proxy does with a statement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    Forward,
    /// Closes the connection, so the server never gets the statement.
    CutBefore,
    /// Forwards the statement and closes the connection, so the client never gets the answer.
    CutAfter,
}

/// Its clients must use `sslmode=disable`.
pub struct Proxy {
    pub port: u16,
    is_closed: Arc<AtomicBool>,
}

impl Proxy {
    /// `decide` is called with the text of each statement, on the thread of that statement's connection.
    pub fn start(
        server_port: u16,
        decide: impl Fn(&str) -> Delivery + Clone + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            port: listener.local_addr().unwrap().port(),
            is_closed: Arc::default(),
        };
        let is_closed = proxy.is_closed.clone();
        std::thread::spawn(move || {
            let clients = listener.incoming().flatten();
            for client in clients.take_while(|_| !is_closed.load(SeqCst)) {
                let decide = decide.clone();
                std::thread::spawn(move || serve(&client, server_port, decide));
            }
        });
        proxy
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.is_closed.store(true, SeqCst);
        // A connection wakes the listening thread.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn serve(client: &TcpStream, port: u16, decide: impl Fn(&str) -> Delivery) -> io::Result<()> {
    let server = &TcpStream::connect(("127.0.0.1", port))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let _ = io::copy(&mut { server }, &mut { client });
            let _ = client.shutdown(Shutdown::Write);
        });
        let _ = forward_messages(client, server, decide);
        server.shutdown(Shutdown::Write)
    })
}

fn forward_messages(
    mut client: &TcpStream,
    mut server: &TcpStream,
    decide: impl Fn(&str) -> Delivery,
) -> io::Result<()> {
    // The start-up message is the only one that has no type byte.
    server.write_all(&read_sized(client)?)?;
    loop {
        let mut kind = [0];
        client.read_exact(&mut kind)?;
        let body = read_sized(client)?;
        let delivery = match kind {
            [QUERY] => decide(&String::from_utf8_lossy(&body[4..body.len() - 1])),
            _ => Delivery::Forward,
        };
        if delivery != Delivery::Forward {
            client.shutdown(Shutdown::Both)?;
        }
        if delivery != Delivery::CutBefore {
            server.write_all(&[&kind[..], &body].concat())?;
        }
        if delivery != Delivery::Forward {
            return Ok(());
        }
    }
}

/// Reads a length of four bytes, which counts itself, and the bytes that follow it. Returns both.
fn read_sized(mut from: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut message = length.to_vec();
    message.resize(u32::from_be_bytes(length) as usize, 0);
    from.read_exact(&mut message[4..])?;
    Ok(message)
}
