//! Host: gives the kernel a message of `sendmsg` or `recvmsg`, as copies that the domain cannot
//! change.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_long};
use std::mem::offset_of;
use std::os::fd::OwnedFd;
use std::ptr;

use libc::{cmsghdr, msghdr};
use sdrad_abi::syscalls::SOCKET_ADDRESS;
use sdrad_base::os;

use crate::task::remainder::skip;
use crate::task::{Call, INVALID, Reply, Stop};

const HEADER: usize = size_of::<cmsghdr>();

/// The level, type and data of an item in the control data of a message.
pub type Item<'a> = (c_int, c_int, &'a [u8]);

pub fn items(mut control: &[u8]) -> Result<Vec<Item<'_>>, Stop> {
    let mut found = Vec::new();
    while let Some((header, _)) = control.split_first_chunk::<HEADER>() {
        let int = |offset: usize| c_int::from_ne_bytes(header.as_chunks::<4>().0[offset / 4]);
        let length = usize::from_ne_bytes(header.as_chunks::<8>().0[0]);
        let data = control.get(HEADER..length).ok_or(INVALID)?;
        found.push((
            int(offset_of!(cmsghdr, cmsg_level)),
            int(offset_of!(cmsghdr, cmsg_type)),
            data,
        ));
        control = control.get(length.next_multiple_of(8)..).unwrap_or_default();
    }
    Ok(found)
}

/// The descriptors among `items`.
fn rights<'a>(items: &[Item<'a>]) -> impl Iterator<Item = &'a [u8; 4]> {
    items
        .iter()
        .filter(|&&(level, kind, _)| (level, kind) == (libc::SOL_SOCKET, libc::SCM_RIGHTS))
        .flat_map(|(_, _, data)| data.as_chunks::<4>().0)
}

/// Replaces each descriptor in `control` by what `change` makes of it.
pub fn renumber(
    control: &mut [u8],
    mut change: impl FnMut(c_int) -> Result<c_int, Stop>,
) -> Result<(), Stop> {
    let (start, items) = (control.as_ptr().addr(), items(control)?);
    let places: Vec<(usize, c_int)> =
        rights(&items).map(|it| (it.as_ptr().addr() - start, c_int::from_ne_bytes(*it))).collect();
    places.into_iter().try_for_each(|(at, fd)| {
        change(fd).map(|new| control[at..at + 4].copy_from_slice(&new.to_ne_bytes()))
    })
}

impl Call<'_> {
    /// Sends what `header` describes, with `control` as its control data, and to `name` if that is
    /// given.
    pub fn send_message(
        &mut self,
        mut header: msghdr,
        name: Option<&[u8]>,
        control: &mut [u8],
        flags: usize,
    ) -> Reply {
        let mut buffers = self.steady_buffers(header.msg_iov.addr(), header.msg_iovlen, false)?;
        match name {
            Some(name) => {
                (header.msg_name, header.msg_namelen) =
                    (name.as_ptr().cast_mut().cast(), name.len() as u32)
            }
            None => {
                let length = SOCKET_ADDRESS.min(header.msg_namelen as usize);
                let name = self.steady_source(header.msg_name.addr(), length)?;
                header.msg_name = ptr::with_exposed_provenance_mut(name);
            }
        }
        // SAFETY: the name and the buffers are checked above, or are the monitor's.
        unsafe { self.exchange(libc::SYS_sendmsg, &mut header, &mut buffers, control, flags) }
    }

    /// Receives into what `header` describes, and into `control`, which is cut to what has come.
    /// Returns the length, and the descriptors that came along.
    pub fn receive_message(
        &mut self,
        header: &mut msghdr,
        control: &mut Vec<u8>,
        flags: usize,
    ) -> Result<(usize, Vec<OwnedFd>), Stop> {
        let mut buffers = self.buffers(header.msg_iov.addr(), header.msg_iovlen, true)?;
        self.target(header.msg_name.addr(), SOCKET_ADDRESS.min(header.msg_namelen as usize))?;
        let flags = flags | libc::MSG_CMSG_CLOEXEC as usize;
        // SAFETY: the name and the buffers are checked above.
        let length =
            unsafe { self.exchange(libc::SYS_recvmsg, header, &mut buffers, control, flags) }?;
        control.truncate(header.msg_controllen);
        // SAFETY: the kernel has just made these descriptors.
        let own = |fd: &[u8; 4]| unsafe { os::own(c_int::from_ne_bytes(*fd) as usize) };
        Ok((length, rights(&items(control)?).map(own).collect()))
    }

    /// # Safety
    /// The name in `header`, and each of `buffers`, has passed the check that `number` needs.
    unsafe fn exchange(
        &mut self,
        number: c_long,
        header: &mut msghdr,
        buffers: &mut [[usize; 2]],
        control: &mut [u8],
        flags: usize,
    ) -> Reply {
        let socket = self.hold(self.int(0))?.number() as usize;
        let is_sending = number == libc::SYS_sendmsg;
        let mut move_after = |call: &mut Self, done: usize| {
            let left = skip(buffers, done);
            // Control data goes with the first bytes.
            let length = if is_sending && done > 0 { 0 } else { control.len() };
            header.msg_iov = buffers.as_mut_ptr().cast();
            header.msg_control =
                if length == 0 { ptr::null_mut() } else { control.as_mut_ptr().cast() };
            header.msg_controllen = length;
            // SAFETY: the other pointers in `header` are the monitor's own.
            let reply =
                unsafe { call.wait(number, [socket, os::address_of_mut(header), flags, 0, 0, 0]) };
            if reply.is_err() {
                (header.msg_controllen, header.msg_namelen, header.msg_flags) = (0, 0, 0);
            }
            // For the kernel too, descriptors end a receive.
            let came = items(&control[..header.msg_controllen.min(length)]).unwrap_or_default();
            let is_cut = header.msg_flags & libc::MSG_CTRUNC != 0;
            (
                reply,
                if !is_sending && (is_cut || rights(&came).next().is_some()) { 0 } else { left },
            )
        };
        match is_sending || Call::waits_for_all(socket, flags) {
            true => self.move_all(move_after),
            false => move_after(self, 0).0,
        }
    }
}
