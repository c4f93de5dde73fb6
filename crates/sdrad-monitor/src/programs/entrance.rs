//! Host: the steps by which a process puts itself under a supervisor, before it runs a program.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_ulong};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use libc::{SYS_prctl, pid_t, sock_filter};
use sdrad_base::os::{self, Errno, syscall};
use sdrad_base::{Error, ErrorKind};

pub struct Entrance {
    /// A socket that leads to the supervisor.
    pub link: OwnedFd,
    pub supervisor: pid_t,
    pub filter: Vec<sock_filter>,
    /// Whether the filter sends calls to a listener.
    pub asks: bool,
    /// Whether the kernel may write a core dump, which no policy would check.
    pub may_dump: bool,
}

/// Why a process cannot be confined.
#[derive(Clone, Copy)]
pub enum Refusal {
    Start(Errno),
    Trace(Errno),
    Filter(Errno),
}

#[doc(hidden)]
impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Error {
        let (step, errno, help) = match refusal {
            Refusal::Start(errno @ Errno(libc::EAGAIN | libc::ENOMEM | libc::EMFILE)) => {
                let what = format!("cannot start the supervisor of a program: {errno}");
                return Error::new(ErrorKind::ResourceLimit, what)
                    .help("raise the limit on processes, memory or descriptors");
            }
            Refusal::Start(errno) => {
                ("start its supervisor", errno, "allow `clone` in any seccomp filter")
            }
            Refusal::Trace(errno) => (
                "let its supervisor trace it",
                errno,
                "it cannot run under a debugger, `strace` or another `sdrad run`, nor in a set-id host; allow \
                 `ptrace`, `process_vm_readv` and `pidfd_getfd` in any seccomp filter, and keep \
                 kernel.yama.ptrace_scope below 2",
            ),
            Refusal::Filter(errno) => (
                "give it a seccomp filter",
                errno,
                "a policy needs Linux 5.19 or later, and no other filter that has a listener",
            ),
        };
        let what = format!("the program cannot be confined, since sdrad cannot {step}: {errno}");
        Error::new(ErrorKind::Unsupported, what).help(help)
    }
}

impl Entrance {
    /// Sends two numbers over a link. The filter never holds this up.
    pub fn send(link: RawFd, words: [c_int; 2]) -> Result<(), Errno> {
        let (flags, length) = (libc::MSG_NOSIGNAL as usize, size_of_val(&words));
        // SAFETY: the kernel only reads the words.
        unsafe {
            syscall(libc::SYS_sendto, &[link as usize, os::address_of(&words), length, flags])
        }
        .map(drop)
    }

    pub fn receive(link: RawFd) -> Result<[c_int; 2], Errno> {
        let mut words: [c_int; 2] = [0; 2];
        let arguments = [link as usize, os::address_of_mut(&mut words), size_of_val(&words)];
        loop {
            // SAFETY: the kernel writes only the words.
            match unsafe { syscall(libc::SYS_recvfrom, &arguments) } {
                Err(Errno(libc::EINTR)) => {}
                Ok(0) => return Err(Errno(libc::EPIPE)),
                other => return other.map(|_| words),
            }
        }
    }

    /// Confines the calling process for good, which has one thread. It does not allocate, or call libc.
    pub fn enter(&self) -> Result<(), Refusal> {
        let link = self.link.as_raw_fd();
        // SAFETY: these take no pointer. The first request fails where the kernel has no Yama.
        let own = unsafe {
            let _ = syscall(SYS_prctl, &[libc::PR_SET_PTRACER as usize, self.supervisor as usize]);
            syscall(SYS_prctl, &[libc::PR_SET_NO_NEW_PRIVS as usize, 1])
                .map_err(Refusal::Filter)?;
            syscall(libc::SYS_getpid, &[]).map_err(Refusal::Filter)?
        };
        if !self.may_dump {
            let arguments = [0, libc::RLIMIT_CORE as usize, os::address_of(&[0_u64; 2])];
            // SAFETY: the kernel only reads the limit.
            unsafe { syscall(libc::SYS_prlimit64, &arguments) }.map_err(Refusal::Filter)?;
        }
        let greeting =
            Entrance::send(link, [own as c_int, link]).and_then(|()| Entrance::receive(link));
        match greeting.map_err(Refusal::Trace)? {
            [0, _] => {}
            [errno, _] => return Err(Refusal::Trace(Errno(errno))),
        }
        let listening: c_ulong =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW | if self.asks { listening } else { 0 };
        let program = [self.filter.len(), os::address_of(&*self.filter)];
        let arguments =
            [libc::SECCOMP_SET_MODE_FILTER as usize, flags as usize, os::address_of(&program)];
        // SAFETY: the kernel only reads the program. The listener is closed by `execve`, which waits for
        // the supervisor to have taken it.
        let listener =
            unsafe { syscall(libc::SYS_seccomp, &arguments) }.map_err(Refusal::Filter)?;
        if self.asks {
            Entrance::send(link, [listener as c_int, 0]).map_err(Refusal::Trace)
        } else {
            Ok(())
        }
    }
}
