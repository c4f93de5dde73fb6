//! Host: the calls that make a socket, or give one an address.

use std::ffi::{CString, OsStr, c_int};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, AF_UNSPEC, AT_FDCWD};

use super::resolve::{Object, Place, Route, c_string, through};
use super::{as_a_whole, permits, require, require_whole};
use crate::monitor::call::{Call, INVALID};
use crate::monitor::descriptors::Descriptor;
use crate::monitor::table::SOCKET_ADDRESS;
use crate::monitor::{Reply, Stop, table};
use crate::os;
use crate::policy::{Address, Want};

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
    bytes: Vec<u8>,
    /// What a path in it leads through.
    _fd: Option<OwnedFd>,
}

impl Endpoint {
    fn unix(path: &[u8], fd: OwnedFd) -> Result<Endpoint, Stop> {
        let bytes: Vec<u8> = [&(AF_UNIX as libc::sa_family_t).to_ne_bytes(), path].concat();
        if bytes.len() > UNIX_ADDRESS {
            return Err(Stop::Errno(libc::ENAMETOOLONG));
        }
        Ok(Endpoint { bytes, _fd: Some(fd) })
    }

    /// The pointer and the length.
    pub fn arguments(&self) -> (usize, usize) {
        (os::address_of(&*self.bytes), self.bytes.len())
    }
}

pub fn create(call: &mut Call<'_>) -> Reply {
    let kind: c_int = call.int(1) & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
    match (call.int(0), kind, call.int(2)) {
        (AF_INET | AF_INET6, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP)
        | (AF_INET | AF_INET6, libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP)
        | (AF_UNIX, libc::SOCK_STREAM | libc::SOCK_DGRAM | libc::SOCK_SEQPACKET, 0) => {
            // What is learned from the call as a whole names the type, and so allows no other.
            if is_learning(call) {
                require_whole(call)?;
            } else {
                require(call, &Want::Socket(call.int(0)))?;
            }
            table::perform(call)
        }
        _ => as_a_whole(call),
    }
}

pub fn bind(call: &mut Call<'_>) -> Reply {
    with_address(call, Purpose::Bind)
}

pub fn connect(call: &mut Call<'_>) -> Reply {
    call.hold_own(call.int(0))?;
    with_address(call, Purpose::Connect)
}

fn with_address(call: &mut Call<'_>, purpose: Purpose) -> Reply {
    let endpoint: Endpoint = endpoint(call, call.args[1], call.int(2), purpose)?;
    call.replace(1, &*endpoint.bytes);
    call.args[2] = endpoint.bytes.len();
    table::perform(call)
}

/// Checks the address of a send, if it has one and the policy cares.
pub fn destination(
    call: &mut Call<'_>,
    address: usize,
    length: c_int,
) -> Result<Option<Endpoint>, Stop> {
    let checked: bool = call.restricted && address != 0 && length != 0;
    checked.then(|| endpoint(call, address, length, Purpose::Send)).transpose()
}

fn endpoint(
    call: &mut Call<'_>,
    address: usize,
    length: c_int,
    purpose: Purpose,
) -> Result<Endpoint, Stop> {
    let socket: Arc<Descriptor> = call.hold(call.int(0))?;
    let own_family: c_int = os::socket_family(socket.number())?;
    if !(FAMILY..=SOCKET_ADDRESS).contains(&(length as usize)) {
        return Err(INVALID);
    }
    let bytes: Vec<u8> = call.read_many(address, length as usize)?;
    let family: c_int = match u16::from_ne_bytes([bytes[0], bytes[1]]).into() {
        // That dissolves a connection. Elsewhere the kernel may take it for the socket's family.
        AF_UNSPEC if purpose == Purpose::Connect => return Ok(Endpoint { bytes, _fd: None }),
        AF_UNSPEC if own_family != AF_UNIX => own_family,
        family => family,
    };
    let named: Option<Address> = match (own_family, family, &bytes[FAMILY..]) {
        (AF_INET | AF_INET6, AF_INET, rest) => Some(version_4(rest).ok_or(INVALID)?),
        (AF_INET6, AF_INET6, rest) => Some(version_6(rest).ok_or(INVALID)?),
        (AF_INET | AF_INET6, ..) => return Err(Stop::Errno(libc::EAFNOSUPPORT)),
        (AF_UNIX, AF_UNIX, _) if bytes.len() > UNIX_ADDRESS => return Err(INVALID),
        (AF_UNIX, AF_UNIX, [0, name @ ..]) => Some(Address::Abstract(name.to_vec())),
        (AF_UNIX, AF_UNIX, path @ [_, ..]) => return by_path(call, path, purpose),
        // The kernel, which the rule for the socket was about, and no multicast group.
        (AF_NETLINK, AF_NETLINK, [_, _, 0, 0, 0, 0, 0, 0, 0, 0, ..]) => {
            return Ok(Endpoint { bytes, _fd: None });
        }
        _ => None,
    };
    match &named {
        // `getaddrinfo` asks for a route like this, to sort its results. No rule can name port 0,
        // and the kernel would send to it, so the socket loses the right to send first.
        Some(Address::Internet(address))
            if purpose == Purpose::Connect && address.port() == 0 && socket.is_udp() =>
        {
            socket.mute()?
        }
        Some(address) if purpose == Purpose::Bind => require(call, &Want::Listen(address))?,
        Some(address) => require(call, &Want::Connect(address))?,
        None => require_whole(call)?,
    }
    Ok(Endpoint { bytes, _fd: None })
}

fn version_4(rest: &[u8]) -> Option<Address> {
    let (port, rest) = rest.split_first_chunk::<2>()?;
    let host: [u8; 4] = *rest.first_chunk()?;
    Some(Address::Internet((host, u16::from_be_bytes(*port)).into()))
}

fn version_6(rest: &[u8]) -> Option<Address> {
    let port: u16 = u16::from_be_bytes(*rest.first_chunk()?);
    let (host, rest) = rest.get(6..)?.split_first_chunk::<16>()?;
    let host: Ipv6Addr = Ipv6Addr::from(*host);
    // The kernel ignores the scope of any other address.
    let scoped: bool = host.is_unicast_link_local() || host.is_multicast();
    let scope: u32 = rest.first_chunk().filter(|_| scoped).map_or(0, |s| u32::from_ne_bytes(*s));
    Some(Address::Internet(match host.to_ipv4_mapped() {
        Some(host) => (host, port).into(),
        None => SocketAddrV6::new(host, port, 0, scope).into(),
    }))
}

fn by_path(call: &mut Call<'_>, path: &[u8], purpose: Purpose) -> Result<Endpoint, Stop> {
    let path: CString = c_string(path.split(|&byte| byte == 0).next().unwrap_or_default());
    let route: Route<'_> = Route::new(call, AT_FDCWD, &path)?;
    if purpose != Purpose::Bind {
        return match route.find(true) {
            Ok(Object { fd, path }) => {
                require(call, &Want::Connect(&Address::Unix(path)))?;
                Endpoint::unix(through(&fd).to_bytes(), fd)
            }
            // Whoever may connect to it may learn that it is not there yet.
            Err(errno) => {
                require(call, &Want::Connect(&Address::Unix(route.trail(true)?.path)))?;
                Err(errno.into())
            }
        };
    }
    let place: Place = route.place(call)?;
    require(call, &Want::Listen(&Address::Unix(place.path.clone())))?;
    // The socket keeps the name that it was bound with, and its peers reply to that.
    let real: &OsStr = place.path.as_os_str();
    if is_learning(call) {
        Endpoint::unix(path.to_bytes(), place.parent)
    } else if FAMILY + real.len() <= UNIX_ADDRESS && !can_redirect(call, &place.path) {
        Endpoint::unix(real.as_bytes(), place.parent)
    } else {
        Endpoint::unix(place.through().to_bytes(), place.parent)
    }
}

fn is_learning(call: &Call<'_>) -> bool {
    call.task.rules.as_ref().is_some_and(|rules| rules.is_learning())
}

/// Whether another thread of the domain could put a link on the way to `path`.
fn can_redirect(call: &Call<'_>, path: &Path) -> bool {
    use libc::{SYS_link, SYS_linkat, SYS_rename, SYS_renameat, SYS_renameat2};
    let movers = [SYS_rename, SYS_renameat, SYS_renameat2, SYS_link, SYS_linkat];
    let mut movers = movers.into_iter().chain([libc::SYS_symlink, libc::SYS_symlinkat]);
    path.ancestors().skip(1).any(|folder| permits(call, &Want::Replace(folder)))
        || call.task.rules.as_ref().is_some_and(|rules| movers.any(|number| rules.names(number)))
}

/// On an unbound socket, `listen` picks a port on every interface.
pub fn listen(call: &mut Call<'_>) -> Reply {
    let socket: Arc<Descriptor> = call.hold_own(call.int(0))?;
    if !socket.description.bound.load(SeqCst) {
        let everywhere: IpAddr = match os::socket_family(socket.number())? {
            AF_INET => Ipv4Addr::UNSPECIFIED.into(),
            AF_INET6 => Ipv6Addr::UNSPECIFIED.into(),
            _ => return as_a_whole(call),
        };
        require(call, &Want::Listen(&Address::Internet(SocketAddr::new(everywhere, 0))))?;
    }
    table::perform(call)
}

/// The options of IP are allowed by list. Others send packets by way of another host, join
/// groups, or change the firewall.
#[rustfmt::skip]
pub fn set_option(call: &mut Call<'_>) -> Reply {
    use libc::*;
    match (call.int(1), call.int(2)) {
        (SOL_SOCKET | IPPROTO_TCP | IPPROTO_UDP, _)
        | (IPPROTO_IP, IP_TOS | IP_TTL | IP_MINTTL | IP_PKTINFO | IP_MTU_DISCOVER | IP_RECVERR
            | IP_RECVTTL | IP_RECVTOS | IP_RECVORIGDSTADDR | IP_FREEBIND | IP_BIND_ADDRESS_NO_PORT
            | IP_MULTICAST_TTL | IP_MULTICAST_LOOP)
        | (IPPROTO_IPV6, IPV6_V6ONLY | IPV6_TCLASS | IPV6_UNICAST_HOPS | IPV6_RECVPKTINFO | IPV6_MTU
            | IPV6_MTU_DISCOVER | IPV6_DONTFRAG | IPV6_RECVERR | IPV6_RECVHOPLIMIT | IPV6_RECVTCLASS
            | IPV6_RECVORIGDSTADDR | IPV6_MULTICAST_HOPS | IPV6_MULTICAST_LOOP)
            => table::perform(call),
        _ => as_a_whole(call),
    }
}

/// The same for one item in the control data of a message.
pub fn check_control(call: &Call<'_>, level: c_int, kind: c_int) -> Result<(), Stop> {
    use libc::*;
    match (level, kind) {
        _ if !call.restricted => Ok(()),
        (SOL_SOCKET | IPPROTO_TCP | IPPROTO_UDP, _)
        | (IPPROTO_IP, IP_TOS | IP_TTL | IP_PKTINFO)
        | (IPPROTO_IPV6, IPV6_TCLASS | IPV6_HOPLIMIT | IPV6_PKTINFO | IPV6_DONTFRAG) => Ok(()),
        _ => require_whole(call),
    }
}
