//! Host or parent domain: arms a thread, which prepares it to call domains, and cleans up when it
//! ends.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use sdrad_base::os::{self, Errno};
use sdrad_base::{Error, ErrorKind};
use sdrad_sys::{GATE_PAGE_OFFSET, GatePage, SYSCALL_INTERRUPTED, SYSCALL_RESTART, Thread};

use super::slots::KEPT_BY_FORK;
use super::{Runtime, fork, rseq};
use crate::arch::gate;
use crate::arch::pkru::read_bit;
use crate::arch::thread::{SET_UP_CALL, adopt_gate_state, set_gate_state};
use crate::keys::Keys;
use crate::machine;

/// See `signal.c` in `sdrad-sys`. It costs a system call at each trap, so only hardened threads
/// have it.
const SS_AUTODISARM: c_int = sdrad_sys::layout::LINUX_SS_AUTODISARM as c_int;
const NO_STACK: libc::stack_t =
    libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };

thread_local! {
    static CURRENT: Cell<Option<&'static Thread>> = const { Cell::new(None) };
    /// Whether the thread has ever run a hardened domain.
    static HARDENED: Cell<bool> = const { Cell::new(false) };
    /// Whether [`show_idle`] has done its work.
    static SHOWN_IDLE: Cell<bool> = const { Cell::new(false) };
}

/// Proves that this thread has been made ready for the gate, and that the runtime has caught up
/// with any `fork`. A signal handler of the host's can undo that, so the gate's callers ask again.
#[derive(Clone, Copy)]
pub struct Armed {
    block: &'static Thread,
    thread: PhantomData<*const ()>,
}

impl Armed {
    #[inline(always)]
    fn new(block: &'static Thread) -> Armed {
        Armed { block, thread: PhantomData }
    }

    /// The kernel's id for the thread.
    #[inline(always)]
    pub fn tid(self) -> c_int {
        self.block.tid.load(Relaxed)
    }

    /// Whether the thread is still armed, for a domain that may be `hardened`.
    #[inline(always)]
    pub(crate) fn suits(self, hardened: bool) -> bool {
        self.block.armed.load(Relaxed) > u8::from(hardened)
    }

    /// Whether no kick has arrived that the monitor has yet to take note of.
    #[inline]
    pub(crate) fn is_calm(self) -> bool {
        self.block.attention.load(Relaxed) == 0
    }

    /// Makes a system call that no kick can cut short. A kick that comes meanwhile stays noted.
    ///
    /// # Safety
    /// As for the system call.
    pub(crate) unsafe fn syscall_to_the_end(self, call: &[usize; 7]) -> isize {
        let mut kicked = 0;
        loop {
            // SAFETY: the thread is armed, and the rest is passed on to the caller.
            match unsafe { sdrad_sys::sdrad_syscall(call, 0) } {
                SYSCALL_RESTART | SYSCALL_INTERRUPTED => {
                    kicked |= self.block.attention.swap(0, SeqCst)
                }
                result => {
                    self.block.attention.fetch_or(kicked, SeqCst);
                    return result;
                }
            }
        }
    }

    #[inline]
    pub(crate) fn absorb_kick(self) {
        if !self.is_calm() {
            self.block.attention.store(0, SeqCst);
        }
    }

    /// Lets the thread reach the memory of ordinary instances, as the gate does on every exit.
    #[inline]
    pub(crate) fn open_keys(self) -> Armed {
        // SAFETY: an armed thread has its gate state.
        unsafe { sdrad_sys::sdrad_open_keys() };
        self
    }
}

/// Arms the calling thread if need be.
#[inline]
pub fn armed() -> Result<Armed, Error> {
    if_armed().filter(|thread| !is_inherited(thread.block)).map_or_else(arm, Ok)
}

/// As [`armed`], before the thread runs a domain that may be hardened.
#[inline]
pub(crate) fn armed_for(hardened: bool) -> Result<Armed, Error> {
    if hardened {
        HARDENED.set(true);
    }
    if_armed_for(hardened).filter(|thread| !is_inherited(thread.block)).map_or_else(arm, Ok)
}

#[inline(always)]
pub(crate) fn if_armed() -> Option<Armed> {
    if_armed_for(false)
}

#[inline(always)]
pub(crate) fn if_armed_for(hardened: bool) -> Option<Armed> {
    CURRENT.get().map(Armed::new).filter(|thread| thread.suits(hardened))
}

/// Whether the block is a copy of the parent's. The gate cannot afford to ask, so keys need
/// blank blocks. The process platform always asks.
#[inline]
fn is_inherited(thread: &Thread) -> bool {
    KEPT_BY_FORK.load(Relaxed) && thread.tid.load(Relaxed) != os::tid()
}

/// Spares a thread that calls no domain the system call by which `sdrad_set_pkru` would
/// otherwise tell it from a domain. Arming the thread replaces the gate state that this sets.
#[inline]
pub(crate) fn show_idle() {
    #[cold]
    fn show(runtime: &Runtime) {
        SHOWN_IDLE.set(true);
        if CURRENT.get().is_none() {
            displace_peers();
            // SAFETY: a thread that is not armed may have any block, as a new one has its parent's.
            let _ = unsafe { set_gate_state(runtime.slots.idle()) };
        }
    }
    if let Some(runtime) = super::RUNTIME.get()
        && !SHOWN_IDLE.get()
    {
        show(runtime);
    }
}

/// Call this before a change to the thread that another copy of the crate may have armed.
fn displace_peers() {
    let mut stack = NO_STACK;
    // SAFETY: the peers read and write only that record.
    unsafe { sdrad_sys::sdrad_peers_disarm(ptr::from_mut(&mut stack).cast()) };
}

#[cold]
fn arm() -> Result<Armed, Error> {
    super::stack::check()?;
    let runtime = super::get()?;
    fork::catch_up(runtime)?;
    let slots = &runtime.slots;
    let thread = match CURRENT.get() {
        Some(thread) => thread,
        None => slots.take(runtime.keys.as_ref().ok().map(Keys::signal_stacks))?,
    };
    CURRENT.set(Some(thread));
    let block = os::address_of(thread);
    let stack = slots.stack_of(thread);
    let in_handler = || -> Error {
        Error::new(ErrorKind::Unsupported, "a signal handler cannot call a domain")
            .help("set a flag in the handler, and call from ordinary code")
    };
    if stack.contains(&os::address_of(&block)) {
        return Err(in_handler());
    }
    let ss_flags = if HARDENED.get() { SS_AUTODISARM } else { 0 };
    let stack = libc::stack_t { ss_sp: stack.start as *mut c_void, ss_flags, ss_size: stack.len() };

    // SAFETY: the block and the stack are this thread's until `retire` runs, and
    // are never unmapped. The gate state is set before the code that reads it.
    unsafe {
        libc::pthread_setspecific(slots.exit_hook, ptr::from_ref(thread).cast());
        sdrad_sys::sdrad_thread_attach(thread, slots.exit_hook);
        adopt_gate_state(thread).map_err(|errno| machine::kernel_lacks(SET_UP_CALL, errno))?;
        thread.tid.store(os::tid(), Relaxed);
        sdrad_sys::sdrad_open_keys();
        gate::fill(&*ptr::with_exposed_provenance(block + GATE_PAGE_OFFSET));
        os::syscall(libc::SYS_sigaltstack, &[os::address_of(&stack)]).map_err(|_| in_handler())?;
        // Until now a signal came on a peer's stack, and its entry set that peer's state.
        set_gate_state(thread).map_err(|errno| machine::kernel_lacks(SET_UP_CALL, errno))?;
        if runtime.keys.is_ok() {
            dispatch_by(os::address_of(&thread.selector))?;
            rseq::unregister()?;
        }
    }
    thread.armed.store(1 + u8::from(HARDENED.get()), Relaxed);
    Ok(Armed::new(thread))
}

/// The bit of PKRU that denies reading the gate pages, or 0.
pub(crate) fn gate_page_bit() -> u32 {
    super::RUNTIME.get().and_then(|runtime| runtime.keys.as_ref().ok()?.gate()).map_or(0, read_bit)
}

/// # Safety
/// `selector` is in this thread's block or gate page, and the thread can read it.
unsafe fn dispatch_by(selector: usize) -> Result<(), Error> {
    // SAFETY: passed on to the caller.
    unsafe {
        os::syscall(
            libc::SYS_prctl,
            &[os::PR_SET_SYSCALL_USER_DISPATCH as usize, 1, 0, 0, selector],
        )
    }
    .map(drop)
    .map_err(|errno| machine::kernel_lacks("Syscall User Dispatch", errno))
}

/// Runs `gate` for a domain that cannot read key 0. The kernel reads the selector with the
/// thread's rights, and kills the process if it cannot. So the gate page's selector is used, but
/// only during `gate`, since a signal handler that the runtime has not wrapped could not read it.
pub(crate) fn without_key_0<T>(gate: impl FnOnce() -> T) -> Result<T, Error> {
    let thread = armed()?.open_keys().block;
    // SAFETY: each block has a gate page, and its key is open.
    let gate_page: &GatePage =
        unsafe { &*ptr::with_exposed_provenance(os::address_of(thread) + GATE_PAGE_OFFSET) };
    // The gate's plain exit does not reset this selector.
    gate_page.selector.store(0, SeqCst);
    // SAFETY: as above.
    unsafe { dispatch_by(os::address_of(&gate_page.selector)) }?;
    let value = gate();
    gate_page.selector.store(0, SeqCst);
    // SAFETY: the block's selector is in key 0.
    unsafe { dispatch_by(os::address_of(&thread.selector)) }.map(|()| value)
}

/// Runs when an armed thread ends.
pub(super) extern "C" fn retire(_: *mut c_void) {
    let (Some(thread), Some(runtime)) = (CURRENT.take(), super::RUNTIME.get()) else {
        return;
    };
    let disable = NO_STACK;
    displace_peers();
    thread.armed.store(0, Relaxed);
    // SAFETY: each call only ends this thread's use of its slot.
    let released: Result<usize, Errno> = unsafe {
        os::syscall(libc::SYS_prctl, &[os::PR_SET_SYSCALL_USER_DISPATCH as usize])
            .or_else(|errno| runtime.keys.as_ref().map_or(Ok(0), |_| Err(errno)))
            .and_then(|_| os::syscall(libc::SYS_sigaltstack, &[os::address_of(&disable)]))
    };
    if released.is_ok() {
        // SAFETY: the thread is disarmed, and has given up the signal stack.
        unsafe { runtime.slots.give_back(thread) };
    }
}
