//! Host or parent domain: finds out whether the machine and its kernel have what the runtime needs.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr};

use nix::sys::personality::{self, Persona};
use sdrad_base::os::filter::{self, Call, Refusal};
use sdrad_base::os::{self, Errno, Key, WRITABLE};
use sdrad_base::{Error, ErrorKind};

use super::worker::Worker;
use crate::arch::{features, gate};

pub fn no_keys(cause: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("this machine has no protection keys: {cause}"))
        .help(features::HOW_TO_GET_KEYS)
}

/// The error for an errno which says that a resource has run out.
pub fn shortage(errno: Errno) -> Option<Error> {
    match errno.0 {
        libc::ENOMEM => Some(Error::no_mapping(errno)),
        libc::EMFILE | libc::ENFILE => Some(Error::no_descriptor()),
        libc::EAGAIN => Some(Error::no_thread(&io::Error::from_raw_os_error(errno.0))),
        _ => None,
    }
}

pub fn kernel_lacks(feature: &str, errno: Errno) -> Error {
    if errno.0 == libc::ENOMEM {
        return Error::no_mapping(errno);
    }
    Error::new(ErrorKind::Unsupported, format!("the kernel does not offer {feature}: {errno}"))
        .help("use Linux 5.11 or later, and allow the call in any seccomp filter")
}

/// Finds out which system calls the runtime may make.
fn survey() -> Result<(), Error> {
    if os::is_gvisor() {
        return Err(Error::new(ErrorKind::Unsupported, "sdrad does not run under gVisor").help(
            "use a container runtime with a Linux kernel, such as runc, or a virtual machine",
        ));
    }
    filter::survey()
        .map_err(|errno| shortage(errno).unwrap_or_else(|| kernel_lacks("wait4", errno)))
}

pub fn check_for_pku() -> Result<(), Error> {
    if let Some(cause) = features::why_no_keys() {
        return Err(no_keys(cause));
    }
    survey()?;
    match Call::Keys.refusal() {
        None => Ok(()),
        Some(Refusal::Fails(errno)) if !filter::is_installed() => {
            Err(kernel_lacks("protection keys", errno))
        }
        Some(_) => Err(Error::new(
            ErrorKind::Unsupported,
            "a seccomp filter forbids protection keys: pkey_alloc, pkey_free or pkey_mprotect",
        )
        .help("allow all three; under systemd, add `SystemCallFilter=@pkey`")),
    }
}

/// Fails unless the machine has what protection keys (MPK) need, beyond [`check`].
pub fn check_for_keys() -> Result<(), Error> {
    check_for_pku()?;
    if let Some(missing) = features::missing_for_gate() {
        return Err(kernel_lacks(missing, Errno(libc::ENOTSUP)));
    }
    // SAFETY: turns dispatch off on a thread that has not turned it on.
    unsafe { os::syscall(libc::SYS_prctl, &[os::PR_SET_SYSCALL_USER_DISPATCH as usize]) }
        .map_err(|errno| kernel_lacks("Syscall User Dispatch", errno))?;
    check_wiping()?;
    register_barrier()
}

fn check_wiping() -> Result<(), Error> {
    let page = os::map_anonymous(os::page_size(), libc::PROT_NONE).map_err(Error::no_mapping)?;
    // SAFETY: the page is new and ours.
    unsafe {
        let advised = os::advise(&page, libc::MADV_WIPEONFORK);
        os::unmap(&page);
        advised.map_err(|errno| kernel_lacks("MADV_WIPEONFORK", errno))
    }
}

/// Fails under a tool that must own the whole address space, and so cannot follow an instance.
pub fn check_tools() -> Result<(), Error> {
    if sdrad_sys::sdrad_is_on_valgrind() {
        return Err(Error::new(ErrorKind::Unsupported, "domains cannot run under valgrind").help(
            "run the program without valgrind; to check a library with it, call the library \
             directly, outside any domain",
        ));
    }
    let name = sdrad_sys::sdrad_sanitizer();
    if name.is_null() {
        return Ok(());
    }
    // SAFETY: the core returns a string literal.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    let what = format!("domains cannot run in a program that has {name}");
    Err(Error::new(ErrorKind::Unsupported, what).help(
        "build the program and its libraries without `-Zsanitizer` and `-fsanitize`, and preload no \
         sanitizer; to check a library with one, call the library directly, outside any domain",
    ))
}

/// Fails unless the machine has what the monitor needs on every platform.
pub fn check() -> Result<(), Error> {
    check_tools()?;
    survey()?;
    if filter::denies_new_code() {
        let what = "this process may not make memory executable, as under systemd's \
                    `MemoryDenyWriteExecute=yes`";
        return Err(Error::new(ErrorKind::Unsupported, what).help(
            "a domain's code is scanned first, and made executable then; set \
             `MemoryDenyWriteExecute=no`, or do without PR_SET_MDWE",
        ));
    }
    // Without the barrier, interrupting a call takes longer.
    let _ = register_barrier();
    if personality::get().is_ok_and(|it| it.contains(Persona::READ_IMPLIES_EXEC)) {
        return Err(Error::new(ErrorKind::Unsupported, "all readable memory is executable")
            .help("start the program without `setarch -X`, and do not set READ_IMPLIES_EXEC"));
    }
    features::check_process()
}

static HAS_BARRIER: AtomicBool = AtomicBool::new(false);

/// Whether `membarrier` has been seen to work. Inside a domain it never has.
#[inline]
pub fn has_barrier() -> bool {
    HAS_BARRIER.load(Relaxed)
}

pub fn register_barrier() -> Result<(), Error> {
    os::membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
        .map(|()| HAS_BARRIER.store(true, Relaxed))
        .map_err(|errno| kernel_lacks("membarrier", errno))
}

/// glibc installs its handler for `setuid` when the first thread starts, and
/// bypasses `sigaction` to do so. It must be there before handlers are adopted.
pub fn install_glibc_handlers() -> Result<(), Error> {
    Worker::spawn(c"sdrad-start", || {}).map(Worker::join)
}

/// Whether the kernel writes signal frames with every key open, as Linux does
/// from 6.12 on. `closed_key` is a key that this thread has no right to. It fails if a resource
/// has run out, which says nothing about the kernel.
pub fn signal_frames_ignore_keys(closed_key: Key) -> Result<bool, Error> {
    const STACK: usize = 64 << 10;

    extern "C" fn probe(stack: *mut c_void) -> c_int {
        // SAFETY: only the `clone` below calls this, in a child of its own and with a `stack_t`.
        unsafe { gate::probe_signal_stack(stack) }
    }

    let memory = os::map_anonymous(2 * STACK, WRITABLE).map_err(Error::no_mapping)?;
    let closed = os::span(memory.start, STACK);
    let mut stack =
        libc::stack_t { ss_sp: closed.start as *mut c_void, ss_flags: 0, ss_size: STACK };
    let mut status = -1;

    // SAFETY: `memory` is ours. The child runs only the probe's assembly, on its
    // own stack and with its own signal actions, while this thread is suspended.
    // It has no exit signal, so the host's `wait` and SIGCHLD do not see it.
    let probed: Result<(), Errno> = unsafe {
        let probed = os::protect(&closed, WRITABLE, Some(closed_key)).and_then(|()| {
            let _blocked = os::BlockedSignals::new(!0);
            let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES;
            let top = memory.end as *mut c_void;
            let child: c_int = libc::clone(probe, top, flags, ptr::from_mut(&mut stack).cast());
            if child < 0 {
                return Err(io::Error::last_os_error().into());
            }
            libc::waitpid(child, &mut status, libc::__WALL);
            Ok(())
        });
        os::unmap(&memory);
        probed
    };
    probed.err().and_then(shortage).map_or(Ok(status == 0), Err)
}
