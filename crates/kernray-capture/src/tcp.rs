//! `HOST:PORT`, wherever a path could stand too.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;
use std::time::Duration;

const CONNECT_WITHIN: Duration = Duration::from_secs(5);

/// `:PORT` is on this machine. A path that exists is a path, whatever it looks like.
pub fn address(word: &str) -> Option<String> {
    let (host, port) = word.rsplit_once(':')?;
    let is_tcp = !host.contains('/') && port.parse::<u16>().is_ok() && !Path::new(word).exists();
    is_tcp.then(|| if host.is_empty() { format!("localhost{word}") } else { word.into() })
}

pub fn connect(address: &str) -> io::Result<TcpStream> {
    let mut failure = io::ErrorKind::AddrNotAvailable.into();
    for address in address.to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, CONNECT_WITHIN) {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
