//! Host or domain: the address of a socket.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Address {
    /// An IPv4-mapped address is given as IPv4, and without flow label.
    Internet(SocketAddr),
    /// Resolved, as the paths in a request are.
    Unix(PathBuf),
    Abstract(Vec<u8>),
}

impl Address {
    pub fn internet(address: SocketAddr) -> Address {
        let mut plain = SocketAddr::new(address.ip().to_canonical(), address.port());
        if let (SocketAddr::V6(plain), SocketAddr::V6(given)) = (&mut plain, address) {
            plain.set_scope_id(given.scope_id());
        }
        Address::Internet(plain)
    }

    pub(super) fn unix(name: &Path) -> Address {
        match name.as_os_str().as_encoded_bytes() {
            [b'@', name @ ..] => Address::Abstract(name.into()),
            _ => Address::Unix(name.into()),
        }
    }
}
