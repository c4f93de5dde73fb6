//! Host: `fcntl` and socket options, each allowed by list.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;

use sdrad_base::os::{self, F_GETSIG, F_SETSIG};

use super::{descriptors, locks};
use crate::task::{Call, INVALID, Reply, Stop, denied};

const F_SETOWN_EX: c_int = 15;
const F_GETOWN_EX: c_int = 16;
const SOL_MPTCP: c_int = 284;
const TCP_ZEROCOPY_RECEIVE: c_int = 35;

pub fn signals_host() -> Stop {
    denied("ask for signals about a descriptor", "they would go to the host's threads; use `poll`")
}

pub fn zero_copy() -> Stop {
    denied(
        "use zero-copy networking",
        "the kernel would use the pages later, so it is never allowed",
    )
}

pub fn fcntl(call: &mut Call<'_>) -> Reply {
    let (fd, command, value) = (call.int(0), call.int(1), call.int(2));
    // It works during a boot too: the loader of a set-id program stops unless 0 to 2 are open.
    if command == libc::F_GETFD {
        return descriptors::flags(call, fd);
    }
    if let Some(reader) = &call.hold(fd)?.description.signals {
        match command {
            libc::F_GETFL if reader.blocks.load(SeqCst) => return Ok(libc::O_RDWR as usize),
            libc::F_GETFL => return Ok((libc::O_RDWR | libc::O_NONBLOCK) as usize),
            libc::F_SETFL => {
                reader.blocks.store(value & libc::O_NONBLOCK == 0, SeqCst);
                return Ok(0);
            }
            _ => {}
        }
    }
    match command {
        libc::F_GETFL | libc::F_GETPIPE_SZ | libc::F_GET_SEALS => call.forward(),
        libc::F_SETFD => descriptors::set_close_on_exec(call, fd, value & libc::FD_CLOEXEC != 0),
        _ if call.booting() => Err(Stop::Errno(libc::EPERM)),
        libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => {
            descriptors::duplicate(call, value, command == libc::F_DUPFD_CLOEXEC)
        }
        libc::F_GETLK..=libc::F_SETLKW | libc::F_OFD_GETLK..=libc::F_OFD_SETLKW => {
            locks::record_lock(call)
        }
        // No domain has an owner or a signal for a descriptor.
        libc::F_GETOWN | F_GETSIG => Ok(0),
        F_GETOWN_EX => call.write::<[c_int; 2]>(call.args[2], [0; 2]).map(|()| 0),
        // It changes nothing, so the descriptor may be the host's.
        libc::F_SETFL if os::flags(call.hold(fd)?.number()) == Ok(value) => Ok(0),
        libc::F_SETFL if value & libc::O_ASYNC != 0 => Err(signals_host()),
        // Another thread may be past the check that keeps direct reads out of data domains.
        libc::F_SETFL
            if value & libc::O_DIRECT != 0 && call.instance().grantee.has_grants.load(SeqCst) =>
        {
            Err(INVALID)
        }
        libc::F_SETOWN | F_SETOWN_EX | F_SETSIG | libc::F_SETLEASE | libc::F_NOTIFY => {
            Err(signals_host())
        }
        libc::F_SETFL | libc::F_SETPIPE_SZ | libc::F_ADD_SEALS => {
            call.hold_own(fd).and_then(|_| call.forward())
        }
        _ => Err(INVALID),
    }
}

pub fn socket_option(call: &mut Call<'_>) -> Reply {
    let sets = call.number() == libc::SYS_setsockopt;

    match (call.int(1), call.int(2)) {
        (libc::SOL_SOCKET, libc::SO_ZEROCOPY) if sets => return Err(zero_copy()),
        (libc::IPPROTO_TCP, TCP_ZEROCOPY_RECEIVE) => return Err(zero_copy()),
        // Some of their values hold pointers that the kernel writes, and no key would stop it.
        (libc::IPPROTO_SCTP | SOL_MPTCP, _) if !call.space().features.confines_kernel => {
            return Err(Stop::Errno(libc::ENOPROTOOPT));
        }
        // These hold pointers that the kernel reads, with the right to read key 0.
        (libc::SOL_SOCKET, libc::SO_ATTACH_FILTER | libc::SO_ATTACH_REUSEPORT_CBPF)
        | (libc::IPPROTO_SCTP | SOL_MPTCP, _)
            if !call.space().isolation.reads_host
                || call.space().isolation.code.is_hardened()
                    && !call.space().features.confines_kernel =>
        {
            return Err(Stop::Errno(libc::ENOPROTOOPT));
        }
        // These make descriptors that the monitor would not know of.
        (libc::SOL_SOCKET, libc::SO_PASSPIDFD | libc::SO_PEERPIDFD) => {
            return Err(Stop::Errno(libc::ENOPROTOOPT));
        }
        _ => {}
    }
    if !sets {
        let length: c_int = call.read(call.args[4])?;
        // The kernel reads the length again, and some options take a negative one as large.
        // So the value starts in the domain's memory in any case, and cannot run out of that.
        call.target(call.args[3], usize::try_from(length).map_err(|_| INVALID)?.max(1))?;
    }
    call.forward()
}
