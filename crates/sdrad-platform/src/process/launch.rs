//! Host: makes a child process, takes the host's memory out of it, and confines it.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::ops::Range;
use std::sync::OnceLock;

use rangemap::RangeSet;
use sdrad_base::arch::address_end;
use sdrad_base::kept::Kept;
use sdrad_base::os::{self, Errno, ForkLock, Rank, objects};
use sdrad_base::{Error, ErrorKind};
use sdrad_sys::child as sys;
use sdrad_sys::layout::LINUX_SA_RESTORER;

use super::arch::FIRST_ORDER;
use super::child::Child;
use super::filter;
use super::servant::{Order, Servant, order};
use crate::guard::MemoryGuard;
use crate::mailbox::Helper;
use crate::runtime::{Runtime, rseq};
use crate::worker::Worker;
use crate::{machine, program};

/// The thread that starts every child. The kernel
/// kills a child when the *thread* that made it ends, so that thread never does.
static LAUNCHER: ForkLock<Option<Helper>> = ForkLock::new(Rank::Launcher, None);

pub fn failed(step: &'static str) -> impl Fn(Errno) -> Error {
    move |errno| {
        machine::shortage(errno).unwrap_or_else(|| {
            Error::new(ErrorKind::Unsupported, format!("cannot {step} a domain's process: {errno}"))
                .help("the process back end needs `clone`, `memfd_create` and seccomp filters")
        })
    }
}

/// A file with room for each page at the offset that is its address. It is one large hole.
pub fn memory_file() -> Result<File, Error> {
    if os::limit(os::Resource::RLIMIT_FSIZE) < address_end() {
        return Err(Error::no_mapping(Errno(libc::EFBIG)));
    }
    let file = os::memory_file(c"sdrad").map_err(failed("give memory to"))?;
    file.set_len(address_end() as u64).map_err(|error| failed("give memory to")(error.into()))?;
    Ok(file)
}

/// An empty file that cannot change.
pub fn receipt() -> Result<Kept, Error> {
    let file = os::memory_file(c"sdrad-receipt").and_then(|file| os::seal(&file).map(|()| file));
    file.map(|file| Kept::new(file.into())).map_err(failed("start"))
}

pub fn end_with_host() -> Order {
    order(libc::SYS_prctl, &[libc::PR_SET_PDEATHSIG as usize, libc::SIGKILL as usize])
}

/// Starts a child whose first thread is `mapper`.
pub fn fork(mapper: Servant) -> Result<c_int, Error> {
    let current = Helper::own(&mut LAUNCHER.lock()).clone();
    let launcher = match current {
        Some(launcher) => launcher,
        None => {
            let started = Helper::start(|serve| Worker::spawn(c"sdrad-launcher", serve))?;
            Helper::own(&mut LAUNCHER.lock()).get_or_insert(started).clone()
        }
    };
    launcher.run(move || clone(&mapper))
}

fn clone(mapper: &Servant) -> Result<c_int, Error> {
    extern "C" fn main(orders: *mut c_void) -> c_int {
        // SAFETY: only the `clone` below calls this, in the new process and with open orders.
        unsafe { sys::sdrad_child_serve(orders) }
    }

    // The child inherits this thread's rights, and would inherit an rseq area that it then unmaps.
    MemoryGuard::host()?;
    rseq::unregister()?;
    let _blocked = os::BlockedSignals::new(!0);
    // SAFETY: the child has its own copy of memory, and runs only the core's code, which
    // takes no lock. It shares the descriptor table, so it keeps no file open and drops no
    // record lock. It has no exit signal, so the host's `wait` and SIGCHLD do not see it.
    match unsafe {
        let stack = mapper.reply.stack_top() as *mut c_void;
        libc::clone(main, stack, libc::CLONE_FILES, mapper.address() as *mut c_void)
    } {
        ..0 => Err(failed("start")(std::io::Error::last_os_error().into())),
        pid => Ok(pid),
    }
}

/// The kernel's own pages, which the instance's libc uses to read the clock.
fn kernel_pages() -> Result<&'static [Range<usize>], Error> {
    static PAGES: OnceLock<Vec<Range<usize>>> = OnceLock::new();
    if let Some(pages) = PAGES.get() {
        return Ok(pages);
    }
    let is_kernels = |mapping: &objects::Mapping| -> bool {
        let name = mapping.path.as_os_str().as_encoded_bytes();
        name.starts_with(b"[vdso") || name.starts_with(b"[vvar")
    };
    let all: Vec<objects::Mapping> = objects::mappings().map_err(program::no_maps)?;
    Ok(PAGES.get_or_init(|| all.into_iter().filter(is_kernels).map(|it| it.range).collect()))
}

/// Unmaps all that the child does not need, and returns what is left.
pub fn strip(runtime: &Runtime, child: &Child) -> Result<Vec<Range<usize>>, Error> {
    let program = &runtime.program.executable;
    let mut kept: RangeSet<usize> = kernel_pages()?.iter().cloned().collect();
    kept.insert(child.slots.start..child.orders.end);
    for header in objects::segments(&program.headers).filter(|it| it.p_flags & libc::PF_W == 0) {
        let start = program.range.start + header.p_vaddr as usize;
        kept.insert(os::page_down(start)..os::page_up(start + header.p_memsz.max(1) as usize));
    }
    child.unmap(kept.gaps(&(0..address_end()))).map_err(failed("clear"))?;
    Ok(kept.into_iter().collect())
}

/// The kernel's `struct sigaction` for the child's handler.
fn signal_action() -> Vec<u64> {
    let address = |function: unsafe extern "C" fn()| function as usize as u64;
    let flags = (libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART | LINUX_SA_RESTORER) as u64;
    vec![address(sys::sdrad_child_signal), flags, address(sys::sdrad_child_restorer), !0]
}

/// Makes each fault and each system call of the domain's threads stop them.
pub fn confine(child: &Child) -> Result<(), Error> {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, SIGURG};
    let (mapper, data) = (&child.mapper, child.mapper.data());
    let prctl =
        |option: c_int, a: usize, b: usize| order(libc::SYS_prctl, &[option as usize, a, b]);
    let handlers = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGURG]
        .map(|signal| order(libc::SYS_rt_sigaction, &[signal as usize, data, 0, 8]));
    child.carry_out(mapper, &handlers, &signal_action()).map_err(failed("confine"))?;

    let _ = child.carry_out(mapper, FIRST_ORDER.as_slice(), &[]);
    let name = [*b"sdrad-do", *b"main\0\0\0\0"].map(u64::from_le_bytes);
    let _ = child.carry_out(mapper, &[prctl(libc::PR_SET_NAME, data, 0)], &name);
    let install = [
        prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0),
        prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, data),
    ];
    let program = filter::program(data, &filter::by_address());
    child
        .carry_out(mapper, &install, &program)
        .map(drop)
        .map_err(failed("filter the system calls of"))
}
