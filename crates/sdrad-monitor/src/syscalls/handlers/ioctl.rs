//! Host: `ioctl`, allowed by list. The monitor must know how much each request writes.

#![allow(non_upper_case_globals)]

use std::sync::atomic::Ordering::SeqCst;

use libc::*;

use super::{control, descriptors, pass_through};
use crate::task::{Call, Reply};

const FIOSETOWN: u64 = 0x8901;
const SIOCSPGRP: u64 = 0x8902;
const SIOCATMARK: u64 = 0x8905;
const SIOCGSTAMP: u64 = 0x8906;
const SIOCGSTAMPNS: u64 = 0x8907;

pub fn ioctl(call: &mut Call<'_>) -> Reply {
    let fd = call.int(0);
    let descriptor = call.hold(fd)?;
    let written = match u64::from(call.args[1] as u32) {
        request @ (FIOCLEX | FIONCLEX) => {
            return descriptors::set_close_on_exec(call, fd, request == FIOCLEX);
        }
        FIOASYNC | FIOSETOWN | SIOCSPGRP => return Err(control::signals_host()),
        FIONBIO if let Some(reader) = &descriptor.description.signals => {
            reader.blocks.store(call.read::<c_int>(call.args[2])? == 0, SeqCst);
            return Ok(0);
        }
        SIOCGIFCONF => return call.list_interfaces(),
        // `tcdrain`, which changes nothing.
        TCSBRK if call.args[2] != 0 => 0,
        FIONBIO | TCSETS | TCSETSW | TCSETSF | TCSETS2 | TCSETSW2 | TCSETSF2 | TCFLSH | TCXONC
        | TCSBRK | TCSBRKP | TIOCSBRK | TIOCCBRK | TIOCSWINSZ | TIOCSPTLCK | TIOCPKT | TIOCEXCL
        | TIOCNXCL | TIOCMSET | TIOCMBIS | TIOCMBIC => call.hold_own(fd).map(|_| 0)?,
        FIONREAD | TIOCOUTQ | TIOCGPGRP | TIOCGSID | TIOCGPTN | TIOCGPTLCK | TIOCGPKT
        | TIOCGEXCL | TIOCGETD | TIOCMGET | SIOCATMARK | SIOCOUTQNSD => size_of::<c_int>(),
        TIOCGWINSZ => size_of::<winsize>(),
        TCGETS | TCGETS2 => size_of::<termios2>(),
        SIOCGSTAMP | SIOCGSTAMPNS => size_of::<timespec>(),
        SIOCGIFNAME | SIOCGIFINDEX | SIOCGIFFLAGS | SIOCGIFADDR | SIOCGIFDSTADDR
        | SIOCGIFBRDADDR | SIOCGIFNETMASK | SIOCGIFMETRIC | SIOCGIFMTU | SIOCGIFHWADDR
        | SIOCGIFTXQLEN | SIOCGIFMAP => size_of::<ifreq>(),
        _ => return pass_through::request(call),
    };
    call.target(call.args[2], written)?;
    call.forward()
}
