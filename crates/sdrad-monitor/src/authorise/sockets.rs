//! Host: authorises the calls that make a socket, give it an address, or set its options.

use std::ffi::c_int;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, AF_UNSPEC, AT_FDCWD};
use sdrad_abi::syscalls::{SOCKET_ADDRESS, TABLE};
use sdrad_base::os;
use sdrad_policy::{AccessRequest, Address};

use super::resolve::{Object, Route, c_string, through};
use super::{Asker, Held, as_a_whole, require, require_whole};
use crate::task::messages::Item;
use crate::task::{BAD_DESCRIPTOR, INVALID, Stop};

const FAMILY: usize = size_of::<libc::sa_family_t>();
const UNIX_ADDRESS: usize = size_of::<libc::sockaddr_un>();

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Bind,
    Connect,
    Send,
}

/// A checked address, to give to the kernel in place of the domain's.
pub struct Endpoint {
    pub bytes: Vec<u8>,
    /// The descriptor that a path in the address leads through.
    fd: Option<OwnedFd>,
}

impl Endpoint {
    fn unix(path: &[u8], fd: OwnedFd) -> Result<Endpoint, Stop> {
        let bytes: Vec<u8> = [&(AF_UNIX as libc::sa_family_t).to_ne_bytes(), path].concat();
        if bytes.len() > UNIX_ADDRESS {
            return Err(Stop::Errno(libc::ENAMETOOLONG));
        }
        Ok(Endpoint { bytes, fd: Some(fd) })
    }
}

fn own_socket(call: &mut impl Asker) -> Result<Held, Stop> {
    Some(call.hold(call.int(0))?).filter(|socket| !socket.is_hosts).ok_or(BAD_DESCRIPTOR)
}

fn is_udp(socket: Held) -> bool {
    let option = |name: c_int| os::socket_option(socket.number, name);
    option(libc::SO_TYPE) == Ok(libc::SOCK_DGRAM)
        && option(libc::SO_PROTOCOL) == Ok(libc::IPPROTO_UDP)
}

pub fn create(call: &mut impl Asker) -> Result<(), Stop> {
    let kind = call.int(1) & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
    match (call.int(0), kind, call.int(2)) {
        (AF_INET | AF_INET6, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP)
        | (AF_INET | AF_INET6, libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP)
        | (AF_UNIX, libc::SOCK_STREAM | libc::SOCK_DGRAM | libc::SOCK_SEQPACKET, 0) => {
            // A learned rule for the call itself names the socket's type, and so allows no other.
            if call.is_learning() {
                require_whole(call)?;
            } else {
                require(call, &AccessRequest::Socket(call.int(0)))?;
            }
            Ok(())
        }
        _ => as_a_whole(call),
    }
}

pub fn bind(call: &mut impl Asker) -> Result<(), Stop> {
    with_address(call, 1, Purpose::Bind)
}

pub fn connect(call: &mut impl Asker) -> Result<(), Stop> {
    with_address(call, 1, Purpose::Connect)
}

/// `sendto`. A socket that is connected has had its check.
pub fn destination(call: &mut impl Asker) -> Result<(), Stop> {
    if call.args[4] == 0 || call.int(5) == 0 {
        Ok(())
    } else {
        with_address(call, 4, Purpose::Send)
    }
}

/// Checks the address in the argument `index`, whose length follows it.
fn with_address(call: &mut impl Asker, index: usize, purpose: Purpose) -> Result<(), Stop> {
    if purpose != Purpose::Send {
        own_socket(call)?;
    }
    let Endpoint { bytes, fd } = endpoint(call, call.args[index], call.int(index + 1), purpose)?;
    call.args[index + 1] = bytes.len();
    call.substitute(index, bytes, fd);
    Ok(())
}

/// Checks the control data of a message, and its address if it has one.
pub fn message(
    call: &mut impl Asker,
    address: usize,
    length: c_int,
    control: &[Item<'_>],
) -> Result<Option<Endpoint>, Stop> {
    control.iter().try_for_each(|&(level, kind, _)| check_control(call, level, kind))?;
    let length = length.min(SOCKET_ADDRESS as c_int);
    (address != 0 && length != 0)
        .then(|| endpoint(call, address, length, Purpose::Send))
        .transpose()
}

fn endpoint(
    call: &mut impl Asker,
    address: usize,
    length: c_int,
    purpose: Purpose,
) -> Result<Endpoint, Stop> {
    let socket = call.hold(call.int(0))?;
    let own_family = os::socket_option(socket.number, libc::SO_DOMAIN)?;
    if !(FAMILY..=SOCKET_ADDRESS).contains(&(length as usize)) {
        return Err(INVALID);
    }
    let bytes: Vec<u8> = call.bytes(address, length as usize)?;
    let family: c_int = match u16::from_ne_bytes([bytes[0], bytes[1]]).into() {
        // In `connect` this disconnects. Elsewhere the kernel may take it for the socket's family.
        AF_UNSPEC if purpose == Purpose::Connect => return Ok(Endpoint { bytes, fd: None }),
        AF_UNSPEC if own_family != AF_UNIX => own_family,
        family => family,
    };
    let named = match (own_family, family, &bytes[FAMILY..]) {
        (AF_INET | AF_INET6, AF_INET, rest) => Some(version_4(rest).ok_or(INVALID)?),
        (AF_INET6, AF_INET6, rest) => Some(version_6(rest).ok_or(INVALID)?),
        (AF_INET | AF_INET6, ..) => return Err(Stop::Errno(libc::EAFNOSUPPORT)),
        (AF_UNIX, AF_UNIX, _) if bytes.len() > UNIX_ADDRESS => return Err(INVALID),
        (AF_UNIX, AF_UNIX, [0, name @ ..]) => Some(Address::Abstract(name.to_vec())),
        (AF_UNIX, AF_UNIX, path @ [_, ..]) => return by_path(call, path, purpose),
        // This address is the kernel with no multicast group, which the rule for `socket` covers.
        (AF_NETLINK, AF_NETLINK, [_, _, 0, 0, 0, 0, 0, 0, 0, 0, ..]) => {
            return Ok(Endpoint { bytes, fd: None });
        }
        _ => None,
    };
    match &named {
        // `getaddrinfo` asks for a route like this, to sort its results. No rule can name port 0,
        // and the kernel would send to it, so the socket loses the right to send first.
        Some(Address::Internet(address))
            if purpose == Purpose::Connect && address.port() == 0 && is_udp(socket) =>
        {
            os::stop_sending(socket.number)?
        }
        Some(address) if purpose == Purpose::Bind => {
            require(call, &AccessRequest::Listen(address))?
        }
        Some(address) => require(call, &AccessRequest::Connect(address))?,
        None => require_whole(call)?,
    }
    Ok(Endpoint { bytes, fd: None })
}

fn version_4(rest: &[u8]) -> Option<Address> {
    let (port, rest) = rest.split_first_chunk::<2>()?;
    let host: [u8; 4] = *rest.first_chunk()?;
    Some(Address::Internet((host, u16::from_be_bytes(*port)).into()))
}

fn version_6(rest: &[u8]) -> Option<Address> {
    let port = u16::from_be_bytes(*rest.first_chunk()?);
    let (host, rest) = rest.get(6..)?.split_first_chunk::<16>()?;
    let host = Ipv6Addr::from(*host);
    // The kernel ignores the scope of any other address.
    let scoped = host.is_unicast_link_local() || host.is_multicast();
    let scope = rest.first_chunk().filter(|_| scoped).map_or(0, |s| u32::from_ne_bytes(*s));
    Some(Address::Internet(match host.to_ipv4_mapped() {
        Some(host) => (host, port).into(),
        None => SocketAddrV6::new(host, port, 0, scope).into(),
    }))
}

fn by_path<A: Asker>(call: &mut A, path: &[u8], purpose: Purpose) -> Result<Endpoint, Stop> {
    let path = c_string(path.split(|&byte| byte == 0).next().unwrap_or_default());
    let route = Route::new(call, AT_FDCWD, &path)?;
    if purpose != Purpose::Bind {
        return match route.find(true) {
            Ok(Object { fd, path }) => {
                require(call, &AccessRequest::Connect(&Address::Unix(path)))?;
                Endpoint::unix(through(&fd).to_bytes(), fd)
            }
            // Whoever may connect to it may learn that it is not there yet.
            Err(errno) => {
                require(call, &AccessRequest::Connect(&Address::Unix(route.trail(true)?.path)))?;
                Err(errno.into())
            }
        };
    }
    let place = route.place(call)?;
    require(call, &AccessRequest::Listen(&Address::Unix(place.path.clone())))?;
    // The socket keeps the name that it was bound with, and its peers reply to that.
    let real = place.path.as_os_str();
    if call.is_learning() && !A::IS_SERIAL {
        Endpoint::unix(path.to_bytes(), place.parent)
    } else if FAMILY + real.len() <= UNIX_ADDRESS
        && (A::IS_SERIAL || !can_redirect(call, &place.path))
    {
        Endpoint::unix(real.as_bytes(), place.parent)
    } else {
        Endpoint::unix(place.through().to_bytes(), place.parent)
    }
}

/// Whether another thread of the domain could put a link on the way to `path`.
fn can_redirect(call: &impl Asker, path: &Path) -> bool {
    let mut movers = TABLE.iter().filter(|row| row.class.relinks()).map(|row| row.number);
    path.ancestors().skip(1).any(|folder| call.permits(&AccessRequest::Replace(folder)))
        || movers.any(|number| call.is_named(number))
}

/// On an unbound socket, `listen` picks a port on every interface.
pub fn listen(call: &mut impl Asker) -> Result<(), Stop> {
    let socket = own_socket(call)?;
    if !call.is_bound(call.int(0))? {
        let everywhere: IpAddr = match os::socket_option(socket.number, libc::SO_DOMAIN)? {
            AF_INET => Ipv4Addr::UNSPECIFIED.into(),
            AF_INET6 => Ipv6Addr::UNSPECIFIED.into(),
            _ => return as_a_whole(call),
        };
        require(call, &AccessRequest::Listen(&Address::Internet(SocketAddr::new(everywhere, 0))))?;
    }
    Ok(())
}

/// The options of IP are allowed by list. Others send packets by way of another host, join
/// groups, or change the firewall.
#[rustfmt::skip]
pub fn set_option(call: &mut impl Asker) -> Result<(), Stop> {
    use libc::*;
    match (call.int(1), call.int(2)) {
        (SOL_SOCKET | IPPROTO_TCP | IPPROTO_UDP, _)
        | (IPPROTO_IP, IP_TOS | IP_TTL | IP_MINTTL | IP_PKTINFO | IP_MTU_DISCOVER | IP_RECVERR
            | IP_RECVTTL | IP_RECVTOS | IP_RECVORIGDSTADDR | IP_FREEBIND | IP_BIND_ADDRESS_NO_PORT
            | IP_MULTICAST_TTL | IP_MULTICAST_LOOP)
        | (IPPROTO_IPV6, IPV6_V6ONLY | IPV6_TCLASS | IPV6_UNICAST_HOPS | IPV6_RECVPKTINFO | IPV6_MTU
            | IPV6_MTU_DISCOVER | IPV6_DONTFRAG | IPV6_RECVERR | IPV6_RECVHOPLIMIT | IPV6_RECVTCLASS
            | IPV6_RECVORIGDSTADDR | IPV6_MULTICAST_HOPS | IPV6_MULTICAST_LOOP)
            => Ok(()),
        _ => as_a_whole(call),
    }
}

/// As [`set_option`], for one item in the control data of a message.
fn check_control(call: &impl Asker, level: c_int, kind: c_int) -> Result<(), Stop> {
    use libc::*;
    match (level, kind) {
        (SOL_SOCKET | IPPROTO_TCP | IPPROTO_UDP, _)
        | (IPPROTO_IP, IP_TOS | IP_TTL | IP_PKTINFO)
        | (IPPROTO_IPV6, IPV6_TCLASS | IPV6_HOPLIMIT | IPV6_PKTINFO | IPV6_DONTFRAG) => Ok(()),
        _ => require_whole(call),
    }
}
